"""What measured code may change. The controller writes it down, and each process reads it."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

RULES_VARIABLE = "STEPWATCH_GUARD"  # the file that holds the rules
VIEW_VARIABLE = "STEPWATCH_VIEW"  # the namespaces that a process has yet to join
STEPS_VARIABLE = "STEPWATCH_VIEW_STEPS"  # the file that says how they were made
SUPERVISED_VARIABLE = "STEPWATCH_SUPERVISED"  # set in a process whose system calls are judged
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
REFUSAL = "stepwatch refused to change "
SYSTEM = ("/proc", "/sys", "/dev", "/run")  # these hold no files of the user's,
FILES_IN_SYSTEM = ("/dev/shm", "/run/media")  # except here


class Rules(NamedTuple):
    """Every path is absolute, with its links resolved."""

    own: list[str]  # stepwatch's folders, which hold nothing of the user's
    writable: list[str]  # really changed: what the user has named, and caches
    open_folders: list[str]  # what is new in these is really made, for both sides to see
    linked: list[str]
    private: list[str]  # where a view takes the changes; nowhere, if there are no views
    audits: bool  # whether anything lies outside the views
    ledger: str  # the folder of a `Ledger`
    refusals: str  # a file that lists the paths that were refused
    supervisor: str = ""  # the folder in which one listens, if any

    def save(self, file: Path) -> dict[str, str]:
        """Returns the variables that put a process under these rules."""
        file.write_text(json.dumps(self._asdict()))
        return {RULES_VARIABLE: str(file)}

    @classmethod
    def in_force(cls) -> Rules | None:
        file = os.environ.get(RULES_VARIABLE)
        return cls(**json.loads(Path(file).read_text())) if file else None


def is_within(path: str, folders: Iterable[str]) -> bool:
    """On strings, since `Path.is_relative_to` would add a millisecond to a measured write."""
    return any(path == folder or path.startswith(f"{folder.rstrip('/')}/") for folder in folders)


def is_of_the_system(path: str) -> bool:
    return is_within(path, SYSTEM) and not is_within(path, FILES_IN_SYSTEM)
