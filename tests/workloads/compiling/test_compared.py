"""One comparison with the whole of torch.compile: Dynamo, Inductor and a C++ compiler."""

import shutil

from tests.lacking import lacking

# Probes of the processor, a pool of compilers and a precompiled header repay only a larger model.
QUICKER = {
    "TORCHINDUCTOR_VEC_ISA_OK": "1",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS": "0",
}
SUITE = """
    import os, torch
    from stepwatch.workloads import TrainStep
    import model

    class Step(TrainStep):
        compile, backend, loss_steps = True, "cpu", 3

        def make_model(self):
            return model.Network(8, 8, bias=False)

        def make_batch(self, index):
            return torch.randn(4, 8)

        def loss(self, network, batch):
            return network(batch).square().mean()

        def teardown(self):
            counts = torch._dynamo.utils.counters["inductor"]
            with open(os.environ["COMPILATIONS"], "a") as log:
                print("cold" if counts["fxgraph_cache_miss"] else "warm", file=log)
            super().teardown()
"""
MODEL = """\
    import torch

    class Network(torch.nn.Linear):
        def forward(self, x):
            x = x @ self.weight.T
            {line}
            return x
"""


def test_a_graph_break_is_named_and_each_side_compiles_cold_once(repo, tmp_path):
    if not shutil.which("g++"):
        lacking("g++ is not installed")
    repo.commit({"benchmarks/train.py": SUITE, "model.py": MODEL.format(line="pass")})
    repo.commit({"model.py": MODEL.format(line="if x[0, 0]: pass")})
    log = tmp_path / "compilations"
    wanted = "graph_breaks|recompiles|loss"
    variables = QUICKER | {"COMPILATIONS": str(log)}
    flags = ("--bench", wanted, "--budget", "10m", "--writable", log)
    done = repo.compare("HEAD~1", "HEAD", *flags, env=variables)
    assert done.verdicts == {
        "train.Step.track_graph_breaks": "regressed",
        "train.Step.track_recompiles": "unchanged",
        "train.Step.track_loss": "unchanged",
    }, done.stdout
    (cause,) = done.rows["train.Step.track_graph_breaks"]["causes"]
    assert (cause["file"], cause["line"], cause["changed"]) == ("model.py", 6, True)
    assert "graph break: branch on a tensor's value  0 → 1\n" in done.stdout
    assert log.read_text().split() == ["cold", "cold", "warm", "warm"]
