"""A benchmark's entry in asv's benchmarks.json, decoded."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from stepwatch.config.quantities import parse_duration_s
from stepwatch.errors import UserError

Kind = Literal["timing", "workload", "peak", "value"]

_MEANING = ("version", "unit", "better", "threshold", "tolerance", "derived_from", "report_only")


@dataclass(frozen=True)
class Description:
    entry: Mapping[str, Any]  # whole, to be stored and to be overridden by rules
    name: str
    kind: Kind
    unit: str
    version: str | None
    params: Sequence[Sequence[str]]
    sample_key: str  # a workload metric's key in a sample, and otherwise ""
    derived_from: str | None
    deterministic: bool
    cache_key: str | None  # where its `setup_cache` is defined
    is_script: bool
    is_test: bool  # a pytest benchmark
    is_traced: bool  # see `Metric`, as for the next
    yields_to: str | None

    @classmethod
    def decode(cls, entry: Mapping[str, Any]) -> "Description":
        return cls(
            entry=entry,
            name=str(entry["name"]),
            kind=_kind(entry),
            unit=str(entry.get("unit", "")),
            version=entry.get("version"),
            params=entry.get("params", ()),
            sample_key=str(entry.get("workload_metric", "")),
            derived_from=str(entry.get("derived_from") or "") or None,
            deterministic=bool(entry.get("deterministic")),
            cache_key=entry.get("setup_cache_key"),
            is_script=entry.get("script") is True,
            is_test=bool(entry.get("pytest")),
            is_traced=entry.get("traced") is True and _kind(entry) == "workload",
            yields_to=str(entry.get("yields_to") or "") or None,
        )

    @property
    def is_time(self) -> bool:
        """Whether it is known to be a duration. What a `track_` function returns is not."""
        if self.percentile:  # what is known about the noise of a typical time does not hold for it
            return False
        return self.kind == "timing" or (self.kind == "workload" and self.unit == "seconds")

    @property
    def percentile(self) -> float | None:
        """Of a pair's samples, where a workload's metric asks for one."""
        return self.entry.get("percentile") if self.kind == "workload" else None

    @property
    def costly(self) -> bool:
        """Whether each value takes work that later pairs are spared, as a cold compilation does."""
        return bool(self.entry.get("costly"))

    @property
    def is_whole_run(self) -> bool:
        """Whether only a command that takes no steps has it."""
        return self.is_script and self.sample_key == "run_time"

    @property
    def is_once_per_run(self) -> bool:
        """Whether each of a pair's samples repeats one value."""
        return self.is_script and self.sample_key == "startup_time"

    @property
    def is_running_peak(self) -> bool:
        """Whether each sample gives the highest value so far."""
        return self.kind == "workload" and self.entry.get("running") is True

    @property
    def is_rate(self) -> bool:
        """Whether it is a workload's amount of work, divided by a time."""
        return self.kind == "workload" and (self.unit.endswith("/s") or self.unit == "of peak")

    @property
    def timeout_s(self) -> float | None:
        return self._duration_s("timeout")

    @property
    def cache_timeout_s(self) -> float | None:
        return self._duration_s("setup_cache_timeout")

    def differs_from(self, other: "Description") -> bool:
        """Whether it measures something else, or is judged by other rules."""
        return any(self.entry.get(key) != other.entry.get(key) for key in _MEANING)

    def _duration_s(self, key: str) -> float | None:
        """Read on use, so that a fault in it does not stop other benchmarks from being chosen."""
        if not (value := self.entry.get(key)):
            return None
        try:
            return math.inf if value == math.inf else parse_duration_s(value)
        except ValueError as error:
            raise UserError(f"the {key} of {self.name}: {error}") from None


def _kind(entry: Mapping[str, Any]) -> Kind:
    if entry.get("workload_metric"):
        return "workload"
    if "min_run_count" in entry:  # a `track_` function may call its type "time" too
        return "timing"
    return "peak" if entry.get("type") == "peakmemory" else "value"
