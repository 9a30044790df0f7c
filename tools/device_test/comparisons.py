"""`stepwatch compare`, at its defaults, on edits to a GPT whose effect is known."""

import importlib.resources
import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.repos import Repo
from tools.device_test.report import Line, row, table

_SUITE = """
    import functools
    import torch
    from gpt import GPT, GPTConfig
    from stepwatch.workloads import TrainStep

    def make_gpt():
        with torch.device("cuda"):
            return GPT(GPTConfig(vocab_size=8192, context=1024, layers=4, heads=12, width=768))

    class Train(TrainStep):
        backend, dtype = "cuda", "bfloat16"
        vocab_size, batch_size, sequence_length = 8192, 16, 1024
        def make_model(self): return make_gpt()

    @functools.cache
    def prompt():
        return make_gpt().bfloat16(), torch.randint(8192, (16, 1024), device="cuda")

    @torch.no_grad()
    def time_forward():  # it does not wait for the GPU
        model, tokens = prompt()
        model(tokens)
"""
_STEP, _FORWARD = "s.Train.track_step_time", "s.time_forward"
_MEMORY, _LOSS = "s.Train.track_peak_memory", "s.Train.track_loss"
_OUTPUT = "        mixed: Tensor ="


@dataclass(frozen=True)
class Edit:
    old: str = ""
    new: str = ""
    worsens: tuple[str, ...] = ()  # at the least

    def apply(self, source: str) -> str:
        notes = "".join(f"NOTE_{n} = {'x' * random.randrange(900)!r}\n" for n in range(20))
        return source.replace(self.old, self.new) + notes


EDITS = {
    "harmless": Edit(),
    "extra-copy": Edit("self.qkv(x).view(", "self.qkv(x).clone().view(", (_FORWARD,)),
    "host-sync": Edit(
        _OUTPUT,
        f"        self.largest = y.float().abs().max().item()\n{_OUTPUT}",
        (_STEP, _FORWARD),
    ),
    "no-mask": Edit("is_causal=True)", "is_causal=False)", (_LOSS,)),
    "float32-gelu": Edit(
        "F.gelu(self.up(self.mlp_norm(x)))",
        "F.gelu(self.up(self.mlp_norm(x)).float()).bfloat16()",
        (_STEP, _FORWARD, _MEMORY),
    ),
}


def compare_edits(names: Sequence[str], backend: str) -> Iterator[Line]:
    source = (importlib.resources.files("stepwatch_reference") / "gpt.py").read_text()
    sources = {"base": source} | {name: EDITS[name].apply(source) for name in names}
    truth = _plain_loop(sources, backend)
    yield table(
        "Comparisons",
        *("Edit", "Step", "Step in a plain loop", "Forward", "Forward in a plain loop"),
        *("Peak memory", "Loss", "Causes", "Took"),
    )
    yield row("None", "", f"{truth['base'][0]:.2f} ms", "", f"{truth['base'][1]:.2f} ms", *[""] * 4)
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            repo = Repo(Path(folder, "project"))
            repo.commit({"gpt.py": source, "benchmarks/s.py": _SUITE.replace("cuda", backend)})
            repo.commit({"gpt.py": EDITS[name].apply(source)})
            done = repo.compare("HEAD~1", "HEAD")
        if done.returncode > 1 and not done.rows:
            raise RuntimeError(done.stdout + done.stderr)
        step, forward = (new / old - 1 for old, new in zip(truth["base"], truth[name], strict=True))
        worsens = EDITS[name].worsens
        missed = any(done.verdicts[benchmark] != "regressed" for benchmark in worsens)
        yield row(
            *(name, judged(done.rows[_STEP]), f"{step:+.1%}"),
            *(judged(done.rows[_FORWARD]), f"{forward:+.1%}"),
            *(judged(done.rows[_MEMORY]), judged(done.rows[_LOSS])),
            ", ".join(cause["name"] for cause in done.rows[_FORWARD]["causes"]),
            f"{done.report['elapsed_s']:.0f} s",
            failed=missed or bool(done.returncode) != bool(worsens),
        )


def judged(result: dict[str, Any]) -> str:
    if result["ratio"] is None:
        return f"{result['verdict']}: {result['reason'] or (result['base'], result['head'])}"
    return f"{result['verdict']} {result['ratio'] - 1:+.1%} in {result['pairs']} pairs"


def _plain_loop(sources: dict[str, str], backend: str) -> dict[str, list[float]]:
    """The milliseconds of a step and of a forward pass, taken without stepwatch."""
    command = [sys.executable, Path(__file__).with_name("plain_loop.py"), backend]
    return json.loads(subprocess.check_output(command, input=json.dumps(sources), text=True))
