"""The workload protocol: build, warm up, and take one short sample that returns named metrics."""

import math
import os
import statistics
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeVar

from stepwatch.backends import Absent, Backend, Unknown, open_backend
from stepwatch.errors import UserError
from stepwatch.stats.direction import Better
from stepwatch.workloads.hashed_setups import keeps_versions
from stepwatch.workloads.selection import PRESET_VARIABLE, open_selected
from stepwatch.workloads.version import settings_of, version_of

T = TypeVar("T")


class CheckFailed(AssertionError):
    """A workload ran, and what it found is beyond its stated limit."""


Sample = dict[str, float | Unknown | CheckFailed]  # a `CheckFailed` fails that metric alone


@dataclass(frozen=True, eq=False)  # a user's metric is never mistaken for one of ours
class Metric:
    name: str
    unit: str
    better: Better | None = None
    threshold: float | str | None = None  # above 1 as text, such as "300%"
    tolerance: float | None = None
    derived_from: str | None = None  # the metric that this one restates; it then never gates
    deterministic: bool = False  # seeded or counted, so it repeats exactly
    percentile: int | None = None  # it is this percentile of the samples, and not their middle
    costly: bool = False  # a process gives one value, and it is worth repeating only if it moved
    running: bool = False  # each sample gives the highest value so far
    traced: bool = False  # it comes from runs of its own, which `compare` holds against each other
    yields_to: str | None = None  # where that metric has a verdict, this one is only shown under it


class _NotOffered:
    """Hides a parent's metric from asv. Unlike None, it lets a subclass offer it again."""

    workload_metric = None


class Workload(ABC):
    """An asv benchmark class with a `track_` method for each of its `metrics`.

    Public class attributes are its settings. In one asv cell they are overridden by the entry in
    `presets`, then by the cell's parameters (by `param_names`), then by the constructor's keywords.
    """

    metrics: ClassVar[tuple[Metric, ...]] = ()
    thresholds: ClassVar[Mapping[str, float]] = {}  # naming a derived metric makes it gate
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}  # keys: full, gpt/full, mlx/full
    param_names: ClassVar[list[str]] = []
    one_at_a_time: ClassVar[bool] = False

    preset = "small"
    backend = "auto"
    seed = 0
    threads: int | None = None  # None leaves the library's own number
    warmup_steps = 3
    iterations = 10  # samples for stock asv and `stepwatch bench`; `compare` chooses its own

    runtime: Backend
    _expected_metrics: frozenset[str] = frozenset()  # known before `setup`, except under stock asv
    _dropped_at_teardown: ClassVar[tuple[str, ...]] = ()  # the attributes that hold its memory

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if unknown := set(cls.thresholds) - {metric.name for metric in cls.metrics}:
            known = ", ".join(metric.name for metric in cls.metrics)
            raise UserError(
                f"{cls.__name__}.thresholds names {min(unknown)!r}; use one of {known}."
            )
        version = version_of(cls)
        for metric in cls.metrics:
            name = f"track_{metric.name}"
            inherited = getattr(cls, name, _track)
            # A hand-written method stays, and so does `track_x = None`, which drops the metric.
            ours = inherited is _track or hasattr(inherited, "workload_metric")
            if ours and cls._offers(metric):
                if metric.name in cls.thresholds:
                    threshold = cls.thresholds[metric.name]
                    metric = replace(metric, threshold=threshold, derived_from=None, yields_to=None)
                setattr(cls, name, _track(metric, version))
            elif ours and inherited is not _track:
                setattr(cls, name, _NotOffered())

    def __init__(self, **settings: Any) -> None:
        if settings and (unknown := set(settings) - set(settings_of(type(self)))):
            raise UserError(f"{type(self).__name__} has no setting {min(unknown)!r}.")
        self._overrides = settings
        self._computed: dict[str, Any] = {}
        self._from_preset: set[str] = set()

    @abstractmethod
    def build(self) -> None:
        """Make everything that samples need. Never timed."""

    @abstractmethod
    def sample(self, wanted: Collection[str]) -> Sample:
        """One short measurement, holding at least the `wanted` metrics."""

    def warm_up(self) -> None:
        """A fixed amount of work, so that two commits reach their samples in the same state."""
        for _ in range(self.warmup_steps):
            self.sample(())

    def skip_reason(self) -> str | None:
        """Why this cell does not apply. It is asked before any library is imported."""
        return None

    @keeps_versions
    def setup(self, *params: Any) -> None:
        """Choose the cell's settings and its backend, and build. `Absent` skips the cell."""
        chosen = self._enter_cell(params)
        self.runtime = self._open_runtime()
        self._configure(chosen | {"backend": self.runtime.name})
        self._require_positive("iterations")
        self._require_not_negative("warmup_steps", "seed", "threads")
        self.runtime.threads(self.threads)
        self.runtime.seed(self.seed)
        self.build()

    def teardown(self, *params: Any) -> None:
        self._discard()
        if hasattr(self, "runtime"):
            self.runtime.release()

    @property
    def timeout(self) -> float:
        """asv has one time-out for all cells, so it is that of the preset that will run."""
        preset = self.presets.get(self._selected_preset(), {})
        return float(preset.get("timeout", self._default_timeout_s()))

    @property
    def _longest_period(self) -> int:
        return getattr(self, "longest_period", 0)

    def _default_timeout_s(self) -> float:
        return 120.0

    @classmethod
    def _offers(cls, metric: Metric) -> bool:
        return True

    @classmethod
    def _may_vary(cls, name: str) -> bool:
        return any(name in names for names in (cls.param_names, *cls.presets.values()))

    @classmethod
    def _may_set(cls, name: str) -> bool:
        """Whether the setting is on, or may be in some cell."""
        return cls._may_vary(name) or bool(getattr(cls, name))

    @classmethod
    def _redefines(cls, name: str) -> bool:
        """Whether a subclass of our base classes gives this setting or method."""
        owner = next(owner for owner in cls.__mro__ if name in vars(owner))
        return owner.__module__.rpartition(".")[0] != "stepwatch.workloads"

    def _stated(self, name: str) -> Any:
        """The setting's value if the suite gives one, and None if it is only our default."""
        return getattr(self, name) if name in vars(self) or self._redefines(name) else None

    def _caveats(self) -> list[str]:
        """Notes for the reader of a comparison. The worker asks for them after the warm-up."""
        return []

    def _left_out(self) -> dict[str, list[str]]:
        """The operators that are missing from each count that is incomplete."""
        return {}

    def _open_runtime(self) -> Backend:
        """A backend that the constructor names is opened even if STEPWATCH_BACKENDS omits it."""
        named = self._overrides.get("backend", "auto") != "auto"
        return open_backend(self.backend) if named else open_selected(self.backend)

    def _warm_up_for(self, wanted: Collection[str]) -> None:
        """Warm up, before any sample of these metrics."""
        self.warm_up()

    def _whereabouts(self) -> dict[str, Any]:
        """The device, and the UUIDs of the cards that other processes use for this workload."""
        runtime = vars(self).get("runtime")
        device = {"device": f"{runtime.name} ({runtime.device_name()})"} if runtime else {}
        return device | {"gpus": self._gpus_elsewhere()}

    def _gpus_elsewhere(self) -> list[str]:
        return []

    def _sample_for_asv(self, metric: Metric) -> Sample:
        return self.sample({metric.name})

    def _sample_in_window(self, wanted: Collection[str]) -> Sample:
        """One of many samples in a row."""
        return self.sample(wanted)

    def _record_profile(
        self, request: Mapping[str, Any], recording: Any
    ) -> Mapping[str, Any] | None:
        """The profile of one call, or None if `sample` is to be profiled.

        `recording` is measure/worker/recording.py, which lies a layer above.
        """
        return None

    def _discard(self) -> None:
        for name in self._dropped_at_teardown:
            vars(self).pop(name, None)

    def _once(self, name: str, compute: Callable[[], T]) -> T:
        if name not in self._computed:
            self._computed[name] = compute()
        value: T = self._computed[name]
        return value

    def _require_positive(self, *names: str) -> None:
        for name in names:
            if not getattr(self, name) > 0:
                raise UserError(f"{name} must be above 0, not {getattr(self, name)!r}.")

    def _require_not_negative(self, *names: str) -> None:
        for name in names:
            if not (getattr(self, name) or 0) >= 0:
                raise UserError(f"{name} must be 0 or more, not {getattr(self, name)!r}.")

    def _selected_preset(self) -> str:
        return os.environ.get(PRESET_VARIABLE, "").strip().lower() or type(self).preset

    def _enter_cell(self, params: tuple[Any, ...]) -> dict[str, Any]:
        """Applies the cell's settings and returns them. Raises `Absent` if it is not to run."""
        cell, selected = dict(zip(self.param_names, params, strict=False)), self._selected_preset()
        if (preset := cell.get("preset", selected)) != selected:
            self._require_preset(selected)
            raise Absent(f"the {preset} preset runs when STEPWATCH_PRESET={preset}")
        chosen = {"preset": selected} | cell | self._overrides
        self._configure(chosen)
        if reason := self.skip_reason():
            raise Absent(reason)
        self._computed = {}
        return chosen

    def _require_preset(self, preset: str) -> None:
        known = {name.rpartition("/")[2] for name in self.presets}
        if known and preset not in known | {"small", "full"}:
            raise UserError(
                f"there is no preset {preset!r}. Use one of {', '.join(sorted(known))}."
            )

    def _configure(self, chosen: dict[str, Any]) -> None:
        preset, model = chosen["preset"], chosen.get("model", getattr(type(self), "model", ""))
        self._require_preset(preset)
        keys = (preset, f"{model}/{preset}", f"{chosen.get('backend')}/{preset}")
        layered = {name: value for key in keys for name, value in self.presets.get(key, {}).items()}
        layered.pop("timeout", None)
        for name in self._from_preset:
            vars(self).pop(name, None)
        self._from_preset = set(layered)
        vars(self).update(layered | chosen)


def drop_other_metrics(workload: Any) -> None:
    """Removes the metrics that it has inherited from a workload with another list."""
    own = {metric.name for metric in workload.metrics}
    for name in dir(workload):
        metric = getattr(getattr(workload, name, None), "workload_metric", None)
        if metric and metric not in own:
            setattr(workload, name, None)


def _track(metric: Metric, version: str) -> Callable[..., Any]:
    """The method that stock asv calls, with the attributes that `stepwatch compare` reads."""

    def track(self: Workload, *params: Any) -> Any:
        self._once("warm", lambda: self._warm_up_for({metric.name}))
        values = []
        for _ in range(1 if metric.deterministic or metric.costly else self.iterations):
            value = self._sample_for_asv(metric)[metric.name]
            if isinstance(value, Unknown):
                print(f"{metric.name} is unknown: {value.reason}")
                return math.nan  # asv's word for a skip
            if isinstance(value, CheckFailed):
                raise value
            if not math.isfinite(value):
                raise FloatingPointError(f"{metric.name} is {value}")
            values.append(value)
        if metric.percentile and len(values) > 1:
            return statistics.quantiles(values, n=100, method="inclusive")[metric.percentile - 1]
        return values[0] if metric.deterministic else {"samples": values, "number": 1}

    attributes = vars(metric) | {
        "derived_from": metric.derived_from and f"track_{metric.derived_from}",
        "yields_to": metric.yields_to and f"track_{metric.yields_to}",
        "version": version,
    }
    attributes["workload_metric"] = attributes.pop("name")
    vars(track).update({k: v for k, v in attributes.items() if v is not None and v is not False})
    track.__name__ = track.__qualname__ = f"track_{metric.name}"
    return track
