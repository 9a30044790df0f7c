"""A training step in torch."""

from collections.abc import Sequence
from typing import Any

import torch

from stepwatch.backends.base import Check, Laps, Precision, Recipe, Trainer


class TorchTrainer(Trainer):
    def __init__(self, model: Any, device: str, precision: Precision, recipe: Recipe) -> None:
        self.model = model.train()
        self._device, self._precision, self._recipe = device, precision, recipe
        self._forward = torch.compile(model) if recipe.compile else model
        self._optimizer = recipe.make_optimizer(model) if recipe.make_optimizer else None
        # The default scale of 65536 finds its level by skipping updates, which a short run lacks.
        self._scaler = torch.amp.GradScaler(device, 1024.0, enabled=precision.loss_scaler)

    def step(self, batches: Sequence[Any], laps: Laps, check: Check | None = None) -> torch.Tensor:
        losses = []
        for batch in batches:
            loss = self._loss(self._forward, batch) / len(batches)
            laps.lap("forward")
            self._scaler.scale(loss).backward()
            laps.lap("backward")
            losses.append(loss.detach())
        if check is not None:
            check([p.grad for p in self.model.parameters() if p.grad is not None])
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

    def evaluate(self, batch: Any) -> Any:
        self.model.eval()  # so that it draws no random numbers and moves no running mean
        try:
            with torch.no_grad():
                return self._loss(self.model, batch)
        finally:
            self.model.train()

    def held(self) -> list[Any]:
        states = getattr(self._optimizer, "state", {}).values()
        moments = [value for state in states for value in state.values() if torch.is_tensor(value)]
        return [*self.model.parameters(), *self.model.buffers(), *moments]

    def _loss(self, model: Any, batch: Any) -> Any:
        if not self._precision.autocast:
            return self._recipe.loss(model, batch)
        with torch.autocast(self._device, getattr(torch, self._precision.dtype)):
            return self._recipe.loss(model, batch)
