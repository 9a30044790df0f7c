"""A benchmark's entry in asv's benchmarks.json, decoded."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from stepwatch.config.quantities import parse_duration_s
from stepwatch.errors import UserError

Kind = Literal["timing", "workload", "peak", "value"]

_MEANING = ("version", "unit", "better", "threshold", "tolerance", "derived_from", "report_only")


@dataclass
class Description:
    entry: Mapping[str, Any]  # whole, to be stored and to be overridden by rules

    def __post_init__(self) -> None:
        entry = self.entry
        self.name = str(entry["name"])
        self.kind = _kind(entry)
        self.unit = str(entry.get("unit", ""))
        self.version: str | None = entry.get("version")
        self.params: Sequence[Sequence[str]] = entry.get("params", ())
        self.sample_key = str(entry.get("workload_metric", ""))  # "" unless it is a workload's
        self.derived_from = str(entry.get("derived_from") or "") or None
        self.deterministic = bool(entry.get("deterministic"))
        self.cache_key: str | None = entry.get("setup_cache_key")  # where that function is defined
        self.is_script = entry.get("script") is True
        self.is_test = bool(entry.get("pytest"))
        self.is_raw = self.name.rpartition(".")[2].lower().startswith("timeraw")  # a process a call
        # These are the fields of a workload's `Metric`, which explains them.
        is_workload = self.kind == "workload"
        self.costly = bool(entry.get("costly"))
        self.yields_to = str(entry.get("yields_to") or "") or None
        self.percentile: float | None = entry.get("percentile") if is_workload else None
        self.is_traced = is_workload and entry.get("traced") is True
        self.is_running_peak = is_workload and entry.get("running") is True
        # What is known about the noise of a typical time holds neither for a percentile, nor for
        # whatever a `track_` function returns.
        is_duration = self.kind == "timing" or (is_workload and self.unit == "seconds")
        self.is_time = is_duration and not self.percentile
        self.is_rate = is_workload and (self.unit.endswith("/s") or self.unit == "of peak")

    @property
    def timeout_s(self) -> float | None:
        return self._duration_s("timeout")

    @property
    def cache_timeout_s(self) -> float | None:
        return self._duration_s("setup_cache_timeout")

    def is_scripts(self, sample_key: str) -> bool:
        return self.is_script and self.sample_key == sample_key

    def differs_from(self, other: "Description") -> bool:
        """Whether the other measures something else, or is judged by other rules."""
        return any(self.entry.get(key) != other.entry.get(key) for key in _MEANING)

    def _duration_s(self, key: str) -> float | None:
        """A time-out is read on use, so that a fault in it stops no other benchmark."""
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
