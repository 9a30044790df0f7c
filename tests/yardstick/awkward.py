"""Work whose slowdown a plain timer easily misses."""

import gc
import time
from collections.abc import Callable

import subject
import torch
from slowdown import SLOWDOWN
from torch import nn

Operation = Callable[[], object]
KEPT = []


def spin(seconds: float) -> None:
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        pass


def stretched(step: Operation, extra: float, period: int = 1) -> Operation:
    """Each `period`th call adds `extra` times the time of that many steps."""
    times: list[float] = []

    def run() -> None:
        began = time.perf_counter()
        step()
        times.append(time.perf_counter() - began)
        if len(times) == period:
            spin(extra * sum(times))
            times.clear()

    return run


def costly(seconds: float, extra: float) -> Operation:
    """It builds and initialises large models until its time is up, and trains a small one."""
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        KEPT[:] = [nn.Sequential(nn.Embedding(8192, 512), *(subject.Block(512) for _ in range(4)))]
    return stretched(subject.train(), extra)


def build(name: str) -> Operation:
    torch.manual_seed(0)
    extra = SLOWDOWN.get(name, 0.0)
    if name.startswith("set_up_"):
        return costly(float(name.removeprefix("set_up_")), extra)
    if not KEPT:  # asv repeats the set-up before every call, and the loop should go on
        step = subject.train()
        collecting = (lambda: (step(), gc.collect())) if extra else step
        KEPT.append(stretched(step, extra, period=10) if name == "periodic" else collecting)
    return KEPT[0]


class Leaky(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = subject.language_model()

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        logits = self.model(tokens)
        if SLOWDOWN:
            KEPT.append(logits.detach())
        return logits


def fit() -> float:
    return 0.1 * (1 + SLOWDOWN.get("saved", 0.0))
