"""What makes timings on this machine scatter. None of it biases a verdict, but all slows one."""

import math
import statistics
import time
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import psutil

from stepwatch.doctor.checks import Check
from stepwatch.process import quota_in_cores

_BUSY_CORES = 0.5
_LOW_MEMORY_SHARE = 0.1
_STEADY_SPREAD = 0.05
_TIMING_S = 1.0


def check_noise(variables: Collection[str]) -> Iterator[Check]:
    """`variables` names those that a benchmark gets."""
    yield judge_spread(_time_a_fixed_loop())
    cores = psutil.cpu_count() or 1
    if (busy := psutil.cpu_percent(interval=0.5) / 100 * cores) > _BUSY_CORES:
        text = f"Other programs are using {busy:.1f} of {cores} cores."
        yield Check("warning", text, "Stop them while you measure.")
    memory = psutil.virtual_memory()
    if memory.available < _LOW_MEMORY_SHARE * memory.total:
        text = f"Only {memory.available / 2**30:.1f} GiB of memory is free, so it may swap."
        yield Check("warning", text, "Close other programs, or pass --one-at-a-time.")
    battery = psutil.sensors_battery()
    if battery and battery.power_plugged is False:
        yield Check("warning", "On battery, the processor is throttled.", "Plug it in.")
    if "OMP_NUM_THREADS" not in variables:
        yield Check(
            "warning",
            "The number of threads is not fixed, and a step on the CPU waits for its slowest one.",
            'Set "matrix": {"env_nobuild": {"OMP_NUM_THREADS": ["1"]}} in asv.conf.json.',
        )
    yield from check_kernel(Path("/"))


def judge_spread(times_s: Sequence[float]) -> Check:
    deciles = statistics.quantiles(times_s, n=10, method="inclusive")
    spread = (deciles[-1] - deciles[0]) / statistics.median(times_s)
    text = f"The time of a fixed loop spreads by {spread:.1%} (10th to 90th percentile)"
    if spread <= _STEADY_SPREAD:
        return Check("fine", text)
    advice = "Small changes will need a larger --budget. `stepwatch calibrate` says how large."
    return Check("warning", f"{text}.", advice)


def check_kernel(root: Path) -> Iterator[Check]:
    """Linux's own account. Elsewhere these files are missing, and nothing is said."""

    def read(name: str) -> str:
        try:
            return (root / name).read_text().strip()
        except OSError:
            return ""

    cpu = "sys/devices/system/cpu"
    if (governor := read(f"{cpu}/cpu0/cpufreq/scaling_governor")) not in ("", "performance"):
        text = f"The {governor} governor changes the clock speed with the load."
        yield Check("warning", text, "Run `sudo cpupower frequency-set -g performance`.")
    for switch, when_on in ((f"{cpu}/intel_pstate/no_turbo", 0), (f"{cpu}/cpufreq/boost", 1)):
        if read(switch) == str(when_on):
            fix = f"Run `echo {1 - when_on} | sudo tee /{switch}`."
            yield Check("warning", "Turbo boost makes the speed depend on the temperature.", fix)
    if (quota := quota_in_cores(root / "sys/fs/cgroup/cpu.max")) < math.inf:
        text = f"A quota pauses this container beyond {quota:g} cores' work."
        yield Check("warning", text, "Give it whole cores instead (docker's --cpuset-cpus).")
    if "hypervisor" in read("proc/cpuinfo").split():
        text = "This is a virtual machine, whose speed may depend on its neighbours."
        yield Check("warning", text, "For the steadiest history, use dedicated hardware.")


def _time_a_fixed_loop() -> list[float]:
    times_s: list[float] = []
    while sum(times_s) < _TIMING_S or len(times_s) < 10:
        began = time.perf_counter()
        sum(number * number for number in range(200_000))
        times_s.append(time.perf_counter() - began)
    return times_s
