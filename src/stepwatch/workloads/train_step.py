"""A whole training step: its time, its memory, and the loss that it reaches."""

import math
import statistics
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from stepwatch.backends import Unknown
from stepwatch.backends.base import Laps, Peak, WholeLap
from stepwatch.errors import UserError
from stepwatch.numerics.recording import NumericsRecording
from stepwatch.numerics.watching import DRIFT, checksum, have_drifted
from stepwatch.workloads.base import CheckFailed, Metric, Sample
from stepwatch.workloads.compiling.causal import keep_causal_attention
from stepwatch.workloads.compiling.meter import COMPILE_METRICS
from stepwatch.workloads.flops import mfu
from stepwatch.workloads.growth import MEMORY_GROWTH, SMALLEST_BYTES, growth_per_step
from stepwatch.workloads.parallel import Parallel
from stepwatch.workloads.ranks.figures import (
    COLLECTIVE_METRICS,
    COLLECTIVE_NAMES,
    ON_ONE_RANK,
    collective_figures,
    of_the_job,
)
from stepwatch.workloads.ranks.profiles import Profile, profile_of_the_job
from stepwatch.workloads.tracing import FLOAT64_UPDATE, LOSS, ROUNDING_ERROR
from stepwatch.workloads.training import Training

_PARTS = ("forward", "backward", "optimizer")
_LOSSES_AVERAGED = 5
_STEPS_FOR_A_PEAK = 4
_STEPS_FOR_PARTS = 3
_STEPS_IN_A_WINDOW = 2
_LEAST_GROWTH_ON_RANKS = 16 * 1024  # FSDP on gloo keeps a kilobyte or two, and never the same
_STEPS_TO_SETTLE = 2  # in its second step, DDP sends the order of its buckets
_PART_TIMES = tuple(Metric(f"{part}_time", "seconds", derived_from="step_time") for part in _PARTS)
_PART_NAMES = tuple(metric.name for metric in _PART_TIMES)
_RATES = {
    unit: Metric(f"{unit}_per_s", f"{unit}/s", better="higher", derived_from="step_time")
    for unit in ("tokens", "samples")
}


class TrainStep(Training, Parallel):
    """Define `make_model`, and either `vocab_size` or your own `make_batch` and `loss`."""

    metrics = (
        Metric("step_time", "seconds"),
        *_PART_TIMES,
        *_RATES.values(),
        Metric("mfu", "of peak", better="higher", derived_from="step_time"),
        Metric("peak_memory", "bytes", deterministic=True, running=True),
        MEMORY_GROWTH,
        Metric("parameters", "parameters", deterministic=True),
        FLOAT64_UPDATE,
        ROUNDING_ERROR,
        LOSS,
        *COMPILE_METRICS,
        *COLLECTIVE_METRICS,
    )

    accumulation_steps = 1
    forward_backward_only = False
    compile: bool | str = False  # or one of torch.compile's modes
    loss_steps = 30
    throughput_unit = "tokens"  # or "samples"

    _attention_caveat: str | None = None
    _dropped_at_teardown = ("_trainer",)

    def run_training_step(self, model: Any, optimizer: Any, batch: Any) -> Any:
        """Define this to take the step with your own code, and return its loss.

        `optimizer` is what `make_optimizer` returned. With `accumulation_steps` above 1, `batch`
        is a list of that many. Autocast and clipping are then up to you.
        """
        raise NotImplementedError

    def flops_per_token(self, model: Any) -> float | Unknown:
        """Define this to get MFU; see `training_flops_per_token`."""
        return Unknown(f"{type(self).__name__} does not define `flops_per_token`")

    def tokens_per_batch(self) -> int:
        return self.batch_size * self.sequence_length

    def flops_per_sample(self, model: Any) -> float | Unknown:
        """Define this to get MFU where `throughput_unit` is "samples"."""
        return Unknown(f"{type(self).__name__} does not define `flops_per_sample`")

    def samples_per_batch(self) -> int:
        return self.batch_size

    def build(self) -> None:
        self._require_positive("accumulation_steps", "loss_steps")
        if self.throughput_unit not in _RATES:
            raise UserError(
                f'throughput_unit cannot be {self.throughput_unit!r}. Use "tokens" or "samples".'
            )
        self._build_on_each_rank(self._build_here)

    def warm_up(self) -> None:
        self._on_each_rank(self._warm_up_here)

    def _units_per_step(self) -> int:
        """The tokens or the samples in one step of all ranks."""
        in_tokens = self.throughput_unit == "tokens"
        per_batch = self.tokens_per_batch() if in_tokens else self.samples_per_batch()
        return per_batch * self.accumulation_steps * self._data_share()[1]

    def _flops_per_unit(self) -> float | Unknown:
        count = self.flops_per_token if self.throughput_unit == "tokens" else self.flops_per_sample
        return self._once("flops", lambda: count(self._trainer.model))

    def _mfu_at(self, units_per_s: float) -> float | Unknown:
        if isinstance(flops := self._flops_per_unit(), Unknown):
            return flops
        return mfu(units_per_s, flops, self.peak().flops_per_s)

    def dtype_in_use(self) -> str:
        return self._once("dtype", lambda: self._on_each_rank(self._find_dtype)[0])

    def peak(self) -> Peak:
        """What MFU is relative to, for all ranks together."""
        return self._once("peak", self._find_peak)

    @classmethod
    def _offers(cls, metric: Metric) -> bool:
        units = [u for u in _RATES if u == cls.throughput_unit or cls._may_vary("throughput_unit")]
        if metric in COLLECTIVE_METRICS:
            has_ranks = type(cls.world_size) is int and cls.world_size > 1
            return has_ranks or cls._may_vary("world_size")
        if metric in _PART_TIMES:
            return not cls._redefines("run_training_step")
        if metric in _RATES.values():
            return metric.name.removesuffix("_per_s") in units
        if metric.name == "mfu":
            return any(cls._redefines(f"flops_per_{unit.removesuffix('s')}") for unit in units)
        return super()._offers(metric)

    def _build_here(self) -> None:
        self._apply_precision()
        self._watch_compiling()
        if not self._is_only_traced:
            self._start_afresh()

    def _warm_up_here(self) -> None:
        # The first step compiles and allocates the optimizer's state, so it is never a sample.
        self.first_step_s = self._timed_step()[0]
        for _ in range(self.warmup_steps - 1):
            self._timed_step()

    def _warm_up_untraced(self, wanted: frozenset[str]) -> None:
        super()._warm_up_untraced(wanted)
        self._shares_of_parts(wanted)

    def _before_warm_up(self, wanted: frozenset[str]) -> None:
        self._go_cold_for(wanted)
        self._each_once(wanted, loss=self._seeded_loss)  # first, while the model is still new
        self._compile_figures(wanted)

    def _sample_untraced(self, wanted: frozenset[str]) -> Sample:
        samples: list[Any] = self._on_each_rank(self._sample_here, wanted)
        if have_drifted([each.pop("replicated", None) for each in samples]):
            raise CheckFailed(DRIFT)
        sample: dict[str, Any] = of_the_job(samples, _PART_NAMES)
        if "step_time" not in sample:
            return sample
        if not math.isfinite(loss := sample.pop("step_loss")):
            # Arithmetic on NaN runs at another speed, so this is no time for a training step.
            raise FloatingPointError(f"the loss is {loss} at step {self._steps_taken}")
        uncounted = Unknown(f"this cell counts {self.throughput_unit}")
        sample |= {metric.name: uncounted for metric in _RATES.values()}
        rate = sample[f"{self.throughput_unit}_per_s"] = (
            self._units_per_step() / sample["step_time"]
        )
        return sample | ({"mfu": self._mfu_at(rate)} if "mfu" in wanted else {})

    def _fixed_figures(self, wanted: frozenset[str]) -> Sample:
        sample = self._each_once(
            wanted,
            loss=self._seeded_loss,
            peak_memory=self._peak_memory,
            memory_growth=self._memory_growth,
            parameters=lambda: self.runtime.parameter_count(self._trainer.model),
        )
        if wanted & COLLECTIVE_NAMES:
            sample |= self._once("collectives", self._count_collectives)
        return sample

    def _timed_figures(self, wanted: frozenset[str]) -> Sample:
        shares = self._shares_of_parts(wanted)
        step_s, laps, loss = self._timed_step()
        parts_s = laps.parts_s or {part: share * step_s for part, share in shares.items()}
        undivided = Unknown("the step is timed as a whole")
        sample: Sample = {f"{part}_time": parts_s.get(part, undivided) for part in _PARTS}
        if self.forward_backward_only:
            sample["optimizer_time"] = Unknown("only forward and backward were run")
        if self._rank_count > 1 and self.parallel == "ddp" and not self._redefines("parallelize"):
            sample["replicated"] = checksum(self._trainer.model.parameters())
        return sample | {"step_time": step_s, "step_loss": loss}

    def _steps_of_loss(self) -> int:
        return self.loss_steps

    def _shares_of_parts(self, wanted: Collection[str]) -> dict[str, float]:
        """Each part's share of a step, found once, where timing a part takes a wait."""

        def find() -> dict[str, float]:
            steps = [self._timed_step(in_parts=True) for _ in range(_STEPS_FOR_PARTS)]
            return {
                part: statistics.median(laps.parts_s[part] / step_s for step_s, laps, _ in steps)
                for part in steps[0][1].parts_s
            }

        is_needed = self.runtime.waits_between_parts and not set(_PART_NAMES).isdisjoint(wanted)
        return self._once("shares", find) if is_needed else {}

    def _caveats(self) -> list[str]:
        return [self._attention_caveat] if self._attention_caveat else []

    def _traced_steps(self, recording: NumericsRecording) -> Iterator[object]:
        self._start_afresh(is_traced=True)
        recording.adopt(self._trainer.model)
        while True:
            yield self._timed_step()

    def _record_profile(self, request: Mapping[str, Any], recording: Any) -> Profile | None:
        if self._rank_count == 1:
            return None
        return profile_of_the_job(self._on_each_rank(self._profile_here, recording.start, request))

    def _profile_here(self, start: Callable[..., Any], request: Mapping[str, Any]) -> Profile:
        recording = start(request)
        try:
            self._sample_here(frozenset(request["metrics"]))
        finally:
            profile: Profile = recording.stop()
        return profile

    def _count_collectives(self) -> Sample:
        if self._rank_count == 1:
            return dict.fromkeys(COLLECTIVE_NAMES, ON_ONE_RANK)
        from stepwatch.counting import recording_collectives

        while self._steps_taken < _STEPS_TO_SETTLE:
            self._timed_step()
        seen = []
        for _ in range(self._longest_period or 1):
            batches = self._next_batches()
            with recording_collectives() as in_this_step:
                self.runtime.wait(self._trainer.step(batches, self.runtime.laps()))
            seen += in_this_step
        return collective_figures(seen)

    def _forced_tf32(self) -> bool | None:
        # Unless the suite says, a commit that turns TF32 on or off has to show.
        return self._stated("tf32")  # type: ignore[no-any-return]

    def _find_dtype(self) -> str:
        if self._redefines("run_training_step"):  # `loss` may not suit its batches
            return self.runtime.dtype_in_use(self._trainer.model, self._timed_step, self.precision)
        return self._dtype_of_loss(self._trainer, self._batch(0))

    def _find_peak(self) -> Peak:
        dtype = self.dtype_in_use()
        self._apply_precision()  # a step may have chosen TF32
        one = self.runtime.peak(dtype, self.precision.tf32)
        return Peak(one.flops_per_s * self._rank_count, one.measured)

    def _start_afresh(self, is_traced: bool = False) -> None:
        model = self._make_seeded_model()
        if self.compile and not any(map(self._redefines, ("loss", "run_training_step"))):
            self._attention_caveat = keep_causal_attention(model)
        self._trainer = self._train(
            model,
            parallelize=self.parallelize if self._rank_count > 1 else None,
            update=is_traced or not self.forward_backward_only,  # gradients show in updates
            compile=self.compile,
            run_step=self.run_training_step if self._redefines("run_training_step") else None,
        )
        self._steps_taken = 0

    def _next_batches(self) -> list[Any]:
        """This rank's share of the batches that one rank would take by accumulating."""
        share, shares = self._data_share()
        first = (self._steps_taken * shares + share) * self.accumulation_steps
        self._steps_taken += 1
        return [self._batch(first + offset) for offset in range(self.accumulation_steps)]

    def _timed_step(self, in_parts: bool = False) -> tuple[float, Laps, float]:
        batches = self._next_batches()
        self._await_ranks()  # or the time could hold a wait for one that is still making its batch

        def take() -> tuple[float, Laps, float]:
            is_whole = self.runtime.waits_between_parts and not in_parts
            laps = WholeLap(self.runtime) if is_whole else self.runtime.laps()
            loss = self._trainer.step(batches, laps)
            step_s = laps.stop(loss)
            batches.clear()  # here, where the peak is told of what the step has put into them
            return step_s, laps, float(loss)

        taken = self._raising_peak(take)
        self._note_step()
        return taken

    def _may_follow_peak(self) -> bool:
        return self._rank_count == 1 and super()._may_follow_peak()

    def _seeded_loss(self) -> float:
        return self._repeatably(self._train_afresh)

    def _train_afresh(self) -> float:
        """Trains a fresh model, which is then warm and takes over the timed steps."""
        if self._steps_taken:
            self._start_afresh()
        losses = [self._timed_step()[2] for _ in range(self.loss_steps)]
        return statistics.fmean(losses[-_LOSSES_AVERAGED:])

    def _peak_memory(self) -> int | Unknown:
        batches = self._next_batches()

        def run() -> None:
            # Several steps, so that the peak holds what the earlier ones kept.
            for _ in range(max(_STEPS_FOR_A_PEAK, self._longest_period)):
                self.runtime.wait(self._trainer.step(batches, self.runtime.laps()))

        if self._rank_count == 1 or self.runtime.name != "cpu":
            own = [value for name, value in vars(self).items() if not name.startswith("_")]
            held = [*self._trainer.held(), self._trainer.model, *own]  # which may hold an EMA
            return self.runtime.peak_memory_bytes(run, held)
        from stepwatch.counting import recording_collectives

        # The profiler misses a tensor that gloo's thread frees, which only ever adds to the peak.
        with recording_collectives(one_by_one=True):
            peaks = [self.runtime.peak_memory_bytes(run, self._trainer.held()) for _ in range(3)]
        return min((peak for peak in peaks if isinstance(peak, int)), default=peaks[0])

    def _memory_growth(self) -> int:
        window = max(_STEPS_IN_A_WINDOW, self._longest_period)
        smallest = _LEAST_GROWTH_ON_RANKS if self._rank_count > 1 else SMALLEST_BYTES
        return growth_per_step(self.runtime, self._timed_step, window, self._on_any_rank, smallest)
