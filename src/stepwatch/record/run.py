"""`stepwatch run`: its budget goes to missing results, then lost ratios, then vague ones."""

import contextlib
import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from stepwatch.config.project import Config, records_dir
from stepwatch.environments.asv_env import open_repository
from stepwatch.environments.revisions import Revision
from stepwatch.errors import UserError
from stepwatch.files import check_writable_folder, remove_abandoned_drafts
from stepwatch.git import DEEPEN
from stepwatch.history.anchors import read_anchor_records
from stepwatch.history.branch.sync import ResultsBranch
from stepwatch.history.findings import find_findings
from stepwatch.history.machine import this_machine
from stepwatch.history.read import read_history
from stepwatch.history.series_change import SeriesChange
from stepwatch.history.storage.records import commit_prefix
from stepwatch.history.storage.storing import set_aside
from stepwatch.history.storage.write import Environment, ResultStore
from stepwatch.measure.budget import Budget
from stepwatch.measure.session import Session, SessionOptions, open_session
from stepwatch.measure.side import HEAD
from stepwatch.measure.suite.discovery import Cell
from stepwatch.measure.suite.selection import Selection
from stepwatch.progress import Progress
from stepwatch.record.anchoring import Anchors
from stepwatch.record.backlog import (
    descriptions_of,
    known_cells,
    lacking_results,
    lost_modules,
    lost_ratios,
    missing_cells,
)
from stepwatch.record.commits import baseline_of, commits_to_record
from stepwatch.record.recorder import Recorded, Recorder
from stepwatch.record.refining import next_vague_points
from stepwatch.record.summary import RunSummary, describe_recorded
from stepwatch.results.machine import gpu_warnings
from stepwatch.text import some_of

_MOST_MEASUREMENTS = 3  # of one benchmark on one commit, since some never get precise


@dataclass(frozen=True)
class RunRequest:
    range: str | None = None
    selection: Selection = field(default_factory=Selection)
    budget_s: float | None = None
    machine: str | None = None
    sync: bool = False
    anchor: bool = True
    session: SessionOptions = field(default_factory=SessionOptions)
    baseline: bool = False  # also the commit before the range, which its oldest is judged by
    most_refined: int = 4  # how many times a commit beside a step may be measured again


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
        summary = _Run(session, request, commits, budget, branch).finish()
        for warning in gpu_warnings(session.gpus.used()):
            progress.say(warning)
        if request.sync:
            branch.push(f"Add results of {summary.machine}")
    return summary


class _Run:
    def __init__(
        self,
        session: Session,
        request: RunRequest,
        commits: Sequence[str],
        budget: Budget,
        branch: ResultsBranch,
    ) -> None:
        self._session, self._request, self._budget = session, request, budget
        self._commits = commits
        self._branch = branch if request.sync else None
        self._warn = functools.cache(session.progress.say)  # the history may be read many times
        self._known, self._unloadable = known_cells(session, commits[0], request.selection)
        self._store = self._open_store()
        self._damaged: list[Path] = []
        self._anchors = self._open_anchors()
        self._recorder = Recorder(session, self._store, self._anchors)
        self._recorded: list[Recorded] = []
        self._again: list[str] = []
        self._judged: set[tuple[str, str]] = set()  # commits and benchmarks

    def finish(self) -> RunSummary:
        lacks_anchors = self._session.repository.is_shallow() and self._anchors.are_out_of_reach
        lost = lost_modules(self._session, self._store, self._commits[0], self._unloadable)
        left = self._record_missing()
        if not left:
            self._mend_lost_ratios()
        changes = self._refine(0 if left else self._request.most_refined)
        if why_unjudged := self._why_unjudged(lacks_anchors):
            self._warn(why_unjudged)
        return RunSummary(
            self._store.machine.name,
            tuple(self._recorded),
            tuple(left),
            tuple(dict.fromkeys(self._again)),
            tuple(filter(self._is_judged, changes)),
            lost,
            why_unjudged,
        )

    def _why_unjudged(self, lacked_anchors: bool) -> str | None:
        has_baseline = any(done.commit not in self._commits for done in self._recorded)
        if lacked_anchors and not has_baseline:
            return f"this shallow clone holds no measured commit to compare with. {DEEPEN}"
        newest = self._commits[0]
        if any(done.left_out and done.commit == newest for done in self._recorded):
            return f"the edited suite cannot run on {newest[:8]}. Check it out, and run again."
        return None

    def _record_missing(self) -> list[str]:
        """Returns the commits that the budget did not reach."""
        session, request, store = self._session, self._request, self._store
        before = baseline_of(session.repository, request.range, self._commits)
        commits = [*self._commits, *(before if request.baseline else ())]
        # A new benchmark is not measured on all old commits unless someone asks for that.
        revisit = commits if request.range or request.selection.narrows else commits[:1]
        waiting = lacking_results(store, commits, set(revisit), self._known)
        while waiting and not self._budget.is_spent:
            commit = waiting[0]
            if cells := missing_cells(session, store, commit, self._known, request.selection):
                if (done := self._recorder.record(commit, cells, self._budget)) is None:
                    break
                self._recorded.append(done)
                if commit not in before:
                    self._judged.update((commit, name) for name in done.names)
                count = len(self._recorded)
                self._tell(f"{count}/{count + len(waiting) - 1}", commit, describe_recorded(done))
            del waiting[0]
        return waiting

    def _mend_lost_ratios(self) -> None:
        damaged = defaultdict(list)
        for path in self._damaged:
            damaged[path.name.partition("-")[0]].append(path)
        for commit in self._commits:
            rows, paths = self._anchors.rows_of(commit), damaged.get(commit_prefix(commit), [])
            if cells := lost_ratios(self._store, commit, rows, paths, self._known):
                if not self._measure_again(commit, cells, "since its record was damaged"):
                    return
                for path in paths if not self._request.selection.narrows else ():
                    with contextlib.suppress(OSError):  # it then goes on being named
                        self._warn(f"{path} is kept as {set_aside(path).name}.")

    def _refine(self, most: int) -> list[SeriesChange]:
        """Measure the vague points around steps again. Returns the changes after that."""
        commits = set(self._commits)
        cells = {(cell.name, cell.description.version): cell for cell in self._known}

        def can_measure(commit: str, name: str, version: str | None) -> bool:
            if commit not in commits or (cell := cells.get((name, version))) is None:
                return False
            tries = [(r.name, r.version) for r in self._anchors.rows_of(commit)].count(
                (name, version)
            )
            return tries < _MOST_MEASUREMENTS and self._anchors.anchor_for([cell], commit) != commit

        if not (self._recorded or (most and self._has_noisy_ratios())):
            return []
        changes = self._read_changes()
        precision = self._session.config.settings.precision
        for _ in range(most):
            if not (points := next_vague_points(changes, precision, can_measure)):
                break
            commit, names = points[0].commit, {point.step.series.name for point in points}
            chosen = [cell for cell in self._known if cell.name in names]
            if not self._measure_again(commit, chosen, "since a step lies near it"):
                break
            for step in (point.step for point in points if self._is_judged(point.step)):
                # The step is this run's news, wherever it turns out to lie.
                places = (step.previous, *(step.suspects or ()))
                self._judged.update((place.hash, step.series.name) for place in places)
            changes = self._read_changes()
        return changes

    def _has_noisy_ratios(self) -> bool:
        return any(r.log_error for c in self._commits for r in self._anchors.rows_of(c))

    def _is_judged(self, change: SeriesChange) -> bool:
        """A change shows only once the commit before it has a result, which may be a run later."""
        name, commit = change.series.name, change.commit.hash
        before = (done for done in self._recorded if done.commit == change.previous.hash)
        is_revealed = any(name in done.names for done in before) and commit in self._commits
        return (commit, name) in self._judged or is_revealed

    def _read_changes(self) -> list[SeriesChange]:
        """The changes of this machine and environment, on the line of commits that was measured."""
        store = self._store
        history = read_history(
            store.results_dir,
            self._session.repository.path,
            config=self._session.config,
            machine=store.machine.name,
            warn=self._warn,
            through=self._commits[0],
        )
        changes = (change for finding in find_findings(history) for change in finding.changes)
        own = store.environment.name
        return [c for c in changes if c.series.file_at(c.entry).environment == own]

    def _measure_again(self, commit: str, cells: Sequence[Cell], why: str) -> bool:
        if self._budget.is_spent:
            return False
        own = self._session.catalog(self._session.install(HEAD, Revision(commit))).cells
        cells = [own.get(cell.name, cell) for cell in cells]
        if done := self._recorder.measure_again(commit, cells, self._budget):
            self._again.append(commit)
            self._tell("again", commit, f"{some_of([cell.name for cell in cells], 3)}, {why}")
        return done

    def _tell(self, tag: str, commit: str, outcome: str) -> None:
        """Say that a commit was stored, and push it."""
        subject = self._session.repository.subject(commit)
        self._session.progress.say(f"[{tag}] {commit[:8]} {subject[:60]}: {outcome}")
        try:
            if self._branch:
                self._branch.push(f"Add {commit[:8]} on {self._store.machine.name}")
        except UserError:  # measuring goes on, and the last push reports it
            self._branch = None

    def _open_store(self) -> ResultStore:
        config, spec = self._session.config, self._session.environments[HEAD].spec
        store = ResultStore(
            config.results_dir,
            this_machine(config.results_dir, self._request.machine or config.settings.machine),
            Environment(spec.name, spec.python, spec.requirements, spec.variables),
            self._warn,
            descriptions_of(self._known),
        )
        own = config.results_dir / store.machine.name
        check_writable_folder(own, f"cannot store results in {own}")
        return store

    def _open_anchors(self) -> Anchors:
        repository, store = self._session.repository, self._store
        setting = self._session.config.settings.anchor
        if setting is False or not self._request.anchor:
            return Anchors(repository, enabled=False)
        anchors = Anchors(
            repository, repository.resolve(setting) if isinstance(setting, str) else None
        )
        for record in read_anchor_records(store.results_dir, self._warn, self._damaged):
            if (record.machine, record.environment) == (store.machine.name, store.environment.name):
                anchors.add(record)
        return anchors
