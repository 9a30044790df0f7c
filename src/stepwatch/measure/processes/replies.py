"""What a worker answers. `worker/worker.py` writes these, and `handles.py` decodes them."""

import operator
from typing import Any

import msgspec

from stepwatch.measure.side import Problem
from stepwatch.numerics.records import Trace

_PAGE_FAULT_S = 2e-6  # in a virtual machine; less on bare metal


class Started(msgspec.Struct, frozen=True):
    """A step of getting ready has ended."""

    late_settings: tuple[str, ...] = ()  # see Observations
    may_fork: bool = False  # after importing a suite module


class Listed(msgspec.Struct, frozen=True):
    asv: dict[str, Any]
    one_at_a_time: bool
    cache_owner: str  # the class whose `setup_cache` it uses, inherited or not
    cold: bool  # it times the first call of a process
    # For each axis, the parameters that do not go by name: the `spellings` of their values.
    cases: list[dict[str, tuple[str, str, str]]]


class Discovered(msgspec.Struct, frozen=True):
    benchmarks: list[Listed]
    libraries: list[str]


class ReportedSite(msgspec.Struct, frozen=True, array_like=True):
    """Where some of a count comes from, such as a graph break."""

    what: str
    stack: tuple[tuple[str, int], ...]  # files and lines, outermost first
    count: int


class Reading(msgspec.Struct, frozen=True):
    """One metric in one sample: a value, or why there is none."""

    value: float | None = None
    skip: str | None = None
    failure: str | None = None
    sites: tuple[ReportedSite, ...] = ()

    @property
    def problem(self) -> Problem | None:
        if self.value is not None:
            return None
        return Problem(self.failure or self.skip or "", skipped=self.failure is None)


class Usage(msgspec.Struct, frozen=True, array_like=True):
    """The time that samples took, and what they used."""

    wall_s: float = 0.0
    main_thread_s: float = 0.0
    elsewhere_s: float = 0.0  # other threads, and child processes
    page_faults: int = 0
    stolen_s: float = 0.0  # of the wall time, by other processes on its core
    helpers: int = 0  # other Python threads and child processes, such as a data loader's

    def __add__(self, other: "Usage") -> "Usage":
        *sums, _ = map(operator.add, *map(msgspec.structs.astuple, (self, other)))
        return Usage(*sums, helpers=max(self.helpers, other.helpers))  # type: ignore[misc]

    @property
    def own_s(self) -> float:
        return self.wall_s - self.stolen_s

    @property
    def touches_new_memory(self) -> bool:
        return self.page_faults * _PAGE_FAULT_S > 0.02 * self.wall_s

    @property
    def fits_one_core(self) -> bool:
        is_alone = self.elsewhere_s < 0.02 * self.wall_s and not self.helpers
        return is_alone and self.main_thread_s > 0.5 * self.own_s

    @property
    def busy_share(self) -> float:
        return min(self.main_thread_s / self.wall_s, 1.0) if self.wall_s else 0.0


class Prepared(msgspec.Struct, frozen=True):
    """A set-up has ended."""

    usage: Usage = Usage()
    peak_bytes: int = 0
    metal_bytes: int = 0  # of the host's memory too, but not in `peak_bytes`
    late_settings: tuple[str, ...] = ()  # see Observations
    longest_period: int = 0  # in calls, where the benchmark states it
    number: int = 0  # the calls in one of asv's samples; 0 where we may choose
    warmup_s: float = -1.0  # negative where we may choose
    cold: bool = False  # it times the first call of a process
    by_wall_clock: bool = False  # it is a timing, and has no timer of another kind
    may_keep_set_up: bool = False  # asv would set it up before each call, without being asked to
    why_apart: str = ""  # the sides must not take turns
    caveats: tuple[str, ...] = ()  # about a workload's figures
    left_out: dict[str, frozenset[str]] = {}  # by sample key: the operators that a count misses


class Sampled(msgspec.Struct, frozen=True):
    readings: dict[str, Reading]  # by sample key
    usage: Usage
    steps: int = 0  # of a script: the most that it has taken in one run
    has_ended: bool = False  # a script has run to its end, and was started again
    ending_s: float = 0.0  # the part of its step time that came after that end's last step
    queued: int = 0  # the items in a script's longest queue, such as prefetched batches


Turn = dict[str, Sampled]  # by side


class Followed(msgspec.Struct, frozen=True):
    trace: Trace


class SiteCost(msgspec.Struct, frozen=True):
    """What an operator or a function costs under one call stack, less what it calls."""

    name: str
    calls: float
    # "seconds" and the profiler's "events", or counts by their metric's name, such as "flops"
    amounts: dict[str, float]
    # The project's own frames, outermost first: the file in the repository, line and function.
    stack: tuple[tuple[str, int, str], ...] = ()
    module: str = ""  # the path of the innermost `nn.Module`


class Profiled(msgspec.Struct, frozen=True):
    """One call of a benchmark."""

    costs: list[SiteCost]
    uncounted: tuple[str, ...] = ()  # operators that have no FLOP formula
    timeline: tuple[tuple[str, str, float, float], ...] = ()  # track, name, start and length in µs


class Observations(msgspec.Struct, frozen=True):
    """What a benchmark did up to the end of its first sample."""

    settings: tuple[str, ...] = ()  # the environment variables that it changed
    late_settings: tuple[str, ...] = ()  # those changed before it imported a preloaded module
    preloaded: int = 0  # how many of the preloaded modules a new interpreter would hold
    imports: tuple[str, ...] = ()  # the imports that brought many of those
    late_import: str | None = None  # one of them that came during the sample
    read: dict[str, int] = {}  # each file, with its time of change in nanoseconds
    written: tuple[str, ...] = ()
    reaches_out: bool = False  # it holds a socket, or has written outside its own folder
    namesakes: dict[str, str] = {}  # the files of modules from elsewhere, named like the project's


class Traced(msgspec.Struct, frozen=True):
    """What was used of the project, by real paths."""

    ran: dict[str, list[int]]  # the first line of each function, and 0 for a module's own code
    read: list[str]
    probed: list[str]  # looked at without being opened
    listed: list[str]
    searched: list[str]  # for imports
    compiled: bool  # it imported an extension module of the project
    opaque: str  # why it may have used anything else too


class Finished(msgspec.Struct, frozen=True):
    libraries: tuple[str, ...] = ()  # that it imported, and that could be preloaded
    device: str = ""
    gpus: tuple[str, ...] = ()  # the UUIDs of the cards that it started
    observed: Observations = Observations()
    written_bytes: int = 0
