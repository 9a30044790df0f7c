"""A training step that is counted instead of timed, so it needs neither a device nor its memory."""

import functools
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import TYPE_CHECKING, Any

from stepwatch.backends import Absent, Backend, Unknown, open_backend, parse_dtype
from stepwatch.backends.base import Trainer
from stepwatch.backends.cards import Card, find_card
from stepwatch.errors import UserError
from stepwatch.workloads.base import CheckFailed, Metric, Sample, drop_other_metrics
from stepwatch.workloads.hashed_setups import keeps_versions
from stepwatch.workloads.ranks.profiles import Profile
from stepwatch.workloads.train_step import TrainStep

if TYPE_CHECKING:
    from stepwatch.counting import Count

_exact = functools.partial(Metric, deterministic=True)
_MEMORY_PARTS = {
    "weight_memory": "weights",
    "gradient_memory": "gradients",
    "optimizer_memory": "optimizer_state",
    "activation_memory": "activations",
}
_NEEDS = {
    "roofline_time": {"device_name"},
    "fits_device": {"device_name", "device_memory_bytes"},
}


class SimulatedStep(TrainStep):
    """`class Full(SimulatedStep, Train)` counts the step that your `Train` times."""

    metrics = (
        _exact("flops", "FLOPs"),
        _exact("bytes_moved", "bytes"),
        _exact("roofline_time", "seconds", derived_from="bytes_moved"),
        _exact("peak_memory", "bytes"),
        *(_exact(name, "bytes", derived_from="peak_memory") for name in _MEMORY_PARTS),
        _exact("fits_device", "", better="higher"),
        _exact("operator_calls", "calls"),
        # One more of these can stall every step, however many there are already.
        _exact("host_syncs", "syncs", threshold=0),
        _exact("collective_bytes", "bytes", threshold=0),
    )

    device_name: str | None = None  # a card; "cpu" counts the kernels that a CPU would run
    device_memory_bytes: int | None = None  # in place of the card's own

    def __init_subclass__(cls) -> None:
        ours = {metric.name for metric in cls.metrics}
        if "thresholds" not in vars(cls):  # a timed parent's may name its own metrics
            cls.thresholds = {name: cls.thresholds[name] for name in ours & set(cls.thresholds)}
        super().__init_subclass__()
        drop_other_metrics(cls)

    @keeps_versions
    def setup(self, *params: Any) -> None:
        cell = dict(zip(self.param_names, params, strict=False))
        if (cell | self._overrides).get("backend", type(self).backend) == "mlx":
            raise Absent("a simulated step needs a torch model")
        self._close()
        # A timed parent may skip its full size on a CPU.
        self._overrides = self._overrides | {"backend": "cuda"}
        super().setup(*params)

    def teardown(self, *params: Any) -> None:
        super().teardown(*params)
        self._close()

    def warm_up(self) -> None:
        self._once("count", self._count_by_site)

    def sample(self, wanted: Collection[str]) -> Sample:
        count = self._once("count", self._count_by_site)
        return {
            **vars(count.work),
            "peak_memory": count.peak_bytes(),
            **{name: count.peak_bytes(kind) for name, kind in _MEMORY_PARTS.items()},
            "roofline_time": self._roofline_s(count),
            "fits_device": self._fits(count.peak_bytes()),
        }

    def _record_profile(self, request: Mapping[str, Any], recording: Any) -> Profile | None:
        is_count = request["kind"] == "count"
        return recording.profile_by_counting(self._count_by_site, request) if is_count else None

    def _count_by_site(self, locate: Callable[[], Hashable] | None = None) -> "Count":
        """Counts a step of a new model, with each operator under the place that `locate` gives."""
        self._simulator.locate = locate
        if locate or self._steps_taken:
            self._start_afresh()
        trainer, laps = self._trainer, self.runtime.laps()
        return self._simulator.count_second_step(
            lambda batches: trainer.step(batches, laps), self._next_batches, trainer
        )

    def _caveats(self) -> list[str]:
        if not (count := self._computed.get("count")):
            return []
        found = [f"assumed: {stand_in}" for stand_in in count.stand_ins]
        if count.without_formula:
            found.append(
                f"no FLOP formula, so not in the FLOPs: {', '.join(count.without_formula)}"
            )
        if self.compile:
            found.append("counted without torch.compile, whose fusion moves and keeps fewer bytes")
        return found

    def _left_out(self) -> dict[str, list[str]]:
        if not (count := self._computed.get("count")):
            return {}
        missing = dict.fromkeys(("flops", "roofline_time"), count.without_formula)
        missing |= dict.fromkeys(("bytes_moved", "operator_calls"), count.unseen)
        return {metric: list(operators) for metric, operators in missing.items() if operators}

    @classmethod
    def _offers(cls, metric: Metric) -> bool:
        return metric.name not in _NEEDS or any(map(cls._may_set, _NEEDS[metric.name]))

    def _warm_up_for(self, wanted: Collection[str]) -> None:
        if wanted:  # a worker that only looks for causes takes a count of its own
            self.warm_up()

    def _train(self, model: Any, **options: Any) -> Trainer:
        self._simulator.adopt(model)
        parallelize = self.parallelize if self.world_size > 1 else None
        options |= {"compile": False, "parallelize": parallelize}
        return super()._train(model, **options)

    def _starts_ranks(self) -> bool:
        return False  # the other ranks are the simulator's fakes

    def _compiles(self) -> bool:
        return False

    def _open_runtime(self) -> Backend:
        open_backend("cpu")  # skips the cell unless torch runs, whatever else this machine has
        from stepwatch.counting import Simulator

        self._check_ranks()
        self._require_not_negative("device_memory_bytes")
        card = self._card()
        has_bfloat16 = not card or "bfloat16" in card.flops_per_s
        if parse_dtype(self.dtype) == "bfloat16" and not has_bfloat16:
            raise UserError(f'{self.device_name} has no bfloat16 units. Set dtype = "float16".')
        self._simulator = Simulator(self.device_name != "cpu", has_bfloat16, self.world_size)
        return self._simulator.backend

    def _start_afresh(self, is_traced: bool = False) -> None:
        with self._simulator.running():
            super()._start_afresh()

    def _close(self) -> None:
        if simulator := vars(self).pop("_simulator", None):
            simulator.close()

    def _card(self) -> Card | None:
        return None if self.device_name in (None, "cpu") else find_card(self.device_name)

    def _roofline_s(self, count: "Count") -> float | Unknown:
        """The sum of each kernel's time for its arithmetic or its traffic, at the card's peak."""
        if (card := self._card()) is None:
            return Unknown("device_name names no card")
        total_s = 0.0
        for kernel, calls in count.kernels.items():
            kind = "tf32" if kernel.dtype == "float32" and self.precision.tf32 else kernel.dtype
            kind = "float32" if kind == "tf32" and kind not in card.flops_per_s else kind
            peak = card.flops_per_s.get(kind)  # without one, the bound is only lower
            arithmetic_s = kernel.flops / peak if peak else 0.0
            total_s += calls * max(arithmetic_s, kernel.bytes_moved / card.bytes_per_s)
        return total_s

    def _fits(self, peak_bytes: int) -> float | Unknown | CheckFailed:
        card = self._card()
        room_bytes = self.device_memory_bytes or (card and card.memory_bytes)
        if not room_bytes:
            return Unknown("neither device_name nor device_memory_bytes gives a size")
        if peak_bytes <= room_bytes:
            return 1
        return CheckFailed(
            f"the step needs {peak_bytes / 2**30:.4g} GiB, and {self.device_name or 'the device'} "
            f"has {room_bytes / 2**30:.4g} GiB"
        )


drop_other_metrics(SimulatedStep)
