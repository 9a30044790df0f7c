"""Does training on this backend, in this dtype, still follow CPU float32?"""

import copy
import math
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar

from stepwatch.backends import BACKENDS, DTYPES, open_backend, parse_dtype
from stepwatch.backends.base import Trainer
from stepwatch.backends.patches import Patches
from stepwatch.errors import UserError
from stepwatch.numerics.layers import LayerLog, first_layer_apart, quantiles
from stepwatch.numerics.records import LayerCall
from stepwatch.workloads.base import CheckFailed, Metric, Sample, T
from stepwatch.workloads.training import Training

# What sound code keeps the distribution of each layer's outputs within.
_LAYER_TOLERANCES = {"float32": 1e-5, "bfloat16": 0.02, "float16": 0.004}


@dataclass(frozen=True)
class TrainingRun:
    """A fresh seeded model's first gradient, and its losses from there on."""

    dtype: str
    losses: list[float]
    gradients: dict[str, list[float]]


@dataclass(frozen=True)
class Agreement:
    dtype: str  # the one really used
    last_loss: float
    loss_delta: float  # the last loss minus the reference's
    curve_error: float  # the largest absolute difference along the loss curve
    gradient_error: float  # ‖g − reference‖ / ‖reference‖ over all parameters, at the first step

    @property
    def finite(self) -> bool:
        return math.isfinite(self.curve_error) and math.isfinite(self.gradient_error)


def agreement(run: TrainingRun, reference: TrainingRun) -> Agreement:
    gaps = [loss - exact for loss, exact in zip(run.losses, reference.losses, strict=True)]
    # `max` would pass over a NaN.
    curve_error = max(map(abs, gaps)) if all(map(math.isfinite, gaps)) else math.nan
    exact = reference.gradients
    distance = math.hypot(*(math.dist(run.gradients[name], exact[name]) for name in exact))
    size = math.hypot(*(math.hypot(*gradient) for gradient in exact.values()))
    if size == 0:
        raise CheckFailed("every gradient of the reference is zero, so there is nothing to compare")
    return Agreement(run.dtype, run.losses[-1], gaps[-1], curve_error, distance / size)


class DtypeParity(Training):
    """Define `make_model` in torch, and `make_mlx_model` with the same parameter names for MLX."""

    metrics = (
        Metric("step_time", "seconds"),
        Metric("steps_per_s", "steps/s", better="higher", derived_from="step_time"),
        Metric("last_loss", "loss", better="same", threshold=0.005, deterministic=True),
        Metric("loss_delta", "loss", "same", derived_from="curve_error", deterministic=True),
        # Harmless edits move rounding errors freely, so `tolerances` is the gate that matters.
        Metric("curve_error", "loss", threshold=0.5, tolerance=0.01, deterministic=True),
        Metric("gradient_error", "relative", threshold=0.5, tolerance=0.05, deterministic=True),
    )
    params: ClassVar[list[list[str]]] = [list(BACKENDS), list(DTYPES)]
    param_names = ["backend", "dtype"]

    loss_steps = 12
    tolerances: Mapping[str, tuple[float, float]] = {  # curve_error, gradient_error
        "float32": (1e-4, 1e-4),
        "bfloat16": (0.05, 0.15),
        "float16": (0.02, 0.05),
    }

    _dropped_at_teardown = ("_trainer", "_on_cpu")

    def __init_subclass__(cls) -> None:
        """Puts the tolerances into benchmarks.json, for the site's parity grid."""
        super().__init_subclass__()
        if cls._may_vary("tolerances"):
            return  # They differ from cell to cell.
        for place, metric in enumerate(("curve_error", "gradient_error")):
            track = vars(cls).get(f"track_{metric}")
            # A bad setting is reported when the benchmark runs, and must not hide the others.
            with suppress(UserError, TypeError, LookupError, AttributeError, ValueError):
                limits = {k: float(both[place]) for k, both in _limits(cls.tolerances).items()}
                if hasattr(track, "workload_metric"):
                    vars(track)["dtype_tolerances"] = limits

    def make_mlx_model(self) -> Any:
        """The same model in MLX. It is given the torch model's weights, by name."""
        raise NotImplementedError

    def skip_reason(self) -> str | None:
        if self.backend == "mlx" and not self._redefines("make_mlx_model"):
            return f"{type(self).__name__} does not define `make_mlx_model`"
        return None

    def build(self) -> None:
        self._require_positive("loss_steps")
        self._on_cpu = copy.copy(self)
        self._on_cpu.runtime, self._on_cpu.backend = open_backend("cpu"), "cpu"
        self._on_cpu.dtype, self._on_cpu._on_cpu = "float32", self._on_cpu
        self._on_cpu.runtime.threads(self.threads)
        self._on_cpu._apply_precision()
        self._apply_precision()
        self._trainer = self._fresh_trainer()
        self._steps_taken = 0

    def sample(self, wanted: Collection[str]) -> Sample:
        sample: Sample = {}
        numerical = {m.name for m in DtypeParity.metrics if m.deterministic}.intersection(wanted)
        if numerical:
            if problem := self._once("problem", self.problem):
                raise CheckFailed(problem)
            sample = {name: getattr(self.agreement(), name) for name in numerical}
            if numerical == set(wanted):
                return sample
        step_s, _ = self._step(self._trainer, self._steps_taken)
        self._steps_taken += 1
        return sample | {"step_time": step_s, "steps_per_s": 1 / step_s}

    def reference(self) -> TrainingRun:
        return self._once("reference", lambda: self._in_the_reference(DtypeParity._run))

    def agreement(self, reference: TrainingRun | None = None) -> Agreement:
        """How near this cell is to the reference, which another cell may have run already."""
        return self._once(
            "agreement",
            lambda: agreement(self.runtime.repeatably(self._run), reference or self.reference()),
        )

    def limits(self) -> tuple[float, float]:
        return _limits(self.tolerances)[self.precision.dtype]

    def problem(self) -> str | None:
        """Why this cell fails, if it does."""
        found, dtype = self.agreement(), self.precision.dtype
        curve_limit, gradient_limit = self.limits()
        if not found.finite:
            where = self._first_layer_off()
            return f"a loss or a gradient is not finite in {dtype} on {self.backend}{where}"
        if found.dtype != dtype:
            return f"{dtype} was asked for, but the linear layers computed in {found.dtype}"
        for what, error, limit in (
            ("loss curve", found.curve_error, curve_limit),
            ("gradient", found.gradient_error, gradient_limit),
        ):
            if error > limit:
                return (
                    f"the {what} on {self.backend} is {error:.3g} from CPU float32, "
                    f"and {dtype} allows {limit:g}{self._first_layer_off()}"
                )
        return None

    def _in_the_reference(self, run: Callable[["DtypeParity"], T]) -> T:
        """Calls a method of the CPU float32 copy, with that one's precision in force."""
        try:
            self._on_cpu._apply_precision()
            return run(self._on_cpu)
        finally:
            self._apply_precision()

    def _first_layer_off(self) -> str:
        reference = self._in_the_reference(DtypeParity._layer_calls)
        tolerance = _LAYER_TOLERANCES[self.precision.dtype]
        layer = first_layer_apart(reference, self._layer_calls(), tolerance)
        if layer is None:
            return "; every layer's output is right in the first step"
        name = layer.path or "the model itself"
        return f"; the first layer that goes wrong is {name} ({layer.kind})"

    def _layer_calls(self) -> list[LayerCall]:
        trainer, batch = self._fresh_trainer(), self._shared_batch(0)
        log = LayerLog(quantiles)
        with Patches() as patches:
            log.watch(patches, trainer.model, "", lambda: True)
            trainer.evaluate(batch)
        return log.calls()

    def _run(self) -> TrainingRun:
        trainer = self._fresh_trainer()
        dtype = self._dtype_of_loss(trainer, self._shared_batch(0))
        gradients = trainer.gradients(self._shared_batch(0))
        losses = [self._step(trainer, index)[1] for index in range(self.loss_steps)]
        return TrainingRun(dtype, losses, gradients)

    def _fresh_trainer(self) -> Trainer:
        self._on_cpu.runtime.seed(self.seed)
        model = self._on_cpu.make_model()
        if self.backend == "mlx":
            weights, model = dict(model.named_parameters()), self.make_mlx_model()
            self.runtime.load_weights(model, weights)
        return self._train(model)

    def _shared_batch(self, index: int) -> Any:
        return self.runtime.to_device(self._on_cpu._batch(index))

    def _step(self, trainer: Trainer, index: int) -> tuple[float, float]:
        batch = self._shared_batch(index)
        laps = self.runtime.laps()
        loss = trainer.step([batch], laps)
        return laps.stop(loss), float(loss)


def _limits(tolerances: Mapping[str, tuple[float, float]]) -> dict[str, tuple[float, float]]:
    own = {parse_dtype(dtype): limits for dtype, limits in tolerances.items()}
    return {**DtypeParity.tolerances, **own}
