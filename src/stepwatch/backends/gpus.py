"""The machine's NVIDIA cards, from nvidia-smi. No device is started, so a caller may still fork."""

import functools
import itertools
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Gpu:
    uuid: str  # an index means another card in each container
    name: str
    driver: str


@functools.cache
def installed_gpus() -> tuple[Gpu, ...]:
    """In the order of the PCI bus."""
    rows = _query("uuid", "driver_version", "name")
    return tuple(Gpu(uuid, name, driver) for uuid, driver, name in rows)


def free_bytes_by_uuid() -> dict[str, int]:
    rows = _query("uuid", "memory.free")
    return {uuid: int(mebibytes) * 2**20 for uuid, mebibytes in rows if mebibytes.isdecimal()}


def _query(*fields: str) -> list[list[str]]:
    command = ["nvidia-smi", f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits"]
    try:
        done = subprocess.run(command, capture_output=True, errors="replace", timeout=30)
    except (OSError, subprocess.SubprocessError):
        return []
    # One card that has fallen off the bus fails the command, and the others are still listed.
    lines = (line.strip() for line in done.stdout.splitlines() if line.startswith("GPU-"))
    rows = (line.split(", ", len(fields) - 1) for line in lines)
    return [row for row in rows if len(row) == len(fields)]


def visible_gpus(variables: Mapping[str, str]) -> tuple[Gpu, ...]:
    """Every card that CUDA could use in a process with this environment."""
    installed = installed_gpus()
    if not installed or (text := variables.get("CUDA_VISIBLE_DEVICES")) is None:
        return installed
    # CUDA counts the fastest card first, and only it knows which that is.
    is_ordered = (
        variables.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" or len({g.name for g in installed}) == 1
    )

    def named(entry: str) -> tuple[Gpu, ...]:
        if entry.startswith("MIG-"):
            return (Gpu(entry, "a MIG instance", installed[0].driver),)
        if entry.isdecimal() and int(entry) < len(installed):
            return (installed[int(entry)],) if is_ordered else installed
        return tuple(g for g in installed if entry.startswith("GPU-") and g.uuid.startswith(entry))

    # CUDA stops at the first entry that names no card.
    found = itertools.takewhile(bool, (named(entry.strip()) for entry in text.split(",")))
    return tuple(dict.fromkeys(itertools.chain.from_iterable(found)))
