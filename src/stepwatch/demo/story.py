"""The demo's repository: a small GPT, and a few commits of which one is slower and one is wrong."""

import importlib.resources
from pathlib import Path

from stepwatch.git import git
from stepwatch.init.config_text import new_config

SLOW_COMMIT = "slow"  # a tag
WRONG_COMMIT = "wrong"  # a branch

_SETTINGS = {"machine": "demo", "precision": "5%"}
_SUITE = """\
from gpt import GPT, GPTConfig
from stepwatch.workloads import SimulatedStep, TrainStep


class Train(TrainStep):
    backend = "cpu"
    vocab_size = 64
    batch_size = 1
    sequence_length = 256
    learning_rate = 1e-2
    loss_steps = 15

    def make_model(self):
        return GPT(GPTConfig(vocab_size=64, context=256, width=32))

    def make_batch(self, index):
        return super().make_batch(0)  # one batch, which so small a model can learn quickly


class FullSize(SimulatedStep, Train):
    vocab_size = 50_257
    batch_size = 16
    sequence_length = 1024
    dtype = "bfloat16"
    device_name = "NVIDIA L4"

    def make_model(self):
        return GPT(GPTConfig(vocab_size=50_257, context=1024, layers=12, heads=12, width=768))
"""

_FUSED = "            y = F.scaled_dot_product_attention(q, k, v, is_causal=True)\n"
_BY_HAND = """\
            scores = q @ k.transpose(-2, -1) / math.sqrt(q.size(-1))
            future = q.new_ones(length, length).triu(1).bool()
            weights = scores.masked_fill(future, -math.inf).softmax(-1)
            self.last_weights = weights.detach()
            y = weights @ v
"""
_WRONG_SCALE = (
    "q @ k.transpose(-2, -1) / math.sqrt(q.size(-1))",
    "(q / math.sqrt(x.size(-1))) @ k.transpose(-2, -1)",
)


def make_repository(folder: Path) -> None:
    model = (importlib.resources.files("stepwatch_reference") / "gpt.py").read_text()
    folder.mkdir(parents=True)
    git(folder, "init", "--quiet", "--template=", "--initial-branch=main")
    first = {
        "asv.conf.json": new_config("tiny-gpt", "main", "benchmarks", _SETTINGS),
        ".gitignore": ".asv/\n__pycache__/\n",
        "benchmarks/__init__.py": "",
        "benchmarks/train.py": _SUITE,
        "gpt.py": model,
    }
    _commit(folder, "Add a small GPT and its benchmark", first)
    model = model.replace("class Block(nn.Module):\n", "class Block(nn.Module):  # pre-norm\n")
    _commit(folder, "Say where the norm goes", {"gpt.py": model})
    model = model.replace(_FUSED, _BY_HAND)
    _commit(folder, "Keep the attention weights for plotting", {"gpt.py": model})
    git(folder, "update-ref", f"refs/tags/{SLOW_COMMIT}", "HEAD")
    _commit(folder, "Add a README", {"README.md": "A small GPT.\n"})
    git(folder, "switch", "--quiet", "--create", WRONG_COMMIT)
    _commit(folder, "Scale the queries, which are fewer", {"gpt.py": model.replace(*_WRONG_SCALE)})
    git(folder, "switch", "--quiet", "main")


def _commit(folder: Path, subject: str, files: dict[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    git(folder, "add", "--force", *files)
    # The user's identity, signing key and hooks have no business here.
    settings = (
        *("user.name=stepwatch demo", "user.email=demo@example.invalid"),
        *("commit.gpgsign=false", "core.hooksPath=/dev/null"),
    )
    flags = (word for setting in settings for word in ("-c", setting))
    git(folder, *flags, "commit", "--quiet", "--message", subject)
