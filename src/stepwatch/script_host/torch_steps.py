"""A torch script's steps and losses."""

import functools
import sys
from typing import Any

from stepwatch.script_host.stepper import Stepper


def hook(torch: Any, stepper: Stepper) -> None:
    _hook_optimizers(torch, stepper)
    _hook_losses(torch, stepper)
    _hook_replicas(torch.nn.parallel.DistributedDataParallel, stepper)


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

    def after(optimizer: Any, *_: object) -> None:
        nonlocal depth
        depth = max(depth - 1, 0)
        if not depth:  # one optimizer may wrap another, or call its parent class
            groups = optimizer.param_groups
            stepper.optimizer_stepped(
                id(optimizer), lambda: (p for g in groups for p in g["params"])
            )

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
        stepper.scales_loss |= scaler.is_enabled()
        if isinstance(outputs, torch.Tensor):
            unscaled[:] = [outputs.detach()]
        return scale(scaler, outputs)

    @functools.wraps(backward)
    def note_and_differentiate(
        tensors: Any, grad_tensors: Any = None, *rest: Any, **options: Any
    ) -> Any:
        is_loss = grad_tensors is None and type(tensors) is torch.Tensor
        # Lightning counts a model's FLOPs by a backward pass on the meta device.
        if is_loss and tensors.numel() == 1 and not tensors.is_meta:
            stepper.loss_found(unscaled.pop() if unscaled else tensors.detach())
        return backward(tensors, grad_tensors, *rest, **options)

    torch.amp.GradScaler.scale = note_and_scale
    torch.autograd.backward = note_and_differentiate


def _hook_replicas(kind: Any, stepper: Stepper) -> None:
    make, add_hook = kind.__init__, kind.register_comm_hook

    @functools.wraps(make)
    def make_and_note(model: Any, *arguments: Any, **options: Any) -> None:
        make(model, *arguments, **options)
        is_over_all = model.process_group is sys.modules["torch.distributed"].group.WORLD
        if is_over_all and not model.parameters_to_ignore:
            stepper.replicas.add(model)

    @functools.wraps(add_hook)
    def forget_and_add_hook(model: Any, *arguments: Any, **options: Any) -> None:
        stepper.replicas.discard(model)  # as for local SGD, whose ranks are meant to drift
        add_hook(model, *arguments, **options)

    kind.__init__, kind.register_comm_hook = make_and_note, forget_and_add_hook
