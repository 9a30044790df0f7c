"""Runs a reference workload on each backend and dtype that was asked for."""

import contextlib
import functools
import gc
import math
import os
from collections.abc import Callable
from importlib import metadata
from typing import Any

from stepwatch import backends
from stepwatch.backends import Absent, Unknown, open_backend
from stepwatch.backends.base import DeviceFault
from stepwatch.bench import resources, rows
from stepwatch.bench.rows import Row
from stepwatch.environments import device_lock
from stepwatch.errors import UserError
from stepwatch.workloads.selection import AUTOMATIC

_SMALLER = {
    "train": "Lower --batch-size or --sequence-length, or add --gradient-checkpointing",
    "parity": "Lower --batch-size, --sequence-length or --width",
    "generate": "Lower --new-tokens, or choose a smaller --model or a 16-bit --dtype",
    "simulate": "Lower --batch-size, since a batch is made for real",
    "guard": "Lower --members, --parameters or --width",
}
_REFERENCE_CELL = ("cpu", "float32")


def measure(workload: str, settings: dict[str, Any], say: Callable[[str], None]) -> list[Row]:
    """A row for each cell. One that raises becomes an error row; bad input raises `UserError`."""
    chosen = set(_listed(settings.get("backend", [])))
    wanted = [] if chosen & {"all", "auto"} else [backends.parse_backend(name) for name in chosen]
    # Before a backend is opened, which takes memory on its card.
    with device_lock.holding(device_lock.accelerators(wanted, os.environ), say):
        return _measure(workload, settings, say)


def _measure(workload: str, settings: dict[str, Any], say: Callable[[str], None]) -> list[Row]:
    chosen, dtypes = _listed(settings.pop("backend", [])), _listed(settings.pop("dtype", []))
    is_parity = workload == "parity"
    named = {backends.parse_backend(name) for name in chosen if name not in ("all", "auto")}
    if is_parity:
        chosen, dtypes = chosen or ["all"], dtypes or ["all"]
    cells = _cells(chosen or ["auto"], dtypes)
    for backend in sorted(named | {"cpu"} if is_parity else named):
        _require(backend)
    if percent := settings.pop("cpu_budget_percent", None):
        settings.setdefault("threads", max(1, int(resources.usable_cores() * percent / 100)))
    if is_parity:
        cells = list(dict.fromkeys([_REFERENCE_CELL, *cells]))
    run = _row_maker(workload, settings)
    if settings.get("save") and len(cells) > 1:
        raise UserError("--save keeps one model. Give it one --backend and one --dtype.")
    table = []
    for backend, dtype in cells:
        cell = settings | {"backend": backend} | ({"dtype": dtype} if dtype else {})
        row: Row = {"backend": backend, "dtype": None, "requested_dtype": dtype}
        try:
            open_backend(backend)
            place = "no device" if workload == "simulate" else backend
            say(f"{workload}: {place} {dtype or ''}".rstrip())
            with resources.memory_limit(backend):
                row = run(cell)
        except Absent as reason:
            if backend in named and "all" not in dtypes:
                raise UserError(f"cannot run on {backend}: {reason}.") from None
            row["skipped"] = str(reason)
        except DeviceFault as fault:  # it must not cost the other backends their rows
            row["error"] = str(fault)
        except UserError:
            raise
        except Exception as error:
            row["error"] = f"{type(error).__name__}: {error}"
            if resources.is_out_of_memory(error):
                row["error"] = f"out of memory on {backend}. {_SMALLER[workload]}."
                row["out_of_memory"] = True
        table.append(_strict(row))
        gc.collect()  # the next cell's peak memory must not count this one's model
    return table


def _row_maker(workload: str, settings: dict[str, Any]) -> Callable[[dict[str, Any]], Row]:
    if workload == "parity":
        reference = functools.cache(lambda: rows.parity_reference(settings))
        return lambda cell: rows.parity_row(cell, reference())
    makers = {"train": rows.train_row, "generate": rows.generate_row, "guard": rows.guard_row}
    return (makers | {"simulate": rows.simulate_row})[workload]


def _listed(values: list[str]) -> list[str]:
    return [name for value in values for name in value.lower().replace(",", " ").split()]


def _cells(chosen: list[str], dtypes: list[str]) -> list[tuple[str, str | None]]:
    """Each backend with each dtype. A dtype of None is the preset's own."""
    kinds: list[str | None] = [
        kind
        for name in dtypes
        for kind in (backends.DTYPES if name == "all" else [backends.parse_dtype(name)])
    ]
    names = [backend for name in chosen for backend in _expand(name)]
    return list(dict.fromkeys((name, kind) for name in names for kind in kinds or [None]))


def _expand(name: str) -> tuple[str, ...]:
    if name == "all":
        return backends.BACKENDS
    if name != "auto":
        return (backends.parse_backend(name),)
    for candidate in (*AUTOMATIC, "mlx"):
        with contextlib.suppress(Absent):
            return (open_backend(candidate).name,)
    raise UserError("no backend can run here. Install one: pip install torch.")


def _require(backend: str) -> None:
    try:
        open_backend(backend)
    except Absent as reason:
        raise UserError(
            f"the {backend} backend is absent: {reason}. Repair that, or choose another --backend; "
            "`--backend all` runs those that are present."
        ) from None


def _strict(row: Row) -> Row:
    """The row for JSON, where what is unknown or not finite is null, with its reason apart."""
    unknown = {
        name: value.reason if isinstance(value, Unknown) else f"it is {value}"
        for name, value in row.items()
        if isinstance(value, Unknown) or (isinstance(value, float) and not math.isfinite(value))
    }
    if row.get("settings", {}).get("model", "gpt") != "gpt":
        with contextlib.suppress(metadata.PackageNotFoundError):
            row["versions"]["transformers"] = metadata.version("transformers")
    kept = {name: value for name, value in row.items() if value is not None or name != "failure"}
    return kept | dict.fromkeys(unknown) | ({"unknown": unknown} if unknown else {})
