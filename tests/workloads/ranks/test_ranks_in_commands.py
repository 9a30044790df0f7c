"""Ranks under `stepwatch compare` and stock asv."""

import psutil

from tests.waiting import wait_until

SUITE = """
    import os, time
    import torch, torch.distributed as dist
    import torch._dynamo  # or the optimizer would, in the time that `Hanging` has for its set-up
    from stepwatch.workloads import TrainStep
    import model

    class Job(TrainStep):
        params, param_names = [{cases!r}], ["case"]
        world_size, parallel, backend = 2, "ddp", "cpu"

        def make_model(self):
            return torch.nn.Linear(8, 1)

        def make_batch(self, index):
            return torch.randn(4, 8)

        def loss(self, network, batch):
            model.after_forward(self.case, dist.get_rank())
            return network(batch).square().mean()

    class Hanging(Job):
        params, timeout = [["rank 1 hangs"]], 12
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


def test_a_fault_on_a_rank_is_named_and_costs_only_its_benchmark(repo):
    cases = ["sound", "extra collective", "rank 0 exits", "rank 1 exits"]
    repo.commit({"benchmarks/train.py": SUITE.format(cases=cases), "model.py": SOUND})
    repo.commit({"model.py": FAULTY})
    done = repo.compare("HEAD~1", "HEAD", "--bench", "collective_bytes", "--budget", "5m")
    rows = {name.split("'")[1]: row for name, row in done.rows.items()}
    assert rows["sound"]["verdict"] == "unchanged", done.stdout
    extra = rows["extra collective"]
    assert (extra["verdict"], extra["base"], extra["head"]) == ("regressed", 36, 100)
    (cause,) = extra["causes"]
    assert (cause["name"], cause["file"], cause["line"]) == ("collective: allreduce", "model.py", 5)
    assert rows["rank 0 exits"]["reason"].startswith("rank 0 exited with status 3")
    assert rows["rank 1 exits"]["reason"] == "RankFailed: rank 1 exited with status 3"
    hang = "timed out after 12 s: rank 1 is stuck at model.py:9 in after_forward"
    assert rows["rank 1 hangs"]["reason"] == hang
    wait_until(lambda: not left_in(repo))


def test_stock_asv_runs_a_workload_with_ranks(repo):
    repo.commit({"benchmarks/train.py": SUITE.format(cases=["sound"]), "model.py": SOUND})
    done = repo.asv("run", "HEAD^!", "--bench", "Job.track_collective_bytes", "--show-stderr")
    assert done.returncode == 0, done.stdout
    assert any(line.split()[-2:] == ["sound", "36"] for line in done.stdout.splitlines())
    wait_until(lambda: not left_in(repo))
