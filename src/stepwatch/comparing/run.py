"""The verdict on two revisions."""

import functools
import math
import time
from collections.abc import Iterator, MutableMapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from stepwatch.affected.difference import Reach
from stepwatch.affected.survey import Reaches, survey
from stepwatch.comparing.configurations import labels_of, weigh_steps
from stepwatch.comparing.gate import Gate
from stepwatch.comparing.judging import Judge
from stepwatch.comparing.upgrades import UpgradeBisection, describe_moves
from stepwatch.config.project import Config
from stepwatch.environments.asv_env import open_repository
from stepwatch.environments.revisions import Revision, working_tree
from stepwatch.errors import UserError
from stepwatch.explain.explaining import MOST_EXPLAINING_S, Explainer, is_explainable, is_timed
from stepwatch.git import Repository
from stepwatch.measure.budget import Budget
from stepwatch.measure.pairing import Pairing
from stepwatch.measure.sampling.jobs import Job
from stepwatch.measure.sampling.metric import MeasuredMetric
from stepwatch.measure.sampling.pace import ONCE
from stepwatch.measure.sampling.policy import MANY_JOBS, QUICK_S, UNDECIDED_SHARE
from stepwatch.measure.sampling.scheduler import Goal
from stepwatch.measure.session import Session, SessionOptions, open_session
from stepwatch.measure.side import BASE, HEAD
from stepwatch.measure.suite.discovery import module_label
from stepwatch.measure.suite.selection import Selection
from stepwatch.progress import Progress
from stepwatch.results.comparison import (
    Comparison,
    Result,
    compared_nothing,
    ruled_out_by_all,
    worst_first,
)
from stepwatch.results.machine import gpu_warnings, this_machine
from stepwatch.stats.paired.verdict import Verdict
from stepwatch.text import some_of

_EXPLAINING_SHARE = 0.15  # of the budget and its overtime, set aside once something has regressed
_MOST_PACKAGES_NAMED = 30
_COUNTING_S = 5.0  # set aside once a timing looks worse


@dataclass(frozen=True)
class CompareRequest:
    base: str | None = None
    head: str | None = None
    selection: Selection = field(default_factory=Selection)
    explain: bool = True
    session: SessionOptions = field(default_factory=SessionOptions)
    parts: int = 1  # how many comparisons like this one share a false-alarm rate
    profiles: Path | None = None  # the folder for trace files; by default one in the work folder


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with what was known by then."""

    def __init__(self, comparison: Comparison) -> None:
        self.comparison = comparison


def run_comparison(config: Config, request: CompareRequest, progress: Progress) -> Comparison:
    began, budget = time.monotonic(), Budget(config.settings.budget_s, config.settings.overtime_s)
    repository = open_repository(config)
    base, head = _revisions(config, repository, request)
    with open_session(
        config, repository, request.session, progress, request.selection, budget
    ) as session:
        pairing = Pairing(session, base, head)
        jobs = pairing.jobs(request.selection.choose(pairing.cells))
        excused_s = time.monotonic() - began - budget.spent_s
        gate = Gate.between(pairing)
        unloadable = list(_unloadable_modules(pairing, request.selection, gate))
        if not jobs and not unloadable:
            failed = pairing.catalogs[HEAD].failed_modules
            raise request.selection.nothing_matches(list(pairing.cells), failed)
        selecting = config.settings.affected
        reaches = survey(pairing, jobs, selecting)
        left_out = {job for job in jobs if selecting and reaches.of(job) is Reach.NONE}
        measured = [job for job in jobs if job not in left_out]
        judge = Judge(measured, gate, request.parts, request.session.sides_differ)
        explained: dict[str, Result] = {}
        notes = list(_notes(pairing, request.session))
        if names := [m.name for job in measured for m in job.metrics if gate.is_loosened(m.cell)]:
            notes.append(f"Head loosens their limits, so base's apply to {some_of(names)}.")
        notes += reaches.notes if selecting else ()
        try:
            _measure(pairing, measured, judge, request, reaches, explained)
            if request.explain:
                windows = {m.name: job.calls_to_show(m) for job in measured for m in job.metrics}
                bisection = UpgradeBisection(pairing, gate, budget, windows)
                rows = bisection.with_packages(worst_first(list(explained.values())))
                explained = {row.name: row for row in rows}
        except KeyboardInterrupt:
            judge.is_interrupted = True
            notes.append("The comparison was interrupted, so these are the verdicts so far.")
        metrics = (metric for job in measured for metric in job.metrics)
        results = [explained.get(metric.name) or judge.result(metric) for metric in metrics]
        results += [_untouched(metric) for job in jobs if job in left_out for metric in job.metrics]
        if compared_nothing(results):  # then nothing shows that base could have run at all
            results = [msgspec.structs.replace(row, fixed=False) for row in results]
        labels = labels_of(request.session.base, request.session.head)
        comparison = Comparison(
            base=base.commit,
            head=head.commit,
            base_subject=repository.subject(base.commit),
            head_subject=repository.subject(head.commit),
            uncommitted=bool(head.uncommitted),
            base_uncommitted=bool(base.uncommitted),
            base_label=labels[0],
            head_label=labels[1],
            results=tuple(worst_first([*results, *unloadable])),
            ruled_out=ruled_out_by_all([*results, *unloadable]),
            machine=this_machine(session.gpus.used()),
            environment=session.environments[HEAD].spec.name,
            base_versions=pairing.catalogs[BASE].versions,
            head_versions=pairing.catalogs[HEAD].versions,
            launch_method="fork" if session.launcher.forks else "spawn",
            budget_s=config.settings.budget_s,
            overtime_s=config.settings.overtime_s,
            elapsed_s=round(time.monotonic() - began - excused_s, 1),
            notes=(*notes, *_later_notes(session), *_caveats(measured)),
        )
    if judge.is_interrupted:
        raise Interrupted(comparison)
    return comparison


def _revisions(
    config: Config, repository: Repository, request: CompareRequest
) -> tuple[Revision, Revision]:
    if request.base is request.head is None and request.session.base != request.session.head:
        return (working_tree(repository, config),) * 2
    if request.base is not None:
        base = repository.resolve(request.base)
    else:
        repository.resolve("HEAD")
        main = repository.main_branch(config.asv.branches[0])
        base = repository.merge_base(main, request.head or "HEAD")
    if request.head is not None:
        return Revision(base), Revision(repository.resolve(request.head))
    return Revision(base), working_tree(repository, config)


def _measure(
    pairing: Pairing,
    jobs: Sequence[Job],
    judge: Judge,
    request: CompareRequest,
    reaches: Reaches,
    results: MutableMapping[str, Result],
) -> None:
    """Fills `results` once sampling is over, and adds the causes as they are found."""
    session = pairing.session
    settings = session.config.settings
    allowed_s = settings.budget_s + settings.overtime_s
    explaining_s = min(MOST_EXPLAINING_S, _EXPLAINING_SHARE * allowed_s)
    has_torch = "torch" in pairing.catalogs[HEAD].versions

    def has_work(metric: MeasuredMetric) -> bool:
        return has_torch and is_timed(metric)

    def wants_afterwards_s(metric: MeasuredMetric) -> float:
        if not (request.explain and is_explainable(metric)):
            return 0.0
        judgement = judge.judgement(metric)
        if judgement.verdict is Verdict.REGRESSED:
            return explaining_s
        return min(explaining_s, _COUNTING_S) if judgement.looks_worse and has_work(metric) else 0.0

    def suspect(metric: MeasuredMetric) -> bool:
        judgement = judge.judgement(metric)
        return request.explain and (judgement.suspect or judgement.verdict is Verdict.REGRESSED)

    def is_worth_explaining(metric: MeasuredMetric, result: Result) -> bool:
        regressed = result.verdict is Verdict.REGRESSED and is_explainable(metric)
        if result.causes and not is_timed(metric):  # its sites have said it all
            return False
        return request.explain and (regressed or (result.looks_worse and has_work(metric)))

    def priority(job: Job) -> int:
        # One import serves many jobs, so hurrying them takes little from the others.
        crowded = len(jobs) > MANY_JOBS and (not job.is_costly or job.delay.is_import)
        if crowded and any(m.pairs and judge.stands_out(m) for m in job.metrics):
            # One step only, or noise would crowd out those that are known to run changed code.
            return min(reaches.of(job) + 1, Reach.DIRECT)
        return reaches.of(job)

    may_leave_open = len(jobs) > MANY_JOBS and not (settings.states_budget or judge.must_decide)
    explainer = Explainer(pairing, request.profiles)
    inspect = functools.partial(explainer.inspect, suspect)
    goal = Goal(
        judge.need,
        wants_afterwards_s,
        judge.earns_overtime,
        inspect,
        priority,
        judge.tolerance,
        runs_an_edit=lambda job: reaches.of(job) is Reach.DIRECT,
        undecided_s=UNDECIDED_SHARE * settings.budget_s if may_leave_open else math.inf,
    )
    with session.pool() as pool:
        if session.options.base.is_run_unlike(session.options.head):
            weigh_steps(pairing, jobs, pool)
        pairing.sample(jobs, goal, session.budget, pool)
        metrics = {metric.name: (job, metric) for job in jobs for metric in job.metrics}
        results.update({name: judge.result(metric) for name, (_, metric) in metrics.items()})
        for name, row in results.items() if request.explain else ():
            if row.verdict is Verdict.REGRESSED and not row.derived_from:
                results[name] = explainer.with_sites(*metrics[name], row)
        budget = session.budget.part(MOST_EXPLAINING_S)
        ranked = worst_first(list(results.values()))
        chosen = [row for row in ranked if is_worth_explaining(metrics[row.name][1], row)]
        chosen.sort(key=lambda row: _explaining_order(metrics[row.name][0], row))
        for position, row in enumerate(chosen):
            session.progress.stage(f"Looking for the cause in {row.name}")
            aim_s = budget.left_s / (len(chosen) - position)
            results[row.name] = explainer.explain(pool, *metrics[row.name], row, aim_s, budget)


def _explaining_order(job: Job, row: Result) -> tuple[bool, bool]:
    """Timing each line of a long call in pure Python can leave no time for any other."""
    return row.verdict is not Verdict.REGRESSED, (job.pace or ONCE).sample_s >= QUICK_S


def _untouched(metric: MeasuredMetric) -> Result:
    return Result(
        name=metric.name,
        verdict=Verdict.SKIPPED,
        untouched=True,
        reason="not measured, since it uses nothing that changed",
        unit=metric.cell.description.unit,
        derived_from=metric.source.name if metric.source else None,
    )


def _unloadable_modules(pairing: Pairing, selection: Selection, gate: Gate) -> Iterator[Result]:
    """A row for each suite module that fails on head, and whose benchmarks no side could list."""
    head = pairing.sides[HEAD]
    listed = {cell.module for cell in pairing.cells.values()}
    if head.build_problem:
        if not listed:
            raise UserError(
                "head does not build, and base offers no benchmark. Fix the build, or set "
                f'"build": false under "stepwatch" in asv.conf.json.\n{head.build_problem.output}'
            )
        return
    for module, problem in pairing.catalogs[HEAD].failed_modules.items():
        name = module_label(module)
        if module in listed or not selection.matches(name):
            continue
        on_base = pairing.catalogs[BASE].failed_modules.get(module)
        is_new = pairing.suite_edited and module not in pairing.base_own.failed_modules
        is_excused = on_base is not None and on_base.excuses(problem, is_new)
        where = " on either side" if is_excused else ""
        yield Result(
            name=name,
            verdict=Verdict.SKIPPED if problem.skipped else Verdict.BROKEN,
            fails_gate=(gate.fails_on("broken") or not is_excused) and not problem.skipped,
            incomplete=bool(is_excused and on_base and on_base.excuses_poorly(problem)),
            reason=f"cannot be imported{where}: {problem.reason}",
            output=problem.output or None,
        )


def _caveats(jobs: Sequence[Job]) -> Iterator[str]:
    """Each caveat once, with the workloads that it holds for."""
    names: dict[str, dict[str, None]] = {}
    for job in jobs:
        for caveat in (caveat for reply in job.prepared.values() for caveat in reply.caveats):
            names.setdefault(caveat, {})[job.cell.function.rpartition(".")[0]] = None
    return (f"{some_of(list(own))}: {caveat}." for caveat, own in names.items())


def _notes(pairing: Pairing, options: SessionOptions) -> Iterator[str]:
    """What a reader has to know in order to trust the table."""
    base, head = pairing.sides[BASE], pairing.sides[HEAD]
    environment = pairing.session.environments[HEAD]
    if base.revision == head.revision and not options.sides_differ:
        yield "Base and head are the same code."
    if base.build_problem:
        yield "Base does not build, so nothing was compared."
    yield from pairing.gap_notes()
    if moves := describe_moves(pairing.moved_packages):
        yield f"Packages that differ: {some_of(moves, _MOST_PACKAGES_NAMED)}."
    yield from pairing.catalogs[HEAD].slow_imports()
    if note := pairing.dependency_note():
        yield note
    if pairing.lost_cases:
        yield f"Head has no case with the values of base's {some_of(pairing.lost_cases)}."
    if pairing.suite_edited:
        yield "The suite differs from base's. The working tree's suite was used for both sides."
    own, used = pairing.base_own.cells, pairing.cells
    if removed := [name for name in own if name not in used]:
        yield f"Removed from the suite, and not measured: {some_of(removed)}."
    kept = (name for name in own if name in used)
    if edited := [n for n in kept if own[n].description.differs_from(used[n].description)]:
        yield f"Edited in the suite: {some_of(edited)}."
    others = [name for name in environment.environment_names if name != environment.spec.name]
    if others and not options.environment:
        yield f"Not measured: {some_of(others)}. Choose one with --environment."


def _later_notes(session: Session) -> Iterator[str]:
    """Notes on what happened while measuring."""
    yield from gpu_warnings(session.gpus.used())
    if refused := session.guard.refused():
        names = some_of(list(map(str, refused)), 3)
        yield f"Measured code was kept from changing {names}, and went on without that."
