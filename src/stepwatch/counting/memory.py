"""Follows each storage from the operator that makes it until it is freed."""

import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch

from stepwatch.counting.records import Held, Origin
from stepwatch.counting.tensors import has_storage, unwrapped


@dataclass(eq=False)
class _Allocation:
    origin: Origin
    kind: str = "activations"
    size_bytes: int = 0
    watcher: Any = None


class MemoryLedger:
    """A log of every change in size, since a gradient is known as one only after it was made."""

    def __init__(self, ignores_older: bool = False) -> None:
        self._older: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
        self._ignores_older = ignores_older
        self._live: dict[int, _Allocation] = {}
        self._changes: list[tuple[_Allocation, int]] = []

    def note_inputs(self, tensors: Iterable[torch.Tensor]) -> None:
        """Marks unknown storages as older than the log, so that their views allocate nothing."""
        if self._ignores_older:
            storages = (tensor.untyped_storage() for tensor in filter(has_storage, tensors))
            self._older.update(each for each in storages if id(each) not in self._live)

    def note(self, tensors: Iterable[torch.Tensor], origin: Origin) -> None:
        for tensor in filter(has_storage, tensors):
            if not tensor.is_meta:
                self.note_storage(tensor.untyped_storage(), origin)

    def note_storage(self, storage: torch.UntypedStorage, origin: Origin) -> None:
        key = id(storage)  # torch keeps this object for as long as the storage lives
        if storage in self._older:
            return
        if key not in self._live:
            watcher = weakref.ref(storage, lambda _: self._resize(self._live.pop(key), 0))
            self._live[key] = _Allocation(origin, watcher=watcher)
        self._resize(self._live[key], storage.nbytes())

    def label(self, tensors: Iterable[Any], kind: str) -> None:
        for tensor in filter(has_storage, (plain for t in tensors for plain in unwrapped(t))):
            if allocation := self._live.get(id(tensor.untyped_storage())):
                allocation.kind = kind

    def start_afresh(self) -> None:
        """Look for a new peak, from what is in use now."""
        self._changes = [(each, each.size_bytes) for each in list(self._live.values())]

    def allocated(self) -> tuple[Held, ...]:
        return tuple(Held(each.origin, each.kind, size) for each, size in self._changes if size > 0)

    def in_use(self) -> tuple[Held, ...]:
        live = list(self._live.values())
        return tuple(Held(each.origin, each.kind, each.size_bytes) for each in live)

    def at_peak(self) -> tuple[Held, ...]:
        total = peak = end = 0
        for position, (_, change) in enumerate(self._changes, 1):
            total += change
            if total > peak:
                peak, end = total, position
        sizes: dict[_Allocation, int] = {}
        for allocation, change in self._changes[:end]:
            sizes[allocation] = sizes.get(allocation, 0) + change
        return tuple(Held(each.origin, each.kind, size) for each, size in sizes.items() if size)

    def _resize(self, allocation: _Allocation, size_bytes: int) -> None:
        if size_bytes != allocation.size_bytes:
            self._changes.append((allocation, size_bytes - allocation.size_bytes))
            allocation.size_bytes = size_bytes
