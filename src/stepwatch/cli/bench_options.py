"""The flags of `stepwatch bench`. Each is a workload's setting; None leaves it to the preset."""

from pathlib import Path
from typing import Annotated

from typer import Option

Backends = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="cpu, cuda, mps, mlx, auto or all. Repeat it, or use commas."),
]
Dtypes = Annotated[
    list[str] | None,
    Option(
        metavar="NAME", help="auto, float32, bfloat16, float16 or all. Repeat it, or use commas."
    ),
]
Preset = Annotated[
    str, Option(metavar="NAME", help="small (for two cores) or full (for an accelerator).")
]
Json = Annotated[
    Path | None, Option("--json", metavar="FILE", help="Also write JSON; - for standard output.")
]
Label = Annotated[str | None, Option(help="A name for this run, kept in its JSON.")]
Seed = Annotated[int | None, Option(min=0, max=2**32, help="For weights, batches and sampling.")]
Warmup = Annotated[int | None, Option(min=0, help="Untimed steps or generations.")]
Iterations = Annotated[int | None, Option(min=1, help="Timed steps or generations.")]
Threads = Annotated[int | None, Option(min=1, max=4096, help="torch's CPU threads.")]
Size = Annotated[int | None, Option(min=1)]

Model = Annotated[
    str, Option(help="gpt, qwen3, or a transformers causal LM's hub name, folder or config.json.")
]
Revision = Annotated[str | None, Option(help="The hub model's branch, tag or commit.")]
Checkpoint = Annotated[
    str | None, Option(metavar="PATH", help="A checkpoint, or a folder of numbered ones.")
]
Step = Annotated[int | None, Option(min=0, help="Which checkpoint of the folder. Default: latest.")]
RandomWeights = Annotated[
    bool | None, Option("--random-weights", help="Take only the configuration of --model.")
]
Attention = Annotated[
    str | None, Option(help="transformers' implementation: eager, sdpa, flash_attention_2...")
]
Shape = Annotated[int | None, Option(min=1, help="For gpt and qwen3.")]
Qwen3Shape = Annotated[int | None, Option(min=1, help="For qwen3.")]
Bias = Annotated[bool | None, Option("--bias/--no-bias", help="For gpt.")]

Autocast = Annotated[
    bool | None,
    Option("--autocast/--no-autocast", help="With a 16-bit dtype, keep the weights in float32."),
]
Tf32 = Annotated[bool | None, Option("--tf32", help="Let CUDA run float32 matmuls as TF32.")]
LossSteps = Annotated[
    int | None, Option(min=1, help="Steps of the fresh model that gives the loss.")
]
LearningRate = Annotated[float | None, Option(help="AdamW's.")]
ClipNorm = Annotated[float | None, Option(min=0, help="The gradient's largest norm; 0 for none.")]
