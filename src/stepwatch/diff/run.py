"""Finding two commits in a history, and comparing every series between them."""

from collections.abc import Sequence
from pathlib import Path

from stepwatch.config.project import Config
from stepwatch.diff.judging import judge_series
from stepwatch.diff.points import PointMaker
from stepwatch.errors import UserError
from stepwatch.git import Repository
from stepwatch.history.read import project_repo, read_history
from stepwatch.history.series import History
from stepwatch.history.storage.records import Warn, warn_on_stderr
from stepwatch.results.comparison import size_of
from stepwatch.results.diff import Diff, RecordedResult
from stepwatch.stats.paired.verdict import Verdict
from stepwatch.text import some_of

_SHORTEST_HASH = 4


def run_diff(
    results_dir: Path,
    base: str,
    head: str,
    *,
    machine: str | None = None,
    config: Config | None = None,
    repo: Path | None = None,
    warn: Warn = warn_on_stderr,
) -> Diff:
    """Compare `base` and `head`: whatever git resolves or, without the repository, hashes."""
    repo = repo or (project_repo(config) if config else None)
    warnings: list[str] = []
    history = read_history(results_dir, repo, config=config, warn=warnings.append)
    repository = None if repo is None else Repository(repo)
    if repository and any(_position(history, repository, ref) is None for ref in (base, head)):
        # It may have been recorded on another branch.
        warnings.clear()
        history = read_history(results_dir, config=config, by_date=True, warn=warnings.append)
    for warning in warnings:
        warn(warning)
    old, new = (_recorded(history, repository, ref) for ref in (base, head))
    return diff_history(history, old, new, machine)


def diff_history(history: History, base: int, head: int, machine: str | None = None) -> Diff:
    """Compare the measured commits at the positions `base` and `head`."""
    old, new = history.timeline.measured[base], history.timeline.measured[head]
    machines, notes = _machines(history, old.hash, new.hash, machine)
    maker = PointMaker(history)
    results = [
        judge_series(maker.points(series), base, head, maker.sigmas)
        for series in history.series
        if series.machine in machines
    ]
    return Diff(
        base=old.hash,
        head=new.hash,
        base_subject=old.subject,
        head_subject=new.subject,
        results=_worst_first([result for result in results if result]),
        notes=notes,
    )


def _position(history: History, repository: Repository | None, ref: str) -> int | None:
    start = (repository and repository.find(ref)) or ref.lower()
    found = [at for commit, at in history.timeline.position_of.items() if commit.startswith(start)]
    return found[0] if len(found) == 1 and len(start) >= _SHORTEST_HASH else None


def _recorded(history: History, repository: Repository | None, ref: str) -> int:
    if (position := _position(history, repository, ref)) is not None:
        return position
    if repository is None:
        raise UserError(
            f"{ref!r} is not the hash of one recorded commit. Give more of the hash, or pass "
            "--repo to use tags and branches."
        )
    commit = repository.resolve(ref)
    recorded = history.timeline.position_of
    earlier = next((each for each in repository.first_parents(commit) if each in recorded), None)
    nearest = f", or use {earlier[:12]}, the last recorded commit before it" if earlier else ""
    raise UserError(
        f"{ref!r} has no recorded results. Record them with `stepwatch run {commit[:12]}^!`"
        f"{nearest}."
    )


def _machines(
    history: History, base: str, head: str, wanted: str | None
) -> tuple[set[str], tuple[str, ...]]:
    """The machines that recorded both commits, and a note on each that recorded only one."""
    known = sorted({file.machine for file in history.files})
    if wanted is not None and wanted not in known:
        raise UserError(f"no machine is named {wanted!r}. Give --machine one of {some_of(known)}.")
    old, new = (
        {f.machine for f in history.files if f.commit == commit and wanted in (None, f.machine)}
        for commit in (base, head)
    )
    if not old & new:
        who = "no machine has" if wanted is None else f"{wanted} does not have"
        raise UserError(
            f"{who} results for both {base[:12]} and {head[:12]}, and results of different "
            "machines cannot be compared. Record both on one machine with `stepwatch run`."
        )
    notes = (
        f"{name} is left out: it has no results for {(head if name in old else base)[:8]}."
        for name in sorted(old ^ new)
    )
    return old & new, tuple(notes)


def _worst_first(results: Sequence[RecordedResult]) -> tuple[RecordedResult, ...]:
    """The results, worst first, with each derived metric after its source."""
    by_name = {(each.name, each.machine, each.environment): each for each in results}
    places = {key: place for place, key in enumerate(by_name)}

    def badness(result: RecordedResult) -> tuple[object, ...]:
        lead = by_name.get((result.derived_from or "", result.machine, result.environment), result)
        size = size_of(lead.ratio)
        rank = list(Verdict).index(lead.verdict)
        place = places[lead.name, lead.machine, lead.environment]
        return not lead.fails_gate, rank, -size, place, lead is not result

    return tuple(sorted(results, key=badness))
