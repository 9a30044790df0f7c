"""What a worker answers. `worker/worker.py` writes these, and `processes.py` decodes them."""

from typing import Any

import msgspec

from stepwatch.measure.side import Problem

_PAGE_FAULT_S = 2e-6  # in a virtual machine; less on bare metal


class Done(msgspec.Struct, frozen=True):
    """There is nothing to tell."""


class Versions(msgspec.Struct, frozen=True):
    versions: dict[str, str]


class Listed(msgspec.Struct, frozen=True):
    asv: dict[str, Any]
    one_at_a_time: bool


class Discovered(msgspec.Struct, frozen=True):
    benchmarks: list[Listed]
    libraries: list[str]


class Prepared(msgspec.Struct, frozen=True):
    late_settings: tuple[str, ...] = ()
    number: int = 0  # the calls in one of asv's samples; 0 where we may choose
    warmup_s: float = -1.0  # negative where we may choose
    cold: bool = False  # it times the first call of a process


class Reading(msgspec.Struct, frozen=True):
    """One metric in one sample: a value, or why there is none."""

    value: float | None = None
    skip: str | None = None
    failure: str | None = None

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


class Sampled(msgspec.Struct, frozen=True):
    readings: dict[str, Reading]  # by sample key
    usage: Usage


class Profiled(msgspec.Struct, frozen=True):
    costs: dict[str, tuple[float, float, float]]  # name -> calls, own seconds, bytes allocated


class Finished(msgspec.Struct, frozen=True):
    libraries: tuple[str, ...] = ()
    late_settings: tuple[str, ...] = ()
