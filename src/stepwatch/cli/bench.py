"""`stepwatch bench`: run one reference workload and print its table."""

import math
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from stepwatch.cli import bench_options as flag
from stepwatch.errors import UserError


def register(app: typer.Typer) -> None:
    bench = typer.Typer(
        no_args_is_help=True,
        rich_markup_mode=None,
        help="Run one reference workload and print its table.\n\n"
        "\b\nExamples:\n  stepwatch bench train\n  stepwatch bench parity --json parity.json\n\n"
        "Exit codes: 0 all is well, 1 a row raised or failed its check, 2 could not do the job.",
    )
    for command in (train, parity, generate, guard, show):
        bench.command()(command)
    app.add_typer(bench, name="bench")


def train(
    model: flag.Model = "gpt",
    preset: flag.Preset = "small",
    backend: flag.Backends = None,
    dtype: flag.Dtypes = None,
    json_file: flag.Json = None,
    label: flag.Label = None,
    batch_size: flag.Size = None,
    sequence_length: flag.Size = None,
    accumulation_steps: Annotated[int | None, Option(min=1, help="Batches in a step.")] = None,
    autocast: flag.Autocast = None,
    tf32: flag.Tf32 = None,
    compile: Annotated[bool | None, Option("--compile", help="Its time is shown apart.")] = None,
    gradient_checkpointing: Annotated[bool | None, Option("--gradient-checkpointing")] = None,
    forward_backward_only: Annotated[bool | None, Option("--forward-backward-only")] = None,
    attention: flag.Attention = None,
    revision: flag.Revision = None,
    checkpoint: flag.Checkpoint = None,
    step: flag.Step = None,
    random_weights: flag.RandomWeights = None,
    save: Annotated[Path | None, Option(metavar="DIR", help="Keep the trained model.")] = None,
    warmup_steps: flag.Warmup = None,
    iterations: flag.Iterations = None,
    loss_steps: flag.LossSteps = None,
    learning_rate: flag.LearningRate = None,
    clip_norm: flag.ClipNorm = None,
    seed: flag.Seed = None,
    threads: flag.Threads = None,
    vocab_size: flag.Shape = None,
    layers: flag.Shape = None,
    heads: flag.Shape = None,
    width: flag.Shape = None,
    bias: flag.Bias = None,
    kv_heads: flag.Qwen3Shape = None,
    head_size: flag.Qwen3Shape = None,
    mlp_width: flag.Qwen3Shape = None,
) -> None:
    """A training step: time, tokens/s, MFU, memory and loss.

    \b
    stepwatch bench train
    stepwatch bench train --preset full --backend cuda --dtype bf16 --compile
    stepwatch bench train --model distilbert/distilgpt2 --json train.json
    """
    if autocast and not dtype:
        dtype = ["bfloat16"]  # in float32 there would be nothing to cast
    _run("train", locals())


def parity(
    preset: flag.Preset = "small",
    backend: flag.Backends = None,
    dtype: flag.Dtypes = None,
    json_file: flag.Json = None,
    label: flag.Label = None,
    cpu_budget_percent: Annotated[
        float, Option(min=1, max=100, help="The share of the cores that torch may use.")
    ] = 75,
    threads: flag.Threads = None,
    tolerance: Annotated[
        list[str] | None,
        Option(metavar="DTYPE=CURVE,GRADIENT", help="Another limit, such as bf16=0.01,0.05."),
    ] = None,
    autocast: flag.Autocast = None,
    tf32: flag.Tf32 = None,
    batch_size: flag.Size = None,
    sequence_length: flag.Size = None,
    warmup_steps: flag.Warmup = None,
    iterations: flag.Iterations = None,
    loss_steps: flag.LossSteps = None,
    learning_rate: flag.LearningRate = None,
    clip_norm: flag.ClipNorm = None,
    seed: flag.Seed = None,
    vocab_size: flag.Size = None,
    layers: flag.Size = None,
    heads: flag.Size = None,
    width: flag.Size = None,
    head_size: flag.Size = None,
    rope_size: flag.Size = None,
    latent_size: flag.Size = None,
    experts: flag.Size = None,
    active_experts: flag.Size = None,
    expert_width: flag.Size = None,
    distinct_batches: flag.Size = None,
) -> None:
    """Training on each backend and dtype, against CPU float32.

    \b
    stepwatch bench parity
    stepwatch bench parity --backend cuda,mlx --dtype fp16 --json parity.json
    """
    flags = locals() | {"tolerance": None, "tolerances": _read_tolerances(tolerance or [])}
    _run("parity", flags)


def generate(
    model: flag.Model = "gpt",
    preset: flag.Preset = "small",
    backend: flag.Backends = None,
    dtype: flag.Dtypes = None,
    json_file: flag.Json = None,
    label: flag.Label = None,
    prompt: Annotated[str | None, Option(help="The text to continue.")] = None,
    prompt_tokens: Annotated[int | None, Option(min=1, help="Repeat or cut it to this.")] = None,
    new_tokens: flag.Size = None,
    temperature: Annotated[float | None, Option(min=0, help="0 is greedy.")] = None,
    top_k: Annotated[int | None, Option(min=0, help="0 samples from all tokens.")] = None,
    revision: flag.Revision = None,
    checkpoint: flag.Checkpoint = None,
    step: flag.Step = None,
    random_weights: flag.RandomWeights = None,
    tokenizer: Annotated[str | None, Option(help="Default: the model's, or UTF-8 bytes.")] = None,
    attention: flag.Attention = None,
    cache_tolerance: Annotated[
        float | None, Option(min=0, help="How far cached logits may be from uncached ones.")
    ] = None,
    warmup_steps: flag.Warmup = None,
    iterations: flag.Iterations = None,
    seed: flag.Seed = None,
    threads: flag.Threads = None,
    vocab_size: flag.Shape = None,
    layers: flag.Shape = None,
    heads: flag.Shape = None,
    width: flag.Shape = None,
    bias: flag.Bias = None,
    kv_heads: flag.Qwen3Shape = None,
    head_size: flag.Qwen3Shape = None,
    mlp_width: flag.Qwen3Shape = None,
) -> None:
    """Generation with a KV cache: first token, tokens/s and memory.

    \b
    stepwatch bench generate --backend all
    stepwatch bench generate --model distilbert/distilgpt2 --prompt "Once upon a time"
    stepwatch bench generate --checkpoint runs/ --step 500 --label early --json early.json
    """
    _run("generate", locals())


def guard(
    preset: flag.Preset = "small",
    backend: flag.Backends = None,
    dtype: flag.Dtypes = None,
    json_file: flag.Json = None,
    label: flag.Label = None,
    guard: Annotated[
        str | None, Option(help="shard-layout or finite-gradients. Default: both.")
    ] = None,
    minimum_reduction: Annotated[
        float | None, Option(min=0, help="Exit 1 below this scoped reduction. Default: 100.")
    ] = None,
    members: Annotated[int | None, Option(min=1, help="In the manifest.")] = None,
    parameters: Annotated[int | None, Option(min=1, help="Tensors of each member.")] = None,
    guard_calls: Annotated[int | None, Option(min=1, help="Timed together.")] = None,
    cached_guard_calls: Annotated[int | None, Option(min=1, help="Timed together.")] = None,
    batch_size: flag.Size = None,
    sequence_length: flag.Size = None,
    vocab_size: flag.Size = None,
    layers: flag.Size = None,
    heads: flag.Size = None,
    width: flag.Size = None,
    warmup_steps: flag.Warmup = None,
    iterations: flag.Iterations = None,
    seed: flag.Seed = None,
    threads: flag.Threads = None,
) -> None:
    """What safety checks cost a step, and what caching saves.

    \b
    stepwatch bench guard
    stepwatch bench guard --preset full --guard shard-layout --json guard.json
    """
    _run("guard", locals())


def show(files: Annotated[list[Path], typer.Argument(help="Written by --json.")]) -> None:
    """Show saved runs. Two or more stand side by side, unpaired.

    \b
    stepwatch bench show early.json late.json
    """
    from stepwatch.report import bench, bench_file

    bench.print_runs([bench_file.read_run(file) for file in files])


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
    from stepwatch.cli.bench_run import measure
    from stepwatch.files import write_atomically
    from stepwatch.report import bench, bench_file

    settings = {name: value for name, value in flags.items() if value is not None}
    for name, value in settings.items():
        if value == "" or (isinstance(value, float) and not math.isfinite(value)):
            raise UserError(f"--{name.replace('_', '-')} cannot be {value!r}. Give it a value.")
    json_file, label = settings.pop("json_file", None), settings.pop("label", None)
    if json_file and json_file != Path("-") and json_file.is_dir():
        raise UserError(f"--json {json_file} is a folder. Give it a file's name.")
    settings["preset"] = settings["preset"].lower()
    run = bench_file.Run(workload=workload, label=label, rows=measure(workload, settings))
    if json_file == Path("-"):
        print(run.to_json())
    else:
        bench.print_runs([run])
        if json_file:
            write_atomically(json_file, run.to_json() + "\n")
    if out_of_memory := [row for row in run.rows if row.get("out_of_memory")]:
        raise UserError(out_of_memory[0]["error"])
    if all("skipped" in row for row in run.rows):
        raise UserError(f"nothing was measured: {run.rows[0]['skipped']}.")
    if any("error" in row or "failure" in row for row in run.rows):
        raise typer.Exit(1)
