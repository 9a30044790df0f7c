"""What is still to be measured: results that are missing or damaged, and ratios that were lost."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from stepwatch.environments.revisions import Revision
from stepwatch.history.anchors import AnchorRow
from stepwatch.history.storage.write import Description, ResultStore
from stepwatch.measure.session import Session
from stepwatch.measure.side import HEAD, Problem
from stepwatch.measure.suite.discovery import Catalog, Cell
from stepwatch.measure.suite.selection import Selection

_COMMITS_ASKED_FOR_THE_SUITE = 10


def descriptions_of(cells: Sequence[Cell]) -> dict[str, Description]:
    """Each benchmark's entry for benchmarks.json."""
    return {cell.function: cell.description.entry for cell in cells}


def known_cells(
    session: Session, newest: str, selection: Selection
) -> tuple[list[Cell], dict[str, Problem]]:
    """The suite's benchmarks, from the newest commit that lists each, and the unlisted modules."""
    merged, first = Catalog(), None
    for commit in session.repository.first_parents(f"-{_COMMITS_ASKED_FOR_THE_SUITE}", newest):
        catalog = session.catalog(session.install(HEAD, Revision(commit)))
        first = first or catalog
        listed = {cell.module for cell in merged.cells.values()}
        merged.cells |= {name: c for name, c in catalog.cells.items() if c.module not in listed}
        if not catalog.failed_modules:
            break
    failed = first.failed_modules if first else {}
    if not (cells := selection.choose(merged.cells)):
        raise selection.nothing_matches(list(merged.cells), failed)
    unlisted = (module for module in failed if not _holds(module, merged.cells))
    return cells, {module: failed[module] for module in unlisted if not failed[module].skipped}


def lost_modules(
    session: Session, store: ResultStore, newest: str, unloadable: Mapping[str, Problem]
) -> dict[str, str]:
    """Those that gave values lately. Others may need a library that this machine never had."""
    if not unloadable:
        return {}
    recent = session.repository.first_parents(f"-{_COMMITS_ASKED_FOR_THE_SUITE}", newest)
    names = {name for commit in recent for name in store.benchmarks_of(commit)}
    recorded = store.benchmarks_of(newest)
    return {
        module: problem.reason
        for module, problem in unloadable.items()
        if _holds(module, names) and not _holds(module, recorded)
    }


def _holds(module: str, benchmarks: Collection[str]) -> bool:
    return any(name.startswith(f"{module}.") for name in benchmarks)


def lacking_results(
    store: ResultStore, commits: Sequence[str], revisit: Collection[str], known: Sequence[Cell]
) -> list[str]:
    """The commits to measure. Only those to `revisit` are held to all of the `known` cells."""

    def lacks(commit: str) -> bool:
        if not store.has(commit):
            return True
        if commit in revisit and not _missing(store, commit, known):
            return False
        return store.is_damaged(commit) or commit in revisit

    return list(filter(lacks, commits))


def missing_cells(
    session: Session, store: ResultStore, commit: str, known: Sequence[Cell], selection: Selection
) -> list[Cell]:
    """The cells that the commit lacks, with its own parameters, which may come from its code."""
    own = session.catalog(session.install(HEAD, Revision(commit))).cells
    offered = {cell.function for cell in own.values()}
    absent = [cell for cell in known if cell.function not in offered]
    return _missing(store, commit, [*selection.choose(own), *absent])


def lost_ratios(
    store: ResultStore,
    commit: str,
    rows: Sequence[AnchorRow],
    damaged: Sequence[Path],
    known: Sequence[Cell],
) -> list[Cell]:
    """The cells that have a value on the commit, and whose ratio was in a damaged record.

    `rows` are the commit's readable ones, and `damaged` its other records. Those may be another
    machine's, for a damaged record tells only its commit, by its name.
    """
    suspect = {(row.name, row.version) for row in rows if row.is_absurd}
    if not (suspect or damaged):
        return []
    sound = {(row.name, row.version) for row in rows if not row.is_absurd}
    valued = store.with_values(commit, descriptions_of(known).values())
    return [
        cell
        for cell in known
        if (key := (cell.name, cell.description.version)) not in sound
        and (damaged or key in suspect)
        and (cell.index or 0) in valued.get(cell.function, ())
    ]


def _missing(store: ResultStore, commit: str, cells: Sequence[Cell]) -> list[Cell]:
    found = store.missing(commit, descriptions_of(cells).values())
    missing = {name: set(indices) for name, indices in found.items()}
    return [cell for cell in cells if (cell.index or 0) in missing.get(cell.function, ())]
