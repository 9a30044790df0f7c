"""`stepwatch run`: measure the commits that lack results, newest first."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from stepwatch.config.project import Config, records_dir
from stepwatch.environments.asv_env import open_repository
from stepwatch.environments.revisions import Revision
from stepwatch.errors import UserError
from stepwatch.files import check_writable_folder, remove_abandoned_drafts
from stepwatch.history.anchors import read_anchor_records
from stepwatch.history.branch.sync import ResultsBranch
from stepwatch.history.machine import this_machine
from stepwatch.history.storage.write import Environment, ResultStore
from stepwatch.measure.discovery import Catalog, Cell
from stepwatch.measure.selection import Selection
from stepwatch.measure.session import Session, SessionOptions, open_session
from stepwatch.measure.side import HEAD
from stepwatch.progress import Progress
from stepwatch.record.anchoring import Anchors
from stepwatch.record.commits import commits_to_record
from stepwatch.record.recorder import Recorded, Recorder

_COMMITS_ASKED_FOR_THE_SUITE = 10


@dataclass(frozen=True)
class RunRequest:
    range: str | None = None
    selection: Selection = field(default_factory=Selection)
    budget_s: float | None = None
    machine: str | None = None
    sync: bool = False
    anchor: bool = True
    session: SessionOptions = field(default_factory=SessionOptions)


@dataclass(frozen=True)
class RunSummary:
    machine: str
    environment: str
    recorded: tuple[Recorded, ...]  # newest first
    left: tuple[str, ...]  # the commits that the budget did not reach


def record_history(config: Config, request: RunRequest, progress: Progress) -> RunSummary:
    repository = open_repository(config)
    commits = commits_to_record(config, repository, request.range)
    branch = ResultsBranch(
        repository.path,
        config.results_dir,
        config.settings.results_branch,
        repository.chosen_remote,
        progress.say,
        config.asv.branches[0],
    )
    with open_session(config, repository, request.session, progress, request.selection) as session:
        for folder in (config.results_dir, records_dir(config.results_dir)):
            check_writable_folder(folder, f"cannot store results in {folder}")
            remove_abandoned_drafts(folder)
        budget = session.budget.part(request.budget_s or math.inf)
        if request.sync:
            progress.stage(f"Fetching {branch.name}")
            branch.fetch()
        known = _known_cells(session, commits[0], request.selection)
        store = _open_store(session, request.machine, known)
        own = config.results_dir / store.machine.name
        check_writable_folder(own, f"cannot store results in {own}")
        recorder = Recorder(
            session, store, _open_anchors(session, store) if request.anchor else None
        )
        # A new benchmark is not measured on all old commits unless someone asks for that.
        revisit = commits if request.range or request.selection.narrows else commits[:1]
        waiting = _lacking(store, commits, set(revisit), known)
        recorded: list[Recorded] = []
        pushing = request.sync
        while waiting and not budget.is_spent:
            cells = _cells_at(session, store, waiting[0], known, request.selection)
            if not cells:
                del waiting[0]
                continue
            if (done := recorder.record(waiting[0], cells, budget)) is None:
                break
            del waiting[0]
            recorded.append(done)
            progress.say(_describe(session, done, len(recorded), len(recorded) + len(waiting)))
            if pushing:
                try:
                    branch.push(f"Add {done.commit[:8]} on {store.machine.name}")
                except UserError:  # measuring goes on, and the last push reports it
                    pushing = False
        if request.sync:
            branch.push(f"Add results of {store.machine.name}")
    return RunSummary(store.machine.name, store.environment.name, tuple(recorded), tuple(waiting))


def _open_store(session: Session, machine: str | None, known: Sequence[Cell]) -> ResultStore:
    results_dir, spec = session.config.results_dir, session.environments[HEAD].spec
    return ResultStore(
        results_dir,
        this_machine(results_dir, machine or session.config.settings.machine),
        Environment(spec.name, spec.python, spec.requirements, spec.variables),
        session.progress.say,
        {cell.function: cell.description.entry for cell in known},
    )


def _open_anchors(session: Session, store: ResultStore) -> Anchors | None:
    setting = session.config.settings.anchor
    if setting is False:
        return None
    pinned = session.repository.resolve(setting) if isinstance(setting, str) else None
    records = read_anchor_records(store.results_dir, session.progress.say)
    return Anchors(
        session.repository, records, (store.machine.name, store.environment.name), pinned
    )


def _known_cells(session: Session, newest: str, selection: Selection) -> list[Cell]:
    """The suite's benchmarks, listed by the newest commit that can list them all."""
    merged, first = Catalog(), None
    for commit in session.repository.first_parents(f"-{_COMMITS_ASKED_FOR_THE_SUITE}", newest):
        catalog = session.catalog(session.install(HEAD, Revision(commit)))
        first = first or catalog
        listed = {cell.module for cell in merged.cells.values()}
        merged.cells |= {name: c for name, c in catalog.cells.items() if c.module not in listed}
        if not catalog.failed_modules:
            break
    if cells := selection.choose(merged.cells):
        return cells
    raise selection.nothing_matches(list(merged.cells), first.failed_modules if first else {})


def _lacking(
    store: ResultStore, commits: Sequence[str], revisit: set[str], known: Sequence[Cell]
) -> list[str]:
    return [c for c in commits if not store.has(c) or (c in revisit and _missing(store, c, known))]


def _missing(store: ResultStore, commit: str, cells: Sequence[Cell]) -> list[Cell]:
    descriptions = {cell.function: cell.description.entry for cell in cells}
    found = store.missing(commit, descriptions.values(), any_version=True)
    missing = {name: set(indices) for name, indices in found.items()}
    return [cell for cell in cells if (cell.index or 0) in missing.get(cell.function, ())]


def _cells_at(
    session: Session, store: ResultStore, commit: str, known: Sequence[Cell], selection: Selection
) -> list[Cell]:
    """A commit's own parameters count, since they may come from its code."""
    own = session.catalog(session.install(HEAD, Revision(commit))).cells
    offered = {cell.function for cell in own.values()}
    absent = [cell for cell in known if cell.function not in offered]
    return _missing(store, commit, [*selection.choose(own), *absent])


def _describe(session: Session, done: Recorded, position: int, total: int) -> str:
    counts = {
        "measured": done.measured,
        "failed": len(done.failures),
        "skipped": done.skipped,
        "edited, so not comparable with older results": done.restarted,
    }
    outcome = ", ".join(f"{count} {what}" for what, count in counts.items() if count)
    if done.failures:
        name, reason = next(iter(done.failures.items()))
        last_line = (reason.splitlines() or [""])[-1]
        outcome = f"{outcome} ({name}: {reason})" if done.built else f"does not build ({last_line})"
    subject = session.repository.subject(done.commit)
    return f"[{position}/{total}] {done.commit[:8]} {subject[:60]}: {outcome}"
