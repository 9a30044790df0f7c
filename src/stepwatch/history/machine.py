"""The fields that name this machine in results. asv starts a new graph when one changes."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asv.machine import Machine as AsvMachine
from asv.machine import MachineCollection
from asv.util import sanitize_filename

from stepwatch.errors import UserError
from stepwatch.history.storage.reader import DamagedError, Json, parse_object
from stepwatch.history.storage.storing import is_plain_name


@dataclass(frozen=True)
class MachineEntry:
    name: str
    fields: Mapping[str, Any]  # os, arch, cpu, num_cpu, ram, and any that the user added

    def __post_init__(self) -> None:
        name = self.name
        if not is_plain_name(name) or sanitize_filename(name) != name or name.endswith(".json"):
            raise UserError(
                f"the machine name {name!r} cannot name a folder. Use letters, digits, - and _."
            )


def this_machine(results_dir: Path, name: str | None = None) -> MachineEntry:
    """This machine as ~/.asv-machine.json has it, or else earlier results, or else as detected.

    Earlier results beat detection so that a kernel update does not split the history; fetch them
    first. The default name is the host's.
    """
    path = Path(MachineCollection.get_machine_file_path())
    try:
        known = {key: entry for key, entry in _read(path).items() if isinstance(entry, dict)}
    except DamagedError as error:
        raise UserError(f"{path} is damaged: {error}. Correct it or delete it.") from None
    host = AsvMachine.get_unique_machine_name()
    name = host if name is None else name
    if name == host and name not in known and len(known) == 1:
        (name,) = known  # asv's rule: a lone entry outlives a change of host name
    if name in known:
        return _machine(str(known[name].get("machine", name)), known[name])
    try:
        stored = _read(results_dir / MachineEntry(name, {}).name / "machine.json")
    except DamagedError:
        stored = {}
    return _machine(name, stored or AsvMachine.get_defaults())


def _machine(name: str, entry: Json) -> MachineEntry:
    return MachineEntry(name, {k: v for k, v in entry.items() if k not in ("machine", "version")})


def _read(path: Path) -> Json:
    try:
        return parse_object(path.read_bytes(), str(path))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}. Check its permissions.") from error
