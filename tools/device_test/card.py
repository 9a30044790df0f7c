"""The lock, the card's UUID and its sensors, against what torch and NVML say by other routes."""

import importlib
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from subprocess import PIPE, Popen

from stepwatch.backends import Unknown
from stepwatch.backends.nvml import Sensors, open_sensors
from stepwatch.doctor.gpus import check_gpus
from stepwatch.environments import device_lock
from stepwatch.report.units import format_value
from tests.repos import Repo
from tools.device_test.report import Line, row, table

_MATMULS = """
import torch
matrix = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
print(f"GPU-{torch.cuda.get_device_properties(0).uuid}", flush=True)
while True:
    (matrix @ matrix)[0, 0].item()
"""
_SUITE = """
    import functools, torch
    @functools.cache
    def matrix(): return torch.randn(8192, 8192, device="cuda")
    def time_matmuls(): [matrix() @ matrix() for _ in range(2)]
"""
_BENCH = "train --preset full --backend cuda --dtype bf16 --iterations 5 --loss-steps 1 --json -"
_MOST_POWER_ERROR = 0.15


def try_the_card() -> Iterator[Line]:
    yield table("The card", "Case", "Seen")
    with Popen([sys.executable, "-c", _MATMULS], stdout=PIPE, text=True) as load:
        try:
            uuid = load.stdout.readline().strip()
            locked = device_lock.accelerators(["cuda"], os.environ)
            yield row("torch's card is locked", f"{uuid} in {locked}", failed=uuid not in locked)
            if isinstance(sensors := open_sensors(uuid), Unknown):
                yield row("NVML", sensors.reason, failed=True)
                return
            yield from _under_load(sensors, uuid)
        finally:
            load.kill()
    yield from _bench(uuid)
    yield from _comparison(uuid)


def _under_load(sensors: Sensors, uuid: str) -> Iterator[Line]:
    nvml = importlib.import_module("pynvml")
    handle = nvml.nvmlDeviceGetHandleByUUID(uuid)
    time.sleep(1.5)  # NVML's power is the mean of the last second
    began, before_j, watts, polls_s = time.monotonic(), sensors.energy_j(), [], []
    for _ in range(20):
        time.sleep(0.1)
        asked = time.monotonic()
        state = sensors.state()
        polls_s.append(time.monotonic() - asked)
        watts.append(nvml.nvmlDeviceGetPowerUsage(handle) / 1000)
    yield row("Under another process's matmuls", state, failed=not state.clock_mhz)
    yield row("One reading takes", format_value(statistics.median(polls_s), "seconds"))
    if before_j is not None:
        counted = (sensors.energy_j() - before_j) / (time.monotonic() - began)
        told = statistics.fmean(watts)
        is_off = abs(counted / told - 1) > _MOST_POWER_ERROR
        yield row("Energy counter; power sensor", f"{counted:.0f} W; {told:.0f} W", failed=is_off)
    said = " ".join(check.text for check in check_gpus(os.environ))
    yield row("`doctor` sees that process", said, failed="other processes" not in said)


def _bench(uuid: str) -> Iterator[Line]:
    command = [sys.executable, "-P", "-m", "stepwatch", "bench", *_BENCH.split()]
    unrelated = dict(os.environ)  # as another user's command, which does not inherit the lock
    with device_lock.holding({uuid}, print):
        bench = Popen(command, env=unrelated, stdout=PIPE, stderr=PIPE, text=True)
        said = next((line for line in bench.stderr if line.startswith(("Waiting", "train"))), "")
    yield row("`bench` waits for the lock", said.strip(), failed=uuid not in said)
    printed, errors = bench.communicate()
    found = json.loads(printed)["rows"][0] if printed else {"error": errors[-500:]}
    if "error" in found:
        yield row("`bench train`", " ".join(found["error"].split()), failed=True)
        return
    peak, reserved = found["peak_memory_bytes"], found["reserved_memory_bytes"]
    sizes = "; ".join(format_value(size, "bytes") for size in (peak, reserved))
    yield row("`bench train`: peak; reserved", sizes, failed=not 0 < peak <= reserved)
    joules, step = found["energy_per_step_j"], format_value(found["step_s"], "seconds")
    yield row("`bench train`: energy; step", f"{format_value(joules, 'J')}; {step}")
    yield _use("`bench train`", found["gpu"], uuid)


def _comparison(uuid: str) -> Iterator[Line]:
    with tempfile.TemporaryDirectory() as folder:
        repo = Repo(Path(folder, "project"))
        repo.commit({"benchmarks/s.py": _SUITE})
        done = repo.compare("HEAD", "--budget", "15s", "--overtime", "0s")
    used = done.report.get("machine", {}).get("used_gpus")
    if not used:
        said = " ".join((done.stdout + done.stderr).split())[-500:]
        yield row("`compare`", f"no card was recorded: {said}", failed=True)
        return
    (found,) = done.rows.values()
    verdict = f"{found['verdict']} in {found['pairs']} pairs"
    yield row("`compare` of equal code", verdict, failed=bool(done.returncode))
    yield _use("`compare`", used[0], uuid)


def _use(command: str, use: dict[str, object], uuid: str) -> Line:
    """On an idle card, another process would be one of our own workers, mistaken for one."""
    is_right = use["uuid"] == uuid and use["clock_mhz"] and not use["other_processes"]
    return row(f"{command} records", f"`{json.dumps(use)}`", failed=not is_right)
