"""Real scripts in real processes. Most steps sleep, so that their true time is known."""

import time

import psutil
import pytest

from stepwatch import Script, UserError
from stepwatch.backends import Unknown
from stepwatch.workloads import CheckFailed
from stepwatch.workloads.script.process import ScriptError
from tests.workloads.support import needs

pytestmark = pytest.mark.slow

PRINTS = """
    import itertools, pathlib, time
    for step in itertools.count():
        began = time.time()
        time.sleep(0.01)
        pathlib.Path("checkpoint").write_text("")
        print(f"step {step}: {1000 + step:,} tok/s.")
        print(f"\\x1b[1mtook\\x1b[0m {time.time() - began:.4f}")
"""
TORCH = """
    import argparse, os, time
    os.environ["OMP_NUM_THREADS"] = "1"
    print("warming up at 5 tok/s")
    import torch

    class Quiet(torch.optim.SGD):
        def step(self): super().step()

    def main():
        parser = argparse.ArgumentParser()
        parser.add_argument("--micro", type=int)
        micro = parser.parse_args().micro
        assert torch.get_num_threads() == 1
        a, b, c = (torch.nn.Parameter(torch.ones(())) for _ in range(3))
        optimizers = [Quiet([a], lr=0), torch.optim.SGD([b], lr=0), torch.optim.Adam([c], lr=0)]
        scaler, kept = torch.amp.GradScaler("cpu"), []
        batches = iter(torch.utils.data.DataLoader(range(10**6), num_workers=1))
        torch.ones((), device="meta", requires_grad=True).backward()
        for step in range(10**6):
            for _ in range(micro):
                time.sleep(0.01)
                scaler.scale((a + b + c) * 0 + next(batches)[0]).backward()
            for optimizer in optimizers:
                scaler.step(optimizer)
            scaler.update()
            kept.append(torch.ones(2**18))
            print(f"{step + 1} tok/s")

    if __name__ == "__main__":
        main()
"""
TRAINER = """
    import torch, transformers
    transformers.set_seed(0)
    config = transformers.GPT2Config(n_layer=1, n_head=1, n_embd=8, vocab_size=64, n_positions=8)
    rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(64, (64, 8))]
    arguments = transformers.TrainingArguments(
        "out", max_steps=10**6, per_device_train_batch_size=2, gradient_accumulation_steps=2,
        save_steps=5, report_to=[], use_cpu=True,
    )
    model = transformers.GPT2LMHeadModel(config)
    transformers.Trainer(model, arguments, train_dataset=rows).train()
"""
MLX = """
    import functools, sys, time
    import mlx.core as mx, mlx.nn as nn, mlx.optimizers as optimizers
    model, optimizer = nn.Linear(2, 1), optimizers.SGD(0.1)
    state = [model.state, optimizer.state]

    def step(x):
        loss, gradients = nn.value_and_grad(model, lambda x: nn.relu(model(x)).sum() * 0 + x[0])(x)
        optimizer.update(model, gradients)
        return loss

    if sys.argv[1] == "compiled":
        step = functools.partial(mx.compile, inputs=state, outputs=state)(step)
    for count in range(10**6):
        time.sleep(0.01)
        mx.eval(step(mx.array([float(count), 0.0])), state)
"""
NEVER_EXITS = "import threading, time; threading.Timer(0, time.sleep, [99]).start(); print('done')"


@pytest.fixture
def start(repo, monkeypatch):
    started = []

    def start(files, line="train.py", **settings):
        repo.commit(files)
        monkeypatch.chdir(repo.path)
        started.append(loop := type("Loop", (Script,), {"command": line, **settings})())
        loop.setup()
        loop.warm_up()
        return loop

    yield start
    for loop in started:
        loop.teardown()


def sample(loop):
    """Each traced metric would start the script again."""
    return loop.sample({metric.name for metric in loop.metrics if not metric.traced})


def test_each_sample_is_one_printed_step_and_the_scripts_clock_skips_the_wait(start, repo):
    printed = {"tokens_per_s": r"([\d,.]+) tok/s", "took_s": r"^took ([\d.]+)"}
    loop = start({"train.py": PRINTS}, printed=printed)
    first = sample(loop)
    time.sleep(2)
    second = sample(loop)
    assert (first["tokens_per_s"], second["tokens_per_s"]) == (1010, 1011)
    assert 0.01 <= second["step_time"] < 2
    assert 0.01 <= second["took_s"] < 2
    assert isinstance(second["loss"], Unknown)
    assert second["memory_growth"] == 0
    assert repo.git("status", "--porcelain", "--ignored") == ""


def test_a_cache_that_fills_within_a_long_warm_up_is_no_growth(start):
    script = """
        kept = []
        for step in range(5000):
            kept.append(b"x" * 240_000 * (100 < step < 118))
            print("step")
    """
    loop = start({"train.py": script}, step_line="step", warmup_steps=120)
    assert sample(loop)["memory_growth"] == 0


def test_several_optimizers_and_micro_batches_are_one_step_and_nothing_is_left_running(start):
    files = {"package/__init__.py": "", "package/train.py": TORCH}
    printed = {"tokens_per_s": r"(\d+) tok/s"}
    before = set(psutil.Process().children(recursive=True))
    loop = start(files, "python -m package.train --micro 3", printed=printed)
    first, second = sample(loop), sample(loop)
    assert (first["tokens_per_s"], second["tokens_per_s"]) == (10, 11)
    assert first["step_time"] >= 0.03
    assert first["loss"] == 3 * 22  # steps 6 to 10 sum the batches 15 to 29, without the scaling
    assert first["memory_growth"] == pytest.approx(2**20, rel=0.02)
    processes = set(psutil.Process().children(recursive=True)) - before
    assert len(processes) == 2
    loop.teardown()
    _, alive = psutil.wait_procs(processes, timeout=5)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []


def test_the_peak_of_a_script_that_imports_torch_itself_is_that_of_its_tensors(start):
    script = "import torch\ntorch.empty(2**20)\nwhile True: print('step')"
    assert sample(start({"train.py": script}, step_line="step"))["peak_memory"] == 4 * 2**20


def test_a_transformers_trainer_runs_unedited(start, repo):
    values = sample(loop := start({"train.py": TRAINER}))
    assert loop.sample({"float64_update"})["float64_update"] > 0
    # An untrained model loses log(64) on each of 7 predictions, and Trainer divides by 8 labels.
    assert values["loss"] == pytest.approx(3.64, rel=0.05)
    assert not (repo.path / "out").exists()


@pytest.mark.parametrize("form", ["plain", "compiled"])
def test_an_mlx_update_ends_a_step(start, form):
    needs("mlx")
    values = sample(start({"train.py": MLX}, f"train.py {form}"))
    assert values["loss"] == 7
    assert values["step_time"] >= 0.01


def test_a_script_that_ends_is_started_again_without_its_earlier_files(start):
    script = """
        import pathlib, time
        pathlib.Path("out").mkdir()
        for step in range(12):
            time.sleep(0.001)
            print("step", step)
        print("score 7")
    """
    loop = start({"train.py": script}, step_line="step", printed={"at": r"step (\d+)"})
    assert [sample(loop)["at"] for _ in range(5)] == [10, 11, 3, 4, 5]
    summary = start({}, step_line="step", printed={"score": r"score (\d+)", "typo": r"scor (\d+)"})
    values = sample(summary)
    assert values["score"] == 7
    assert isinstance(values["typo"], CheckFailed)
    assert "no line in 12 steps matched" in str(values["typo"])


def test_stock_asv_gets_samples_that_hold_a_periodic_cost(start):
    script = """
        import itertools, time
        for step in itertools.count():
            time.sleep(0.05 if step % 10 == 0 else 0)
            print("done")
    """
    loop = start({"train.py": script}, step_line="done")
    assert min(loop.track_step_time()["samples"]) >= 0.005


def test_a_path_into_the_working_tree_means_the_copy(start, repo):
    script = "import sys\nwhile True: open(sys.argv[1].partition('=')[2], 'w'); print('done')"
    sample(start({"train.py": script}, ["train.py", f"--log={repo.path}/log"], step_line="done"))
    assert not (repo.path / "log").exists()


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("1 / 0", "train.py failed before its first step: ZeroDivisionError: division by zero"),
        ("print('done'); raise SystemExit(3)", "failed after step 1: exit status 3"),
        ("import argparse; argparse.ArgumentParser().parse_args(['-x'])", "unrecognized arg"),
        ("import os; os.kill(os.getpid(), 11)", "Segmentation fault"),
        ("input('Go on? ')", "waits for input before its first step"),
        ("print('other')", "ended without a step. It has no optimizer, and no line"),
        ("open('data/set/train.bin')", "Git ignores data/set/train.bin.* --link data/set,"),
        ("assert [], 'no shards'", r"files that git ignores \(data/set/train.bin\), pass --link"),
        ("import time\ndef load():\n  time.sleep(99)\nload()", "0 steps, at train.py:3 in load"),
        (NEVER_EXITS, "ran out of time after 1 steps"),
        (None, "the commit has no train.py"),
    ],
)
def test_a_script_that_gives_no_steps_is_explained(start, script, said):
    files = {".gitignore": "*.bin", "data/set/prepare.py": "", "data/set/train.bin": ""}
    files |= {"train.py": script} if script else {}
    with pytest.raises(ScriptError, match=said):
        start(files, step_line="done", timeout=3 if "sleep" in str(script) else 60)


def test_a_subclass_drops_the_figures_that_it_does_not_print():
    parent = type("Parent", (Script,), {"printed": {"old": "(1)"}})
    child = type("Child", (parent,), {"printed": {"new": "(1)"}})
    assert child.track_old is None
    assert child.track_new.version != parent.track_old.version


def test_a_script_needs_a_command(start):
    with pytest.raises(UserError, match="Loop needs a command"):
        start({}, "")


ZERO = """
    import itertools, torch
    groups = [{"params": [torch.nn.Parameter(torch.ones(()))]} for _ in range(3)]
    optimizer = torch.optim.SGD(groups, lr=0)
    for step in itertools.count():
        sum(group["params"][0] * 0 + step / 3 for group in groups).backward()
        for group in groups:  # as DeepSpeed's stages 1 and 2 do
            optimizer.param_groups = [group]
            optimizer.step()
        print(step, "steps")
"""
# The graph's C++ class is a stand-in. Like CUDA's, it runs no Python when it is replayed.
GRAPHED = """
    import itertools, sys, torch
    native = torch._C._CUDAGraph
    native.capture_begin = lambda self, *arguments, **options: setattr(self, "is_capturing", True)
    native.capture_end = lambda self: setattr(self, "is_capturing", False)
    native.replay = lambda self: loss.data.add_(1)
    def drain(): assert not graph.is_capturing
    graph = object.__new__(torch.cuda.CUDAGraph)
    graph._tracker = graph._capture_graph_id = None
    sys.modules["stepwatch.script_host.stepper"].drain_devices = drain
    weight = torch.nn.Parameter(torch.ones(()))
    optimizer = torch.optim.SGD([weight], lr=0)
    graph.capture_begin()
    (loss := weight * 0).backward()
    if sys.argv[1] == "whole":
        optimizer.step()
    graph.capture_end()
    for step in itertools.count():
        graph.replay()
        if sys.argv[1] != "whole":
            optimizer.step()
        print(step, "steps")
"""


@pytest.mark.parametrize("word", ["zero", "whole", "passes"])
def test_a_step_is_one_whole_update_whether_it_is_divided_or_replayed(start, word):
    script = ZERO if word == "zero" else GRAPHED
    loop = start({"train.py": script}, f"train.py {word}", printed={"steps": r"(\d+) steps"})
    samples = [loop.sample({"steps", "loss"}) for _ in range(3)]
    assert [each["steps"] - samples[0]["steps"] for each in samples] == [0, 1, 2]
    assert samples[0]["loss"] > 0
