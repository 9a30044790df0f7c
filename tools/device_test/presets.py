"""`stepwatch bench` at its full presets."""

import json
from collections.abc import Iterator
from typing import Any

from stepwatch.report.units import format_value
from tests.repos import run_module
from tools.device_test.report import Line, row, table

_COMMANDS = (
    "train --dtype bf16,fp16,fp32",
    "train --model qwen3",
    "generate --dtype bf16,fp32",
    "generate --model qwen3 --iterations 2",
    "parity --dtype fp32,bf16,fp16",
    "guard --iterations 1",
)
_FIGURES = {  # a row's field: its name here, and its unit
    "step_s": ("step", "seconds"),
    "first_token_s": ("first token", "seconds"),
    "tokens_per_s": ("", "tokens/s"),
    "mfu": ("MFU", ""),
    "peak_memory_bytes": ("peak", "bytes"),
    "reserved_memory_bytes": ("reserved", "bytes"),
    "energy_per_token_j": ("a token", "J"),
    "cache_error": ("cache error", ""),
    "curve_error": ("curve error", ""),
    "gradient_error": ("gradient error", ""),
    "scoped_reduction": ("shard guard's reduction", ""),
    "finite_reduction": ("finite check's reduction", ""),
}


def run_presets(backend: str) -> Iterator[Line]:
    yield table("Full presets", "`stepwatch bench`", "dtype", "Figures")
    for command in _COMMANDS:
        if backend != "cuda" and command == "train --model qwen3":
            continue  # a Mac would swap
        flags = ("--preset", "full", "--backend", backend, "--json", "-")
        done = run_module("stepwatch", "bench", *command.split(), *flags)
        if not done.stdout:
            said = done.stderr.splitlines()[-1]
            yield row(f"`{command}`", "", said, failed="qwen3 step needs" not in said)
            continue
        for cell in json.loads(done.stdout)["rows"]:
            if cell["backend"] == backend:
                problem = cell.get("error") or cell.get("failure")
                said = problem or cell.get("skipped") or _figures(cell)
                yield row(f"`{command}`", cell["dtype"], said, failed=bool(problem))


def _figures(cell: dict[str, Any]) -> str:
    return ", ".join(
        f"{name} {format_value(cell[field], unit)}".strip()
        for field, (name, unit) in _FIGURES.items()
        if cell.get(field) is not None
    )
