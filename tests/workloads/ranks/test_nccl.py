"""Ranks on real CUDA devices. `make device-test` runs these."""

import subprocess
import sys

import pytest
import torch

from stepwatch.backends import Absent
from stepwatch.workloads.reference.train import Train
from tests.lacking import no_device
from tests.workloads.ranks.jobs import TINY, Small, run
from tests.workloads.ranks.project import FAULTY, SOUND, SUITE, left_in
from tests.workloads.support import needs, ready

GROUP_OF_ONE = """
import os, sys, torch
from stepwatch.counting import recording_collectives
from stepwatch.workloads.ranks import rendezvous

meeting = rendezvous.Rendezvous(1)
os.environ.update(meeting.variables(0))
meeting.serve()
rendezvous.take_own_device("cuda")
rendezvous.join("cuda")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1).to("cuda"))
for _ in range(3):
    torch.distributed.barrier()
    with recording_collectives() as seen:
        model(torch.ones(4, 8, device="cuda")).sum().backward()
print("reduced", [each.size_bytes for each in seen])
rendezvous.leave(in_good_order=sys.argv[1] == "destroyed")
assert not torch.distributed.is_initialized()
"""


@pytest.fixture(autouse=True)
def cuda():
    return needs("cuda")


@pytest.fixture
def two_cards(cuda):
    if torch.cuda.device_count() < 2:
        no_device("a second GPU")


@pytest.mark.parametrize("end", ["destroyed", "aborted"])
def test_a_group_of_one_forms_has_its_gradients_counted_and_ends(end):
    command = [sys.executable, "-c", GROUP_OF_ONE, end]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert "reduced [36]" in done.stdout


def test_more_ranks_than_cards_is_a_skip_with_the_reason():
    count = torch.cuda.device_count()
    with pytest.raises(Absent, match=f"need {count + 1} GPUs, and torch sees {count}"):
        ready(Small, backend="cuda", world_size=count + 1)


@pytest.mark.parametrize("scheme", ["ddp", "fsdp"])
def test_two_cards_reach_the_loss_of_one_on_the_same_global_batch(two_cards, scheme):
    settings = TINY | {"backend": "cuda", "dtype": "float32"}
    one = run(Train, ["loss", "parameters"], accumulation_steps=2, **settings)
    two = run(Train, ["loss", "collective_bytes"], world_size=2, parallel=scheme, **settings)
    assert two.get("error") is one.get("error") is None
    assert two["loss"] == pytest.approx(one["loss"], rel=1e-4)
    assert two["collective_bytes"] >= 4 * one["parameters"]


def test_both_cards_are_recorded_and_a_rank_that_dies_is_named(two_cards, repo):
    suite = SUITE.format(cases=["sound", "rank 1 exits"]).replace('"cpu"', '"cuda"')
    repo.commit({"benchmarks/train.py": suite, "model.py": SOUND})
    repo.commit({"model.py": FAULTY})
    done = repo.compare("HEAD~1", "HEAD", "--bench", "Job.track_collective_bytes", "--budget", "5m")
    rows = {name.split("'")[1]: row for name, row in done.rows.items()}
    assert (rows["sound"]["verdict"], rows["sound"]["head"]) == ("unchanged", 36), done.stdout
    assert "rank 1 exited with status 3" in rows["rank 1 exits"]["reason"]
    assert len(done.report["machine"]["used_gpus"]) == 2
    assert left_in(repo) == []
