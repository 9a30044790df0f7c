"""`init` and a comparison on a public repository, as a new user would run them.

python -m tools.public_repositories nanochat|pytorch-image-models|tensordict URL_OR_CLONE NEW_FOLDER

Further flags go to `compare`. The dependencies must be installed, or lie on ASV_PYTHONPATH.
"""

import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

SERVE = """\
from types import SimpleNamespace
from nanochat.engine import Engine
from nanochat.gpt import GPT, GPTConfig
from stepwatch import Generation
class Serve(Generation):
    prompt_tokens, new_tokens, generation_batch_size = 32, 16, 4
    def make_model(self):
        model = GPT(GPTConfig(256, 4096, n_layer=4, n_head=4, n_kv_head=4, n_embd=128))
        model.init_weights()
        return model
    def stream_tokens(self, model, prompt, count):
        no_specials = SimpleNamespace(encode_special=lambda s: -1, get_bos_token_id=lambda: -1)
        for tokens, _ in Engine(model, no_specials).generate(prompt, 4, count, top_k=50):
            yield tokens
"""
CLASSIFY = """\
import timm
import torch
from stepwatch import Inference
class Classify(Inference):
    params, param_names = ["test_vit", "test_convnext"], ["name"]
    def make_model(self):
        return timm.create_model(self.name)
    def make_inputs(self):
        return torch.randn(4, 3, 160, 160)
"""
TENSORDICT = "^benchmarks.common.common_ops_test.test_(creation|creation_nested_1|items|clone)$"


@dataclass(frozen=True)
class Trial:
    commit: str
    compare: tuple[str, ...]
    glue: str = ""
    edits: tuple[tuple[str, str, str], ...] = ()  # a file, its old text and its new text


TRIALS = {
    # This commit adds work to each decoding step.
    "nanochat": Trial("92d63d4", ("a825e63~1", "a825e63", "--bench", "^glue"), SERVE),
    "pytorch-image-models": Trial(
        "aa4b5850",
        ("HEAD", "--bench", "^glue"),
        CLASSIFY,
        edits=(
            # The first only rounds the ViT differently. The second changes the ConvNeXt's numbers.
            ("timm/layers/attention.py", "= use_fused_attn()", "= False"),
            ("timm/models/convnext.py", "self.gamma.reshape(", "self.gamma.flip(0).reshape("),
        ),
    ),
    # Backwards over the commit that made the constructor faster.
    "tensordict": Trial("a1a061e3d", ("24307f874", "24307f874~1", "--bench", TENSORDICT)),
}


def stepwatch(folder, *arguments):
    print("$ stepwatch", *arguments, flush=True)
    began = time.monotonic()
    done = subprocess.run([sys.executable, "-m", "stepwatch", *arguments], cwd=folder)
    print(f"[exit code {done.returncode} after {time.monotonic() - began:.0f} s]", flush=True)


def main(name, source, destination, *flags):
    trial, folder = TRIALS[name], Path(destination)
    subprocess.run(["git", "clone", "-q", source, folder], check=True)
    subprocess.run(["git", "checkout", "-qb", "trial", trial.commit], cwd=folder, check=True)
    stepwatch(folder, "init", "--yes", "--no-workflows")
    if trial.glue:
        (folder / "benchmarks" / "glue.py").write_text(trial.glue)
    print(f"[{len(trial.glue.splitlines())} lines of glue]", flush=True)
    for file, old, new in trial.edits:
        (folder / file).write_text((folder / file).read_text().replace(old, new))
    stepwatch(folder, "compare", *trial.compare, *flags)


if __name__ == "__main__":
    main(*sys.argv[1:])
