"""The truth that comparisons are held against: one process, without stepwatch.

Reads `{name: the model's source}`, and prints `{name: [a step's ms, a forward pass's ms]}`.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

DEVICE = sys.argv[1]
Work = Callable[[], object]


def step_and_forward(source: str) -> list[Work]:
    module: dict[str, Any] = {"__name__": __name__}
    exec(source, module)
    config = module["GPTConfig"](vocab_size=8192, context=1024, layers=4, heads=12, width=768)
    with torch.device(DEVICE):
        trained, served = module["GPT"](config), module["GPT"](config).bfloat16()
        tokens, targets = torch.randint(8192, (2, 16, 1024))
    optimizer = torch.optim.AdamW(trained.parameters(), fused=True)

    def step() -> None:
        with torch.autocast(DEVICE, torch.bfloat16):
            logits = trained(tokens).flatten(0, 1).float()
            loss = torch.nn.functional.cross_entropy(logits, targets.flatten())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return [step, torch.no_grad()(lambda: served(tokens))]


def milliseconds(work: Work) -> float:
    if DEVICE == "mps":
        began = time.perf_counter()
        work()
        torch.mps.synchronize()
        return (time.perf_counter() - began) * 1000
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    work()
    end.record()
    end.synchronize()
    return start.elapsed_time(end)


works = {name: step_and_forward(source) for name, source in json.load(sys.stdin).items()}
times: dict[Work, list[float]] = {work: [] for both in works.values() for work in both}
for _ in range(50):
    for work, taken in times.items():
        taken.append(milliseconds(work))
medians = {name: [statistics.median(times[work]) for work in both] for name, both in works.items()}
print(json.dumps(medians))
