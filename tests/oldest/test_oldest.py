"""The oldest Python, torch and transformers that stepwatch measures with."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from stepwatch.doctor.devices import MINIMUMS, check_versions
from stepwatch.environments.interpreter import OLDEST_PYTHON, describe_interpreter
from stepwatch.workloads.reference.simulate import Simulate
from tests.counting.support import counted
from tests.lacking import lacking

ROOT = Path(__file__).parents[2]
SCRIPT = """
    import torch
    weight = torch.zeros(2**16 * {scale}, requires_grad=True)
    optimizer = torch.optim.SGD([weight])
    while True:
        weight.sum().backward()
        optimizer.step()
"""


@pytest.fixture
def python():
    if not (path := ROOT / ".extra/oldest/bin/python").exists():
        lacking("the oldest torch, which .ci/run installs")
    return str(path)


def test_it_holds_the_stated_minimums_and_doctor_accepts_them(python):
    oldest = describe_interpreter(python)
    assert oldest.version == "{}.{}".format(*OLDEST_PYTHON)
    for name, version in oldest.installed(["torch", "transformers"]).items():
        assert version.startswith(f"{MINIMUMS[name]}.")
        assert f"{name} {MINIMUMS[name]}" in (ROOT / "README.md").read_text()
    assert {check.level for check in check_versions(oldest)} == {"fine"}


@pytest.mark.slow
def test_the_workloads_run_and_skip_only_what_has_no_hook(python):
    command = [python, Path(__file__).with_name("workloads.py")]
    variables = os.environ | {"PYTHONPATH": str(ROOT / "src"), "OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout.splitlines()[-1])
    assert "before transformers 4.54" in found.pop("causal")
    assert "FSDP needs torch 2.6" in found.pop("fsdp")
    assert "torch 2.5.1 has no hook" in found["compiled"].pop("graph_breaks")
    assert all(value >= 0 for figures in found.values() for value in figures.values())
    assert found["compiled"]["recompiles"] == 1
    flops = counted(Simulate, model="qwen3", preset="small")["flops"]
    assert found["ddp"]["flops"] == pytest.approx(flops, rel=0.01)
    assert found["ddp"]["collective_bytes"]


def test_a_script_is_compared(repo, python):
    repo.commit({"train.py": SCRIPT.format(scale=1)})
    repo.write({"train.py": SCRIPT.format(scale=2)})
    flags = ("--script", "train.py", "--bench", "peak_memory", "--no-explain")
    done = repo.compare("HEAD", "--python", python, *flags)
    (row,) = done.rows.values()
    assert (row["verdict"], row["ratio"]) == ("regressed", pytest.approx(2, rel=0.01))
    assert done.report["head_versions"]["torch"].startswith(MINIMUMS["torch"])


def test_a_file_of_the_working_tree_that_pathlib_reads_is_noticed(repo, python):
    suite = """
        import pathlib
        def track_it(): return int((pathlib.Path(__file__).parents[1] / "size").read_text())
    """
    repo.commit({"benchmarks/s.py": suite, "size": "1"})
    repo.write({"size": "2"})
    assert "both sides read the same size" in repo.compare("--python", python).stderr
