"""A small training project, and the one-line slowdowns that are planted in it."""

import importlib.resources

from tools.figures.inputs import Edit, asv_suite

_DATA = """\
import json

import numpy as np
import torch

LENGTH = 64
CORPUS = np.random.default_rng(0).integers(0, 256, 200_000)


def get_batch(size):
    corpus = CORPUS
    starts = np.random.randint(0, len(corpus) - LENGTH - 1, size)
    rows = np.stack([corpus[start : start + LENGTH + 1] for start in starts])
    tokens = torch.from_numpy(rows)
    return tokens[:, :-1], tokens[:, 1:]
"""
_ENGINE = """\
import copy
import io
import time

import torch
import torch.nn.functional as F

from data import get_batch
from gpt import GPT, GPTConfig

BATCH_SIZE = 4
model = GPT(GPTConfig())
optimizer = torch.optim.AdamW(model.parameters(), foreach=True)


def loss_of(inputs, targets):
    logits = model(inputs)
    return F.cross_entropy(
        logits.flatten(0, 1),
        targets.flatten(),
    )


def train_step():
    for _ in range(1):
        inputs, targets = get_batch(BATCH_SIZE)
        loss = loss_of(inputs, targets)
        loss.backward()
    optimizer.step()
    optimizer.zero_grad()
"""
FILES = {
    "gpt.py": (importlib.resources.files("stepwatch_reference") / "gpt.py").read_text(),
    "data.py": _DATA,
    "engine.py": _ENGINE,
    **asv_suite("import engine\n\n\ndef time_step():\n    engine.train_step()\n"),
}


def _before(file: str, line: str, statement: str) -> Edit:
    indent = line[: len(line) - len(line.lstrip())]
    return Edit(file, line, f"{indent}{statement}\n{line}")


_STEP, _TOKENS = "    optimizer.step()", "    tokens = torch.from_numpy"
_MIXED, _RETURN = "        mixed: Tensor", "        return F.linear("
PLANTS = {
    "attention by hand": Edit(
        "gpt.py",
        "F.scaled_dot_product_attention(q, k, v, is_causal=True)",
        "(q @ k.mT / 4).double().masked_fill(q.new_ones(length, length).triu(1) > 0, -1e9)"
        ".softmax(-1).float() @ v",
    ),
    "attention dropout": Edit("gpt.py", "is_causal=True)", "is_causal=True, dropout_p=0.1)"),
    "another activation": Edit(
        "gpt.py",
        "F.gelu(self.up(self.mlp_norm(x)))",
        "F.mish(F.softplus(self.up(self.mlp_norm(x))))",
    ),
    "a loop over rows": Edit(
        "gpt.py",
        "self.attention(self.attention_norm(x), cache)",
        "__import__('torch').cat([self.attention(r[None]) for r in self.attention_norm(x)])",
    ),
    "checkpointing": Edit(
        "gpt.py",
        "block(x, cache[index] if cache else None)",
        "checkpoint(block, x, use_reentrant=False)",
    ),
    "a costly backward": _before(
        "gpt.py", _RETURN, "x = x + 0 * sum(x[0, i, 0] for i in range(64))"
    ),
    "a sort": _before("gpt.py", _MIXED, "self.ranks = y.detach().flatten().sort().indices"),
    "values read one by one": _before(
        "gpt.py", _RETURN, "self.seen = [value.item() for value in x[0, :32].flatten()]"
    ),
    "a second forward pass": _before("engine.py", "        loss.backward()", "model(inputs)"),
    "accumulation": Edit("engine.py", "range(1)", "range(2)"),
    "a larger batch": Edit("engine.py", "BATCH_SIZE = 4", "BATCH_SIZE = 8"),
    "an argument on its own line": Edit(
        "engine.py", "logits.flatten(0, 1),", "logits.flatten(0, 1).double().repeat(1, 4),"
    ),
    "a graph of the gradient": Edit(
        "engine.py",
        "loss.backward()",
        "torch.autograd.grad(loss, list(model.parameters()), retain_graph=True), loss.backward()",
    ),
    "a copy of the model": _before("engine.py", _STEP, "copy.deepcopy(model)"),
    "a checkpoint in every step": _before(
        "engine.py", _STEP, "torch.save(optimizer.state_dict(), io.BytesIO())"
    ),
    "a sleep": _before("engine.py", _STEP, "time.sleep(0.003)"),
    "singular values": _before(
        "engine.py", _STEP, "[p.grad.svd() for p in model.blocks[0].parameters() if p.ndim == 2]"
    ),
    "a sorted corpus": Edit(
        "data.py", "corpus = CORPUS", "corpus = np.sort(CORPUS, kind='stable')"
    ),
    "a Python loop": _before("data.py", _TOKENS, "total = sum(n * n for n in range(50_000))"),
    "logging as JSON": _before("data.py", _TOKENS, "json.dumps(corpus[:30_000].tolist())"),
}
