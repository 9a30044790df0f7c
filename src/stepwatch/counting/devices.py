"""Lets code that names a GPU run on fake tensors, which are all on the CPU.

Fake CUDA tensors would need a CUDA build of torch, which a hosted runner should not have to fetch.
"""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._device import DeviceContext

from stepwatch.backends.patches import Patches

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


def rename_devices(patches: Patches, mode: DeviceRenaming) -> None:
    """Makes "cuda" mean the CPU, until `patches` closes."""

    def renaming(real: Any, *args: Any, **kwargs: Any) -> Any:
        return real(*map(on_cpu, args), **kwargs)

    for name in _AUTOCAST_STATE:
        patches.wrap(torch, name, renaming)
    patches.wrap(DeviceContext, "__init__", renaming)
    patches.set(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)
    patches.set(torch.cuda, "is_bf16_supported", lambda including_emulation=True: True)
    patches.enter_context(mode)
