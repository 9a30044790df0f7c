"""One traced run, whichever library it uses."""

import collections
import contextlib
import math
import re
import resource
import sys
import weakref
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from stepwatch.backends import arrays
from stepwatch.backends.patches import Patches
from stepwatch.numerics import sketches
from stepwatch.numerics.layers import LayerLog
from stepwatch.numerics.records import (
    EVERY_STEP,
    StepDetail,
    Trace,
    TracedStep,
    TracePlan,
    Weight,
    WeightOrigin,
)

_WRAPPERS = re.compile(r"(^|(?<=\.))(module|_orig_mod|_\w+_wrapped_module|_forward_module)(\.|$)")
_MOST_KEPT_PROBES = 20_000_000  # elements; for more, they are computed again in each step
_FIRST_VALUES = 32
_NOISE, _NOISE_AT_ZERO = 0.1, 0.02


class Slot(NamedTuple):
    """Where a model keeps one tensor."""

    name: str
    module: Any
    attribute: str
    is_parameter: bool


@dataclass
class _Followed:
    slot: Slot
    weight: Weight
    start: Any  # in its own dtype
    probes: Any | None


def plain_name(name: str) -> str:
    """A tensor's name without what DDP, `torch.compile` and the like put into it."""
    return _WRAPPERS.sub("", name).rstrip(".")


def seed_of(*key: object) -> int:
    return zlib.crc32(repr(key).encode())


def recording_for(backend: str, plan: TracePlan) -> "NumericsRecording":
    if backend == "mlx":
        from stepwatch.numerics.mlx_recording import MlxRecording

        return MlxRecording(plan)
    from stepwatch.numerics.torch_recording import TorchRecording

    return TorchRecording(plan)


class NumericsRecording(ABC):
    """Records one run. A subclass hooks its library, and calls `adopt` before the first step."""

    finest = 2e-7

    def __init__(self, plan: TracePlan) -> None:
        self.plan = plan
        self.patches = Patches()
        self.draws = 0
        self.coarsest = 0.0
        self.layers = LayerLog(self._squares)
        self.loss: float | None = None
        self.targets: float | None = None
        self.first_uses: dict[str, int] = {}
        self._modules: list[weakref.ref[Any]] = []  # all that were made
        self._prefixes: dict[int, str] = {}  # of each model's names, by its id
        self._followed: dict[str, _Followed] = {}
        self._constants: collections.Counter[object] = collections.Counter()
        self._gradients: dict[str, list[float]] = {}
        self._raw_gradients: dict[str, list[float]] = {}
        self._gradient_samples: dict[str, list[float]] = {}
        self._outputs: list[Any] = []
        self._steps: list[TracedStep] = []
        self._steps_taken = self._weights_reported = self._elements = 0

    @abstractmethod
    def adopt(self, model: Any = None) -> None:
        """Follow the tensors of every model that has been made, which `model` is one of."""

    @abstractmethod
    def _read(self, slot: Slot) -> Any: ...

    @abstractmethod
    def _write(self, slot: Slot, values: Any) -> None:
        """Overwrites a tensor with as many values, in any shape and dtype."""

    @abstractmethod
    def _wide(self, array: Any) -> Any:
        """A flat copy in float64, which is no part of a graph."""

    @abstractmethod
    def _copy(self, array: Any) -> Any: ...

    @abstractmethod
    def _noise(self, like: Any, seed: int) -> Any:
        """Flat, standard normal noise."""

    @abstractmethod
    def _array(self, values: list[float]) -> Any: ...

    @abstractmethod
    def _places(self, flat: Any) -> Any: ...

    @abstractmethod
    def _save(self, tensors: Mapping[str, Any]) -> None: ...

    @abstractmethod
    def _load(self) -> Mapping[str, Any]: ...

    def _load_as_checkpoint(self, tensors: Mapping[str, Any]) -> None:
        """Loads with the model's own code, which may know the layout of an older commit."""
        return

    def _made_as(self, slot: Slot) -> Any:
        """What the code itself has put there."""
        return self._values(slot, self._read(slot))

    def _values(self, slot: Slot, array: Any) -> Any:
        """The flat values, without the infinities of a buffer that is a mask."""
        flat = self._wide(array)
        if slot.is_parameter:
            return flat
        return arrays.library_of(flat).where(abs(flat) > 1e9, 0, flat)

    def _untraced(self) -> contextlib.AbstractContextManager[object]:
        """A context for arithmetic of our own, which is no part of the trace."""
        return contextlib.nullcontext()

    @property
    def is_detailed(self) -> bool:
        return self.plan.detailed_step in (self._steps_taken + 1, EVERY_STEP)

    @property
    def _is_sampled(self) -> bool:
        return self.plan.is_frozen or not self._steps_taken

    @property
    def has_model(self) -> bool:
        return bool(self._followed)

    def note_outputs(self, output: object) -> None:
        self._outputs += arrays.arrays_in(output, self._array)

    def end_step(self) -> None:
        with self._untraced():
            self._steps.append(self._step())
            if self.plan.is_frozen:
                for each in self._followed.values():
                    self._write(each.slot, each.start)
        self._steps_taken += 1
        self._gradients, self._gradient_samples, self._outputs = {}, {}, []

    def take(self) -> Trace:
        """The steps since the last time, and the weights if there are new ones."""
        weights = [
            each.weight._replace(first_use=self.first_uses.get(name, 10**9))
            for name, each in self._followed.items()
            if len(self._followed) > self._weights_reported
        ]
        steps, self._steps, self._weights_reported = self._steps, [], len(self._followed)
        scale = 1 if sys.platform == "darwin" else 1024
        peak_bytes = scale * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return Trace(weights, steps, self.coarsest, self.finest, peak_bytes)

    def _living(self, model: Any = None) -> list[Any]:
        """The modules that still exist, after `model` if there is one."""
        modules = (model, *(ref() for ref in self._modules))
        return [module for module in modules if module is not None]

    def _follow(self, slots: Iterable[Slot], may_alter: bool = True) -> None:
        new = {slot.name: slot for slot in slots if slot.name not in self._followed}
        if self.plan.arithmetic == "untouched" or not new:
            return
        with self._untraced():
            weights = {name: self._describe(slot) for name, slot in new.items()}
            if may_alter:
                self._set_weights(new, weights)
            self._elements += sum(int(each.moments[0]) for each in weights.values())
            for name, slot in new.items():
                self._followed[name] = self._begin_following(slot, weights[name])
            saved = [name for name in self.plan.saves if name in self._followed]
            if may_alter and saved:
                self._save({name: self._followed[name].start for name in saved})

    def _describe(self, slot: Slot) -> Weight:
        made = self._made_as(slot)
        return Weight(
            slot.name,
            tuple(self._read(slot).shape),
            type(slot.module).__name__,
            slot.is_parameter,
            bool(made.min() == made.max()),
            sketches.moments(made),
            made[:_FIRST_VALUES].tolist(),
            start=(),
        )

    def _set_weights(self, slots: Mapping[str, Slot], weights: Mapping[str, Weight]) -> None:
        plan = self.plan
        for name, slot in slots.items():
            if plan.perturbs and slot.is_parameter and weights[name].is_constant:
                self._write(slot, self._perturbed(self._made_as(slot)))
        if plan.loads and plan.origins is None:
            self._load_as_checkpoint(self._load())
        elif plan.loads and plan.origins:
            saved = self._load()
            for name in slots.keys() & plan.origins.keys():
                self._write(slots[name], _assembled(WeightOrigin(*plan.origins[name]), saved))

    def _perturbed(self, constant: Any, *kind: object) -> Any:
        """Adds noise that depends on no name, so that a renamed tensor gets the same."""
        value = float(constant[0])
        key = (constant.shape[0], round(value, 2), *kind)
        self._constants[key] += 1
        noise = self._noise(constant, seed_of(key, self._constants[key]))
        return constant + noise * (_NOISE * value or _NOISE_AT_ZERO)

    def _begin_following(self, slot: Slot, weight: Weight) -> _Followed:
        start = self._values(slot, self._read(slot))
        probes = sketches.probes(start)
        weight = weight._replace(start=[*(probes @ start).tolist(), sketches.norm(start)])
        if self.plan.jitter and slot.is_parameter:
            noise = self._noise(start, seed_of(self.plan.jitter, slot.name))
            self._write(slot, start * (1 + self.plan.jitter * noise))
        kept = probes if self._elements <= _MOST_KEPT_PROBES else None
        return _Followed(slot, weight, self._copy(self._read(slot)), kept)

    def _note_gradients(self, gradients: Iterable[tuple[str, Any]], is_raw: bool = False) -> None:
        with self._untraced():
            for name, gradient in gradients:
                if name not in self._followed:
                    continue
                flat = self._wide(gradient)
                into = self._raw_gradients if is_raw else self._gradients
                into[name] = self._sketch(self._followed[name], flat)
                if self._is_sampled:
                    self._gradient_samples[name] = self._some(flat)

    def _squares(self, array: Any) -> list[float]:
        with self._untraced():
            return [sketches.squares(arrays.without_mask(self._wide(array))[0])]

    def _sketch(self, followed: _Followed, flat: Any) -> list[float]:
        if (probes := followed.probes) is None:
            probes = sketches.probes(self._values(followed.slot, followed.start))
        return list((probes @ flat).tolist())

    def _some(self, flat: Any, of: int = 0) -> list[float]:
        return list(flat[:: sketches.stride_for(of or self._elements)].tolist())

    def _step(self) -> TracedStep:
        samples: dict[str, list[float]] = collections.defaultdict(list)
        moved, outputs = [], []
        for flat, is_float in self._flat_outputs():
            outputs.append(sketches.of_output(flat, self._places(flat)))
            if self._is_sampled and is_float:
                samples["outputs"] += self._some(flat, of=flat.shape[0])
        followed = {} if outputs else self._followed
        for name, each in followed.items():
            now, start = (self._values(each.slot, a) for a in (self._read(each.slot), each.start))
            change = now - start if now.shape == start.shape else 0 * start  # a cache has grown
            moved.append(self._sketch(each, change))
            if self._is_sampled and each.slot.is_parameter:
                samples["updates"] += self._some(change)
                samples["gradients"] += self._gradient_samples.get(name, ())
        detail = None
        if self.is_detailed:
            raw = [self._raw_gradients.get(name, []) for name in self._followed]
            detail = StepDetail(self.layers.calls(), self.loss, self.targets, raw)
        gradients = [self._gradients.get(name, []) for name in followed]
        return TracedStep(gradients, moved, outputs, self.draws, dict(samples), detail)

    def _flat_outputs(self) -> Iterator[tuple[Any, bool]]:
        """Each output, and whether it is a float. A mask, which would drown it, is one more."""
        for output in self._outputs:
            if math.prod(output.shape):
                values, mask = arrays.without_mask(self._wide(output))
                yield values, arrays.is_floating(output)
                if float(mask.sum()):
                    yield self._wide(mask), False


def _assembled(origin: WeightOrigin, saved: Mapping[str, Any]) -> Any:
    pieces = [
        (saved[name].T if origin.is_transposed else saved[name]).reshape(-1)[start:stop]
        for name, start, stop in origin.spans
    ]
    return arrays.library_of(pieces[0]).concatenate(pieces)
