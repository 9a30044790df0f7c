"""`stepwatch find`: make sure that two commits differ, then search for the commits that did it."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import msgspec

from stepwatch.comparing.causes import MOST_EXPLAINING_S, find_causes, is_explainable
from stepwatch.comparing.judging import Judge, worst_first
from stepwatch.config.project import Config
from stepwatch.environments.asv_env import open_repository
from stepwatch.environments.revisions import Revision
from stepwatch.errors import UserError
from stepwatch.find.ancestry import chain_of
from stepwatch.find.bisection import Bisection, Findings, Step
from stepwatch.find.probes import FailureProbes, ValueProbes, kind_of_failure
from stepwatch.find.resume import Journal
from stepwatch.measure.jobs import Track
from stepwatch.measure.pairing import Pairing, suite_sources
from stepwatch.measure.selection import Selection
from stepwatch.measure.session import Rig, RigOptions, open_rig
from stepwatch.measure.side import BASE, HEAD
from stepwatch.progress import Progress
from stepwatch.results.comparison import Result
from stepwatch.results.machine import describe_machine
from stepwatch.results.search import Culprit, Outcome, Search
from stepwatch.stats.paired.estimate import Pair, estimate_change
from stepwatch.stats.paired.verdict import Criteria, Verdict

DEFAULT_BUDGET_S = 900.0
_ENDS_SHARE = 0.4  # of the budget, once there is something to follow
_MOST_SUBJECTS = 50
_MOVED = (Verdict.REGRESSED, Verdict.IMPROVED)


@dataclass(frozen=True)
class FindRequest:
    range: str
    selection: Selection = field(default_factory=Selection)
    explain: bool = True
    budget_s: float = DEFAULT_BUDGET_S
    rig: RigOptions = field(default_factory=RigOptions)


def run_find(config: Config, request: FindRequest, progress: Progress) -> Search:
    repository = open_repository(config)
    chain = chain_of(repository, request.range)
    with open_rig(config, repository, request.rig, progress, request.selection) as rig:
        return _Finder(rig, request, chain).run()


class _Finder:
    def __init__(self, rig: Rig, request: FindRequest, chain: Sequence[str]) -> None:
        self._rig = rig
        self._request = request
        self._chain = chain
        self._began = rig.clock()
        self._end = self._began + request.budget_s
        self._ends = Pairing(rig, Revision(chain[0]), Revision(chain[-1]))
        self._versions = self._ends.catalogs[HEAD].versions
        self._cells = request.selection.choose(self._ends.cells)
        if not self._cells:
            failed = self._ends.catalogs[HEAD].failed_modules
            raise request.selection.nothing_matches(list(self._ends.cells), failed)
        self._journal = Journal(
            rig.config.work_dir / "searches",
            (chain[0], chain[-1], [cell.name for cell in self._cells]),
            (suite_sources(rig.config.suite_dir), rig.slots[HEAD].spec, self._versions),
            [cell.description.get("version") for cell in self._cells],
            [rig.config.settings.rule_for(cell.name, cell.description) for cell in self._cells],
        )
        self._notes = list(filter(None, [*self._ends.gap_notes(), self._ends.dependency_note()]))

    def run(self) -> Search:
        judge, results = self._compare_ends()
        followed = _choose(results)
        ends = tuple(worst_first(list(results.values())))
        if followed is None:
            undecided = any(r.verdict is Verdict.INCONCLUSIVE and not r.derived_from for r in ends)
            if undecided:
                self._notes.append("The budget ran out before the two ends could be told apart.")
                return self._report("inconclusive", self._chain[1:], ends, None, Findings(), [])
            self._journal.discard()
            return self._report("no-change", (), ends, None, Findings(), [])

        self._journal.notes.followed = followed.name
        if (others := sum(not track.source for track in results) - 1) > 0:
            self._notes.append(
                f"Of {others + 1} benchmarks, it followed the worst: {followed.name}"
            )
        self._rig.progress.say(f"The ends differ. Following {followed.name}")
        probes, bisection = self._bisection(judge, followed)
        found = bisection.run(self._chain)
        sure = sorted((s for s in found.steps if len(s.suspects) == 1), key=lambda s: -s.share)
        culprits = [self._culprit(probes, step, results[followed]) for step in sure]
        self._notes += _remarks(found)
        if BASE in followed.problems and sure:
            self._notes.append(
                "GOOD gives no value, so this is the first commit that does. To follow the value, "
                f"search {sure[0].suspects[0][:12]}..{self._chain[-1][:12]}."
            )
        if not found.out_of_time:
            self._journal.discard()
        outcome, commits = _outcome(found, sure)
        return self._report(outcome, commits, ends, followed.name, found, culprits)

    def _compare_ends(self) -> tuple[Judge, dict[Track, Result]]:
        good, bad, notes = self._chain[0], self._chain[-1], self._journal.notes
        self._rig.progress.say(f"Comparing the ends, {good[:8]} and {bad[:8]}")
        if notes.pairs:
            self._rig.progress.say("Resuming an earlier search")
        jobs = self._ends.jobs(self._cells, one_suite=True)
        tracks = [track for job in jobs for track in job.tracks]
        for track in tracks:
            track.pairs = notes.pairs.setdefault(f"{good} {bad} {track.name}", [])
            track.values = {BASE: [pair.base for pair in track.pairs]}
            track.values[HEAD] = [pair.head for pair in track.pairs]
        judge = Judge(tracks, self._rig.config.settings)

        def need(track: Track) -> float:
            return 0.0 if notes.followed else judge.judgement(track).need

        try:
            for share in (_ENDS_SHARE, 1.0):
                left_s = (self._end - self._rig.clock()) * share
                self._ends.sample(jobs, need, time.monotonic() + left_s)
                if any(_ends_differ(track, judge.result(track)) for track in tracks):
                    break
        finally:
            self._journal.save()
        return judge, {track: judge.result(track) for track in tracks}

    def _bisection(self, judge: Judge, track: Track) -> tuple[ValueProbes, Bisection]:
        setting = (self._rig, track.cell, self._journal, self._end)
        if not track.problems:
            probes, ends = ValueProbes(*setting), judge.judgement(track)
            return probes, Bisection(probes, ends.estimate, ends.margin, judge.criteria(track))
        good, bad = (kind_of_failure(track.problems.get(label)) for label in (BASE, HEAD))
        self._journal.notes.states |= {self._chain[0]: good, self._chain[-1]: bad}
        probes = FailureProbes(*setting, (good, bad))
        flip = estimate_change([Pair(0.0, 1.0)] * 2)
        return probes, Bisection(probes, flip, 0.0, Criteria(deterministic=True))

    def _culprit(self, probes: ValueProbes, step: Step, whole: Result) -> Culprit:
        commit = step.suspects[0]
        if whole.verdict in _MOVED:
            result = self._effect(probes, step, whole)
        else:
            result = msgspec.structs.replace(whole, base=None, head=None)  # those are the ends'
        return Culprit(
            commit=commit,
            parent=step.parent,
            subject=self._rig.repository.subject(commit),
            share=step.share,
            result=result,
            merged_by=step.merged_by,
        )

    def _effect(self, probes: ValueProbes, step: Step, whole: Result) -> Result:
        pairing, job = probes.job(step.parent, step.suspects[0])
        track = job.tracks[0]
        track.pairs = list(step.pairs)
        result = Judge([track], self._rig.config.settings).result(track)
        # It was confirmed by its share of the whole change, even if it is under the threshold.
        result = msgspec.structs.replace(result, verdict=whole.verdict, fails_gate=whole.fails_gate)
        left_s = min(self._end - self._rig.clock(), MOST_EXPLAINING_S)
        wanted = self._request.explain and whole.verdict is Verdict.REGRESSED
        if not (wanted and is_explainable(track) and left_s > 0):
            return result
        self._rig.progress.stage(f"Looking for the cause in {step.suspects[0][:8]}")
        with self._rig.crew() as crew:
            causes = find_causes(
                crew, pairing.sides, job, track, left_s / 2, time.monotonic() + left_s
            )
        return msgspec.structs.replace(result, causes=causes)

    def _report(
        self,
        outcome: Outcome,
        commits: Sequence[str],
        ends: tuple[Result, ...],
        benchmark: str | None,
        found: Findings,
        culprits: Sequence[Culprit],
    ) -> Search:
        good, bad = self._chain[0], self._chain[-1]
        named = [good, bad, *commits[:_MOST_SUBJECTS]]
        return Search(
            outcome=outcome,
            commits=tuple(commits),
            good=good,
            bad=bad,
            benchmark=benchmark,
            ends=ends,
            culprits=tuple(culprits),
            spread=bool(found.spread),
            unrunnable=tuple(sorted(found.unrunnable)),
            subjects={commit: self._rig.repository.subject(commit) for commit in named},
            machine=describe_machine(),
            versions=self._versions,
            budget_s=self._request.budget_s,
            elapsed_s=round(self._rig.clock() - self._began, 1),
            notes=tuple(self._notes),
        )


def _ends_differ(track: Track, result: Result) -> bool:
    one_end_fails = len(track.problems) == 1 and result.verdict is not Verdict.INCONCLUSIVE
    return not track.source and (result.verdict in _MOVED or one_end_fails)


def _choose(results: dict[Track, Result]) -> Track | None:
    """The worst news among the benchmarks whose ends differ."""
    by_name = {track.name: track for track in results}
    ordered = [by_name[row.name] for row in worst_first(list(results.values()))]
    if differing := [track for track in ordered if _ends_differ(track, results[track])]:
        return differing[0]
    if all(len(track.problems) == 2 for track in results):
        first = results[ordered[0]]
        raise UserError(
            f"nothing gives a value at either end ({first.name}: {first.reason}). Choose another "
            "range, or another benchmark with --bench."
        )
    return None


def _outcome(found: Findings, sure: Sequence[Step]) -> tuple[Outcome, list[str]]:
    if sure:
        return "found", [step.suspects[0] for step in sure]
    blocked = [commit for step in found.steps for commit in step.suspects]
    if blocked and not found.unresolved and not found.spread:
        return "ambiguous", blocked
    return "inconclusive", list(dict.fromkeys([*blocked, *found.spread, *found.unresolved]))


def _remarks(found: Findings) -> Iterator[str]:
    for step in found.steps:
        if len(step.suspects) > 1:
            yield (
                f"{step.share:.0%} of the change came between {step.parent[:8]} and "
                f"{step.suspects[-1][:8]}, where {len(step.suspects) - 1} of the "
                f"{len(step.suspects)} commits cannot run."
            )
    for commit, undoing in found.undone:
        yield f"{commit[:8]} changed it too, but {undoing[:8]} took that back."
    if found.spread:
        what = "The rest of the change" if found.steps else "The change"
        yield f"{what} is spread over many commits. None of them has a large share."
    if found.out_of_time:
        yield "The budget ran out. Run the same command again, and the search goes on from here."
    elif found.unresolved:
        yield "The measurements contradict each other, so no commit could be confirmed for this."
