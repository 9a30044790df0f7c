"""A training step in torch."""

import collections
from collections.abc import Sequence
from typing import Any

import torch

from stepwatch.backends.base import Laps, Precision, Recipe, Trainer


class TorchTrainer(Trainer):
    def __init__(self, model: Any, device: str, precision: Precision, recipe: Recipe) -> None:
        self.model = model.train()
        self._device, self._precision, self._recipe = device, precision, recipe
        self._forward = torch.compile(model) if recipe.compile else model
        self._optimizer = recipe.make_optimizer(model) if recipe.make_optimizer else None
        # The default scale of 65536 finds its level by skipping updates, which a short run lacks.
        self._scaler = torch.amp.GradScaler(device, 1024.0, enabled=precision.loss_scaler)

    def step(self, batches: Sequence[Any], laps: Laps) -> torch.Tensor:
        losses = []
        for batch in batches:
            loss = self._loss(self._forward, batch) / len(batches)
            laps.lap("forward")
            self._scaler.scale(loss).backward()
            laps.lap("backward")
            losses.append(loss.detach())
        if self._optimizer is not None:
            if self._recipe.clip_norm:
                self._scaler.unscale_(self._optimizer)
                torch.nn.utils.clip_grad_norm_(self.model.parameters(), self._recipe.clip_norm)
            self._scaler.step(self._optimizer)
            self._scaler.update()
        self.model.zero_grad(set_to_none=True)
        laps.lap("optimizer")
        return torch.stack(losses).sum()

    def gradients(self, batch: Any) -> dict[str, list[float]]:
        self._scaler.scale(self._loss(self.model, batch)).backward()
        scale = self._scaler.get_scale()
        flat = {
            name: (torch.zeros_like(p) if p.grad is None else p.grad).float().flatten() / scale
            for name, p in self.model.named_parameters()
        }
        self.model.zero_grad(set_to_none=True)
        return {name: gradient.tolist() for name, gradient in flat.items()}

    def dtype_in_use(self, batch: Any) -> str:
        weights_by_dtype: collections.Counter[str] = collections.Counter()

        def note(layer: Any, inputs: object, output: object) -> None:
            if isinstance(output, torch.Tensor):
                weights_by_dtype[str(output.dtype).removeprefix("torch.")] += layer.weight.numel()

        hooks = [
            layer.register_forward_hook(note)
            for layer in self.model.modules()
            if getattr(getattr(layer, "weight", None), "ndim", 0) >= 2
            and not isinstance(layer, torch.nn.Embedding)
        ]
        self.model.eval()  # so that looking draws no random numbers and moves no running mean
        try:
            with torch.no_grad():
                self._loss(self.model, batch)
        finally:
            self.model.train()
            for hook in hooks:
                hook.remove()
        return max(
            weights_by_dtype, key=weights_by_dtype.__getitem__, default=self._precision.dtype
        )

    def held(self) -> list[Any]:
        states = getattr(self._optimizer, "state", {}).values()
        moments = [value for state in states for value in state.values() if torch.is_tensor(value)]
        return [*self.model.parameters(), *self.model.buffers(), *moments]

    def _loss(self, model: Any, batch: Any) -> Any:
        if not self._precision.autocast:
            return self._recipe.loss(model, batch)
        with torch.autocast(self._device, getattr(torch, self._precision.dtype)):
            return self._recipe.loss(model, batch)
