"""Running each benchmark once, on the working tree."""

from collections.abc import Iterator, Sequence

from stepwatch.config.project import Config
from stepwatch.environments.asv_env import open_repository
from stepwatch.environments.revisions import working_tree
from stepwatch.errors import UserError
from stepwatch.measure.budget import Budget
from stepwatch.measure.processes.requests import SampleRequest
from stepwatch.measure.processes.timeouts import PairTimeouts, WaitTimedOut
from stepwatch.measure.sampling.jobs import Job, plan_jobs
from stepwatch.measure.sampling.outcomes import Failed, Isolation, Unfinished
from stepwatch.measure.sampling.pool import Pool
from stepwatch.measure.sampling.set_up import SetUp
from stepwatch.measure.session import Session, SessionOptions, open_session
from stepwatch.measure.side import HEAD, Problem, Side, SideError
from stepwatch.measure.suite.discovery import Catalog, Cell, module_label
from stepwatch.measure.suite.selection import Selection
from stepwatch.progress import Progress
from stepwatch.results.check import CheckedBenchmark, SuiteCheck


def run_check(
    config: Config, selection: Selection, options: SessionOptions, progress: Progress
) -> SuiteCheck:
    repository = open_repository(config)
    revision = working_tree(repository, config)
    with open_session(config, repository, options, progress, selection) as session:
        side = session.install(HEAD, revision)
        refuse_broken_build(side)
        progress.stage("Finding benchmarks")
        catalog = session.catalog(side)
        cells = selection.choose(catalog.cells)
        results = [
            _without_value(module_label(module), problem, "cannot be imported: ")
            for module, problem in catalog.failed_modules.items()
            if selection.matches(module_label(module))
        ]
        if not cells and not results:
            raise selection.nothing_matches(list(catalog.cells), catalog.failed_modules)
        for cell in cells:  # a comparison would refuse a threshold that it cannot read
            config.settings.rule_for(cell.name, cell.description.entry)
        results += run_once(session, side, cells, Budget())
        return SuiteCheck(
            commit=revision.commit,
            uncommitted=bool(revision.uncommitted),
            environment=session.environments[HEAD].spec.name,
            results=tuple(results),
            gpus=tuple(gpu.uuid for gpu in session.gpus.used()),
        )


def refuse_broken_build(side: Side) -> None:
    if side.build_problem:
        fix = 'Fix the build, or set "build": false under "stepwatch" to import the sources.'
        raise UserError(f"the working tree does not build. {fix}\n{side.build_problem.output}")


def run_once(
    session: Session, side: Side, cells: Sequence[Cell], budget: Budget
) -> Iterator[CheckedBenchmark]:
    jobs = plan_jobs(cells, {HEAD: session.catalog(side)}, Catalog(), one_at_a_time=True)
    with session.pool() as pool:
        for position, job in enumerate(jobs, 1):
            session.progress.stage(f"Running {job.cell.group} ({position} of {len(jobs)})")
            try:
                yield from _run_job(pool, side, job, budget)
            except WaitTimedOut:
                yield from (CheckedBenchmark(name=m.name, status="not-run") for m in job.metrics)


def _run_job(pool: Pool, side: Side, job: Job, budget: Budget) -> list[CheckedBenchmark]:
    while HEAD in job.strategy.cells:
        if budget.is_spent:
            raise WaitTimedOut
        shared_import = pool.shares_import(job)
        try:
            outcome = _attempt(pool, side, job, budget)
        except SideError as error:
            may_be_ours = shared_import and not (error.problem.skipped or error.problem.timed_out)
            isolation = Isolation.SHARED if may_be_ours else Isolation.AS_IN_ASV
            outcome = Failed(HEAD, error.problem, forked=pool.forks(job), isolation=isolation)
        if isinstance(outcome, list):
            return outcome
        job.note_unfinished(outcome)
    return [_without_value(metric.name, metric.problems[HEAD]) for metric in job.metrics]


def _attempt(
    pool: Pool, side: Side, job: Job, budget: Budget
) -> list[CheckedBenchmark] | Unfinished:
    keys = [metric.cell.description.sample_key for metric in job.metrics]
    timeouts = PairTimeouts(budget)
    set_up = SetUp(pool, job, keys, budget, timeouts)
    with pool.lease(job, [side], timeouts) as lease:
        if unfinished := set_up.run(lease.workers):
            return unfinished
        prepared = set_up.prepared[HEAD]
        timeout_s = pool.timeout_s(job.cell, prepared.usage.wall_s)
        sample = lease.workers[0].sample(SampleRequest(prepared.number or 1, 1), timeout_s)
        lease.finish()
    rows = []
    for metric, key in zip(job.metrics, keys, strict=True):
        reading = sample.readings[key]
        rows.append(
            _without_value(metric.name, reading.problem)
            if reading.problem
            else CheckedBenchmark(
                name=metric.name,
                status="ok",
                value=reading.value,
                unit=metric.cell.description.unit,
                setup_s=timeouts.took_s("cache") + prepared.usage.wall_s,
                sample_s=sample.usage.wall_s,
            )
        )
    return rows


def _without_value(name: str, problem: Problem, prefix: str = "") -> CheckedBenchmark:
    return CheckedBenchmark(
        name=name,
        status="skipped" if problem.skipped else "failed",
        error=prefix + problem.reason,
        output=problem.output or None,
    )
