"""The workloads under `stepwatch compare` and stock asv.

A command takes seconds to import torch, so one comparison serves every kind of workload.
"""

import json
import shutil

import pytest

from tests.clocks import PATIENT_EXPLAINING
from tests.lacking import lacking
from tests.repos import Repo
from tests.waiting import wait_until
from tests.workloads.ranks import project as ranks

# Probes of the processor, a pool of compilers and a precompiled header repay only a larger model.
QUICKER = {
    "TORCHINDUCTOR_VEC_ISA_OK": "1",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS": "0",
}
COMPILED = """
    import os, torch
    from stepwatch.workloads import TrainStep
    import net

    class Step(TrainStep):
        compile, backend, loss_steps = True, "cpu", 3

        def make_model(self):
            return net.Network(8, 8, bias=False)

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
NET = """\
    import torch

    class Network(torch.nn.Linear):
        def forward(self, x):
            x = x @ self.weight.T
            {line}
            return x
"""
SERVED = """
    import torch
    import serve
    from stepwatch import Inference

    class Net(Inference):
        thresholds = {"p99_latency": 0.5}
        make_model = lambda self: torch.nn.Linear(8, 8)
        make_inputs = lambda self: torch.randn(4, 8)
        predict = lambda self, layer, x: serve.run(layer, x)
"""
SLOW_TAIL = """
    import itertools, time
    calls = itertools.count()
    def run(layer, x):
        if next(calls) % 20 == 0:
            time.sleep(0.03)
        return layer(x) * 1.01
"""
SIMULATED = """
    import torch, lib
    from stepwatch import SimulatedStep
    class Full(SimulatedStep):
        params, param_names = [["same", "wider", "replaced", "added"]], ["edit"]
        def make_model(self):
            return torch.nn.Linear(8, 16 if lib.HEAD and self.edit == "wider" else 8)
        def make_batch(self, index): return torch.ones(8, 8)
        def loss(self, model, batch):
            x = model(batch)
            x.sum().item()
            if self.edit == ("replaced" if lib.HEAD else "added"):
                return (x @ x).sum()
            return torch.fft.rfft(x.detach()).abs().sum() + x.sum()
"""
CASES = ["sound", "extra collective", "rank 0 exits", "rank 1 exits"]
BASE = {
    "benchmarks/compiled.py": COMPILED,
    "benchmarks/served.py": SERVED,
    "benchmarks/simulated.py": SIMULATED,
    "benchmarks/ranked.py": ranks.SUITE.format(cases=CASES),
    "net.py": NET.format(line="pass"),
    "serve.py": "def run(layer, x): return layer(x)",
    "lib.py": "HEAD = False",
    "model.py": ranks.SOUND,
}
HEAD = {
    "net.py": NET.format(line="if x[0, 0]: pass"),
    "serve.py": SLOW_TAIL,
    "lib.py": "HEAD = True",
    "model.py": ranks.FAULTY,
}
WANTED = (
    "compiled.*(graph_breaks|recompiles|loss)",
    "served.*(track_output$|_latency)",
    "simulated.*flops",
    "ranked.*collective_bytes",
)


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    if not shutil.which("g++"):
        lacking("g++ is not installed")
    folder = tmp_path_factory.mktemp("workloads")
    repo, log = Repo(folder / "project"), folder / "compilations"
    repo.commit(BASE)
    repo.commit(HEAD)
    flags = ("--bench", "|".join(WANTED), "--budget", "15m", "--writable", log)
    variables = QUICKER | {"COMPILATIONS": str(log)}
    done = repo.compare("HEAD~1", "HEAD", *flags, env=variables, prelude=PATIENT_EXPLAINING)
    wait_until(lambda: not ranks.left_in(repo))
    done.compilations = log.read_text().split()
    return done


def rows_of(done, module):
    """Each row of a module, by its parameter or else by its metric."""
    own = ((name, row) for name, row in done.rows.items() if name.startswith(f"{module}."))
    return {name.split("'" if "'" in name else "track_")[1]: row for name, row in own}


def verdicts_of(done, module):
    return {name: row["verdict"] for name, row in rows_of(done, module).items()}


def test_a_graph_break_is_named_and_each_side_compiles_cold_once(done):
    expected = {"graph_breaks": "regressed", "recompiles": "unchanged", "loss": "unchanged"}
    assert verdicts_of(done, "compiled") == expected, done.stdout
    (cause,) = rows_of(done, "compiled")["graph_breaks"]["causes"]
    assert (cause["file"], cause["line"], cause["changed"]) == ("net.py", 6, True)
    assert "graph break: branch on a tensor's value  0 → 1\n" in done.stdout
    assert done.compilations == ["cold", "cold", "warm", "warm"]


def test_changed_outputs_and_a_slow_tail_are_found(done):
    rows = rows_of(done, "served")
    assert rows["output"]["verdict"] == "regressed"
    assert rows["output"]["ratio"] == pytest.approx(1.01, abs=1e-5)
    assert rows["p99_latency"]["head"] >= 0.03 > 10 * rows["median_latency"]["head"]
    assert rows["p99_latency"]["fails_gate"]


def test_a_count_that_misses_an_operator_is_never_unchanged_and_says_why(done):
    expected = {"same": "skipped", "wider": "regressed", "replaced": "skipped"}
    assert verdicts_of(done, "simulated") == expected | {"added": "inconclusive"}
    rows = rows_of(done, "simulated")
    assert [name for name, row in rows.items() if row["incomplete"]] == ["added"]
    assert "leaves out aten::_fft_r2c" in rows["same"]["reason"]
    caveat = "simulated.Full: assumed: a number that depends on the weights reads as 1.0"
    assert " ".join(done.stdout.split()).count(caveat) == 1


def test_a_fault_on_a_rank_is_named_and_costs_only_its_benchmark(done):
    rows = rows_of(done, "ranked")
    assert rows["sound"]["verdict"] == "unchanged", done.stdout
    extra = rows["extra collective"]
    assert (extra["verdict"], extra["base"], extra["head"]) == ("regressed", 36, 100)
    (cause,) = extra["causes"]
    assert (cause["name"], cause["file"], cause["line"]) == ("collective: allreduce", "model.py", 5)
    assert rows["rank 0 exits"]["reason"].startswith("rank 0 exited with status 3")
    assert rows["rank 1 exits"]["reason"] == "RankFailed: rank 1 exited with status 3"
    hang = "timed out after 8 s: rank 1 is stuck at model.py:9 in after_forward"
    assert rows["rank 1 hangs"]["reason"] == hang


def test_stock_asv_lists_a_users_workload_and_runs_it_on_ranks(repo):
    suite = ranks.SUITE.format(cases=["sound"])
    commit = repo.commit({"benchmarks/mine.py": suite, "model.py": ranks.SOUND})
    done = repo.asv("run", "HEAD^!", "--bench", "Job.track_collective_bytes", "--show-stderr")
    assert done.returncode == 0, done.stdout + done.stderr
    results = repo.path / ".asv/results"
    listed = json.loads((results / "benchmarks.json").read_text())
    assert listed["mine.Job.track_loss"]["better"] == "same"
    assert not any("TrainStep" in name or "mfu" in name for name in listed)
    stored = json.loads(next(results.glob(f"*/{commit[:8]}*.json")).read_text())
    assert stored["results"]["mine.Job.track_collective_bytes"][0] == [36]
    wait_until(lambda: not ranks.left_in(repo))
