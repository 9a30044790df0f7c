"""Jobs with real gloo ranks. As a program, it runs each and prints what they gave as JSON.

pytest's own process has threads, so there each rank would be spawned, and import torch anew.
"""

import contextlib
import functools
import gc
import io
import json
import os
import signal
import sys
import time

import psutil
import torch
import torch.distributed as dist

from benchmarks.train_ranks import TwoRanks
from stepwatch.cli import app
from stepwatch.workloads import SimulatedStep, TrainStep
from stepwatch.workloads.reference.train import Train

FIGURES = ("loss", "collective_calls", "collective_bytes", "peak_memory", "parameters")
FIGURES += ("memory_growth", "step_time", "forward_time", "tokens_per_s", "mfu")
TINY = {"loss_steps": 6, "batch_size": 2, "sequence_length": 16, "layers": 1}
NAP_S = 0.05


class Counted(SimulatedStep, Train):
    device_name = "cpu"


class Small(TrainStep):
    world_size, loss_steps = 2, 3
    fault, faulty_rank = None, 1

    def make_model(self):
        return torch.nn.Linear(8, 1)

    def make_batch(self, index):
        return torch.randn(4, 8)

    def loss(self, model, batch):
        if self.fault and dist.get_rank() == self.faulty_rank:
            getattr(self, self.fault)()
        return model(batch).square().mean()

    def naps_and_hoards(self):
        time.sleep(NAP_S)
        torch.empty(2**20, dtype=torch.uint8)

    def leaks(self):
        vars(self).setdefault("kept", []).append([str(n) * 99 for n in range(300)])

    def raises(self):
        raise ValueError("no such shard")

    def dies(self):
        os.kill(os.getpid(), signal.SIGKILL)


class OwnScheme(Small):
    parallel, ranks_per_batch = None, 2

    def parallelize(self, model):
        model.register_forward_hook(lambda *_: dist.all_reduce(torch.ones(5)))
        model.register_forward_hook(lambda *_: dist.barrier())


def run(kind, figures=FIGURES, **settings):
    workload = kind(**{"backend": "cpu"} | settings)
    try:
        workload.setup()
        workload._warm_up_for(figures)
        sample = workload.sample(figures)
        sample |= {"peak": workload.peak().flops_per_s} if "mfu" in figures else {}
        workload.teardown()
    except Exception as error:
        sample = {"error": f"{type(error).__name__}: {error}"}
    left = {"processes": len(psutil.Process().children()), "group": dist.is_initialized()}
    return sample | {"left": any(left.values()) or "RANK" in os.environ}


def ranked(parallel, figures=FIGURES, **settings):
    return lambda: run(TwoRanks, figures, parallel=parallel, **TINY | settings)


def compiled():
    torch.compile = functools.partial(torch.compile, backend="eager")  # each job is a fork
    return run(Small, (*FIGURES[:3], "recompiles"), compile=True)


def bench():
    flags = "--world-size 2 --backend cpu --iterations 1 --loss-steps 6 --batch-size 2"
    sys.argv[1:] = f"bench train {flags} --sequence-length 16 --layers 1 --json -".split()
    printed = io.TextIOWrapper(written := io.BytesIO())
    with contextlib.redirect_stdout(printed), contextlib.suppress(SystemExit):
        app.main()
    return json.loads(written.getvalue())["rows"][0] | {"left": bool(psutil.Process().children())}


JOBS = {
    "one rank": lambda: run(Train, accumulation_steps=2, **TINY),
    "one rank, 4 batches": lambda: run(Train, ["loss"], accumulation_steps=4, **TINY),
    **{parallel: ranked(parallel) for parallel in ("ddp", "fsdp")},
    **{f"{p}, accumulating": ranked(p, FIGURES[:4], accumulation_steps=2) for p in ("ddp", "fsdp")},
    "simulated ddp": lambda: run(Counted, ["collective_bytes"], world_size=2, **TINY),
    "small": lambda: run(Small, FIGURES[:3]),
    "small, compiled": compiled,
    "bench train": bench,
    "own scheme": lambda: run(OwnScheme, FIGURES[:3] + FIGURES[6:9]),
    "slow rank": lambda: run(Small, FIGURES[:-1], fault="naps_and_hoards"),
    "leaking rank": lambda: run(Small, ["memory_growth"], fault="leaks"),
    "rank 0 raises": lambda: run(Small, fault="raises", faulty_rank=0),
    "rank 1 raises": lambda: run(Small, fault="raises"),
    "rank 1 dies": lambda: run(Small, fault="dies"),
}

if __name__ == "__main__":
    import torch._dynamo
    import torch.distributed.fsdp

    gc.freeze()  # or each fork's collections would copy all of torch's pages
    for name in sys.argv[1:] or JOBS:
        if not (pid := os.fork()):
            print(json.dumps([name, JOBS[name]()], default=repr), flush=True)
            os._exit(0)
        os.waitpid(pid, 0)
