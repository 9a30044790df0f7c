"""What `Script` and the process that runs the script say to each other."""

import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from stepwatch.numerics.records import Trace, TracePlan

# Not SIGTERM, on which scripts take another epoch, or ask their cluster to start them again.
STOP = signal.SIGVTALRM
GRACE_S = 5.0  # for a script's own clean-up, once it is told to stop
SHOW_STACK = signal.SIGURG  # no script takes it for itself, and it is harmless until we have
COMMAND_VARIABLE = "STEPWATCH_SCRIPT_COMMAND"  # a side's own, where the sides' commands differ
HOOK_VARIABLE = "STEPWATCH_SCRIPT"  # tells the interpreters under a launcher where to call in


class ScriptError(Exception):
    """The script gives no steps to measure."""


class ScriptTimeout(ScriptError):
    """The script ran out of time. Unlike other failures, that is not tried again in another way."""


class StartsItsRanks(Exception):
    """The script calls `torch.multiprocessing.spawn`, and has to be run again as a launcher."""


@dataclass(frozen=True)
class Launch:
    """The first message. The script then runs to the end of its first step."""

    target: str  # a file, or a module's name
    is_module: bool
    arguments: tuple[str, ...]
    printed: Mapping[str, str]  # a pattern for each figure
    step_line: str | None
    stack_file: str = ""
    compile_window: tuple[int, int] = (0, 0)  # the steps of warm-up, and the longest period
    compiles_cold: bool = False
    world_size: int = 1
    is_forked: bool = False  # from a worker that has its libraries loaded
    follows_peak: bool = True
    is_seeded: bool = False  # by us, until it sets a seed of its own
    trace: TracePlan | None = None
    is_program: bool = False  # `target` is a launcher, and no Python script
    links: Mapping[str, str] = field(default_factory=dict)  # to make, around the working copy
    probes: int | None = None  # the descriptor on which a rank says where it is
    store_listener: int | None = None  # the socket on which rank 0 serves the rendezvous


@dataclass(frozen=True)
class Order:
    steps: int = 1
    warming_up: bool = False
    weigh: bool = False  # collect garbage afterwards, and report the memory that is left
    counts_collectives: bool = False
    profile: Mapping[str, Any] | None = None  # a request to profile these steps


@dataclass(frozen=True)
class Stepped:
    """The script has done what was ordered, and waits."""

    step_s: float  # the mean
    by_optimizer: bool  # or else a printed line ended the step
    figures: Mapping[str, str]  # the latest of each that was printed meanwhile
    loss: float | None
    peak_bytes: int | None  # None where the script uses torch's profiler itself
    held_bytes: int | None
    device: str
    observed: Mapping[str, Any] = field(default_factory=dict)  # files, up to the first step
    counts: Mapping[str, Any] = field(default_factory=dict)  # of compiling, and of collectives
    steps_to_count: int = 0  # until those of compiling are complete
    profile: Mapping[str, Any] | None = None
    gpus: tuple[str, ...] = ()  # their UUIDs
    processor_s: tuple[float, float] = (0.0, 0.0)  # in the thread that steps, and in all others
    laps_s: Sequence[tuple[float, float]] = ()  # each step's time, and its thread's processor time
    helpers: int = 0  # other Python threads, child processes and ranks
    queued: int = 0  # the items in its longest queue
    trace: Trace | None = None  # of this step
    fault: str | None = None  # in its numbers
    replicated: float | None = None  # a checksum of the weights that all ranks have alike


@dataclass(frozen=True)
class Ended:
    """The script is over."""

    figures: Mapping[str, str] = field(default_factory=dict)
    error: str | None = None
    had_optimizer: bool = False
    steps: int = 0  # of its last order
    took_s: float = 0.0  # since its last step, or since its start
    peak_bytes: int | None = 0
    laps_s: Sequence[tuple[float, float]] = ()
    whereabouts: Mapping[str, Any] = field(default_factory=dict)  # as in a step, if it took none
