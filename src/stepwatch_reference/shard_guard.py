"""A guard for sharded training: are this member's parameters still where the manifest says?

Every member of a job holds the manifest of all members' shards, so no process group is needed.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class LayoutError(RuntimeError):
    pass


class Record(NamedTuple):
    member: int
    position: int  # in the optimizer's list of parameters
    shape: tuple[int, ...]
    dtype: str
    first_row: int  # of this shard, in the whole parameter


@dataclass(frozen=True, eq=False)
class Manifest:
    """Immutable all the way down, which is what makes it safe to remember a verdict on it."""

    records: tuple[Record, ...]
    members: int
    digest: str


@dataclass
class Shards:
    """What one member holds. A training loop may rebind or edit any of it."""

    manifest: Manifest
    parameters: list[Any] = field(repr=False)
    member: int = 0


def build_records(parameters: Sequence[Any], members: int) -> list[Record]:
    """Every member holds the same number of rows of each parameter."""
    kinds = [(tuple(parameter.shape), str(parameter.dtype)) for parameter in parameters]
    return [
        Record(member, position, shape, dtype, member * shape[0])
        for member in range(members)
        for position, (shape, dtype) in enumerate(kinds)
    ]


def finalize(records: Sequence[Record], members: int) -> Manifest:
    ordered = tuple(sorted(records))
    walk(ordered, members, 0)
    return Manifest(ordered, members, digest_of(ordered))


def digest_of(records: Sequence[Record]) -> str:
    text = "\n".join(f"{r.member} {r.position} {r.shape} {r.dtype} {r.first_row}" for r in records)
    return hashlib.sha256(text.encode()).hexdigest()


def walk(records: Sequence[Record], members: int, member: int) -> list[Record]:
    """One full pass: each parameter's shards must tile it. Returns `member`'s own records."""
    count = len(records) // members
    if count * members != len(records):
        raise LayoutError(f"{len(records)} records cannot be shared among {members} members")
    next_row, own = [0] * count, []
    for index, record in enumerate(records):
        if (record.member, record.position) != divmod(index, count):
            raise LayoutError(f"record {index} is missing or out of order")
        first = records[record.position]
        if record.dtype != first.dtype or record.shape[1:] != first.shape[1:]:
            raise LayoutError(f"members disagree about parameter {record.position}")
        if record.first_row != next_row[record.position]:
            raise LayoutError(f"the shards of parameter {record.position} overlap or leave a gap")
        next_row[record.position] += record.shape[0]
        if record.member == member:
            own.append(record)
    return own


class ShardGuard:
    """Works everything out from the manifest, every time."""

    def __init__(self, shards: Shards) -> None:
        self._shards = shards
        self._manifest = shards.manifest
        self._parameters = tuple(shards.parameters)  # also keeps their ids from being used again

    def check(self) -> None:
        shards = self._shards
        if shards.manifest is not self._manifest:
            raise LayoutError("the manifest was swapped")
        own = walk(shards.manifest.records, shards.manifest.members, shards.member)
        if not len(own) == len(shards.parameters) == len(self._parameters):
            raise LayoutError("a parameter was added or removed")
        for record, now, bound in zip(own, shards.parameters, self._parameters, strict=True):
            if now is not bound:
                raise LayoutError(f"parameter {record.position} was replaced or moved")
            if (tuple(now.shape), str(now.dtype)) != (record.shape, record.dtype):
                raise LayoutError(f"parameter {record.position} was reshaped or cast")

    def digest(self) -> str:
        """What members would exchange to see that they hold one manifest."""
        digest = digest_of(self._shards.manifest.records)
        if digest != self._manifest.digest:
            raise LayoutError("the manifest was swapped")
        return digest

    def unscoped_step(self) -> None:
        for _stage in ("before the update", "after the update"):
            self.check()

    def scoped_step(self) -> None:
        """An update inside a scope, which members enter and leave on an agreed digest."""
        self.check()
        self.digest()
        for _stage in ("unscale", "reduce", "clip", "update", "gather"):
            self.check()
        self.digest()
        self.check()


class CachedShardGuard(ShardGuard):
    """Checks in full once, and from then on only that nothing local has changed."""

    def __init__(self, shards: Shards) -> None:
        super().__init__(shards)
        super().check()
        self._digest = super().digest()
        self._checked = self._identity_tokens()

    def check(self) -> None:
        if self._identity_tokens() != self._checked:
            super().check()  # names what changed

    def digest(self) -> str:
        return self._digest if self._shards.manifest is self._manifest else super().digest()

    def _identity_tokens(self) -> object:
        shards = self._shards
        local = [(id(now), now.shape, now.dtype) for now in shards.parameters]
        return id(shards.manifest), shards.member, local
