"""Operations that a commit slows by giving them more to do: 5% is 21 items in place of 20.

Fixed costs and caches keep the true ratio from being exactly that.
"""

from functools import cache

import torch
import torch.nn.functional as F
from slowdown import SLOWDOWN
from subject import Operation, language_model
from torch import nn


def decode(scale: float) -> Operation:
    model, ids = language_model(), torch.randint(0, 512, (1, 16))
    return torch.no_grad()(lambda: [model(ids).argmax(-1) for _ in range(round(20 * scale))])


def matmul(scale: float) -> Operation:
    rows, weights = torch.randn(round(480 * scale), 384), torch.randn(384, 384)
    return lambda: rows @ weights


def loss(scale: float) -> Operation:
    tokens = round(260 * scale)
    logits, ids = torch.randn(tokens, 4096), torch.randint(0, 4096, (tokens,))
    return lambda: F.cross_entropy(logits, ids)


def adamw(scale: float) -> Operation:
    parameters = [nn.Parameter(torch.randn(64, 64)) for _ in range(round(60 * scale))]
    for parameter in parameters:
        parameter.grad = torch.randn(64, 64)
    return torch.optim.AdamW(parameters, 1e-4).step


def clip(scale: float) -> Operation:
    gradients = [torch.randn(128, 128) for _ in range(round(200 * scale))]
    return lambda: torch.stack([gradient.norm() for gradient in gradients]).norm()


def accumulating_step(scale: float, rows: int, width: int) -> Operation:
    model = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
    optimizer, batch = torch.optim.SGD(model.parameters(), 1e-4), torch.randn(rows, width)

    def step() -> None:
        for _ in range(round(20 * scale)):
            model(batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def short_step(scale: float) -> Operation:
    return accumulating_step(scale, rows=128, width=128)


def long_step(scale: float) -> Operation:
    return accumulating_step(scale, rows=512, width=512)


@cache
def build(name: str) -> Operation:
    torch.manual_seed(0)
    return globals()[name](1 + SLOWDOWN.get(name, 0.0))
