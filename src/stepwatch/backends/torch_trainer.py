"""A training step in torch."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from stepwatch.backends.base import Check, Laps, Precision, Recipe, Trainer, optimizers_in
from stepwatch.errors import UserError


class TorchTrainer(Trainer):
    def __init__(self, model: Any, device: str, precision: Precision, recipe: Recipe) -> None:
        model.train()
        if recipe.parallelize and (wrapped := recipe.parallelize(model)) is not None:
            model = wrapped
        self._wrapped = model
        self.model = model.module if isinstance(model, DistributedDataParallel) else model
        self._sharded = [m for m in model.modules() if hasattr(m, "set_requires_gradient_sync")]
        self._device, self._precision, self._recipe = device, precision, recipe
        self._forward = _compiled(model, recipe.compile) if recipe.compile else model
        self._made = recipe.make_optimizer(self.model) if recipe.make_optimizer else None
        self._optimizers = optimizers_in(self._made)
        # The default scale of 65536 finds its level by skipping updates, which a short run lacks.
        self._scaler = torch.amp.GradScaler(device, 1024.0, enabled=precision.loss_scaler)

    def step(self, batches: Sequence[Any], laps: Laps, check: Check | None = None) -> Any:
        if self._recipe.run_step:
            loss = self._recipe.own_step(self._forward, self._made, batches)
            return loss.detach() if torch.is_tensor(loss) else loss
        losses = []
        for number, batch in enumerate(batches, 1):
            with self._unsynchronized() if number < len(batches) else contextlib.nullcontext():
                loss = self._loss(self._forward, batch) / len(batches)
                laps.lap("forward")
                self._scaler.scale(loss).backward()
            laps.lap("backward")
            losses.append(loss.detach())
        if check is not None:
            check([p.grad for p in self.model.parameters() if p.grad is not None])
        if self._optimizers:
            if self._recipe.clip_norm:
                for optimizer in self._optimizers:
                    self._scaler.unscale_(optimizer)
                torch.nn.utils.clip_grad_norm_(self.model.parameters(), self._recipe.clip_norm)
            for optimizer in self._optimizers:
                self._scaler.step(optimizer)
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
            for module in self._sharded:  # with no backward pass, the root stays gathered
                module.reshard()

    def held(self) -> list[Any]:
        states = [s for each in self._optimizers for s in getattr(each, "state", {}).values()]
        moments = [value for state in states for value in state.values() if torch.is_tensor(value)]
        weights = [*self.model.parameters(), *self.model.buffers()]
        return [*weights, *moments, *self._buckets(), *self._optimizers]

    def _buckets(self) -> list[Any]:
        """Tensors as large as DDP's own, which it does not show. A GPU's allocator counts those."""
        is_ddp = isinstance(self._wrapped, DistributedDataParallel)
        if not is_ddp or torch.distributed.get_backend() != "gloo":
            return []
        return [each.buffer() for each in self._wrapped.reducer._get_zeros_like_grad_buckets()]

    @contextlib.contextmanager
    def _unsynchronized(self) -> Iterator[None]:
        """Gradients add up on each rank, and are reduced only after a step's last batch."""
        for module in self._sharded:
            module.set_requires_gradient_sync(False, recurse=False)
        with getattr(self._wrapped, "no_sync", contextlib.nullcontext)():
            yield
        for module in self._sharded:
            module.set_requires_gradient_sync(True, recurse=False)

    def _loss(self, model: Any, batch: Any) -> Any:
        if not self._precision.autocast:
            return self._recipe.loss(model, batch)
        with torch.autocast(self._device, getattr(torch, self._precision.dtype)):
            return self._recipe.loss(model, batch)


def _compiled(model: Any, mode: bool | str) -> Any:
    if not isinstance(mode, str):
        return torch.compile(model)
    from torch._inductor import list_mode_options

    if mode not in (modes := list_mode_options()):
        raise UserError(f"compile cannot be {mode!r}. Use True, or one of {', '.join(modes)}.")
    return torch.compile(model, mode=mode)
