"""A project that trains on two ranks, and faults to plant in it."""

import psutil

SUITE = """
    import os
    from stepwatch.workloads import TrainStep
    import model

    class Job(TrainStep):
        params, param_names = [{cases!r}], ["case"]
        world_size, parallel, backend = 2, "ddp", "cpu"

        def make_model(self):
            import torch  # not at the top, where listing the benchmarks would wait for it
            return torch.nn.Linear(8, 1)

        def make_batch(self, index):
            return self.runtime.tokens([[1] * 8] * 4).float()

        def loss(self, network, batch):
            model.after_forward(self.case, int(os.environ["RANK"]))
            return network(batch).square().mean()

    class Hanging(Job):
        params, timeout = [["rank 1 hangs"]], 8
"""
SOUND = "def after_forward(case, rank):\n    pass\n"
FAULTY = """\
    import os, time, torch

    def after_forward(case, rank):
        if case == "extra collective":
            torch.distributed.all_reduce(torch.ones(16))
        if case == f"rank {rank} exits":
            os._exit(3)
        if case == f"rank {rank} hangs":
            time.sleep(3600)
"""


def left_in(repo):
    processes = psutil.process_iter(["cwd", "status"])
    return [p for p in processes if (p.info["cwd"] or "").startswith(str(repo.path))]
