"""MLX, on its default device. Nothing is computed until it is evaluated."""

import contextlib
import gc
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import mlx.core as mx
import mlx.nn
import mlx.optimizers
import mlx.utils

from stepwatch.backends.base import (
    Backend,
    Check,
    DeviceFault,
    Laps,
    Note,
    Precision,
    Recipe,
    Trainer,
    optimizers_in,
    processor_name,
)
from stepwatch.backends.names import parse_dtype
from stepwatch.backends.patches import Patches
from stepwatch.errors import UserError

# These three re-export their names without declaring them.
nn: Any = mlx.nn
optimizers: Any = mlx.optimizers
trees: Any = mlx.utils


class Mlx(Backend):
    name = "mlx"
    waits_between_parts = True
    has_exact_peak = False

    def check(self) -> None:
        try:
            if (mx.ones((2, 2)) @ mx.ones((2, 2))).sum().item() != 8:
                raise RuntimeError("a matmul gave a wrong result")
        except RuntimeError as error:
            raise DeviceFault(f"a first operation on mlx failed: {error}") from error

    def has_own_memory(self) -> bool:
        return _on_gpu()

    def allocated_bytes(self) -> int:
        return mx.get_active_memory()

    def device_name(self) -> str:
        if _on_gpu():
            describe = getattr(mx, "device_info", None) or mx.metal.device_info
            return str(describe()["device_name"])
        return processor_name()

    def versions(self) -> dict[str, str]:
        return {"mlx": vars(mx)["__version__"]}

    def wait(self, *outputs: Any) -> None:
        mx.eval(*outputs)
        mx.synchronize()

    def peak_memory_bytes(self, run: Callable[[], object], held: Sequence[Any]) -> int:
        self.wait(held)
        # MLX allocates as far ahead of the device as it happens to get, which moves the peak by
        # several percent. Over its memory limit it waits instead. What is left, a buffer that is
        # now and then freed late, only ever adds, so take the least of a few runs.
        cache_limit, memory_limit = mx.set_cache_limit(0), mx.set_memory_limit(1)
        try:
            mx.clear_cache()
            peaks = []
            for _ in range(3):
                mx.reset_peak_memory()
                self.wait(run())
                peaks.append(mx.get_peak_memory())
            return min(peaks)
        finally:
            mx.set_memory_limit(memory_limit)
            mx.set_cache_limit(cache_limit)

    def precision(self, dtype: str, autocast: bool, tf32: bool | None = False) -> Precision:
        if (dtype := parse_dtype(dtype)) == "auto":
            dtype = "bfloat16" if _on_gpu() else "float32"
        return Precision(dtype, autocast=autocast and dtype != "float32")

    def _watch_linear_layers(self, model: Any, patches: Patches, note: Note) -> None:
        def watched(real: Any, layer: Any, inputs: Any) -> Any:
            note(layer.weight, output := real(layer, inputs))
            return output

        patches.wrap(nn.Linear, "__call__", watched)  # MLX has no hooks

    def _seed_library(self, seed: int) -> None:
        mx.random.seed(seed)

    def threads(self, count: int | None = None) -> None:
        return None

    def tokens(self, rows: Sequence[Sequence[int]]) -> mx.array:
        return mx.array([list(row) for row in rows])

    def to_device(self, batch: Any) -> Any:
        batch = trees.tree_map(_from_torch, batch)
        mx.eval(batch)
        return batch

    def place(self, model: Any, dtype: str) -> Any:
        model.set_dtype(getattr(mx, dtype))
        mx.eval(model.parameters())
        return model

    def weights(self, model: Any) -> list[Any]:
        return [array for _, array in trees.tree_flatten(model.parameters())]

    def load_weights(self, model: Any, weights: Mapping[str, Any]) -> None:
        model.load_weights([(name, _from_torch(tensor)) for name, tensor in weights.items()])

    def inference(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def next_token(self, logits: Any, temperature: float, top_k: int) -> Any:
        last = logits[:, -1].astype(mx.float32)
        if temperature == 0:
            return last.argmax(-1, keepdims=True)
        if 0 < top_k < last.shape[-1]:
            floor = mx.topk(last, top_k).min(-1, keepdims=True)
            last = mx.where(last < floor, -mx.inf, last)
        return mx.random.categorical(last / temperature)[:, None]

    def parameter_count(self, model: Any) -> int:
        return sum(array.size for array in self.weights(model))

    def cross_entropy(self, logits: Any, targets: Any) -> Any:
        return nn.losses.cross_entropy(logits.astype(mx.float32), targets, reduction="mean")

    def adamw(self, model: Any, learning_rate: float, epsilon: float) -> Any:
        # Unlike torch, MLX leaves out the bias correction unless it is asked for.
        return optimizers.AdamW(
            learning_rate, [0.9, 0.95], epsilon, weight_decay=0.1, bias_correction=True
        )

    def trainer(self, model: Any, precision: Precision, recipe: Recipe) -> Trainer:
        return MlxTrainer(self.place(model, precision.weights_dtype), precision, recipe)

    def release(self) -> None:
        gc.collect()  # a trainer refers to itself, and its weights would count in the next peak
        mx.clear_cache()

    def _square_matrix(self, size: int, dtype: str) -> mx.array:
        return mx.random.normal((size, size), key=mx.random.key(0)).astype(getattr(mx, dtype))


class MlxTrainer(Trainer):
    def __init__(self, model: Any, precision: Precision, recipe: Recipe) -> None:
        model.train()
        self.model, self._precision, self._recipe = model, precision, recipe
        self._optimizer = recipe.make_optimizer(model) if recipe.make_optimizer else None
        if not recipe.run_step and (made := optimizers_in(self._optimizer)):
            if len(made) > 1:
                raise UserError(
                    "an MLX optimizer does not know which weights are its own. Join them in "
                    "mlx.optimizers.MultiOptimizer, or define run_training_step."
                )
            self._optimizer = made[0]
        if recipe.run_step and recipe.compile:
            raise UserError(
                "on MLX, compile applies to the built-in step. Drop it, and call mx.compile in "
                "your own code."
            )
        self._loss_and_gradients = mx.value_and_grad(self._loss)
        if recipe.compile:
            state = [getattr(mx.random, "state")]  # noqa: B009 - missing from MLX's type stubs
            self._loss_and_gradients = mx.compile(self._loss_and_gradients, state, state)

    def step(self, batches: Sequence[Any], laps: Laps, check: Check | None = None) -> Any:
        if self._recipe.run_step:
            loss = self._recipe.own_step(self.model, self._optimizer, batches)
            laps.lap("step", loss, self.held())  # whatever it left to be evaluated later
            return loss
        losses, total = [], None
        for batch in batches:
            if total is not None:
                # Or else all batches' activations could be held at once.
                mx.async_eval(total)  # type: ignore[no-untyped-call]
            loss, gradients = self._loss_and_gradients(self.model.trainable_parameters(), batch)
            laps.lap("forward", loss)
            total = gradients if total is None else trees.tree_map(mx.add, total, gradients)
            laps.lap("backward", total)
            losses.append(loss)
        if check is not None:
            check([gradient for _, gradient in trees.tree_flatten(total)])
        if self._optimizer is not None:
            if len(batches) > 1:
                total = trees.tree_map(lambda gradient: gradient / len(batches), total)
            if self._recipe.clip_norm:
                total, _ = optimizers.clip_grad_norm(total, self._recipe.clip_norm)
            self._optimizer.update(self.model, total)
        laps.lap("optimizer", self.held(), total if self._optimizer is None else [])
        return mx.stack(losses).mean()

    def gradients(self, batch: Any) -> dict[str, list[float]]:
        _, gradients = self._loss_and_gradients(self.model.trainable_parameters(), batch)
        return {name: array.flatten().tolist() for name, array in trees.tree_flatten(gradients)}

    def evaluate(self, batch: Any) -> Any:
        return self._loss(self.model.trainable_parameters(), batch)

    def held(self) -> list[Any]:
        states = [getattr(each, "state", {}) for each in optimizers_in(self._optimizer)]
        return [self.model.parameters(), *states]

    def _loss(self, weights: Any, batch: Any) -> Any:
        """MLX has no autocast; the same effect comes from casting float32 weights in each pass."""
        stored = self.model.trainable_parameters()
        if self._precision.autocast:
            dtype = getattr(mx, self._precision.dtype)
            weights = trees.tree_map(lambda array: array.astype(dtype), weights)
        self.model.update(weights)
        try:
            return self._recipe.loss(self.model, batch)
        finally:
            self.model.update(stored)


def _from_torch(value: Any) -> Any:
    if not hasattr(value, "detach"):
        return value
    tensor = value.detach()
    # A copy, since MLX may share the memory and torch updates in place.
    return mx.array((tensor.float() if tensor.is_floating_point() else tensor).contiguous().clone())


def _on_gpu() -> bool:
    return mx.default_device().type == mx.DeviceType.gpu
