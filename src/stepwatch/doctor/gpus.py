"""The NVIDIA cards that a command would lock, and what could disturb timings on them."""

from collections.abc import Iterator, Mapping

from stepwatch.backends import Unknown
from stepwatch.backends.gpus import Gpu, visible_gpus
from stepwatch.backends.nvml import Sensors, open_sensors
from stepwatch.doctor.checks import Check


def check_gpus(variables: Mapping[str, str]) -> Iterator[Check]:
    gpus = visible_gpus(variables)
    if len(gpus) > 1:
        text = f"{len(gpus)} GPUs are visible, and a command that measures locks them all."
        yield Check("warning", text, "Name those that it needs in CUDA_VISIBLE_DEVICES.")
    for gpu in gpus:
        if isinstance(sensors := open_sensors(gpu.uuid), Unknown):
            text = f"Throttling and other processes on {gpu.name} ({gpu.uuid}) would go unnoticed"
            yield Check("warning", f"{text}: {sensors.reason}.")
        else:
            yield from _check_card(gpu, sensors)


def _check_card(gpu: Gpu, sensors: Sensors) -> Iterator[Check]:
    state, label = sensors.state(), f"{gpu.name} ({gpu.uuid})"
    figures = ((state.clock_mhz, "MHz"), (state.temperature_c, "°C"))
    shown = "".join(f", {value:,} {unit}" for value, unit in figures if value is not None)
    yield Check("fine", f"{label}: driver {gpu.driver}{shown}")
    if state.is_throttled:
        text = f"{label} is throttled right now."
        yield Check("warning", text, "Check its cooling and its power supply.")
    if others := sensors.process_ids():
        text = f"{label} is in use by other processes: {', '.join(map(str, sorted(others)))}."
        yield Check("warning", text, "Stop them, or choose a card with CUDA_VISIBLE_DEVICES.")
