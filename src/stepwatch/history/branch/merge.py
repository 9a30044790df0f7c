"""The two local folders that the results branch mirrors, and merging a fetched file into them."""

import json
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stepwatch.config.project import records_dir
from stepwatch.files import write_atomically
from stepwatch.history.storage.merging import displaced, dump_result, merge_results
from stepwatch.history.storage.reader import DamagedError, Json, parse_object, parse_result
from stepwatch.history.storage.records import Warn
from stepwatch.history.storage.storing import (
    dump_object,
    is_plain_name,
    name_beside,
    read_or_set_aside,
)
from stepwatch.text import some_of

LISTING = "results/benchmarks.json"
_FORMAT = 1
_MOST_DEPTH = 100


def is_description(name: str) -> bool:
    """Whether the file has no date, and so merges against the version last seen on the branch."""
    return name == LISTING or (name.startswith("results/") and name.endswith("/machine.json"))


@dataclass(frozen=True)
class Mirror:
    """The local files, by their names on the branch. The caller holds the results folder's lock."""

    results_dir: Path
    warn: Warn

    def path(self, name: str) -> Path | None:
        """Where a file of the branch belongs, if it is one that we mirror."""
        top, *parts = name.split("/")
        if top == "results" and (len(parts) == 2 or name == LISTING):
            root = self.results_dir.resolve()
        elif top == "stepwatch" and parts:
            root = records_dir(self.results_dir).resolve()
        else:
            return None
        if not all(is_plain_name(part) and len(part.encode()) <= 255 for part in parts):
            return None
        if not name.endswith(".json") or any(part.endswith(".json") for part in parts[:-1]):
            return None
        path = root.joinpath(*parts)
        return path if path.resolve() == path else None  # a link may lead anywhere

    def files(self) -> dict[str, str]:
        """The paths of the files that `path` allows, by name. There may be very many."""
        results = _json_files("results", self.results_dir, depth=1)
        found = {n: path for n, path in results if n.count("/") == 2 or n == LISTING}
        return found | dict(_json_files("stepwatch", records_dir(self.results_dir), _MOST_DEPTH))

    def is_sound(self, name: str, path: Path) -> bool:
        try:
            _parse(name, path.read_bytes())
        except DamagedError as error:
            self.warn(f"{path} is damaged and was not pushed: {error}")
            return False
        return True

    def take(self, name: str, path: Path, text: bytes) -> None:
        """Merge the branch's file into ours, which is absent or differs."""
        try:
            theirs = _parse(name, text)
        except DamagedError as error:
            self.warn(f"skipped {name} on the results branch: {error}")
            return
        ours = read_or_set_aside(path, lambda text, _: _parse(name, text), self.warn)
        if ours is None:
            merged = text.decode()
        elif name.startswith("stepwatch/"):
            self.warn(f"{path} differs from {name} on the results branch. Each is left as it is.")
            return
        elif is_description(name):
            seen = self._last_seen().get(name, {})
            edits = {key: value for key, value in ours.items() if seen.get(key) != value}
            merged = dump_object(ours | theirs | edits)
            merged = text.decode() if merged == dump_object(theirs) else merged
        else:
            both = merge_results(ours, theirs)
            if names := displaced(ours, both):
                kept = shutil.copy(path, name_beside(path, "replaced"))
                self.warn(f"the branch has another version of {some_of(names)}. Ours is in {kept}.")
            merged = dump_result(both)
            # The branch's own bytes where we add nothing, or we would push a mere change of layout.
            merged = text.decode() if merged == dump_result(theirs) else merged
        write_atomically(path, merged)

    def remember(self, descriptions: dict[str, bytes]) -> None:
        """Note these as the branch's, so that only later local edits override it."""
        seen = self._last_seen()
        for name, text in descriptions.items():
            try:
                seen[name] = parse_object(text, name)
            except DamagedError:
                seen.pop(name, None)
        write_atomically(self._seen_path, json.dumps({"format": _FORMAT, "files": seen}))

    @property
    def _seen_path(self) -> Path:
        return self.results_dir / ".stepwatch.seen"

    def _last_seen(self) -> Json:
        try:
            content = json.loads(self._seen_path.read_bytes())
            return dict(content["files"]) if content["format"] == _FORMAT else {}
        except (FileNotFoundError, ValueError, KeyError, TypeError, RecursionError):
            return {}


def _json_files(prefix: str, folder: Path, depth: int) -> Iterator[tuple[str, str]]:
    """Each JSON file's name under `prefix`, and its path. Links are not followed."""
    try:
        entries = list(os.scandir(folder.absolute()))
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return
    for entry in entries:
        if not is_plain_name(entry.name):
            continue
        if entry.name.endswith(".json"):
            if entry.is_file(follow_symlinks=False):
                yield f"{prefix}/{entry.name}", entry.path
        elif depth and entry.is_dir(follow_symlinks=False):
            yield from _json_files(f"{prefix}/{entry.name}", Path(entry.path), depth - 1)


def _parse(name: str, text: bytes) -> Any:
    try:
        decoded = text.decode()
        if name.startswith("stepwatch/"):
            return [json.loads(decoded)]  # of any format: a record is only ever copied
    except (ValueError, RecursionError) as error:
        raise DamagedError(str(error)) from None
    return (parse_object if is_description(name) else parse_result)(text, name)
