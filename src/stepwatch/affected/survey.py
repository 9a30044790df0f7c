"""How far the change between two sides reaches into each benchmark."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from stepwatch.affected.cache import FootprintCache
from stepwatch.affected.difference import Difference, Reach
from stepwatch.affected.footprint import PARTIAL, STALE, Footprint
from stepwatch.affected.learning import NeedsExact, learn
from stepwatch.affected.places import suite_files
from stepwatch.affected.snapshot import Outlines, Snapshot, snapshot_of
from stepwatch.environments import device_lock
from stepwatch.environments.interpreter import describe_interpreter
from stepwatch.guard.rules import RULES_VARIABLE, STEPS_VARIABLE, VIEW_VARIABLE
from stepwatch.measure.budget import Budget
from stepwatch.measure.pairing import Pairing
from stepwatch.measure.sampling.jobs import Job
from stepwatch.measure.sampling.policy import MANY_JOBS
from stepwatch.measure.side import BASE, HEAD
from stepwatch.text import count, some_of

_SHARE_TO_ORDER, _SHARE_TO_SELECT = 0.25, 0.6  # of the budget and its overtime, at most
_OF_ONE_COMMAND = (
    "TMPDIR",
    "ASV_COMMIT",
    device_lock.HELD,
    RULES_VARIABLE,
    STEPS_VARIABLE,
    VIEW_VARIABLE,
)
# These differ between two terminals or two CI jobs. Any other variable may decide what is loaded.
_INCIDENTAL = re.compile(
    r"_|SHLVL|(OLD)?PWD|WINDOWID|COLUMNS|LINES|INVOCATION_ID|JOURNAL_STREAM"
    r"|(GITHUB|RUNNER|ACTIONS|SSH|TERM|TMUX|XDG_SESSION)(_\w+)?"
)


@dataclass(frozen=True)
class Reaches:
    reach: dict[Job, Reach] = field(default_factory=dict)
    notes: tuple[str, ...] = ()  # on what had to be measured for want of knowing better

    def of(self, job: Job) -> Reach:
        return self.reach.get(job, Reach.POSSIBLE)


def survey(pairing: Pairing, jobs: Sequence[Job], selecting: bool) -> Reaches:
    """Each job's reach. Unless it is `selecting`, that only sets an order, and gets less time."""
    session = pairing.session
    hosts = {environment.host_python for environment in session.environments.values()}
    if len(hosts) > 1 or any(side.packages for side in pairing.sides.values()):
        return Reaches(notes=("The sides have different packages, so everything was measured.",))
    if session.options.base != session.options.head:
        return Reaches(notes=("The sides are run differently, so everything was measured.",))
    if not selecting and len(jobs) <= MANY_JOBS:
        return Reaches()
    jobs = list(filter(is_traceable, jobs))
    outlines: Outlines = {}
    base, head = (snapshot_of(session.repository, pairing.sides[s], outlines) for s in (BASE, HEAD))
    running = base.with_files(suite_files(session))
    difference = Difference(base, head, running)
    if not difference.paths:
        return Reaches(dict.fromkeys(jobs, Reach.NONE))
    if not (selecting or difference.code or difference.untraceable):
        return Reaches()  # documents give no order
    may_select = selecting and not difference.untraceable
    share = _SHARE_TO_SELECT if may_select else _SHARE_TO_ORDER
    budget_s = session.config.settings.budget_s
    # Learning a benchmark costs less than a first look at it, which gets overtime too.
    budget = session.budget.part(share * (budget_s + session.budget.overtime_s))

    def is_left_out(footprint: Footprint) -> bool:
        return may_select and difference.reach(footprint) is Reach.NONE

    footprints = footprints_on_base(pairing, running, jobs, budget, is_left_out)
    session.budget.top_up_from_overtime((1 - share) * budget_s)
    reach = {job: difference.reach(footprints.get(job)) for job in jobs}
    for job in (job for job, footprint in footprints.items() if PARTIAL in footprint):
        reach[job] = max(reach[job], Reach.POSSIBLE)
    notes = []
    if difference.untraceable:
        files = some_of(difference.untraceable)
        notes.append(f"Any benchmark may depend on {files}, so everything was measured.")
    elif unknown := sum(
        job not in footprints and job.cell.import_s >= budget.left_s for job in jobs
    ):
        notes.append(
            f"There was no time to learn what {count(unknown, 'benchmark')} would run, so none of "
            "those was left out. The next comparison goes on from here."
        )
    return Reaches(reach, tuple(notes))


def is_traceable(job: Job) -> bool:
    """Whether both sides have it, from the same suite."""
    return len(job.strategy.cells) == 2 and not job.strategy.base_suite


def footprints_on_base(
    pairing: Pairing,
    running: Snapshot,
    jobs: Sequence[Job],
    budget: Budget,
    needs_exact: NeedsExact,
) -> dict[Job, Footprint]:
    """Each job's footprint, from the cache unless that is stale and `needs_exact`.

    `running` is base's files, with the suite that runs on it.
    """
    session, side = pairing.session, pairing.sides[BASE]
    environment = session.environments[BASE]
    sites = describe_interpreter(environment.host_python or side.python).sites
    cache = FootprintCache(
        session.config.work_dir / "footprints" / f"{environment.spec.name}.json",
        environment.spec,
        [sorted(os.listdir(site)) for site in sites if os.path.isdir(site)],  # noqa: PTH112, PTH208
        sorted(item for item in side.variables.items() if _is_a_setting(item[0])),
        sorted(device_lock.accelerators((), side.variables)),
        session.config.settings.link,
    )
    known = {
        name: footprint
        for name, footprint in cache.load(running).items()
        if not (STALE in footprint and needs_exact(footprint))
    }
    if missing := [job for job in jobs if _key(job) not in known]:
        session.progress.stage("Learning what each benchmark runs")
        for job, footprint in learn(session, side, running, missing, budget, needs_exact):
            known[_key(job)] = footprint
        cache.save(running, known)
    return {job: known[_key(job)] for job in jobs if _key(job) in known}


def _is_a_setting(variable: str) -> bool:
    return variable not in _OF_ONE_COMMAND and not _INCIDENTAL.fullmatch(variable)


def _key(job: Job) -> str:
    """The job's name in the cache. A workload runs more code for more metrics."""
    return " ".join([job.cell.group, *(m.cell.description.sample_key for m in job.metrics)])
