"""A revision's files, each known by its content."""

import hashlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from stepwatch.affected.outline import Outline, outline_of_python, outline_of_settings
from stepwatch.git import Repository
from stepwatch.measure.side import Side

_NO_FILES = ("120000", "160000")  # git's modes for a link and a submodule
_SETTINGS = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".gin")

Outlines = dict[str, Outline | None]  # by content


@dataclass(frozen=True)
class Snapshot:
    contents: Mapping[str, str]  # by path: git's mode and id, or something as telling
    read: Callable[[str], bytes | None]
    outlines: Outlines

    def is_python(self, path: str) -> bool:
        return path.endswith(".py") and not self.contents.get(path, "").startswith(_NO_FILES)

    def outline(self, path: str) -> Outline | None:
        content = self.contents.get(path)
        if content is None or not (self.is_python(path) or path.endswith(_SETTINGS)):
            return None
        if content not in self.outlines and (source := self.read(path)) is not None:
            outline_of = outline_of_python if self.is_python(path) else outline_of_settings
            self.outlines[content] = outline_of(source)
        return self.outlines.get(content)

    def with_files(self, files: Mapping[str, bytes]) -> "Snapshot":
        digests = {path: hashlib.sha256(text).hexdigest() for path, text in files.items()}
        return replace(
            self,
            contents={**self.contents, **digests},
            read=lambda path: files[path] if path in files else self.read(path),
        )


def snapshot_of(repository: Repository, side: Side, outlines: Outlines) -> Snapshot:
    revision = side.revision
    contents = {path: " ".join(each) for path, each in repository.entries(revision.commit).items()}
    for path in revision.uncommitted:
        contents.pop(path, None)
        if os.path.lexists(file := side.checkout / path):
            mode = _NO_FILES[0] if file.is_symlink() else "100644"
            contents[path] = f"{mode} {revision.fingerprint} {path}"
    return Snapshot(contents, lambda path: _read(side.checkout / path), outlines)


def _read(file: Path) -> bytes | None:
    return file.read_bytes() if file.is_file() else None
