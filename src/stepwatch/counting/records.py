"""What counting finds."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple


class Origin(NamedTuple):
    site: Hashable  # whatever the caller's `locate` said; None without one
    operator: str


@dataclass(frozen=True)
class Work:
    flops: int = 0
    bytes_moved: int = 0
    operator_calls: int = 0
    host_syncs: int = 0
    collective_bytes: int = 0

    def __add__(self, other: "Work") -> "Work":
        return Work(**{name: own + getattr(other, name) for name, own in vars(self).items()})


class Kernel(NamedTuple):
    """The least that one call must do, for the roofline."""

    flops: int
    dtype: str
    bytes_moved: int


class Held(NamedTuple):
    """Memory that is in use."""

    origin: Origin
    kind: str  # weights, gradients, optimizer_state or activations
    size_bytes: int


@dataclass(frozen=True)
class Count:
    by_origin: Mapping[Origin, Work]
    kernels: Mapping[Kernel, int]  # with the number of calls
    without_formula: tuple[str, ...]  # operators whose FLOPs are missing from the total
    unseen: tuple[str, ...]  # those of them whose bytes and calls are missing too
    at_peak: tuple[Held, ...]
    allocated: tuple[Held, ...]  # whether or not it is in use at the peak
    kept: tuple[Held, ...] = ()  # made during the count, and still in use at its end
    stand_ins: tuple[str, ...] = ()  # what was assumed for a value that Python read, and where

    @property
    def work(self) -> Work:
        return sum(self.by_origin.values(), Work())

    def peak_bytes(self, kind: str | None = None) -> int:
        return sum(held.size_bytes for held in self.at_peak if kind in (None, held.kind))
