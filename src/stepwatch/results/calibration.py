"""The result of a calibration: the one model behind the terminal and JSON."""

from typing import Any, Literal

import msgspec

from stepwatch.results.comparison import Machine

State = Literal["noisy", "exact", "derived", "unknown", "broken", "skipped"]

CONFIDENCE = 0.95  # of the bound on the false-alarm rate


class Trial(msgspec.Struct, frozen=True, kw_only=True):
    """One real comparison of the code with itself. Derived metrics are left out."""

    compared: int  # benchmarks that got a pair
    regressed: tuple[str, ...]
    improved: tuple[str, ...]
    inconclusive: tuple[str, ...]
    broken: tuple[str, ...]
    elapsed_s: float


class FalseAlarms(msgspec.Struct, frozen=True, kw_only=True):
    trials: int  # those that compared anything
    alarms: int  # those with any `regressed`
    rate: float | None
    upper_bound: float | None  # 95%, one-sided


class Sensitivity(msgspec.Struct, frozen=True, kw_only=True):
    """Sizes are fractions, like a threshold, where `relative`, and otherwise in `unit`."""

    name: str
    state: State
    reason: str | None = None
    unit: str = ""
    value: float | None = None
    derived_from: str | None = None
    pairs: int = 0  # measured
    pair_s: float | None = None
    budget_pairs: int | None = None  # how many the budget pays for
    relative: bool | None = None
    noise: float | None = None  # the standard deviation of one pair's change
    offset: float | None = None  # head's environment against base's, where they surely differ
    threshold: float | None = None  # the one in force, or the tolerance
    detectable: float | None = None
    finest_threshold: float | None = None
    simulated_as: str | None = None


class Suggestion(msgspec.Struct, frozen=True, kw_only=True):
    enough_s: float  # the least budget that serves
    budget_s: float  # that, or the given budget if it is more
    thresholds: dict[str, float]  # by benchmark, for those that are too noisy for their own
    tolerances: dict[str, float]
    settings: dict[str, Any]  # the whole "stepwatch" section, with the above in it


class Sharing(msgspec.Struct, frozen=True, kw_only=True):
    """The trials, in which pairs ran at once, against one in which they did not."""

    jobs: int  # as many as there were cores for
    safe: bool
    reason: str
    noise_ratio: float | None  # of the median benchmark
    alone_s: float
    together_s: float
    run_alone: dict[str, str]  # the benchmarks that never share, each with why


class Calibration(msgspec.Struct, frozen=True, kw_only=True):
    format: Literal[1] = 1
    commit: str
    subject: str
    uncommitted: bool
    machine: Machine
    environment: str
    launch_method: Literal["fork", "spawn"]
    budget_s: float
    startup_s: float
    elapsed_s: float
    power: float
    results: tuple[Sensitivity, ...]
    trials: tuple[Trial, ...]
    false_alarms: FalseAlarms
    suggestion: Suggestion | None  # None where nothing was measured
    sharing: Sharing | None = None  # with `jobs`
    notes: tuple[str, ...] = ()
