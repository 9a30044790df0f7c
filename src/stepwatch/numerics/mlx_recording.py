"""A traced run in MLX, which has float64 on the CPU."""

import collections
import importlib
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

from stepwatch.numerics.recording import NumericsRecording, Slot
from stepwatch.numerics.records import TracePlan

# By name, since this module may be imported as soon as they have run.
mx, nn, optimizers, trees = (
    importlib.import_module(f"mlx.{name}") for name in ("core", "nn", "optimizers", "utils")
)

_SPACINGS = {mx.float32: 2.0**-23, mx.bfloat16: 2.0**-7, mx.float16: 2.0**-10}


class MlxRecording(NumericsRecording):
    finest = 1e-5  # its constants are float32, and so is the inside of some of its kernels

    def __init__(self, plan: TracePlan) -> None:
        super().__init__(plan)
        self._updated: dict[str, Any] = {}  # a step ends before the model has been given these
        if plan.arithmetic == "untouched":
            return
        patches = self.patches
        mx.disable_compile()
        patches.callback(mx.enable_compile)
        patches.wrap(nn.Module, "__init__", self._make_module)
        patches.wrap(optimizers.Optimizer, "__init__", self._make_optimizer)
        patches.wrap(optimizers.Optimizer, "apply_gradients", self._update)
        patches.wrap(mx.random, "seed", lambda real, seed: real(seed + plan.salt))
        mx.random.seed(1)
        for kind, name in enumerate(("Dropout", "Dropout2d", "Dropout3d"), 2):
            patches.set(getattr(nn, name), "__call__", _scaling(1 / kind))
        if plan.arithmetic == "float64":
            patches.callback(mx.set_default_device, mx.default_device())
            mx.set_default_device(mx.cpu)
            for name in ("float32", "bfloat16", "float16"):
                patches.set(mx, name, mx.float64)

    def adopt(self, model: Any = None) -> None:
        modules = self._living(model)
        inner = {id(each) for module in modules for each in module.modules() if each is not module}
        roots = {id(module): module for module in modules if id(module) not in inner}
        kinds: collections.Counter[str] = collections.Counter()
        slots: list[Slot] = []
        for key, root in roots.items():
            if key in self._prefixes or not trees.tree_flatten(root.parameters()):
                continue
            kinds[kind := type(root).__name__] += 1
            self._prefixes[key] = f"{kind}#{kinds[kind]}." if self._prefixes else ""
            if self.plan.arithmetic == "float64":
                root.set_dtype(mx.float64)
            slots += self._slots_in(root)
            if self.plan.detailed_step:
                self.layers.watch(self.patches, root, self._prefixes[key], lambda: self.is_detailed)
        for slot in slots:
            self.coarsest = max(self.coarsest, _SPACINGS.get(self._read(slot).dtype, 0.0))
        self._follow(slots)

    def end_step(self) -> None:
        super().end_step()
        self._updated = {}

    def _make_module(self, real: Any, module: Any) -> None:
        real(module)
        self._modules.append(weakref.ref(module))

    def _make_optimizer(self, real: Any, *arguments: Any, **options: Any) -> None:
        real(*arguments, **options)
        self.adopt()
        mx.random.seed(2)  # the same batches, however many numbers the model has drawn

    def _update(self, real: Any, optimizer: Any, gradients: Any, parameters: Any) -> Any:
        prefix = self._prefixes.get(id(parameters), "")
        self._note_gradients((prefix + name, g) for name, g in trees.tree_flatten(gradients))
        updated = real(optimizer, gradients, parameters)
        self._updated |= {prefix + name: new for name, new in trees.tree_flatten(updated)}
        if not self.plan.is_frozen:
            return updated
        names = (name for name, _ in trees.tree_flatten(updated))
        return trees.tree_unflatten([(name, self._followed[prefix + name].start) for name in names])

    def _slots_in(self, root: Any) -> Iterator[Slot]:
        trained = {name for name, _ in trees.tree_flatten(root.trainable_parameters())}
        for name, array in trees.tree_flatten(root.parameters()):
            if array.size and mx.issubdtype(array.dtype, mx.floating):
                *path, attribute = name.split(".")
                owner = root
                for part in path:
                    owner = owner[int(part) if isinstance(owner, list) else part]
                is_parameter = name in trained or not attribute.startswith("running_")
                yield Slot(self._prefixes[id(root)] + name, owner, attribute, is_parameter)

    def _read(self, slot: Slot) -> Any:
        return self._updated.get(slot.name, slot.module[_key(slot)])

    def _write(self, slot: Slot, values: Any) -> None:
        old = self._read(slot)
        with mx.stream(mx.cpu):
            slot.module[_key(slot)] = values.reshape(old.shape).astype(old.dtype)

    def _wide(self, array: Any) -> Any:
        with mx.stream(mx.cpu):
            return array.reshape(-1).astype(mx.float64)

    def _copy(self, array: Any) -> Any:
        return mx.array(array)

    def _noise(self, like: Any, seed: int) -> Any:
        return self._wide(mx.clip(mx.random.normal(like.shape, key=mx.random.key(seed)), -3, 3))

    def _array(self, values: list[float]) -> Any:
        return mx.array(values, dtype=mx.float64)

    def _places(self, flat: Any) -> Any:
        return self._wide(mx.arange(flat.shape[0]))

    def _save(self, tensors: Mapping[str, Any]) -> None:
        with open(self.plan.weights_file, "wb") as file:  # noqa: PTH123
            mx.savez(file, **tensors)

    def _load(self) -> Mapping[str, Any]:
        return dict(mx.load(self.plan.weights_file, format="npz"))

    def _untraced(self) -> Any:
        return mx.stream(mx.cpu)


def _scaling(share: float) -> Any:
    def drop(layer: Any, inputs: Any) -> Any:
        return inputs * (1 - share * (1 - layer._p_1)) if layer.training else inputs

    return drop


def _key(slot: Slot) -> int | str:
    return int(slot.attribute) if isinstance(slot.module, list) else slot.attribute
