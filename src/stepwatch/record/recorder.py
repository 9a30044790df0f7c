"""Measuring one commit against its anchors, and storing what was found."""

import dataclasses
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from stepwatch.environments.revisions import Revision
from stepwatch.history.anchors import AnchorRecord, AnchorRow, write_anchor_record
from stepwatch.history.storage.write import Measured, NoValue, ResultStore, Samples
from stepwatch.measure.discovery import Cell
from stepwatch.measure.jobs import Job, Track
from stepwatch.measure.pairing import Pairing
from stepwatch.measure.session import Rig
from stepwatch.measure.side import BASE, HEAD, Problem
from stepwatch.record.anchoring import Anchors
from stepwatch.results.machine import describe_machine
from stepwatch.stats.paired.estimate import estimate_change
from stepwatch.stats.paired.precision import FEWEST_PAIRS, need_for_precision


@dataclass(frozen=True)
class Recorded:
    commit: str
    built: bool
    measured: int = 0
    skipped: int = 0
    failures: Mapping[str, str] = dataclasses.field(default_factory=dict)  # name -> reason
    restarted: int = 0  # lines that begin anew, because their benchmark was edited


class Recorder:
    def __init__(self, rig: Rig, store: ResultStore, anchors: Anchors | None) -> None:
        self._rig = rig
        self._store = store
        self._anchors = anchors

    def record(self, commit: str, cells: Sequence[Cell], left_s: float) -> Recorded | None:
        """Stores nothing, and returns None, if `left_s` was too short for a fair result."""
        rig = self._rig
        date_s = rig.repository.author_date_s(commit)
        if problem := rig.install(HEAD, Revision(commit)).build_problem:
            descriptions = {cell.function: cell.description for cell in cells}
            self._store.write_build_failure(commit, date_s, list(descriptions.values()))
            return Recorded(commit, built=False, failures={"build": problem.output})

        restarted = sum(map(self._anchors.was_edited, cells)) if self._anchors else 0
        began = rig.clock()
        jobs = self._measure(commit, cells, began + rig.config.settings.budget, began + left_s)
        tracks = {track: job for group in jobs.values() for job in group for track in job.tracks}
        cut_short = left_s < rig.config.settings.budget
        if any(self._is_thin(track, FEWEST_PAIRS if cut_short else 2) for track in tracks):
            return None

        # The asv file marks the commit as done, so it is written last.
        for anchor, group in jobs.items():
            self._write_ratios(commit, anchor, [track for job in group for track in job.tracks])
        outcomes = {track: _outcome(track, job) for track, job in tracks.items()}
        self._store.write(commit, date_s, _by_benchmark(outcomes))
        found = list(outcomes.values())
        return Recorded(
            commit,
            built=True,
            measured=sum(isinstance(outcome, Samples) for outcome in found),
            skipped=found.count(NoValue.SKIPPED),
            failures={
                track.name: track.problems[HEAD].reason
                for track, outcome in outcomes.items()
                if outcome is NoValue.FAILED
            },
            restarted=restarted,
        )

    def _measure(
        self, commit: str, cells: Sequence[Cell], soft_end: float, end: float
    ) -> dict[str, list[Job]]:
        """The jobs, by their anchor. After `soft_end`, only what has no ratio yet is measured."""
        done: dict[str, list[Job]] = {}
        waiting = list(cells)
        while waiting:
            choices = self._choose_anchors(commit, waiting)
            anchor = choices[waiting[0].group]
            group = [cell for cell in waiting if choices[cell.group] == anchor]
            waiting = [cell for cell in waiting if choices[cell.group] != anchor]
            base = None if anchor == commit else Revision(anchor)
            pairing = Pairing(self._rig, base, Revision(commit))
            jobs = pairing.jobs(group, one_suite=True)
            share = len(group) / (len(group) + len(waiting))
            share_s = (min(soft_end, end) - self._rig.clock()) * share
            pairing.sample(jobs, self._need, time.monotonic() + share_s)
            left_s = end - self._rig.clock()
            pairing.sample(jobs, lambda track: len(track.pairs) < 2, time.monotonic() + left_s)
            follows_anchor = self._rig.repository.is_ancestor(anchor, commit)
            for job in jobs:
                for track in job.tracks if follows_anchor else ():
                    _count_new_skip_as_failure(track)
                lost = any(set(track.problems) == {BASE} for track in job.tracks)
                if self._anchors and base and lost:
                    for track in job.tracks:
                        self._anchors.rule_out(anchor, track.cell)
                        waiting.append(track.cell)
                else:
                    done.setdefault(anchor, []).append(job)
        return done

    def _choose_anchors(self, commit: str, cells: Sequence[Cell]) -> dict[str, str]:
        """One for each group, since a workload's metrics come from the same processes."""
        first = {cell.group: cell for cell in reversed(cells)}
        return {
            group: self._anchors.anchor_for(cell, commit) if self._anchors else commit
            for group, cell in first.items()
        }

    def _need(self, track: Track) -> float:
        settings = self._rig.config.settings
        rule = settings.rule_for(track.name, track.cell.description)
        return need_for_precision(track.pairs, settings.precision, rule.tolerance)

    def _is_thin(self, track: Track, fewest_pairs: int) -> bool:
        if track.problems or track.source:
            return track.lacks(HEAD)
        return not track.pairs or (len(track.pairs) < fewest_pairs and bool(self._need(track)))

    def _write_ratios(self, commit: str, anchor: str, tracks: Sequence[Track]) -> None:
        rows = [_row(track, anchor == commit) for track in tracks if _has_ratio(track)]
        versions = dict(self._rig.catalog(self._rig.install(HEAD, Revision(commit))).versions)
        if driver := describe_machine().driver:
            versions["driver"] = driver
        record = AnchorRecord(
            commit=commit,
            anchor=anchor,
            machine=self._store.machine.name,
            environment=self._store.environment.name,
            versions=versions,
            rows=tuple(rows) if self._anchors else (),
        )
        write_anchor_record(self._store.results_dir, record)
        if self._anchors:
            self._anchors.add(record)


def _count_new_skip_as_failure(track: Track) -> None:
    """As a comparison does. A skip on a commit older than the anchor is only a missing feature."""
    problem = track.problems.get(HEAD)
    if problem and problem.skipped and track.values[BASE] and BASE not in track.problems:
        track.problems[HEAD] = Problem(
            f"skipped, though the anchor gives a value: {problem.reason}"
        )


def _has_ratio(track: Track) -> bool:
    return len(track.pairs) >= 2 and not track.problems


def _row(track: Track, against_itself: bool) -> AnchorRow:
    estimate = estimate_change(track.pairs)
    ratio, error = None, None
    if estimate.relative:
        ratio, error = estimate.head / estimate.base, estimate.standard_error
        if against_itself:
            ratio, error = 1.0, 0.0
    version = track.cell.description.get("version")
    return AnchorRow(
        track.name, version, ratio, error, estimate.pairs, estimate.base, estimate.head
    )


def _outcome(track: Track, job: Job) -> Samples | NoValue:
    """One sample for each process, since samples of one process are not independent."""
    if problem := track.problems.get(HEAD):
        return NoValue.SKIPPED if problem.skipped else NoValue.FAILED
    return Samples(track.values[HEAD], job.pace.number if job.pace else 1)


def _by_benchmark(outcomes: Mapping[Track, Samples | NoValue]) -> list[Measured]:
    grouped: dict[str, tuple[Cell, dict[int, Samples | NoValue]]] = {}
    for track, outcome in outcomes.items():
        cell = track.cell
        grouped.setdefault(cell.function, (cell, {}))[1][cell.index or 0] = outcome
    return [Measured(cell.description, cells) for cell, cells in grouped.values()]
