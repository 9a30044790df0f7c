"""What there is to measure, and what has been learned about it so far."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from stepwatch.measure.discovery import Catalog, Cell
from stepwatch.measure.side import BASE, HEAD, Problem
from stepwatch.stats.paired.estimate import Pair

_PAGE_FAULT_S = 2e-6  # in a virtual machine; less on bare metal


@dataclass(eq=False)
class Metric:
    """One metric. Sides are keyed by their labels."""

    cell: Cell
    source: "Metric | None" = None  # the metric that this one restates
    pairs: list[Pair] = field(default_factory=list)
    values: dict[str, list[float]] = field(default_factory=lambda: {BASE: [], HEAD: []})
    problems: dict[str, Problem] = field(default_factory=dict)
    base_suite: bool = False
    new: bool = False  # base has a suite of its own, without this benchmark
    note: str | None = None

    @property
    def name(self) -> str:
        return self.cell.name

    def lacks(self, label: str) -> bool:
        """Whether this side has given neither a value nor a reason."""
        return not self.values[label] and label not in self.problems


@dataclass(frozen=True)
class Pace:
    """How to sample a job, learned on its first visit and then the same for both sides."""

    number: int  # calls in one of asv's samples
    repeat: int  # asv's samples in one of ours
    sample_s: float
    warm_up_samples: int
    settles: bool = False  # whether warming up also waits for the heap to stop growing


@dataclass(frozen=True)
class Usage:
    """The time that samples took, and what they used."""

    wall_s: float = 0.0
    main_thread_s: float = 0.0
    elsewhere_s: float = 0.0  # other threads, and child processes
    page_faults: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.wall_s + other.wall_s,
            self.main_thread_s + other.main_thread_s,
            self.elsewhere_s + other.elsewhere_s,
            self.page_faults + other.page_faults,
        )

    @property
    def touches_new_memory(self) -> bool:
        return self.page_faults * _PAGE_FAULT_S > 0.02 * self.wall_s

    @property
    def fits_one_core(self) -> bool:
        # Living children are not counted, but leave the main thread waiting.
        return self.main_thread_s > 0.5 * self.wall_s and self.elsewhere_s < 0.02 * self.wall_s


@dataclass(eq=False)
class Job:
    """The metrics that one pair of processes measures together."""

    metrics: list[Metric]
    cells: dict[str, Cell]  # what each side loads; a side that cannot run it is missing
    base_fallback: Cell | None = None
    always_one_at_a_time: bool = False
    crowded: bool = False  # it failed, or would not fit, beside the other side
    unforkable: bool = False
    shares_process: bool = True
    pace: Pace | None = None
    usage: dict[str, Usage] = field(default_factory=lambda: {BASE: Usage(), HEAD: Usage()})
    base_retries: int = 3
    visits: int = 0
    spent_s: float = 0.0
    last_visit_s: float = 0.0

    @property
    def cell(self) -> Cell:
        return self.metrics[0].cell

    @property
    def one_at_a_time(self) -> bool:
        return self.always_one_at_a_time or self.crowded

    @property
    def spawn(self) -> bool:
        # A fork would count the parent's libraries towards its own peak memory.
        return self.unforkable or self.cell.kind == "peak"

    def fail(self, label: str, problem: Problem) -> None:
        self.cells.pop(label, None)
        for metric in self.metrics:
            metric.problems.setdefault(label, problem)

    def explain(self, note: str) -> None:
        for metric in self.metrics:
            metric.note = note

    def use_base_suite(self) -> bool:
        """Start over with base's own benchmark of the same name, if it has one."""
        if self.base_fallback is None:
            return False
        self.cells[BASE], self.base_fallback, self.pace = self.base_fallback, None, None
        self.crowded = self.unforkable = False
        for metric in self.metrics:
            metric.note = None
            metric.base_suite = True
            metric.problems.pop(BASE, None)
            metric.pairs.clear()
            metric.values[BASE].clear()
        return True


def plan_jobs(
    cells: Sequence[Cell], catalogs: Mapping[str, Catalog], base_own: Catalog, one_at_a_time: bool
) -> list[Job]:
    known = base_own.cells
    metrics = {
        cell.name: Metric(cell, new=bool(known) and cell.name not in known) for cell in cells
    }
    groups: dict[str, list[Metric]] = {}
    for metric in metrics.values():
        sources = (metrics[name] for name in metric.cell.source_names if name in metrics)
        metric.source = next((source for source in sources if source is not metric), None)
        groups.setdefault(metric.cell.group, []).append(metric)

    jobs = []
    for members in groups.values():
        first = members[0].cell
        job = Job(members, {}, base_own.cells.get(first.name))
        job.always_one_at_a_time = one_at_a_time or first.one_at_a_time
        for label, catalog in catalogs.items():
            if first.name in catalog.cells:
                job.cells[label] = catalog.cells[first.name]
            elif label == HEAD or not job.use_base_suite():
                job.fail(label, catalog.why_absent(first.module))
        jobs.append(job)
    return jobs
