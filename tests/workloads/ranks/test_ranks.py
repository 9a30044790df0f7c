"""`TrainStep` on real gloo ranks."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch

from stepwatch.backends import Absent, Unknown
from stepwatch.errors import UserError
from stepwatch.measure.worker.profiling import profile_once
from stepwatch.measure.worker.subjects import WorkloadSubject
from stepwatch.workloads.ranks.rendezvous import Rendezvous, require_devices
from stepwatch.workloads.ranks.stalls import Position, blame
from tests.workloads.ranks.jobs import NAP_S, Small
from tests.workloads.support import ready

SCHEMES = ["ddp", "fsdp"]


@pytest.fixture(scope="module")
def jobs():
    done = subprocess.run(
        [sys.executable, "-m", "tests.workloads.ranks.jobs"],
        cwd=Path(__file__).parents[3],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=600,
        check=True,
    )
    return dict(map(json.loads, done.stdout.splitlines()))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_two_ranks_reach_the_loss_of_one_on_the_same_global_batch(jobs, scheme):
    assert jobs[scheme]["loss"] == pytest.approx(jobs["one rank"]["loss"], rel=1e-5)
    doubled = jobs["one rank, 4 batches"]["loss"]
    assert jobs[f"{scheme}, accumulating"]["loss"] == pytest.approx(doubled, rel=1e-5)
    assert doubled != pytest.approx(jobs["one rank"]["loss"], rel=1e-3)


def test_ddp_reduces_each_gradient_once_however_many_batches_it_accumulates(jobs):
    for name in ("ddp", "ddp, accumulating"):
        assert jobs[name]["collective_bytes"] == 4 * jobs["one rank"]["parameters"]
        assert jobs[name]["collective_calls"] == 1
    assert jobs["simulated ddp"]["collective_bytes"] == jobs["ddp"]["collective_bytes"]


def test_fsdp_gathers_weights_for_each_batch_but_reduces_once(jobs):
    block_bytes = 4 * (12 * 64 * 64 + 2 * 64)
    more = jobs["fsdp, accumulating"]["collective_bytes"] - jobs["fsdp"]["collective_bytes"]
    root_bytes = 4 * jobs["fsdp"]["parameters"] - block_bytes
    assert more == 2 * block_bytes + root_bytes  # a block is gathered again for its backward pass


def test_compiled_ranks_train_and_communicate_as_eager_ones_do(jobs):
    assert jobs["small, compiled"] == pytest.approx(jobs["small"] | {"recompiles": 0})


def test_bench_train_gives_the_figures_of_the_job(jobs):
    row, ddp = jobs["bench train"], jobs["ddp"]
    assert (row["world_size"], row["parallel"], row["tokens_per_step"]) == (2, "ddp", 2 * 2 * 16)
    assert (row["collective_bytes"], row["loss"]) == (ddp["collective_bytes"], ddp["loss"])


def test_memory_is_that_of_one_rank(jobs):
    one, ddp, fsdp = (jobs[name] for name in ("one rank", "ddp, accumulating", "fsdp"))
    assert ddp["peak_memory"] - one["peak_memory"] == ddp["collective_bytes"]  # DDP's buckets
    assert fsdp["peak_memory"] < jobs["ddp"]["peak_memory"]
    assert fsdp["parameters"] == one["parameters"]
    assert jobs["ddp"]["memory_growth"] == fsdp["memory_growth"] == 0
    assert jobs["leaking rank"]["memory_growth"] > 300 * 99


def test_throughput_and_mfu_are_those_of_the_whole_job(jobs):
    one, two = jobs["one rank"], jobs["ddp"]
    assert two["tokens_per_s"] * two["step_time"] == pytest.approx(2 * 2 * 16)
    flops = [job["mfu"] * job["peak"] * job["step_time"] for job in (one, two)]
    assert flops[0] == pytest.approx(flops[1])


def test_the_slowest_and_the_largest_rank_give_the_figures(jobs):
    assert jobs["slow rank"]["step_time"] >= NAP_S
    assert jobs["slow rank"]["peak_memory"] > 2**20


def test_the_users_own_scheme_has_its_collectives_counted_and_may_share_a_batch(jobs):
    job = jobs["own scheme"]
    assert (job["collective_calls"], job["collective_bytes"]) == (2, 20)
    assert job["tokens_per_s"] * job["step_time"] == pytest.approx(4 * 64)


def test_the_rank_that_fails_is_named_and_nothing_is_left(jobs):
    for rank in (0, 1):
        error = jobs[f"rank {rank} raises"]["error"]
        assert error == f"RankFailed: rank {rank} raised ValueError: no such shard"
    assert jobs["rank 1 dies"]["error"].startswith("RankFailed: rank 1 was killed (SIGKILL)")
    assert [name for name, job in jobs.items() if job["left"]] == []


@pytest.mark.slow
def test_ranks_are_spawned_from_a_process_that_has_threads_and_each_is_profiled(monkeypatch):
    monkeypatch.setattr("stepwatch.workloads.ranks.launch.may_fork", lambda: False)
    before = psutil.Process().children()
    request = {"roots": [(str(Path(__file__).parent), ".")], "sources": [], "calls": 1}
    request |= {"metrics": ["step_time"], "timeline": True}
    workload = ready(Small, fault="naps_and_hoards")
    try:
        assert workload.sample({"peak_memory"})["peak_memory"] > 2**20
        subject = WorkloadSubject(SimpleNamespace(func=workload.sample))
        timed, counted = (profile_once(subject, request | {"kind": k}) for k in ("time", "count"))
    finally:
        workload.teardown()
    (nap,) = (cost for cost in timed["costs"] if cost["name"] == "time.sleep")  # on rank 1 alone
    assert nap["amounts"]["seconds"] > 0.9 * NAP_S
    assert nap["stack"][-1][::2] == ("jobs.py", "Small.naps_and_hoards")
    assert {track[:6] for track, *_ in timed["timeline"]} == {"rank 0", "rank 1"}
    amounts = [cost["amounts"] for cost in counted["costs"]]
    assert max(each.get("allocated", 0) for each in amounts) == 2**20
    assert sum(each.get("flops", 0) for each in amounts) == 2 * (2 * 4 * 8)  # one rank's
    assert set(psutil.Process().children()) <= set(before)


def test_too_few_devices_is_a_skip_with_the_reason(monkeypatch):
    with pytest.raises(Absent, match="4096 ranks need at least 2048 cores"):
        ready(Small, world_size=4096)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(Absent, match="2 ranks need 2 GPUs, and torch sees 1"):
        require_devices("cuda", 2)
    with pytest.raises(Absent, match="mlx has no collectives"):
        require_devices("mlx", 2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"world_size": 0}, "a whole number above 0"),
        ({"parallel": "zero"}, 'Use "ddp" or "fsdp"'),
        ({"parallel": None}, "parallel cannot be None"),
        ({"ranks_per_batch": 3}, "must divide world_size"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(UserError, match=message):
        ready(Small, **settings)


def test_one_rank_has_no_collectives_whatever_its_scheme():
    workload = ready(Small, world_size=1, parallel=None)
    figure = workload.sample({"collective_bytes"})["collective_bytes"]
    assert isinstance(figure, Unknown) and figure.reason == "it runs on one rank"


def test_two_jobs_hold_different_ports_from_the_start():
    first, second = Rendezvous(2), Rendezvous(2)
    assert first.variables(0)["MASTER_PORT"] != second.variables(0)["MASTER_PORT"]
    first.close()
    second.close()


def at(collectives, line="a.py:1", in_torch=False, done=False):
    return Position(collectives, line, in_torch, done)


@pytest.mark.parametrize(
    ("positions", "said"),
    [
        ([at(5), at(4, "data.py:9")], "rank 1 is stuck at data.py:9"),
        ([at(4, in_torch=True), at(4, "data.py:9")], "rank 1 is stuck at data.py:9"),
        ([at(4), at(4, done=True)], "rank 0 is stuck at a.py:1"),
        ([at(5), at(4, done=True)], "rank 1 left out a collective that rank 0 awaits at a.py:1"),
        ([at(5), None], "rank 1 does not answer"),
    ],
)
def test_the_rank_that_others_wait_for_is_blamed(positions, said):
    assert blame(positions) == said
