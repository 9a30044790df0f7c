"""A simulated step against the card's real peak and time, in `stepwatch bench`."""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from stepwatch.backends.cards import listed_peak_flops_per_s
from stepwatch.report.units import format_change, format_value
from tests.repos import run_module
from tools.device_test.report import Line, row, table

_MOST_ERROR = 0.05
_STEPS = (
    "--dtype bf16",
    "--dtype fp32",
    "--dtype bf16 --gradient-checkpointing",
    "--model qwen3 --batch-size 1",
    "--model qwen3 --batch-size 2 --gradient-checkpointing",
    "--model qwen3 --batch-size 1 --sequence-length 2048 --attention eager --autocast",
)
_BRIEFLY = ("--backend", "cuda", "--warmup-steps", "2", "--iterations", "3", "--loss-steps", "1")


def compare_peaks(device: str) -> Iterator[Line]:
    yield table("Simulated steps", "Flags", "Real peak", "Simulated", "Error", "Step", "Roofline")
    card = ("--device-name", device) if listed_peak_flops_per_s(device, "float32") else ()
    with ThreadPoolExecutor() as pool:  # these need no card
        simulated = list(pool.map(lambda flags: _bench("simulate", flags, *card), _STEPS))
    for flags, counted in zip(_STEPS, simulated, strict=True):
        real = _bench("train", flags, *_BRIEFLY)
        if problem := real.get("error") or counted.get("error"):
            yield row(f"`{flags}`", problem, failed=not real.get("out_of_memory"))
            continue
        peaks = real["peak_memory_bytes"], counted["peak_memory_bytes"]
        times_s = real["step_s"], counted.get("roofline_s")
        yield row(
            f"`{flags}`",
            *(format_value(size, "bytes") for size in peaks),
            format_change(peaks[1] / peaks[0]),
            *(format_value(time_s, "seconds") for time_s in times_s),
            failed=abs(peaks[1] / peaks[0] - 1) > _MOST_ERROR or (times_s[1] or 0) > times_s[0],
        )


def _bench(command: str, flags: str, *more: str) -> dict[str, Any]:
    arguments = (*flags.split(), *more, "--preset", "full", "--json", "-")
    done = run_module("stepwatch", "bench", command, *arguments)
    if not done.stdout:
        return {"error": done.stderr.splitlines()[-1]}
    return json.loads(done.stdout)["rows"][0]
