"""Makes fake tensors do what ordinary training code expects of a tensor."""

import importlib
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor

from stepwatch.backends.patches import Patches
from stepwatch.counting.host import is_on_host
from stepwatch.counting.reading import ValueMode, without_modes

_optimizer: Any = importlib.import_module("torch.optim.optimizer")
_foreach: Any = importlib.import_module("torch.utils._foreach_utils")


def patch_fake_tensors(patches: Patches, reader: ValueMode, on_sync: Callable[[str], None]) -> None:
    def reading(method: str) -> Callable[..., Any]:
        def read(tensor: Any, *args: Any, **kwargs: Any) -> Any:
            if not is_on_host(tensor):
                on_sync(f"Tensor.{method}")
            real = reader.read(tensor)
            with without_modes():
                return getattr(real, method)(*args, **kwargs)

        return read

    def item(tensor: Any) -> Any:
        return reading("item")(tensor) if is_on_host(tensor) else plain_item(tensor)

    plain_item = FakeTensor.item
    for method in ("tolist", "numpy", "__format__"):
        patches.set(FakeTensor, method, reading(method))
    patches.set(FakeTensor, "item", item)
    patches.set(FakeTensor, "__deepcopy__", _deep_copy)
    patches.set(torch.cuda, "synchronize", lambda device=None: on_sync("torch.cuda.synchronize"))
    patches.wrap(torch.nn.Module, "_apply", _convert)
    # It draws until every number is in range, which would mean computing them all.
    patches.set(torch.nn.init, "_no_grad_trunc_normal_", lambda tensor, *args, **kwargs: tensor)
    # Told that a tensor is fake, transformers builds dense masks that a real step does without.
    utilities = sys.modules.get("transformers.utils.import_utils")
    if hasattr(utilities, "is_fake_tensor"):
        patches.set(utilities, "is_fake_tensor", lambda _: False)
    for types in (_optimizer._foreach_supported_types, _foreach._foreach_supported_types):
        types.append(FakeTensor)
        patches.callback(types.remove, FakeTensor)


def use_foreach_kernels(patches: Patches) -> None:
    """Has optimizers update as on CUDA, with a temporary for all parameters at once."""
    patches.set(_optimizer, "_get_foreach_kernels_supported_devices", lambda: ["cpu"])


def _deep_copy(tensor: Any, memo: dict[int, Any]) -> Any:
    copy = tensor.detach().clone().requires_grad_(tensor.requires_grad)
    is_parameter = isinstance(tensor, torch.nn.Parameter)
    return torch.nn.Parameter(copy, tensor.requires_grad) if is_parameter else copy


def _convert(apply: Any, module: Any, function: Any, recurse: bool = True) -> Any:
    """Converts fake parameters in place. `Module.to` swaps them, which fails on a shared one."""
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
