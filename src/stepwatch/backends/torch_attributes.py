"""Tensors that are kept in plain attributes, where `parameters()` and `buffers()` do not look."""

import collections
from collections.abc import Iterable, Iterator
from typing import Any

import torch

_PLAIN = (torch.Tensor, torch.nn.Parameter)  # a subclass may have no storage of its own
_DEPTH = 2  # of objects that are no modules; any deeper, and a logger leads to everything


def tensors_kept_by(owners: Iterable[object]) -> Iterator[Any]:
    """On the CPU: masks, caches, gradients and copies, also in lists and in helper objects."""
    seen: dict[int, object] = {}  # each is kept, so that its id is too
    waiting = collections.deque((owner, 0) for owner in owners)
    while waiting:
        item, depth = waiting.popleft()
        if id(item) in seen:
            continue
        seen[id(item)] = item
        if isinstance(item, torch.Tensor):
            if type(item) in _PLAIN and item.is_cpu and item.layout == torch.strided:
                yield item
                waiting.append((item.grad if item.is_leaf else None, depth))
        elif isinstance(item, torch.nn.Module):
            waiting.extend((value, 0) for value in vars(item).values())
        elif isinstance(item, dict):
            waiting.extend((value, depth) for value in dict.values(item))
        elif isinstance(item, list | tuple | collections.deque):
            waiting.extend((value, depth) for value in item)
        elif depth < _DEPTH and type(item).__module__ != "builtins":
            waiting.extend((value, depth + 1) for value in getattr(item, "__dict__", {}).values())
