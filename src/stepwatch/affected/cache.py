"""The footprints of earlier commands. One that a change may have reached only sets an order."""

import json
from collections.abc import Mapping
from pathlib import Path

import msgspec

from stepwatch.affected.difference import Difference, Reach
from stepwatch.affected.footprint import STALE, Footprint, Usages
from stepwatch.affected.outline import Outline
from stepwatch.affected.snapshot import Snapshot
from stepwatch.files import write_atomically
from stepwatch.text import digest

_FORMAT = 4  # Raise it when a tracer sees more than it did.


class _Stored(msgspec.Struct):
    surroundings: str
    contents: dict[str, str]
    outlines: dict[str, Outline]
    stages: list[Usages]
    footprints: dict[str, list[int]]  # places in `stages`


class FootprintCache:
    """Footprints in a file. Whatever is wrong with it, the benchmarks are traced again."""

    def __init__(self, file: Path, *surroundings: object) -> None:
        """`surroundings` is whatever decides what a benchmark runs, beside the repository."""
        self._file = file
        self._surroundings = digest(_FORMAT, surroundings)

    def load(self, snapshot: Snapshot) -> dict[str, Footprint]:
        try:
            stored = msgspec.convert(json.loads(self._file.read_bytes()), _Stored, str_keys=True)
            footprints = {
                name: tuple(stored.stages[place] for place in places)
                for name, places in stored.footprints.items()
            }
        except (OSError, ValueError, IndexError, RecursionError):
            return {}
        snapshot.outlines.update(stored.outlines)
        old = Snapshot(stored.contents, lambda _: None, snapshot.outlines)
        since, kept = Difference(old, snapshot, snapshot), {}
        for name, footprint in footprints.items():
            reach = since.reach(footprint)
            if footprint and reach is not Reach.DIRECT:
                holds = reach is Reach.NONE and stored.surroundings == self._surroundings
                kept[name] = footprint if holds or STALE in footprint else (*footprint, STALE)
        return kept

    def save(self, snapshot: Snapshot, footprints: Mapping[str, Footprint]) -> None:
        """Store all but those that skipped, which may run once their data or device is there."""
        places: dict[Usages, int] = {}
        numbered = {
            name: [places.setdefault(stage, len(places)) for stage in footprint]
            for name, footprint in footprints.items()
            if not any(stage.skipped for stage in footprint)
        }
        contents = (content for path, content in snapshot.contents.items() if path.endswith(".py"))
        outlines = {each: found for each in contents if (found := snapshot.outlines.get(each))}
        stored = _Stored(self._surroundings, dict(snapshot.contents), outlines, [*places], numbered)
        write_atomically(self._file, json.dumps(msgspec.to_builtins(stored)))
