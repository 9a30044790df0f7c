"""The tensors that an operator reads and writes."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import is_traceable_wrapper_subclass_type


def tensors_in(value: Any) -> list[torch.Tensor]:
    """The tensors in nested lists and tuples. torch's pytree is several times slower."""
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors_in(item)]
    return []


def by_name(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return dict(zip(_argument_names(operator), args, strict=False), **kwargs)


@functools.cache
def _argument_names(operator: Any) -> tuple[str, ...]:
    return tuple(argument.name for argument in operator._schema.arguments)


@functools.cache
def mutated_names(operator: Any) -> tuple[str, ...]:
    arguments = operator._schema.arguments
    return tuple(each.name for each in arguments if each.alias_info and each.alias_info.is_write)


def name_of(operator: Any) -> str:
    """The operator's name as torch's profiler has it: `aten::mm`."""
    return str(operator._schema.name)


def size_bytes(tensors: Iterable[torch.Tensor]) -> int:
    """The bytes of their elements, of which a broadcast dimension counts once."""
    return sum(
        math.prod(n for n, step in zip(t.shape, t.stride(), strict=True) if step or not n)
        * t.element_size()
        for t in tensors
        if has_storage(t)
    )


def has_storage(tensor: torch.Tensor) -> bool:
    return tensor.layout is torch.strided and not tensor.is_nested


def holds_wrappers(types: Iterable[type]) -> bool:
    """Whether one is like DTensor, which comes back to a mode as operators on plain tensors."""
    return any(map(is_traceable_wrapper_subclass_type, types))


def unwrapped(tensor: Any) -> list[torch.Tensor]:
    if not holds_wrappers([type(tensor)]):
        return tensors_in(tensor)
    parts = (getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
    return [plain for part in parts for plain in unwrapped(part)]
