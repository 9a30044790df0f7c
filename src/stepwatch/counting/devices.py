"""Lets code that names a GPU run on fake tensors, which are all on the CPU.

Fake CUDA tensors would need a CUDA build of torch, which a hosted runner should not have to fetch.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._device import DeviceContext

from stepwatch.counting.patching import patch

_CPU = torch.device("cpu")
_TAKING_A_DEVICE = (torch.Tensor.to, torch._C._nn._parse_to)
_AUTOCAST_STATE = (
    *("is_autocast_enabled", "set_autocast_enabled"),
    *("get_autocast_dtype", "set_autocast_dtype"),
)


def on_cpu(device: Any) -> Any:
    if isinstance(device, str) and device.startswith("cuda"):
        return "cpu"
    is_gpu = type(device) is int or (isinstance(device, torch.device) and device.type == "cuda")
    return _CPU if is_gpu else device


class DeviceRenaming(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.Tensor.cuda, torch.Tensor.pin_memory):
            return args[0]
        kwargs = {key: value for key, value in (kwargs or {}).items() if key != "pin_memory"}
        if "device" in kwargs:
            kwargs["device"] = on_cpu(kwargs["device"])
        if func in _TAKING_A_DEVICE:
            args = [on_cpu(argument) for argument in args]
        return func(*args, **kwargs)


def rename_devices(stack: contextlib.ExitStack, mode: DeviceRenaming) -> None:
    """Until `stack` closes, "cuda" means the CPU."""

    for name in _AUTOCAST_STATE:
        patch(stack, torch, name, _renaming(getattr(torch, name), 0))
    patch(stack, DeviceContext, "__init__", _renaming(DeviceContext.__init__, 1))
    patch(stack, torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)
    patch(stack, torch.cuda, "is_bf16_supported", lambda including_emulation=True: True)
    stack.enter_context(mode)


def _renaming(function: Callable[..., Any], position: int) -> Callable[..., Any]:
    def renamed(*args: Any, **kwargs: Any) -> Any:
        args = tuple(on_cpu(each) if at == position else each for at, each in enumerate(args))
        return function(*args, **kwargs)

    return renamed
