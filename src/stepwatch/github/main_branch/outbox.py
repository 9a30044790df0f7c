"""The results that a machine has and the results branch lacks, on their way to a hosted job.

They are copied out as they appear: to the folder that the job uploads, and to one that outlives
the job, from which the machine's next job recovers them if this one dies.
"""

import json
from collections.abc import Callable, Mapping
from pathlib import Path

from stepwatch.errors import UserError
from stepwatch.files import write_atomically
from stepwatch.history.branch.merge import LISTING, Mirror, is_description
from stepwatch.history.storage.storing import locked

UNFINISHED = "unfinished.json"  # in an upload: the job gave way, and has more to measure


class Outbox:
    def __init__(
        self, mirror: Mirror, machine: str, kept: Path, out: Path, mask: Callable[[str], str]
    ) -> None:
        """The mirror holds just what the results branch has."""
        self._mirror, self._machine, self._kept, self._out = mirror, machine, kept, out
        self._mask, files = mask, _files(mirror)
        self._on_branch = {name: _stamp(path) for name, path in files.items()}
        self._descriptions = {
            n: path.read_bytes() for n, path in files.items() if is_description(n)
        }

    def recover(self, *uploads: Mapping[str, bytes]) -> None:
        """Take in what earlier jobs left, so that nothing is measured twice."""
        kept = {p.relative_to(self._kept).as_posix(): p for p in self._kept.rglob("*.json")}
        changed = set()
        for files in ({name: path.read_bytes() for name, path in kept.items()}, *uploads):
            changed |= take_in(self._mirror, self._machine, files)
        self._on_branch |= {
            name: _stamp(path) for name, path in _files(self._mirror).items() if name not in changed
        }
        self.update()
        for name in kept.keys() - changed:
            kept[name].unlink()

    def update(self) -> None:
        for name, path in _files(self._mirror).items():
            if self._on_branch.get(name) != _stamp(path):
                text = self._edits(name, path.read_bytes())
                if may_send(self._machine, name, text):
                    for folder in (self._kept, self._out):
                        write_atomically(folder / name, self._mask(text.decode()))

    def mark_unfinished(self) -> None:
        write_atomically(self._out / UNFINISHED, "{}\n")

    def _edits(self, name: str, text: bytes) -> bytes:
        """A slow machine must not put back descriptions that another has since renewed."""
        if name not in self._descriptions:
            return text
        old, new = json.loads(self._descriptions[name]), json.loads(text)
        edits = {key: item for key, item in new.items() if key == "version" or old.get(key) != item}
        return json.dumps(edits).encode()


def may_send(machine: str, name: str, text: bytes) -> bool:
    """A machine runs pull requests' code, so it speaks for itself alone and accepts nothing."""
    if name == LISTING or name.startswith(f"results/{machine}/"):
        return True
    if not name.startswith("stepwatch/") or name.startswith("stepwatch/acceptances/"):
        return False
    try:
        return bool(json.loads(text).get("machine", machine) == machine)
    except (ValueError, AttributeError, RecursionError):
        return False


def take_in(mirror: Mirror, machine: str, files: Mapping[str, bytes]) -> set[str]:
    """Merge a machine's files into the local folders. Returns those that this changed."""
    changed = set()
    with locked(mirror.results_dir):
        for name in files.keys() - {UNFINISHED}:
            if not (may_send(machine, name, files[name]) and (path := mirror.path(name))):
                mirror.warn(f"skipped {name!r} from {machine}: it is not one of its own results")
                continue
            before = path.read_bytes() if path.is_file() else None
            try:
                if before != files[name]:
                    mirror.take(name, path, files[name])
            except UserError as error:
                mirror.warn(f"skipped {name!r} from {machine}: {error}")
            if path.is_file() and path.read_bytes() != before:
                changed.add(name)
    return changed


def _files(mirror: Mirror) -> dict[str, Path]:
    return {name: Path(path) for name, path in mirror.files().items()}


def _stamp(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_ino, status.st_mtime_ns, status.st_size
