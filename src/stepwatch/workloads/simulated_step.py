"""A training step that is counted instead of timed, so it needs neither a device nor its memory."""

import functools
from collections.abc import Callable, Collection, Hashable
from typing import TYPE_CHECKING, Any

from stepwatch.backends import Absent, Backend, Unknown, parse_dtype
from stepwatch.backends.base import Trainer
from stepwatch.backends.cards import Card, find_card, listed_peak_flops_per_s
from stepwatch.errors import UserError
from stepwatch.workloads.base import CheckFailed, Metric, Sample
from stepwatch.workloads.hashed_setups import keeps_versions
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
        _drop_timed_metrics(cls)

    @keeps_versions
    def setup(self, *params: Any) -> None:
        cell = dict(zip(self.param_names, params, strict=False))
        if (cell | self._overrides).get("backend", type(self).backend) == "mlx":
            raise Absent("a simulated step needs a torch model")
        self._close()
        vars(self).pop("runtime", None)
        self._overrides = self._overrides | {"backend": "cpu"}  # whatever else this machine has
        vars(self)["skip_reason"] = self._skip_reason_on_cuda
        super().setup(*params)

    def teardown(self, *params: Any) -> None:
        super().teardown(*params)
        self._close()

    def warm_up(self) -> None:
        self._once("count", self.count_step)

    def sample(self, wanted: Collection[str]) -> Sample:
        count = self._once("count", self.count_step)
        sample: dict[str, Any] = {
            **vars(count.work),
            "peak_memory": count.peak_bytes(),
            **{name: count.peak_bytes(kind) for name, kind in _MEMORY_PARTS.items()},
            "roofline_time": self._roofline_s(count),
            "fits_device": self._fits(count.peak_bytes()),
        }
        return sample

    def count_step(self, locate: Callable[[], Hashable] | None = None) -> "Count":
        """The second step of a new model, since the first one makes the optimizer's state."""
        simulator = self._simulator
        simulator.locate = locate
        if locate or self._steps_taken:
            self._start_afresh()
        trainer, laps = self._trainer, self.runtime.laps()
        for _ in range(2):
            batches = simulator.make_batch(self._next_batches)
            count = simulator.count(
                lambda fakes: trainer.step(fakes, laps), batches, trainer.model, trainer.held
            )
        return count

    def caveats(self) -> list[str]:
        """What a reader has to know about the figures."""
        count = self._once("count", self.count_step)
        found = [f"assumed: {stand_in}" for stand_in in count.stand_ins]
        if count.without_formula:
            found.append(
                f"no FLOP formula, so not in the FLOPs: {', '.join(count.without_formula)}"
            )
        if self.compile:
            found.append("counted without torch.compile, whose fusion moves and keeps fewer bytes")
        return found

    def _caveats(self) -> list[str]:
        return self.caveats() if "count" in self._computed else []

    def _left_out(self) -> dict[str, list[str]]:
        if not (count := self._computed.get("count")):
            return {}
        missing = dict.fromkeys(("flops", "roofline_time"), count.without_formula)
        missing |= dict.fromkeys(("bytes_moved", "operator_calls"), count.unseen)
        return {metric: list(operators) for metric, operators in missing.items() if operators}

    @classmethod
    def _offers(cls, metric: Metric) -> bool:
        return metric.name not in _NEEDS or any(map(cls._may_set, _NEEDS[metric.name]))

    def _count_by_site(self, locate: Callable[[], Hashable]) -> "Count":
        return self.count_step(locate)

    def _warm_up_for(self, wanted: Collection[str]) -> None:
        if wanted:  # a worker that only looks for causes takes a count of its own
            self.warm_up()

    def _train(self, model: Any, **options: Any) -> Trainer:
        self._simulator.adopt(model)
        parallelize = self.parallelize if self.world_size > 1 else None
        options |= {"compile": False, "parallelize": parallelize}
        return super()._train(model, **options)

    def _starts_ranks(self) -> bool:
        """The other ranks are the simulator's fakes, so none is started."""
        return False

    def _compiles(self) -> bool:
        return False

    def _skip_reason_on_cuda(self) -> str | None:
        """A timed parent may skip its full size on a CPU."""
        self.backend = "cuda"
        reason = type(self).skip_reason(self)
        self.backend = "cpu"
        return reason

    def _open_runtime(self) -> Backend:
        super()._open_runtime()  # skips the cell unless torch runs
        from stepwatch.counting import Simulator

        self._check_ranks()
        self._require_not_negative("device_memory_bytes")
        card = self._card()
        has_bfloat16 = not card or bool(listed_peak_flops_per_s(card.name, "bfloat16"))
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
        """Each kernel takes as long as its arithmetic or its memory traffic, at the card's peak."""
        if (card := self._card()) is None:
            return Unknown("device_name names no card")
        total_s = 0.0
        for kernel, calls in count.kernels.items():
            kind = "tf32" if kernel.dtype == "float32" and self.precision.tf32 else kernel.dtype
            peak = listed_peak_flops_per_s(card.name, kind)  # without one, the bound is only lower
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


def _drop_timed_metrics(workload: Any) -> None:
    offered = {metric.name for metric in workload.metrics if workload._offers(metric)}
    for name in dir(workload):
        metric = getattr(getattr(workload, name, None), "workload_metric", None)
        if metric and metric not in offered:
            setattr(workload, name, None)


_drop_timed_metrics(SimulatedStep)
