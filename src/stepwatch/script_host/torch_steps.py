"""A torch script's steps and losses."""

import functools
import sys
from typing import Any

from stepwatch.script_host.stepper import Stepper


def hook(torch: Any, stepper: Stepper) -> None:
    _hook_optimizers(torch, stepper)
    _hook_losses(torch, stepper)


def _hook_optimizers(torch: Any, stepper: Stepper) -> None:
    module: Any = sys.modules["torch.optim.optimizer"]
    make, depth = module.Optimizer.__init__, 0

    @functools.wraps(make)
    def make_and_note(*arguments: Any, **options: Any) -> None:
        stepper.optimizer_made()
        make(*arguments, **options)

    def before(*_: object) -> None:
        nonlocal depth
        depth += 1

    def after(optimizer: object, *_: object) -> None:
        nonlocal depth
        depth = max(depth - 1, 0)
        if not depth:  # one optimizer may wrap another, or call its parent class
            stepper.optimizer_stepped(id(optimizer), None)

    module.Optimizer.__init__ = make_and_note
    # A compiled optimizer must call these, and not trace them.
    module.register_optimizer_step_pre_hook(torch._disable_dynamo(before))
    module.register_optimizer_step_post_hook(torch._disable_dynamo(after))


def _hook_losses(torch: Any, stepper: Stepper) -> None:
    """The loss is whatever scalar the script calls `backward` on, before any loss scaling."""
    backward, scale = torch.autograd.backward, torch.amp.GradScaler.scale
    unscaled: list[Any] = []

    @functools.wraps(scale)
    def note_and_scale(scaler: Any, outputs: Any) -> Any:
        if stepper.follows_loss and isinstance(outputs, torch.Tensor):
            unscaled[:] = [outputs.detach()]
        return scale(scaler, outputs)

    @functools.wraps(backward)
    def note_and_differentiate(
        tensors: Any, grad_tensors: Any = None, *rest: Any, **options: Any
    ) -> Any:
        is_loss = grad_tensors is None and type(tensors) is torch.Tensor
        if stepper.follows_loss and is_loss and tensors.numel() == 1:
            stepper.loss_found(unscaled.pop() if unscaled else tensors.detach())
        return backward(tensors, grad_tensors, *rest, **options)

    torch.amp.GradScaler.scale = note_and_scale
    torch.autograd.backward = note_and_differentiate
