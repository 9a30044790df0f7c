"""The flags of `stepwatch bench`. Each is a workload's setting; None leaves it to the preset."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Option

Command = Callable[..., None]

_Size = Annotated[int | None, Option(min=1)]
_Shape = Annotated[int | None, Option(min=1, help="For gpt and qwen3.")]
_Qwen3Shape = Annotated[int | None, Option(min=1, help="For qwen3.")]
_Calls = Annotated[int | None, Option(min=1, help="Timed together.")]
_Dtypes = Annotated[
    list[str] | None,
    Option(
        metavar="NAME",
        help="auto, float32, bfloat16, float16 or all. Repeat it, or use commas.",
    ),
]
_JsonFile = Annotated[
    Path | None,
    Option("--json", metavar="FILE", help="Also write JSON; - for standard output."),
]
_Label = Annotated[str | None, Option(help="A name for this run, kept in its JSON.")]
_Autocast = Annotated[
    bool | None,
    Option("--autocast/--no-autocast", help="With a 16-bit dtype, keep the weights in float32."),
]
_Tf32 = Annotated[bool | None, Option("--tf32", help="Let CUDA run float32 matmuls as TF32.")]
_Model = Annotated[
    str,
    Option(help="gpt, qwen3, or a transformers causal LM's hub name, folder or config.json."),
]
_Revision = Annotated[str | None, Option(help="The hub model's branch, tag or commit.")]
_Attention = Annotated[
    str | None, Option(help="transformers' implementation: eager, sdpa, flash_attention_2...")
]
_Accumulation = Annotated[int | None, Option(min=1, help="Batches in a step.")]
_Checkpointing = Annotated[bool | None, Option("--gradient-checkpointing")]
_NoOptimizer = Annotated[bool | None, Option("--forward-backward-only")]


def taking(*groups: type) -> Callable[[Command], Command]:
    """Give a command that takes `**flags` the signature from which typer reads them."""

    def declare(command: Command) -> Command:
        kind = inspect.Parameter.KEYWORD_ONLY
        flags = [
            inspect.Parameter(name, kind, default=getattr(group, name, None), annotation=annotation)
            for group in groups
            for name, annotation in inspect.get_annotations(group).items()
        ]
        vars(command)["__signature__"] = inspect.Signature(flags)
        command.__annotations__ = {flag.name: flag.annotation for flag in flags}
        return command

    return declare


class CommonFlags:
    preset: Annotated[
        str, Option(metavar="NAME", help="small (for two cores) or full (for an accelerator).")
    ] = "small"
    backend: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="cpu, cuda, mps, mlx, auto or all. Repeat it, or use commas."),
    ]
    dtype: _Dtypes
    json_file: _JsonFile
    label: _Label
    warmup_steps: Annotated[int | None, Option(min=0, help="Untimed steps or generations.")]
    iterations: Annotated[int | None, Option(min=1, help="Timed steps or generations.")]
    seed: Annotated[int | None, Option(min=0, max=2**32, help="For weights, batches and sampling.")]
    threads: Annotated[int | None, Option(min=1, max=4096, help="torch's CPU threads.")]


class BatchFlags:
    batch_size: _Size
    sequence_length: _Size


class ShapeFlags:
    vocab_size: _Size
    layers: _Size
    heads: _Size
    width: _Size


class TrainingFlags:
    autocast: _Autocast
    tf32: _Tf32
    loss_steps: Annotated[
        int | None, Option(min=1, help="Steps of the fresh model that gives the loss.")
    ]
    learning_rate: Annotated[float | None, Option(help="AdamW's.")]
    clip_norm: Annotated[
        float | None, Option(min=0, help="The gradient's largest norm; 0 for none.")
    ]


class LanguageModelFlags:
    model: _Model = "gpt"
    revision: _Revision
    checkpoint: Annotated[
        str | None, Option(metavar="PATH", help="A checkpoint, or a folder of numbered ones.")
    ]
    step: Annotated[
        int | None, Option(min=0, help="Which checkpoint of the folder. Default: latest.")
    ]
    random_weights: Annotated[
        bool | None, Option("--random-weights", help="Take only the configuration of --model.")
    ]
    attention: _Attention
    vocab_size: _Shape
    layers: _Shape
    heads: _Shape
    width: _Shape
    bias: Annotated[bool | None, Option("--bias/--no-bias", help="For gpt.")]


class Qwen3Flags:
    kv_heads: _Qwen3Shape
    head_size: _Qwen3Shape
    mlp_width: _Qwen3Shape


class TrainFlags:
    accumulation_steps: _Accumulation
    compile: Annotated[bool | None, Option("--compile", help="Its time is shown apart.")]
    compile_mode: Annotated[
        str | None, Option(metavar="NAME", help="Compile in this mode, such as max-autotune.")
    ]
    world_size: Annotated[int | None, Option(min=1, help="Train on this many ranks.")]
    parallel: Annotated[str | None, Option(metavar="NAME", help="ddp (the default) or fsdp.")]
    gradient_checkpointing: _Checkpointing
    forward_backward_only: _NoOptimizer
    save: Annotated[Path | None, Option(metavar="DIR", help="Keep the trained model.")]


class SimulateFlags:
    preset: Annotated[str, Option(metavar="NAME", help="small or full.")] = "full"
    dtype: _Dtypes
    json_file: _JsonFile
    label: _Label
    device_name: Annotated[
        str | None, Option(metavar="NAME", help="The card, for the roofline and the memory limit.")
    ]
    world_size: Annotated[int | None, Option(min=1, help="Count one rank of this many.")]
    parallel: Annotated[str | None, Option(metavar="NAME", help="ddp or fsdp.")]
    model: _Model = "gpt"
    revision: _Revision
    attention: _Attention
    autocast: _Autocast
    tf32: _Tf32
    accumulation_steps: _Accumulation
    gradient_checkpointing: _Checkpointing
    forward_backward_only: _NoOptimizer


class ParityFlags:
    cpu_budget_percent: Annotated[
        float, Option(min=1, max=100, help="The share of the cores that torch may use.")
    ] = 75
    tolerance: Annotated[
        list[str] | None,
        Option(metavar="DTYPE=CURVE,GRADIENT", help="Another limit, such as bf16=0.01,0.05."),
    ]
    distinct_batches: _Size


class ExpertsFlags:
    head_size: _Size
    rope_size: _Size
    latent_size: _Size
    experts: _Size
    active_experts: _Size
    expert_width: _Size


class GenerateFlags:
    prompt: Annotated[str | None, Option(help="The text to continue.")]
    prompt_tokens: Annotated[int | None, Option(min=1, help="Repeat or cut it to this.")]
    new_tokens: _Size
    temperature: Annotated[float | None, Option(min=0, help="0 is greedy.")]
    top_k: Annotated[int | None, Option(min=0, help="0 samples from all tokens.")]
    tokenizer: Annotated[str | None, Option(help="Default: the model's, or UTF-8 bytes.")]
    cache_tolerance: Annotated[
        float | None, Option(min=0, help="How far cached logits may be from uncached ones.")
    ]


class GuardFlags:
    guard: Annotated[str | None, Option(help="shard-layout or finite-gradients. Default: both.")]
    minimum_reduction: Annotated[
        float | None, Option(min=0, help="Exit 1 below this scoped reduction. Default: 100.")
    ]
    members: Annotated[int | None, Option(min=1, help="In the manifest.")]
    parameters: Annotated[int | None, Option(min=1, help="Tensors of each member.")]
    guard_calls: _Calls
    cached_guard_calls: _Calls
