"""Which fake tensors a run on a GPU would have on the host, and the copies that would block it.

All of them are on the CPU here, so a tensor is the host's if it was made without a device, or only
from others of the host. A `torch.device` means the GPU, since `x.device` cannot be told from one.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.utils._device
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor

from stepwatch.counting.devices import DeviceRenaming
from stepwatch.counting.tensors import tensors_in

_MARK = "_stepwatch_is_on_host"
_MOVES = (Tensor.to, Tensor.cuda, Tensor.cpu, Tensor.type_as)
_FROM_DATA = (torch.tensor, torch.as_tensor, torch.asarray)
_INDEXING = (Tensor.__getitem__, Tensor.__setitem__)


def is_on_host(tensor: Tensor) -> bool:
    """Whether it is marked so, or is real, as from numpy, a file or an import."""
    return type(tensor) is Tensor or is_marked_as_hosts(tensor)


def is_marked_as_hosts(tensor: Tensor) -> bool:
    return _MARK in vars(tensor) and not isinstance(tensor, torch.nn.Parameter)


def move_to_device(tensor: Tensor) -> None:
    vars(tensor).pop(_MARK, None)


class HostTracking(DeviceRenaming):
    def __init__(self, on_sync: Callable[[str], None]) -> None:
        super().__init__()
        self._on_sync = on_sync

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = super().__torch_function__(func, types, args, kwargs)
        with torch._C.DisableTorchFunction():
            if func in _MOVES:
                return self._moved(func, args, kwargs, result)
            inputs = tensors_in([args, list(kwargs.values())])
            made = [t for t in tensors_in(result) if not any(t is each for each in inputs)]
            to_host = _makes_on_host(inputs, kwargs.get("device"))
            if to_host:
                _mark(made)
            if _waits_for_a_copy(func, args, kwargs, to_host) and not _is_empty(result):
                self._on_sync(f"copy to the device in {func.__name__}")
        return result

    def _moved(self, func: Any, args: Any, kwargs: Any, result: Tensor) -> Tensor:
        source: Tensor = args[0]
        options = [*args[1:], *kwargs.values()]
        was_on_host = is_on_host(source)
        places = (_names_host(option) for option in options)
        to_host = next((place for place in places if place is not None), was_on_host)
        if func in (Tensor.cuda, Tensor.cpu):
            to_host = func is Tensor.cpu
        if to_host != was_on_host:
            if not (_is_non_blocking(args, kwargs) or _is_empty(result)):
                self._on_sync("Tensor.cpu" if to_host else "copy to the device")
            if result is source:
                result = source.view_as(source)
        if to_host:
            _mark([result])
        return result


def _mark(tensors: Sequence[Tensor]) -> None:
    for tensor in tensors:
        if isinstance(tensor, FakeTensor):
            vars(tensor)[_MARK] = True


def _names_host(place: object) -> bool | None:
    """Whether that is the host. None if it names no place, as a dtype does not."""
    if isinstance(place, Tensor):
        return is_on_host(place)
    if isinstance(place, str):
        return place == "cpu"
    return False if type(place) in (int, torch.device) else None


def _makes_on_host(inputs: Sequence[Tensor], device: object) -> bool:
    if (named := _names_host(device)) is not None:
        return named
    if inputs:
        return all(map(is_on_host, inputs))
    return torch.utils._device.CURRENT_DEVICE is None


def _waits_for_a_copy(func: Any, args: Any, kwargs: Mapping[str, Any], to_host: bool) -> bool:
    if func in _FROM_DATA or func is Tensor.new_tensor:
        given = args[1:] if func is Tensor.new_tensor else args
        data = [*given, *kwargs.values()][0]
        return not to_host and (not isinstance(data, Tensor) or is_on_host(data))
    if func is Tensor.copy_:
        sides = {is_on_host(tensor) for tensor in tensors_in(args[:2])}
        return len(sides) == 2 and not _is_non_blocking(args, kwargs)
    if func in _INDEXING and not is_on_host(args[0]):
        indices = args[1] if isinstance(args[1], tuple) else [args[1]]
        return any(map(_is_array_on_host, indices))
    return False


def _is_array_on_host(index: object) -> bool:
    if isinstance(index, Tensor):
        return is_on_host(index) and index.dim() > 0
    return isinstance(index, list) and all(isinstance(each, int) for each in index)


def _is_empty(result: object) -> bool:
    return isinstance(result, Tensor) and not result.numel()


def _is_non_blocking(args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    return bool(kwargs.get("non_blocking")) or any(each is True for each in args)
