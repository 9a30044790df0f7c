"""The values of fake tensors that do not depend on the weights: tokens, masks, positions.

A storage remembers the operator that would fill it. Nothing is computed until Python reads it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._pytree import tree_leaves, tree_map_only

from stepwatch.counting.tensors import has_storage, tensors_in

_LARGEST_BYTES = 2**28
_ATTRIBUTE = "_stepwatch_value"


class _Layout(NamedTuple):
    dtype: torch.dtype
    offset: int
    shape: tuple[int, ...]
    stride: tuple[int, ...]

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "_Layout":
        return cls(tensor.dtype, int(tensor.storage_offset()), tuple(tensor.shape), tensor.stride())

    def over(self, storage: torch.UntypedStorage) -> torch.Tensor:
        return torch.empty(0, dtype=self.dtype).set_(storage, self.offset, self.shape, self.stride)


@dataclass(eq=False)
class Content:
    """What one storage holds, until the next write to it."""

    assumptions: frozenset[str] = frozenset()  # the stand-ins that it rests on
    storage: torch.UntypedStorage | None = None
    pending: "_Deferred | None" = None


@dataclass(frozen=True)
class _Argument:
    content: Content
    layout: _Layout


@dataclass(eq=False)
class _Deferred:
    function: Callable[..., Any]
    arguments: Any  # (args, kwargs), with an _Argument for each tensor
    seed: int
    rewritten: dict[Content, Content] = field(default_factory=dict)  # before, and after
    made: dict[int, tuple[Content, _Layout, int]] = field(default_factory=dict)  # by output

    def missing(self) -> list[Content]:
        contents = (x.content for x in tree_leaves(self.arguments) if isinstance(x, _Argument))
        return [content for content in contents if content.pending]

    def run(self) -> None:
        for before, after in self.rewritten.items():
            after.storage, after.pending = _storage(before).clone(), None  # type: ignore[no-untyped-call]

        def real(argument: _Argument) -> torch.Tensor:
            content = self.rewritten.get(argument.content, argument.content)
            return argument.layout.over(_storage(content))

        args, kwargs = tree_map_only(_Argument, real, self.arguments)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.seed)
            outputs = tensors_in(self.function(*args, **kwargs))
        for position, (content, layout, size_bytes) in self.made.items():
            content.storage, content.pending = _allocate(size_bytes), None
            layout.over(content.storage).copy_(outputs[position])


def content_of(tensor: torch.Tensor) -> Content | None:
    if not has_storage(tensor) or tensor.is_meta:
        return None
    if not isinstance(tensor, FakeTensor):
        return Content(storage=tensor.untyped_storage())
    return getattr(tensor.untyped_storage(), _ATTRIBUTE, None)


def forget(tensor: torch.Tensor) -> None:
    _remember(tensor, None)


def copy_value(real: torch.Tensor, fake: torch.Tensor, assumptions: frozenset[str]) -> None:
    storage = _allocate(fake.untyped_storage().nbytes())
    _Layout.of(fake).over(storage).copy_(real)
    _remember(fake, Content(assumptions, storage))


def defer(
    function: Callable[..., Any],
    call: tuple[Sequence[Any], dict[str, Any]],
    outputs: Sequence[torch.Tensor],
    mutated: Sequence[torch.Tensor] = (),
    assumption: str | None = None,
    seed: int = 0,
) -> bool:
    """Note how to compute what a call wrote. False, and all of it unknown, if an input is."""
    inputs = tensors_in([call[0], list(call[1].values())])
    contents = {id(tensor): content for tensor in inputs if (content := content_of(tensor))}
    written = [*outputs, *mutated]
    if any(id(tensor) not in contents for tensor in inputs) or not all(map(_is_small, written)):
        for tensor in mutated:
            forget(tensor)
        return False
    assumptions = frozenset([assumption] if assumption else []).union(
        *(content.assumptions for content in contents.values())
    )
    arguments = tree_map_only(
        torch.Tensor, lambda t: _Argument(contents[id(t)], _Layout.of(t)), call
    )
    deferred = _Deferred(function, arguments, seed)
    for tensor in mutated:
        after = Content(assumptions, pending=deferred)
        _remember(tensor, deferred.rewritten.setdefault(contents[id(tensor)], after))
    read = {id(tensor.untyped_storage()) for tensor in inputs}
    for position, tensor in enumerate(outputs):
        if id(storage := tensor.untyped_storage()) not in read:
            content = Content(assumptions, pending=deferred)
            deferred.made[position] = content, _Layout.of(tensor), storage.nbytes()
            _remember(tensor, content)
    return True


def compute(tensor: torch.Tensor, content: Content) -> torch.Tensor:
    """The real tensor. Call it with no mode active."""
    waiting = [content]  # not by recursion, since a chain can be thousands of operators long
    while waiting:
        if (deferred := waiting[-1].pending) is None:
            waiting.pop()
        elif missing := deferred.missing():
            waiting += missing
        else:
            deferred.run()
    return _Layout.of(tensor).over(_storage(content))


def _allocate(size_bytes: int) -> torch.UntypedStorage:
    return torch.empty(size_bytes, dtype=torch.uint8).untyped_storage()


def _storage(content: Content) -> torch.UntypedStorage:
    assert content.storage is not None
    return content.storage


def _is_small(tensor: torch.Tensor) -> bool:
    usable = has_storage(tensor) and not tensor.is_meta
    return usable and tensor.untyped_storage().nbytes() <= _LARGEST_BYTES


def _remember(tensor: torch.Tensor, content: Content | None) -> None:
    if isinstance(tensor, FakeTensor) and has_storage(tensor):
        setattr(tensor.untyped_storage(), _ATTRIBUTE, content)
