"""The machine that a comparison ran on."""

import os
import platform
from collections.abc import Iterable, Iterator, Sequence

import psutil

from stepwatch.backends.base import processor_name
from stepwatch.backends.gpus import installed_gpus
from stepwatch.results.comparison import GpuUse, Machine
from stepwatch.text import count


def this_machine(used_gpus: Sequence[GpuUse] = ()) -> Machine:
    gpus = installed_gpus()
    release = platform.mac_ver()[0] or platform.release()
    return Machine(
        name=platform.node(),
        os=f"{platform.system().replace('Darwin', 'macOS')} {release}",
        cpu=processor_name(),
        cores=os.cpu_count(),
        memory_bytes=psutil.virtual_memory().total,
        gpus=tuple(gpu.name for gpu in gpus),
        driver=gpus[0].driver if gpus else None,
        used_gpus=tuple(used_gpus),
    )


def gpu_warnings(used_gpus: Iterable[GpuUse]) -> Iterator[str]:
    for gpu in used_gpus:
        if gpu.other_processes is None:
            yield (
                f"Other processes on {gpu.label} would have gone unnoticed. `stepwatch doctor` "
                "says why."
            )
        if others := gpu.other_processes:
            yield (
                f"{count(others, 'other process', 'other processes')} used {gpu.label}, so timings "
                "on it may be off. nvidia-smi lists them."
            )
        if gpu.throttled_share:
            clock = f", down to {gpu.lowest_clock_mhz:,} MHz" if gpu.lowest_clock_mhz else ""
            yield (
                f"{gpu.label} was throttled for {max(gpu.throttled_share, 0.01):.0%} of the "
                f"time{clock}. Check its cooling and its power supply."
            )
        if gpu.discarded_pairs:
            yield (
                f"{count(gpu.discarded_pairs, 'pair')} on {gpu.label} did not count, since it was "
                "throttled on one side only, or another process came or went."
            )
