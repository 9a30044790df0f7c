"""`stepwatch find`: make sure that two commits differ, then search for the commits that did it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import msgspec

from stepwatch.affected.places import suite_files
from stepwatch.comparing.gate import Gate
from stepwatch.comparing.judging import Judge
from stepwatch.comparing.upgrades import UpgradeBisection, package_cause
from stepwatch.config.project import Config
from stepwatch.environments.asv_env import open_repository
from stepwatch.errors import UserError
from stepwatch.explain.explaining import MOST_EXPLAINING_S, Explainer, is_explainable
from stepwatch.find.ancestry import chain_of
from stepwatch.find.bisection import Bisection, Located, Step
from stepwatch.find.lines import CommitLine, ReleaseLine, SearchLine, read_releases
from stepwatch.find.odds import weigh_commits
from stepwatch.find.probes import FailureProbes, ValueProbes, kind_of_failure
from stepwatch.find.resume import SavedSearch
from stepwatch.measure.sampling.metric import MeasuredMetric
from stepwatch.measure.sampling.scheduler import Goal
from stepwatch.measure.session import Session, SessionOptions, open_session
from stepwatch.measure.side import BASE, HEAD
from stepwatch.measure.suite.selection import Selection
from stepwatch.progress import Progress
from stepwatch.results.comparison import Result, worst_first
from stepwatch.results.machine import gpu_warnings, this_machine
from stepwatch.results.search import Culprit, Outcome, Search
from stepwatch.stats.paired.estimate import Pair, estimate_change
from stepwatch.stats.paired.verdict import Criteria, Verdict
from stepwatch.workloads.selection import PRESET_VARIABLE

DEFAULT_BUDGET_S = 900.0
_ENDS_SHARE = 0.4  # of the budget, once there is something to follow
_ODDS_SHARE, _MOST_ODDS_S = 0.05, 20.0
_MOST_SUBJECTS = 50
_MOVED = (Verdict.REGRESSED, Verdict.IMPROVED)


@dataclass(frozen=True)
class FindRequest:
    range: str
    selection: Selection = field(default_factory=Selection)
    explain: bool = True
    budget_s: float = DEFAULT_BUDGET_S
    session: SessionOptions = field(default_factory=SessionOptions)
    package: str | None = None  # whose releases the range names


def run_find(config: Config, request: FindRequest, progress: Progress) -> Search:
    repository = open_repository(config)
    releases = None if request.package is None else read_releases(request.package, request.range)
    chain = [] if releases else chain_of(repository, request.range)
    with open_session(config, repository, request.session, progress, request.selection) as session:
        if releases:
            request = replace(request, package=releases[0])
        line = ReleaseLine(session, *releases) if releases else CommitLine(session, chain)
        return _Finder(session, request, line).run()


class _Finder:
    def __init__(self, session: Session, request: FindRequest, line: SearchLine) -> None:
        self._session = session
        self._request = request
        self._line = line
        chain = self._chain = line.chain
        self._budget = session.budget.part(request.budget_s)
        self._ends = line.pairing(chain[0], chain[-1])
        self._versions = self._ends.catalogs[HEAD].versions
        cells = request.selection.choose(self._ends.cells)
        if not cells:
            failed = self._ends.catalogs[HEAD].failed_modules
            raise request.selection.nothing_matches(list(self._ends.cells), failed)
        self._jobs = self._ends.jobs(cells, one_suite=True)
        self._job_of = {metric: job for job in self._jobs for metric in job.metrics}
        settings = session.config.settings
        self._gate = Gate(settings)
        self._saved = SavedSearch(
            session.config.work_dir / "searches",
            (chain[0], chain[-1], line.identity),
            (suite_files(session), session.environments[HEAD].spec, self._versions),
            self._ends.sides[HEAD].variables.get(PRESET_VARIABLE),
            [(cell.name, cell.description.version) for cell in cells],
            [settings.rule_for(cell.name, cell.description.entry) for cell in cells],
        )
        self._notes = list(filter(None, [*self._ends.gap_notes(), self._ends.dependency_note()]))

    def run(self) -> Search:
        judge, results = self._compare_ends()
        followed = _choose(results)
        ends = tuple(worst_first(list(results.values())))
        if followed is None:
            undecided = [
                r for r in ends if r.verdict is Verdict.INCONCLUSIVE and not r.derived_from
            ]
            if undecided:
                if not all(row.withheld for row in undecided):  # those say why themselves
                    self._notes.append(
                        "The budget ran out before the two ends could be told apart."
                    )
                return self._report("inconclusive", self._chain[1:], ends, None, Located(), [])
            self._saved.discard()
            return self._report("no-change", (), ends, None, Located(), [])

        if self._saved.notes.followed is None and not followed.problems:
            self._saved.notes.window_calls = self._job_of[followed].calls_to_show(followed)
        self._saved.notes.followed = followed.name
        if (compared := sum(not row.derived_from for row in ends)) > 1:
            self._notes.append(f"Of {compared} benchmarks, it followed the worst: {followed.name}")
        self._session.progress.say(f"The ends differ. Following {followed.name}")
        probes, bisection = self._bisection(judge, followed)
        found = bisection.run(self._chain)
        sure = sorted((s for s in found.steps if len(s.suspects) == 1), key=lambda s: -s.share)
        culprits = [self._culprit(probes, step, results[followed]) for step in sure]
        self._notes += _remarks(found, self._line)
        if BASE in followed.problems and sure:
            self._notes.append(
                "GOOD gives no value, so this is the first one that does. To follow the value, "
                f"search {sure[0].suspects[0][:12]}..{self._chain[-1][:12]}."
            )
        if not found.out_of_time:
            self._saved.discard()
        outcome, commits = _outcome(found, sure)
        return self._report(outcome, commits, ends, followed.name, found, culprits)

    def _compare_ends(self) -> tuple[Judge, dict[MeasuredMetric, Result]]:
        good, bad, notes = self._chain[0], self._chain[-1], self._saved.notes
        self._session.progress.say(
            f"Comparing the ends, {' and '.join(map(self._line.short, (good, bad)))}"
        )
        if notes.pairs:
            self._session.progress.say("Resuming an earlier search")
        jobs, metrics = self._jobs, list(self._job_of)
        for metric in metrics:
            metric.pairs = notes.pairs.setdefault(f"{good} {bad} {metric.name}", [])
            metric.values = {BASE: [pair.base for pair in metric.pairs]}
            metric.values[HEAD] = [pair.head for pair in metric.pairs]
        for job in jobs if notes.followed else ():
            job.window_calls = 0
        judge = Judge(jobs, self._gate)

        def need(metric: MeasuredMetric) -> float:
            return 0.0 if notes.followed else judge.need(metric)

        try:
            for share in (_ENDS_SHARE, 1.0):
                goal = Goal(need, tolerance=judge.tolerance)
                self._ends.sample(jobs, goal, self._budget.part(self._budget.left_s * share))
                if any(_ends_differ(metric, judge.result(metric)) for metric in metrics):
                    break
        finally:
            self._saved.save()
        return judge, {metric: judge.result(metric) for metric in metrics}

    def _bisection(self, judge: Judge, metric: MeasuredMetric) -> tuple[ValueProbes, Bisection]:
        setting = (self._line, self._session, metric.cell, self._saved, self._budget)
        if not metric.problems:
            probes, ends = ValueProbes(*setting), judge.judgement(metric)
            budget = self._budget.part(min(_ODDS_SHARE * self._budget.left_s, _MOST_ODDS_S))
            odds = {}
            if not self._request.package:
                odds = weigh_commits(self._ends, self._job_of[metric], self._chain, budget)
            criteria = judge.criteria(metric)
            return probes, Bisection(probes, ends.estimate, ends.margin, criteria, odds)
        good, bad = (kind_of_failure(metric.problems.get(label)) for label in (BASE, HEAD))
        self._saved.notes.states |= {self._chain[0]: good, self._chain[-1]: bad}
        probes = FailureProbes(*setting, (good, bad))
        flip = estimate_change([Pair(0.0, 1.0)] * 2)
        return probes, Bisection(probes, flip, 0.0, Criteria(deterministic=True))

    def _culprit(self, probes: ValueProbes, step: Step, whole: Result) -> Culprit:
        commit = step.suspects[0]
        if whole.verdict in _MOVED:
            result = self._effect(probes, step, whole)
        else:
            result = msgspec.structs.replace(whole, base=None, head=None)  # those are the ends'
        if package := self._request.package:
            causes = (package_cause(package, step.parent, commit), *result.causes)
            result = msgspec.structs.replace(result, causes=causes)
        return Culprit(
            commit=commit,
            parent=step.parent,
            subject=self._line.subject(commit),
            share=step.share,
            result=result,
            merged_by=step.merged_by,
        )

    def _effect(self, probes: ValueProbes, step: Step, whole: Result) -> Result:
        pairing, job = probes.job(step.parent, step.suspects[0])
        metric = job.metrics[0]
        judge = Judge([job], self._gate)
        if metric.cell.description.is_traced:  # its pairs do not say where the numbers part
            pairing.sample([job], Goal(judge.need, tolerance=judge.tolerance), self._budget)
        if not metric.pairs:
            metric.pairs = list(step.pairs)
        result = judge.result(metric)
        # It was confirmed by its share of the whole change, even if it is under the threshold.
        result = msgspec.structs.replace(result, verdict=whole.verdict, fails_gate=whole.fails_gate)
        budget = self._budget.part(MOST_EXPLAINING_S)
        if not self._request.explain or whole.verdict is not Verdict.REGRESSED or budget.is_spent:
            return result
        if is_explainable(metric):
            name = self._line.short(step.suspects[0])
            self._session.progress.stage(f"Looking for the cause in {name}")
            traces = self._session.config.work_dir / "profiles" / step.suspects[0][:12]
            with self._session.pool() as pool:
                explainer = Explainer(pairing, traces)
                result = explainer.explain(pool, job, metric, result, budget.left_s / 2, budget)
        if self._request.package:
            return result
        window_calls = {result.name: self._saved.notes.window_calls}
        bisection = UpgradeBisection(pairing, self._gate, self._budget, window_calls)
        return bisection.with_packages([result])[0]

    def _report(
        self,
        outcome: Outcome,
        commits: Sequence[str],
        ends: tuple[Result, ...],
        benchmark: str | None,
        found: Located,
        culprits: Sequence[Culprit],
    ) -> Search:
        good, bad = self._chain[0], self._chain[-1]
        named = [good, bad, *commits[:_MOST_SUBJECTS]]
        return Search(
            outcome=outcome,
            commits=() if self._request.package else tuple(commits),
            package=self._request.package,
            releases=tuple(commits) if self._request.package else (),
            good=good,
            bad=bad,
            benchmark=benchmark,
            ends=ends,
            culprits=tuple(culprits),
            spread=bool(found.spread),
            unrunnable=tuple(sorted(found.unrunnable)),
            subjects={commit: self._line.subject(commit) for commit in named},
            machine=this_machine(self._session.gpus.used()),
            versions=self._versions,
            budget_s=self._request.budget_s,
            elapsed_s=round(self._budget.spent_s, 1),
            notes=(*self._notes, *gpu_warnings(self._session.gpus.used())),
        )


def _ends_differ(metric: MeasuredMetric, result: Result) -> bool:
    one_end_fails = len(metric.problems) == 1 and result.verdict is not Verdict.INCONCLUSIVE
    return not result.derived_from and (result.verdict in _MOVED or one_end_fails)


def _choose(results: dict[MeasuredMetric, Result]) -> MeasuredMetric | None:
    """The worst news among the benchmarks whose ends differ."""
    by_name = {metric.name: metric for metric in results}
    ordered = [by_name[row.name] for row in worst_first(list(results.values()))]
    if differing := [metric for metric in ordered if _ends_differ(metric, results[metric])]:
        return differing[0]
    if all(len(metric.problems) == 2 for metric in results):
        first = results[ordered[0]]
        raise UserError(
            f"nothing gives a value at either end ({first.name}: {first.reason}). Choose another "
            "range, or another benchmark with --bench."
        )
    return None


def _outcome(found: Located, sure: Sequence[Step]) -> tuple[Outcome, list[str]]:
    if sure:
        return "found", [step.suspects[0] for step in sure]
    blocked = [commit for step in found.steps for commit in step.suspects]
    if blocked and not found.unresolved and not found.spread:
        return "ambiguous", blocked
    return "inconclusive", list(dict.fromkeys([*blocked, *found.spread, *found.unresolved]))


def _remarks(found: Located, line: SearchLine) -> Iterator[str]:
    short, noun = line.short, line.noun
    for step in found.steps:
        if len(step.suspects) > 1:
            yield (
                f"{step.share:.0%} of the change came between {short(step.parent)} and "
                f"{short(step.suspects[-1])}, where {len(step.suspects) - 1} of the "
                f"{len(step.suspects)} {noun}s cannot run."
            )
    for commit, undoing in found.undone:
        yield f"{short(commit)} changed it too, but {short(undoing)} took that back."
    if found.spread:
        what = "The rest of the change" if found.steps else "The change"
        yield f"{what} is spread over many {noun}s. None of them has a large share."
    if found.out_of_time:
        yield "The budget ran out. Run the same command again, and the search goes on from here."
    elif found.unresolved:
        yield f"The measurements contradict each other, so no {noun} could be confirmed for this."
