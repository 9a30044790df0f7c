"""Run `stepwatch compare` on full-size simulated steps, and print each report with its cost.

python -m tools.simulated_comparisons qwen3-harmless qwen3-eager llama-harmless llama-eager
python -m tools.simulated_comparisons nanogpt nanogpt-reversed --nanogpt PATH/TO/CLONE
"""

import argparse
import contextlib
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.repos import Repo

_FUSING_COMMIT = "ae06d0b15a9111cbe2ce66b0f1be9ae29c1ecbbe"
_NANOGPT_SUITE = """\
from model import GPT, GPTConfig
from stepwatch import SimulatedStep


class Full(SimulatedStep):
    vocab_size, batch_size, sequence_length = 50_257, 12, 1024  # as in train.py
    dtype = "bfloat16"
    device_name = "NVIDIA H100 80GB HBM3"

    def make_model(self):
        return GPT(GPTConfig())

    def loss(self, model, batch):
        return model(*batch)[1]
"""
_QWEN3 = """\
import torch
from transformers import AutoModelForCausalLM, Qwen3Config


def build():
    config = Qwen3Config(
        hidden_size=2048, intermediate_size=6144, num_hidden_layers=28, num_attention_heads=16,
        num_key_value_heads=8, head_dim=128, tie_word_embeddings=True, use_cache=False,
    )
    return AutoModelForCausalLM.from_config(
        config, dtype=torch.bfloat16, attn_implementation="sdpa"
    )
"""
_QWEN3_SUITE = """\
import model
from stepwatch import SimulatedStep


class Full(SimulatedStep):
    vocab_size, batch_size, sequence_length = 151_936, 4, 4096
    dtype, autocast = "bfloat16", False
    device_name = "NVIDIA H200"

    def make_model(self):
        return model.build()
"""
_LLAMA = """\
from transformers import LlamaConfig, LlamaForCausalLM


def build():
    config = LlamaConfig(
        vocab_size=128_256, hidden_size=4096, intermediate_size=14_336, num_hidden_layers=32,
        num_attention_heads=32, num_key_value_heads=8, use_cache=False, attn_implementation="sdpa",
    )
    return LlamaForCausalLM(config)
"""
_LLAMA_SUITE = """\
import model
from stepwatch import SimulatedStep


class Full(SimulatedStep):
    vocab_size, batch_size, sequence_length, dtype = 128_256, 1, 8192, "bfloat16"

    def make_model(self):
        return model.build()
"""
_MODELS = {"qwen3": (_QWEN3, _QWEN3_SUITE), "llama": (_LLAMA, _LLAMA_SUITE)}
_EDITS = {"harmless": ("config =", "config: object ="), "eager": ("sdpa", "eager")}
_EDITED = [f"{model}-{edit}" for model in _MODELS for edit in _EDITS]
_NANOGPT_SIDES = {
    "nanogpt": (f"{_FUSING_COMMIT}~1", _FUSING_COMMIT),
    "nanogpt-reversed": (_FUSING_COMMIT, f"{_FUSING_COMMIT}~1"),
}


def _edited(folder: Path, model: str, edit: str) -> tuple[str, str]:
    repo, (code, suite) = Repo(folder), _MODELS[model]
    base = repo.commit({"model.py": code, "benchmarks/full.py": suite})
    return base, repo.commit({"model.py": code.replace(*_EDITS[edit])})


def _nanogpt(folder: Path, clone: Path) -> None:
    subprocess.run(["git", "clone", "--quiet", clone, folder], check=True)
    Repo(folder, branches=["HEAD"]).write({"benchmarks/full.py": _NANOGPT_SUITE})


def _tree_bytes(process: psutil.Process) -> int:
    """Proportional set sizes, which count once the pages that forked workers share."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for each in (process, *process.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                total += each.memory_full_info().pss
    return total


def _children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def compare(folder: Path, base: str, head: str) -> str:
    began, cpu_s, peak_bytes = time.monotonic(), _children_cpu_s(), 0
    command = [sys.executable, "-P", "-m", "stepwatch", "compare", base, head]
    process = psutil.Popen(command, cwd=folder, stdin=subprocess.DEVNULL)
    while process.poll() is None:
        peak_bytes = max(peak_bytes, _tree_bytes(process))
        time.sleep(0.5)
    return (
        f"exit {process.returncode}, {time.monotonic() - began:.0f} s, "
        f"{_children_cpu_s() - cpu_s:.0f} s of CPU, {peak_bytes / 1e9:.2f} GB in all processes"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=[*_EDITED, *_NANOGPT_SIDES])
    parser.add_argument("--nanogpt", type=Path, help="a clone of karpathy/nanoGPT")
    options = parser.parse_args()
    if set(options.names) & set(_NANOGPT_SIDES) and not options.nanogpt:
        parser.error("give --nanogpt the path of a clone of karpathy/nanoGPT")
    for name in options.names:
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary, "repo")
            if name in _EDITED:
                sides = _edited(folder, *name.split("-"))
            else:
                _nanogpt(folder, options.nanogpt)
                sides = _NANOGPT_SIDES[name]
            print(f"{name}: {compare(folder, *sides)}", flush=True)


if __name__ == "__main__":
    main()
