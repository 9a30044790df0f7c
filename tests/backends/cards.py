"""NVIDIA cards that are not there, behind stand-ins for nvidia-smi and NVML."""

import json
import os
import sys
from pathlib import Path

import pytest

from stepwatch.backends.gpus import installed_gpus
from tests.backends.stand_in import pynvml

FIRST, SECOND = "GPU-aaaa1111-0000", "GPU-bbbb2222-0000"
HEALTHY = {"reasons": 0, "clock": 1980, "temperature": 60, "processes": [], "millijoules": 0}
HEALTHY["gibibytes"] = 80


class Cards:
    def __init__(self, folder):
        self.folder = folder
        self.variables = {"PYTHONPATH": str(Path(pynvml.__file__).parent)}  # for a whole command
        self.install("NVIDIA H100", "NVIDIA H100")
        self.set()
        (folder / "readings").touch()

    def install(self, *names):
        rows = (
            f"{uuid}, 580.1, {name}" for uuid, name in zip((FIRST, SECOND), names, strict=False)
        )
        program = self.folder / "nvidia-smi"
        free = 'case "$1" in *memory.free) cat "$CARDS/free"; exit;; esac\n'
        program.write_text(f"#!/bin/sh\n{free}" + "".join(f"echo '{row}'\n" for row in rows))
        program.chmod(0o755)
        installed_gpus.cache_clear()

    def readings(self):
        return (self.folder / "readings").stat().st_size

    def set(self, **state):
        """None is a sensor that the card lacks."""
        (draft := self.folder / "draft").write_text(json.dumps(HEALTHY | state))
        draft.replace(self.folder / "state.json")


@pytest.fixture
def cards(tmp_path, monkeypatch):
    (folder := tmp_path / "cards").mkdir()
    monkeypatch.setenv("CARDS", str(folder))
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "STEPWATCH_BACKENDS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setitem(sys.modules, "pynvml", pynvml)
    yield Cards(folder)
    installed_gpus.cache_clear()
