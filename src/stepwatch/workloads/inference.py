"""One call of a model on a fixed batch: its latency, its memory, and what it computes."""

import contextlib
import functools
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any

from stepwatch.backends import Unknown, arrays, parse_dtype
from stepwatch.errors import UserError
from stepwatch.numerics.recording import NumericsRecording
from stepwatch.numerics.records import FEWEST_STEPS
from stepwatch.workloads import outputs
from stepwatch.workloads.base import CheckFailed, Metric, Sample
from stepwatch.workloads.compiling.meter import COMPILE_METRICS
from stepwatch.workloads.growth import MEMORY_GROWTH, growth_per_step
from stepwatch.workloads.model import ModelWorkload
from stepwatch.workloads.tracing import FLOAT64_OUTPUT, ROUNDING_ERROR

_CALLS_FOR_A_PEAK = 3
_CALLS_IN_A_WINDOW = 2
# One direction may happen to lie across a change. Two hardly ever do.
_FINGERPRINTS = ("output", "output_crosscheck")
_NUMERICAL = (*_FINGERPRINTS, "dtype_error")

_of_latency = functools.partial(Metric, derived_from="latency")
_fingerprint = functools.partial(Metric, deterministic=True, yields_to=FLOAT64_OUTPUT.name)


class Inference(ModelWorkload):
    """Define `make_model` and `make_inputs`. For another call than the model's, `predict` too."""

    metrics = (
        Metric("latency", "seconds"),
        _of_latency("median_latency", "seconds", percentile=50),
        _of_latency("p99_latency", "seconds", percentile=99),
        _of_latency("samples_per_s", "samples/s", better="higher"),
        Metric("peak_memory", "bytes", deterministic=True, running=True),
        MEMORY_GROWTH,
        FLOAT64_OUTPUT,
        ROUNDING_ERROR,
        *(_fingerprint(name, "fingerprint", "same", 1e-4) for name in _FINGERPRINTS),
        # Harmless edits move rounding errors freely, so only a large step counts.
        Metric("dtype_error", "relative", threshold=0.5, tolerance=0.05, deterministic=True),
        *COMPILE_METRICS,
    )

    dtype = "float32"
    tf32 = False
    output_dtype = "float32"  # 16 bits round more than most faults change
    perturb_constants = True
    iterations = 100

    _dropped_at_teardown = ("_model", "_inputs")

    def __init_subclass__(cls) -> None:
        if "output" in cls.thresholds:
            cls.thresholds = {"output_crosscheck": cls.thresholds["output"], **cls.thresholds}
        if vars(cls).get("track_output", True) is None:
            setattr(cls, "track_output_crosscheck", None)  # noqa: B010
        super().__init_subclass__()

    @abstractmethod
    def make_inputs(self) -> Any:
        """One batch: an array, a tuple of arguments or a dict of keywords. Seeded as well."""

    def predict(self, model: Any, inputs: Any) -> Any:
        """The work that is timed. What it returns is what `output` watches."""
        if isinstance(inputs, Mapping):
            return model(**inputs)
        return model(*inputs) if isinstance(inputs, tuple) else model(inputs)

    def samples_per_batch(self, inputs: Any) -> int | Unknown:
        """The batch size: by default a list's length, or the first axis of the first array."""
        if isinstance(inputs, list):
            return len(inputs)
        given = list(inputs.values()) if isinstance(inputs, Mapping) else inputs
        sizes = (a.shape[0] for a in arrays.leaves(given) if arrays.is_array(a) and a.ndim)
        return next(sizes, Unknown("the inputs hold no array, so define `samples_per_batch`"))

    def build(self) -> None:
        self._watch_compiling()
        if not self._is_only_traced:
            self._start_afresh()

    def warm_up(self) -> None:
        super().warm_up()
        # Arithmetic on NaN runs at another speed, so such a model has no latency either.
        self._outputs()

    @classmethod
    def _offers(cls, metric: Metric) -> bool:
        if metric.name == "dtype_error":
            return cls._may_vary("dtype") or cls.dtype != cls.output_dtype
        return super()._offers(metric)

    def _before_warm_up(self, wanted: frozenset[str]) -> None:
        self._compile_figures(wanted)  # first, since another dtype compiles again
        self._numerical(wanted)

    def _fixed_figures(self, wanted: frozenset[str]) -> Sample:
        window = max(_CALLS_IN_A_WINDOW, self._longest_period)
        return self._each_once(
            wanted,
            peak_memory=self._peak_memory,
            memory_growth=lambda: growth_per_step(self.runtime, self._timed_step, window),
        ) | self._numerical(wanted)

    def _timed_figures(self, wanted: frozenset[str]) -> Sample:
        latency_s = self._raising_peak(lambda: self._timed_step()[0])
        count = self.samples_per_batch(self._inputs)
        sample: Sample = dict.fromkeys(("latency", "median_latency", "p99_latency"), latency_s)
        sample["samples_per_s"] = count if isinstance(count, Unknown) else count / latency_s
        return sample

    def _start_afresh(self) -> None:
        self._load(self.dtype, self._stated("tf32"))

    def _traced_steps(self, recording: NumericsRecording) -> Iterator[None]:
        if not self.perturb_constants:
            recording.plan = recording.plan._replace(perturbs=False)
        self._load(self.dtype, self._stated("tf32"), is_traced=True)
        recording.adopt(self._model)
        for _ in range(max(FEWEST_STEPS + 1, self._longest_period)):
            self.runtime.seed(self.seed + 2)  # for a model that samples
            recording.note_outputs(self._timed_step()[1])
            yield

    def _load(self, dtype: str, tf32: bool | None, is_traced: bool = False) -> None:
        """Makes the model and its inputs. A `tf32` of None leaves that to the project."""
        self.precision = self.runtime.precision(dtype, False, tf32)
        model = self._make_seeded_model()
        if not hasattr(model, "parameters"):
            raise UserError(
                f"{type(self).__name__}.make_model returned a {type(model).__name__}. Return a "
                "torch or MLX module, and call anything around it in `predict`."
            )
        if self.perturb_constants and not is_traced:  # a trace has its own noise
            outputs.perturb_constant_parameters(model)
        self._model = self.runtime.place(model, self.precision.dtype)
        self._model.eval()
        # Again, since importing a model's code may have turned TF32 on.
        self.precision = self.runtime.precision(self.precision.dtype, False, tf32)
        self.runtime.seed(self.seed + 1)  # the same inputs, however many numbers the model drew
        inputs = arrays.cast_floats(self.make_inputs(), self.precision.dtype)
        self._inputs = self.runtime.to_device(inputs)

    def _timed_step(self) -> tuple[float, Any]:
        # Whether the project's own code turns gradients off is a part of what is measured.
        with contextlib.nullcontext() if self._redefines("predict") else self.runtime.inference():
            laps = self.runtime.laps()
            output = self._predict()
            # Only MLX has to be told what to compute, and a cache may hold many arrays.
            lazy = arrays.leaves(output) if self.runtime.name == "mlx" else ()
            latency_s = laps.stop(*filter(arrays.is_array, lazy))
        self._note_step()
        return latency_s, output

    def _predict(self) -> Any:
        try:
            return self.predict(self._model, self._inputs)
        except RuntimeError as error:
            if "requires grad" not in str(error):
                raise
            advice = "`predict` runs as it is, so turn gradients off in it or in what it calls"
            raise RuntimeError(f"{error} {advice}.") from error

    def _outputs(self) -> list[Any]:
        self.runtime.seed(self.seed + 2)  # for a model that samples
        try:
            return outputs.flat_outputs(self._timed_step()[1], self.runtime.tokens([[0]]))
        except FloatingPointError as error:
            raise FloatingPointError(f"{error} in {self.precision.dtype}") from None

    def _numerical(self, wanted: frozenset[str]) -> Sample:
        def judge() -> dict[str, Any]:
            return self._repeatably(self._judge_outputs)

        return {name: self._once("numerical", judge)[name] for name in _NUMERICAL if name in wanted}

    def _judge_outputs(self) -> dict[str, Any]:
        same_dtype = self.precision.dtype == parse_dtype(self.output_dtype)
        if same_dtype:
            with self.runtime.without_tf32():
                timed = exact = self._outputs()
        else:
            timed = self._outputs()
            try:
                with self.runtime.without_tf32():
                    self._load(self.output_dtype, tf32=False)
                    exact = self._outputs()
            except (RuntimeError, MemoryError) as error:
                if "deterministic" in str(error):
                    raise  # for `repeatably`
                failure = CheckFailed(
                    f"the model does not run in {self.output_dtype}: {error}. Set `output_dtype` "
                    'to its dtype, and loosen `thresholds = {"output": …}` to match.'
                )
                return dict.fromkeys(_NUMERICAL, failure)
            finally:
                self._start_afresh()
        blind = Unknown("the outputs are all zero" if exact else "the outputs hold no numbers")
        found: dict[str, Any] = {n: outputs.fingerprint(exact, n) or blind for n in _FINGERPRINTS}
        if same_dtype:
            found["dtype_error"] = Unknown(f"it runs in {self.output_dtype} already")
        elif [part.shape for part in timed] != [part.shape for part in exact]:
            found["dtype_error"] = Unknown("the sizes of the outputs depend on the dtype")
        else:
            found["dtype_error"] = max(map(outputs.relative_distance, timed, exact), default=blind)
        return found

    def _peak_memory(self) -> int | Unknown:
        def run() -> None:
            for _ in range(max(_CALLS_FOR_A_PEAK, self._longest_period)):
                self._timed_step()

        inputs = filter(arrays.is_array, arrays.leaves(self._inputs))
        held = [*self.runtime.weights(self._model), self._model, *inputs]
        return self.runtime.peak_memory_bytes(run, held)
