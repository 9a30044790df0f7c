"""Stands in for nvidia-ml-py and its driver. Every card's state is in the folder $CARDS."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

NVML_CLOCK_SM, NVML_TEMPERATURE_GPU = 1, 0
nvmlClocksEventReasonSwPowerCap = 0x4
nvmlClocksEventReasonHwSlowdown = 0x8
nvmlClocksEventReasonSwThermalSlowdown = 0x20
nvmlClocksEventReasonHwThermalSlowdown = 0x40
nvmlClocksEventReasonHwPowerBrakeSlowdown = 0x80


class NVMLError(Exception):
    pass


def _read(name):
    value = json.loads(Path(os.environ["CARDS"], "state.json").read_text()).get(name)
    if value is None:
        raise NVMLError("Not Supported")
    return value


def _is_hot():
    """A benchmark can make it so."""
    return Path(os.environ["CARDS"], "hot").exists()


def nvmlInit():
    pass


def nvmlDeviceGetHandleByUUID(uuid):
    if not uuid.startswith("GPU-"):
        raise NVMLError("Not Found")
    return uuid


def nvmlDeviceGetCurrentClocksEventReasons(handle):
    return _read("reasons") | nvmlClocksEventReasonSwThermalSlowdown * _is_hot()


def nvmlDeviceGetCurrentClocksThrottleReasons(handle):
    return _read("old_reasons")


def nvmlDeviceGetClockInfo(handle, clock):
    with Path(os.environ["CARDS"], "readings").open("a") as readings:  # for a test to wait on
        readings.write(".")
    return 900 if _is_hot() else _read("clock")


def nvmlDeviceGetTemperature(handle, sensor):
    return _read("temperature")


def nvmlDeviceGetComputeRunningProcesses(handle):
    return [SimpleNamespace(pid=pid) for pid in _read("processes")]


def nvmlDeviceGetMemoryInfo(handle):
    """A process takes memory for as long as it lives, with a file named `holds PID GIB`."""
    claims = (file.name.split() for file in Path(os.environ["CARDS"]).glob("holds *"))
    held = sum(int(gib) for _, pid, gib in claims if Path("/proc", pid, "cwd").exists())
    return SimpleNamespace(free=(_read("gibibytes") - held) * 2**30)


def nvmlDeviceGetTotalEnergyConsumption(handle):
    return _read("millijoules")
