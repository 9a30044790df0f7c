"""A torch script's steps and losses."""

import functools
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from stepwatch.backends.patches import for_good
from stepwatch.script_host.cuda_graphs import Replays
from stepwatch.script_host.stepper import Stepper

_MOST_PARTS = 256  # of one update. With more, the script has stopped calling `backward`


class _Updates:
    """ZeRO steps one optimizer once for each group of parameters, after one backward pass."""

    def __init__(self) -> None:
        self._parts: dict[int, int] | None = None  # by optimizer, since the last backward pass

    def note_backward(self) -> None:
        self._parts = {}

    def begins_one(self, optimizer: object) -> bool:
        if self._parts is None:
            return True
        parts = self._parts[id(optimizer)] = self._parts.get(id(optimizer), 0) + 1
        return parts == 1 or parts > _MOST_PARTS


def hook(torch: Any, stepper: Stepper) -> None:
    replays, updates = Replays(torch.cuda.CUDAGraph), _Updates()
    _hook_optimizers(torch, stepper, replays, updates)
    _hook_losses(torch, stepper, replays, updates)
    _hook_replicas(torch.nn.parallel.DistributedDataParallel, stepper)


def _hook_optimizers(torch: Any, stepper: Stepper, replays: Replays, updates: _Updates) -> None:
    module: Any = sys.modules["torch.optim.optimizer"]
    depth = 0
    unstepped: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def note_made(optimizer: Any, *_: object) -> None:
        stepper.optimizer_made()
        unstepped[id(optimizer)] = optimizer

    def before(*_: object) -> None:
        nonlocal depth
        depth += 1

    def after(optimizer: Any, *_: object) -> None:
        nonlocal depth
        depth = max(depth - 1, 0)
        unstepped.pop(id(optimizer), None)
        if not depth:  # one optimizer may wrap another, or call its parent class
            replays.whenever_it_runs(functools.partial(note_step, optimizer))

    def note_step(optimizer: Any) -> None:
        if updates.begins_one(optimizer):
            weights = functools.partial(_parameters_of, optimizer.param_groups)
            others = unstepped.values() if stepper.is_choosing_an_optimizer else ()
            is_last = not _have_more_to_update(others, weights)
            stepper.optimizer_stepped(id(optimizer), weights, is_last=is_last)

    for_good.before(module.Optimizer, "__init__", note_made)
    # A compiled optimizer must call these, and not trace them.
    module.register_optimizer_step_pre_hook(torch._disable_dynamo(before))
    module.register_optimizer_step_post_hook(torch._disable_dynamo(after))


def _parameters_of(groups: Iterable[Any]) -> Iterator[Any]:
    return (parameter for group in groups for parameter in group["params"])


def _have_more_to_update(optimizers: Iterable[Any], updated: Callable[[], Iterable[Any]]) -> bool:
    """One that was replaced, say, has no parameters of its own."""
    own = (p for each in optimizers for p in _parameters_of(vars(each).get("param_groups", ())))
    waiting = {id(parameter) for parameter in own if parameter.requires_grad}
    return bool(waiting and waiting.difference(map(id, updated())))


def _hook_losses(torch: Any, stepper: Stepper, replays: Replays, updates: _Updates) -> None:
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
            loss = unscaled.pop() if unscaled else tensors.detach()
            if replays.is_capturing:  # each replay writes to the same memory
                replays.whenever_it_runs(lambda: stepper.loss_found(loss.clone()))
            else:
                stepper.loss_found(loss)
        replays.whenever_it_runs(updates.note_backward)
        return backward(tensors, grad_tensors, *rest, **options)

    torch.amp.GradScaler.scale = note_and_scale
    torch.autograd.backward = note_and_differentiate


def _hook_replicas(kind: Any, stepper: Stepper) -> None:
    def note_made(model: Any, *_: object) -> None:
        is_over_all = model.process_group is sys.modules["torch.distributed"].group.WORLD
        if is_over_all and not model.parameters_to_ignore:
            stepper.replicas.add(model)

    for_good.after(kind, "__init__", note_made)
    # As for local SGD, whose ranks are meant to drift.
    for_good.before(kind, "register_comm_hook", lambda model, *_: stepper.replicas.discard(model))
