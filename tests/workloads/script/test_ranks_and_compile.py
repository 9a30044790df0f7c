"""Scripts that are written for torchrun, and scripts that compile."""

import psutil
import pytest

from stepwatch import Script, UserError
from stepwatch.workloads.script.command import parse_command
from stepwatch.workloads.script.process import ScriptTimeout

TRAIN = """\
    import os, pathlib, sys, time
    import torch, torch.distributed as dist

    dist.init_process_group("gloo")
    rank = dist.get_rank()
    torch.manual_seed(0)
    class Network(torch.nn.Linear):
        def forward(self, x):
            x = x @ self.weight.T
            return x if x[0, 0] > -99 else -x
    model = torch.nn.parallel.DistributedDataParallel(
        torch.compile(Network(8, 1, bias=False), backend="eager"))
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    while True:
        (model(torch.ones(4, 8)).mean() * 0 + rank).backward()
        dist.all_reduce(torch.ones(16))
        if rank == 1:
            time.sleep(3600 if pathlib.Path(sys.argv[1]).exists() else 0.05)
        optimizer.step()
"""
NO_TORCH = """\
    import os, time
    for step in range(10**6):
        time.sleep(0.01)
        if os.environ["RANK"] == "0":
            print("step", step)
        elif step == 50:
            {fault}
"""


def started(repo, monkeypatch, source, wanted, **settings):
    repo.commit({"train.py": source})
    monkeypatch.chdir(repo.path)
    workload = type("Loop", (Script,), {"warmup_steps": 3} | settings)()
    workload._expected_metrics = frozenset(wanted)
    workload.setup()
    workload._warm_up_for(wanted)
    return workload


@pytest.mark.slow
def test_a_compiled_ddp_script_is_counted_and_its_hanging_rank_is_named(
    repo, monkeypatch, tmp_path
):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache"))
    before, hang = psutil.Process().children(), tmp_path / "hang"
    wanted = {"step_time", "loss", "graph_breaks", "compile_time", "collective_bytes"}
    command = f"torchrun --standalone --nproc_per_node=2 train.py {hang}"
    workload = started(repo, monkeypatch, TRAIN, wanted, command=command)
    sample = workload.sample(wanted)
    assert sample["step_time"] >= 0.05
    assert sample["loss"] == 0.5
    assert (sample["collective_calls"], sample["collective_bytes"]) == (2, 4 * (8 + 16))
    assert sample["recompiles"] == 0 < sample["compile_time"]
    assert [site.stack[-1] for site in sample["graph_breaks"].sites] == [
        (str(repo.path / "train.py"), 10)
    ]
    request = {"kind": "time", "metrics": ["step_time"], "roots": [], "sources": []}
    costs = workload._record_profile(request | {"timeline": False}, None)["costs"]
    (nap,) = (cost for cost in costs if cost["name"] == "time.sleep")  # on rank 1 alone
    assert nap["stack"][-1][:2] == ("train.py", 18) and nap["amounts"]["seconds"] > 0.045
    hang.touch()
    monkeypatch.setattr(type(workload), "timeout", 2)
    with pytest.raises(ScriptTimeout, match=r"rank 1 is stuck at train\.py:18"):
        workload.sample(wanted)
    assert psutil.Process().children() == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise KeyError(7)", r"rank 1 of train\.py failed .*: KeyError: 7"),
        ("os._exit(3)", r"rank 1 of train\.py failed .*: exit status 3"),
        ("raise RuntimeError('invalid device ordinal')", "2 ranks need a GPU each"),
    ],
)
def test_a_rank_that_fails_is_named(repo, monkeypatch, fault, message):
    source, settings = NO_TORCH.format(fault=fault), {"world_size": 2, "step_line": "step"}
    with pytest.raises(Exception, match=message):
        workload = started(repo, monkeypatch, source, (), command="train.py", **settings)
        for _ in range(3000):
            workload.sample({"step_time"})


@pytest.mark.parametrize(
    "launcher",
    [
        "torchrun --nproc_per_node 4",
        "OMP_NUM_THREADS=2 torchrun --standalone --nnodes=1 --nproc-per-node=4 --master_port 9",
        "python -m torch.distributed.run --nproc-per-node 4",
    ],
)
def test_a_torchrun_command_is_taken_as_it_is(launcher):
    command = parse_command(f"{launcher} -m pkg.train --nnodes 3")
    assert (command.world_size, command.target, command.is_module) == (4, "pkg.train", True)
    assert command.arguments == ("--nnodes", "3")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--nnodes 2", "all ranks run on this machine"),
        ("--nproc_per_node gpu", "Give the number of ranks"),
        ("--no-python", "Take torchrun's --no-python out"),
    ],
)
def test_what_torchrun_alone_can_do_is_refused(options, message):
    with pytest.raises(UserError, match=message):
        parse_command(f"torchrun {options} train.py")
