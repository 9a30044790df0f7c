"""Faults that are planted in a simulated step are each found with their line."""

import pytest

from stepwatch import SimulatedStep
from stepwatch.explain.causes import rank_causes
from stepwatch.measure.worker.recording import profile_of_count
from stepwatch.measure.worker.sites import Locator, ProjectFiles
from tests.explain.profiled import blame_of, load, received, request_for

MODEL = """\
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(64, 192)
        self.up, self.down = nn.Linear(64, 1024), nn.Linear(1024, 64)

    def forward(self, x):
        q, k, v = self.qkv(x).unsqueeze(1).chunk(3, -1)
        y = F.scaled_dot_product_attention(q, k, v)
        x = x + y.squeeze(1)
        return x + self.down(F.gelu(self.up(x)))

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.head = nn.Embedding(1024, 64), nn.Linear(64, 1024)
        self.blocks = nn.ModuleList(Block() for _ in range(3))

    def forward(self, tokens):
        x = self.tokens(tokens)
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=False)
        logits = self.head(x)
        return logits
"""
RESIDUAL = "        x = x + y.squeeze(1)"
PLANTS = {
    "lost fused attention": (
        *("peak_memory", 15),
        *("F.scaled_dot_product_attention(q, k, v)", "(q @ k.mT / 8).softmax(-1) @ v"),
    ),
    "an upcast of the logits": ("peak_memory", 30, "return logits", "return logits.float()"),
    "lost checkpointing": (
        *("peak_memory", 28),
        *("checkpoint(block, x, use_reentrant=False)", "block(x)"),
    ),
    "an item in each layer": (
        *("host_syncs", 16),
        *(RESIDUAL, f"        self.size = y.norm().item()\n{RESIDUAL}"),
    ),
    "an extra all-gather": (
        *("collective_bytes", 16),
        RESIDUAL,
        f"        dist.all_gather([torch.empty_like(y), torch.empty_like(y)], y)\n{RESIDUAL}",
    ),
}


def counted(folder, source):
    project = load(folder, source)

    class Step(SimulatedStep):
        vocab_size, batch_size, sequence_length = 1024, 1, 2048
        dtype, autocast, world_size = "bfloat16", False, 2

        def make_model(self):
            return project["Model"]()

        def loss(self, model, batch):
            return project["F"].cross_entropy(model(batch[0])[0], batch[1][0])

    workload = Step()
    workload.setup()
    try:
        count = workload._count_by_site(Locator(ProjectFiles(request_for(folder))))
    finally:
        workload.teardown()
    totals = vars(count.work) | {"peak_memory": count.peak_bytes()}
    return totals, received(profile_of_count(count))


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return counted(tmp_path_factory.mktemp("base"), MODEL)


@pytest.mark.slow
@pytest.mark.parametrize("plant", PLANTS)
def test_a_planted_fault_is_found_with_its_line(tmp_path, base, plant):
    metric, line, old, new = PLANTS[plant]
    source = MODEL.replace(old, new)
    head = counted(tmp_path / "head", source)
    assert head[0][metric] > 1.02 * base[0][metric]
    blame = blame_of(tmp_path, {"lib.py": MODEL}, {"lib.py": source})
    first = rank_causes({"base": [base[1]], "head": [head[1]]}, blame, metric, "bytes")[0]
    assert (first.file, first.line, first.changed) == ("lib.py", line, True)


@pytest.mark.slow
def test_a_harmless_edit_changes_no_count(tmp_path, base):
    edited = MODEL.replace("logits", "scores").replace("class Model", "# The model.\nclass Model")
    assert counted(tmp_path, edited)[0] == base[0]
