"""A card's sensors, through NVIDIA's own package. A figure that the card lacks is None."""

import importlib
from dataclasses import dataclass
from typing import Any

from stepwatch.backends.base import Unknown


@dataclass(frozen=True)
class GpuState:
    clock_mhz: int | None  # of the multiprocessors
    temperature_c: int | None
    is_throttled: bool | None  # by heat, or by the power supply
    is_power_capped: bool | None  # as any healthy card is under its heaviest work


class Sensors:
    def __init__(self, nvml: Any, handle: object) -> None:
        self._nvml, self._handle = nvml, handle

    def state(self) -> GpuState:
        nvml = self._nvml
        reasons = self._ask("GetCurrentClocksEventReasons")
        if reasons is None:  # its name before driver 535
            reasons = self._ask("GetCurrentClocksThrottleReasons")
        throttling = (
            nvml.nvmlClocksEventReasonHwSlowdown
            | nvml.nvmlClocksEventReasonHwThermalSlowdown
            | nvml.nvmlClocksEventReasonHwPowerBrakeSlowdown
            | nvml.nvmlClocksEventReasonSwThermalSlowdown
        )
        return GpuState(
            self._ask("GetClockInfo", nvml.NVML_CLOCK_SM),
            self._ask("GetTemperature", nvml.NVML_TEMPERATURE_GPU),
            None if reasons is None else bool(reasons & throttling),
            None if reasons is None else bool(reasons & nvml.nvmlClocksEventReasonSwPowerCap),
        )

    def process_ids(self) -> set[int] | None:
        """Of those that compute on the card. In a container they may be the host's ids."""
        processes = self._ask("GetComputeRunningProcesses")
        return None if processes is None else {process.pid for process in processes}

    def free_bytes(self) -> int | None:
        memory = self._ask("GetMemoryInfo")
        return None if memory is None else int(memory.free)

    def energy_j(self) -> float | None:
        """The whole card's, since the driver was loaded. It moves only some ten times a second."""
        millijoules = self._ask("GetTotalEnergyConsumption")
        return None if millijoules is None else millijoules / 1000

    def _ask(self, what: str, *arguments: object) -> Any:
        try:
            return getattr(self._nvml, f"nvmlDevice{what}")(self._handle, *arguments)
        except (self._nvml.NVMLError, AttributeError):  # NVIDIA retires functions, too
            return None


def open_sensors(uuid: str) -> Sensors | Unknown:
    nvml = importlib.import_module("pynvml")
    try:
        nvml.nvmlInit()
        return Sensors(nvml, nvml.nvmlDeviceGetHandleByUUID(uuid))
    except nvml.NVMLError as error:
        return Unknown(f"NVML cannot read this card: {error}")
