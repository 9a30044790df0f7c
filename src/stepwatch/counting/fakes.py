"""Makes fake tensors do what ordinary training code expects of a tensor."""

import contextlib
import importlib
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor

from stepwatch.counting.host import is_on_host
from stepwatch.counting.patching import patch
from stepwatch.counting.reading import ValueMode, for_real

_optimizer: Any = importlib.import_module("torch.optim.optimizer")
_foreach: Any = importlib.import_module("torch.utils._foreach_utils")


def pass_for_real(
    stack: contextlib.ExitStack, reader: ValueMode, on_sync: Callable[[str], None]
) -> None:
    """Until `stack` closes."""

    def reading(method: str) -> Callable[..., Any]:
        def read(tensor: Any, *args: Any, **kwargs: Any) -> Any:
            if not is_on_host(tensor):
                on_sync(f"Tensor.{method}")
            real = reader.read(tensor)
            with for_real():
                return getattr(real, method)(*args, **kwargs)

        return read

    def item(tensor: Any) -> Any:
        return reading("item")(tensor) if is_on_host(tensor) else plain_item(tensor)

    plain_item = FakeTensor.item
    for method in ("tolist", "numpy", "__format__"):
        patch(stack, FakeTensor, method, reading(method))
    patch(stack, FakeTensor, "item", item)
    patch(stack, FakeTensor, "__deepcopy__", _deep_copy)
    patch(stack, torch.cuda, "synchronize", lambda device=None: on_sync("torch.cuda.synchronize"))
    patch(stack, torch.nn.Module, "_apply", _converting(torch.nn.Module._apply))
    # It draws until every number is in range, which would mean computing them all.
    patch(stack, torch.nn.init, "_no_grad_trunc_normal_", lambda tensor, *args, **kwargs: tensor)
    # Told that a tensor is fake, transformers builds dense masks that a real step does without.
    if utilities := sys.modules.get("transformers.utils.import_utils"):
        patch(stack, utilities, "is_fake_tensor", lambda _: False, create=True)


def use_foreach_kernels(stack: contextlib.ExitStack) -> None:
    """As on CUDA, where an optimizer then holds a temporary for all parameters at once."""
    patch(stack, _optimizer, "_get_foreach_kernels_supported_devices", lambda: ["cpu"])


def accept_in_foreach_kernels(stack: contextlib.ExitStack) -> None:
    for types in (_optimizer._foreach_supported_types, _foreach._foreach_supported_types):
        types.append(FakeTensor)
        stack.callback(types.remove, FakeTensor)


def _deep_copy(tensor: Any, memo: dict[int, Any]) -> Any:
    copy = tensor.detach().clone().requires_grad_(tensor.requires_grad)
    is_parameter = isinstance(tensor, torch.nn.Parameter)
    return torch.nn.Parameter(copy, tensor.requires_grad) if is_parameter else copy


def _converting(apply: Callable[..., Any]) -> Callable[..., Any]:
    """`Module.to` swaps fake parameters, which fails on one that anything else refers to."""

    def convert(module: Any, function: Any, recurse: bool = True) -> Any:
        own = {n: p for n, p in module._parameters.items() if isinstance(p, FakeTensor)}
        with torch.no_grad():
            for parameter in own.values():
                if (converted := function(parameter)) is not parameter:
                    parameter.data = converted
        module._parameters.update(dict.fromkeys(own))
        try:
            return apply(module, function, recurse)
        finally:
            module._parameters.update(own)

    return convert
