"""`stepwatch bench`: run one reference workload and print its table."""

import math
import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from stepwatch.cli import bench_options as flag
from stepwatch.errors import UserError
from stepwatch.outputs import check_outputs, write_outputs


def register(app: typer.Typer) -> None:
    bench = typer.Typer(
        no_args_is_help=True,
        rich_markup_mode=None,
        help="Run one reference workload and print its table.\n\n"
        "\b\nExamples:\n  stepwatch bench train\n  stepwatch bench parity --json parity.json\n\n"
        "Exit codes: 0 all is well, 1 a row raised or failed its check, 2 could not do the job.",
    )
    for command in (train, parity, generate, guard, simulate, show):
        bench.command()(command)
    app.add_typer(bench, name="bench")


@flag.taking(
    flag.CommonFlags,
    flag.TrainFlags,
    flag.BatchFlags,
    flag.TrainingFlags,
    flag.LanguageModelFlags,
    flag.Qwen3Flags,
)
def train(**flags: Any) -> None:
    """A training step: time, tokens/s, MFU, memory and loss.

    \b
    stepwatch bench train
    stepwatch bench train --preset full --backend cuda --dtype bf16 --compile
    stepwatch bench train --world-size 2 --parallel fsdp
    stepwatch bench train --model distilbert/distilgpt2 --json train.json
    """
    if flags["autocast"] and not flags["dtype"]:
        flags["dtype"] = ["bfloat16"]  # in float32 there would be nothing to cast
    _require_world_size(flags)
    if (mode := flags.pop("compile_mode")) is not None:
        flags["compile"] = mode
    _run("train", flags)


@flag.taking(
    flag.CommonFlags,
    flag.ParityFlags,
    flag.BatchFlags,
    flag.TrainingFlags,
    flag.ShapeFlags,
    flag.ExpertsFlags,
)
def parity(**flags: Any) -> None:
    """Training on each backend and dtype, against CPU float32.

    \b
    stepwatch bench parity
    stepwatch bench parity --backend cuda,mlx --dtype fp16 --json parity.json
    """
    flags["tolerances"] = _read_tolerances(flags.pop("tolerance") or [])
    _run("parity", flags)


@flag.taking(flag.CommonFlags, flag.GenerateFlags, flag.LanguageModelFlags, flag.Qwen3Flags)
def generate(**flags: Any) -> None:
    """Generation with a KV cache: first token, tokens/s and memory.

    \b
    stepwatch bench generate --backend all
    stepwatch bench generate --model distilbert/distilgpt2 --prompt "Once upon a time"
    stepwatch bench generate --checkpoint runs/ --step 500 --label early --json early.json
    """
    _run("generate", flags)


@flag.taking(flag.CommonFlags, flag.GuardFlags, flag.BatchFlags, flag.ShapeFlags)
def guard(**flags: Any) -> None:
    """What safety checks cost a step, and what caching saves.

    \b
    stepwatch bench guard
    stepwatch bench guard --preset full --guard shard-layout --json guard.json
    """
    _run("guard", flags)


@flag.taking(flag.SimulateFlags, flag.BatchFlags, flag.ShapeFlags, flag.Qwen3Flags)
def simulate(**flags: Any) -> None:
    """A training step's FLOPs and memory, counted without a GPU.

    \b
    stepwatch bench simulate
    stepwatch bench simulate --model qwen3 --device-name "NVIDIA H200"
    stepwatch bench simulate --model qwen3 --world-size 64 --parallel fsdp
    """
    _require_world_size(flags)
    _run("simulate", flags | {"backend": ["cpu"]})


def show(files: Annotated[list[Path], typer.Argument(help="Written by --json.")]) -> None:
    """Show saved runs. Two or more stand side by side, unpaired.

    \b
    stepwatch bench show early.json late.json
    """
    from stepwatch.bench import report, run_file

    report.print_runs([run_file.read_run(file) for file in files], sys.stdout)


def _require_world_size(flags: dict[str, Any]) -> None:
    if flags["parallel"] and not flags["world_size"]:
        raise UserError("--parallel needs the number of ranks. Give --world-size too.")


def _read_tolerances(entries: list[str]) -> dict[str, tuple[float, float]] | None:
    from stepwatch.backends import parse_dtype

    tolerances = {}
    for entry in entries:
        dtype, _, limits = entry.partition("=")
        try:
            curve, gradient = map(float, limits.split(","))
        except ValueError:
            curve = gradient = math.nan
        if not (0 <= curve < math.inf and 0 <= gradient < math.inf) or parse_dtype(dtype) == "auto":
            raise UserError(f"cannot read --tolerance {entry!r}. Write it as bf16=0.01,0.05.")
        tolerances[parse_dtype(dtype)] = (curve, gradient)
    return tolerances or None


def _run(workload: str, flags: dict[str, Any]) -> None:
    from stepwatch.bench import report, run_file
    from stepwatch.bench.table import measure

    settings = {name: value for name, value in flags.items() if value is not None}
    for name, value in settings.items():
        if value == "" or (isinstance(value, float) and not math.isfinite(value)):
            raise UserError(f"--{name.replace('_', '-')} cannot be {value!r}. Give it a value.")
    if "prompt" in settings:  # a tokenizer refuses bytes that are not UTF-8
        settings["prompt"] = os.fsencode(settings["prompt"]).decode(errors="replace")
    json_file, label = settings.pop("json_file", None), settings.pop("label", None)
    check_outputs(json_file)
    settings["preset"] = settings["preset"].lower()
    rows = measure(workload, settings, lambda text: print(text, file=sys.stderr))
    run = run_file.BenchRun(workload=workload, label=label, rows=rows)
    write_outputs(
        [(json_file, lambda: run.to_json() + "\n")], lambda stream: report.print_runs([run], stream)
    )
    if out_of_memory := [row for row in run.rows if row.get("out_of_memory")]:
        raise UserError(out_of_memory[0]["error"])
    if all("skipped" in row for row in run.rows):
        raise UserError(f"nothing was measured: {run.rows[0]['skipped']}.")
    if any("error" in row or "failure" in row for row in run.rows):
        raise typer.Exit(1)
