"""Real processes, with costs that a few early calls would not show."""

import sys

import pytest

from tests.clocks import SHORT_WINDOWS, WHOLE_WINDOWS
from tests.workloads.support import needs

PLAIN = """
    import functools, gc, time, lib
    # As in a process with a large heap.
    gc.callbacks.append(lambda phase, _: time.sleep(0.004))

    def time_collected():
        gc.set_threshold(700 if lib.HEAD else 10**6)
        time.sleep(0.004)
        return [[] for _ in range(2000)]

    encode = functools.cache(lambda: time.sleep(0.25 if lib.HEAD else 0.02))
    def time_cached(): encode()
"""
CACHED_TEST = """
    import functools, time, lib
    def test_cached(benchmark):
        benchmark(functools.cache(lambda: time.sleep(0.25 if lib.HEAD else 0.02)))
"""
ENDS_SLOWLY = """
    import multiprocessing, time, lib

    def load(ready):
        buffer = b"x" * (100 * 2**20 if lib.HEAD else 1)
        ready.set()
        time.sleep(600)

    if __name__ == "__main__":
        ready = multiprocessing.Event()
        multiprocessing.Process(target=load, args=[ready], daemon=True).start()
        ready.wait()
        for step in range(40):
            time.sleep(0.001)
            print("step")
        time.sleep(0.3 * lib.HEAD)
"""
# In turns of one step, each batch would arrive while the other side runs.
LOADER = """
    import queue, threading, time, lib
    batches = queue.Queue(4)
    def load():
        while True:
            time.sleep(0.0065 if lib.HEAD else 0.003)
            batches.put(1)
    threading.Thread(target=load, daemon=True).start()
    while batches.get():
        time.sleep(0.005)
        print("step")
"""
THROUGH_A_PIPE = """
    import subprocess, sys, time, lib
    load = f"import time\\nwhile True: time.sleep({0.008 if lib.HEAD else 0.003}); print()"
    reader = subprocess.Popen([sys.executable, "-uc", load], stdout=subprocess.PIPE, bufsize=0)
    while reader.stdout.read(1):
        time.sleep(0.005)
        print("step")
"""
VALIDATES = """
    import torch, lib
    weight = torch.zeros(256, requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=0.1)
    for step in range(1, 101):
        weight.sum().backward()
        optimizer.step()
        if step == 80:
            torch.empty(2**20 * (3 if lib.HEAD else 1))
"""
KEEPS_BYTES = """
    import lib
    kept = []
    for step in range(200):
        if {when}:
            kept.append(b"x" * 240_000)
        garbage = [b"x" * 100_000]
        garbage.append(garbage)
        print("step")
"""
SPIKES = """
    import torch, lib
    from stepwatch import Inference, TrainStep

    class Model(torch.nn.Linear):
        calls = 0
        def forward(self, x):
            self.calls += 1
            if self.calls % 70 == 0:
                torch.empty(2**20 * (3 if lib.HEAD else 1))
            return super().forward(x)

    class Train(TrainStep):
        backend = "cpu"
        def make_model(self): return Model(4, 4)
        def make_batch(self, step): return torch.ones(4)
        def loss(self, model, batch): return model(batch).sum()

    class Serve(Inference):
        backend = "cpu"
        def make_model(self): return Model(4, 4)
        def make_inputs(self): return torch.ones(4)
"""


def compare(repo, files, *flags, windows=WHOLE_WINDOWS, **settings):
    repo.configure(stepwatch={"threshold": 0.3, **settings})  # so that the samples decide quickly
    repo.commit(files | {"lib.py": "HEAD = False"})
    repo.write({"lib.py": "HEAD = True"})
    rows = repo.compare("--no-explain", *flags, windows=windows).rows
    return {name.rpartition(".")[2]: row for name, row in rows.items()}


def test_the_collector_and_a_cache_hide_nothing(repo):
    files = {"benchmarks/s.py": PLAIN, "tests/test_it.py": CACHED_TEST}
    rows = compare(repo, files, windows=SHORT_WINDOWS, pytest=["tests"])
    assert {name: row["verdict"] for name, row in rows.items()} == dict.fromkeys(
        ["time_collected", "time_cached", "test_cached"], "regressed"
    )
    assert all("first call" in rows[name]["reason"] for name in ("time_cached", "test_cached"))


@pytest.mark.slow
def test_a_scripts_ending_and_its_workers_memory_count(repo):
    flags = ("--script", "train.py", "--step-line", "step", "--bench", "step_time|peak")
    rows = compare(repo, {"train.py": ENDS_SLOWLY}, *flags)
    assert (rows["track_step_time"]["verdict"], rows["track_step_time"]["calls_seen"]) == (
        "regressed",
        40,
    )
    assert rows["track_peak_memory"]["verdict"] == "regressed" or sys.platform != "linux"


@pytest.mark.slow
@pytest.mark.parametrize("script", [LOADER, THROUGH_A_PIPE], ids=["thread", "process"])
def test_a_loader_that_falls_behind_gets_no_time_for_free(repo, script):
    flags = ("--script", "train.py", "--step-line", "step", "--bench", "step_time")
    flags += ("--threshold", "10%", "--budget", "20", "--overtime", "10m")
    rows = compare(repo, {"train.py": script}, *flags)
    assert rows["track_step_time"]["verdict"] == "regressed"


def test_a_loader_whose_queue_outlasts_the_window_gets_no_pass(repo):
    script = """
        import queue, threading, time, lib
        batches, never = queue.Queue(), threading.Event()
        threading.Thread(target=never.wait, daemon=True).start()
        for _ in range(10**5):
            batches.put(1)
        while batches.get():
            time.sleep(0.002)
            if not lib.HEAD:  # base's loader keeps up
                batches.put(1)
            print("step")
    """
    flags = ("--script", "train.py", "--step-line", "step", "--bench", "step_time")
    flags += ("--threshold", "300%", "--budget", "10", "--overtime", "10m")
    row = compare(repo, {"train.py": script}, *flags)["track_step_time"]
    assert row["verdict"] == "inconclusive" and "falling behind" in row["reason"]


def test_a_scripts_peak_is_that_of_its_tensors_over_the_whole_window(repo):
    needs("cpu")
    script = ("--script", "train.py", "--bench", "peak")
    row = compare(repo, {"train.py": VALIDATES}, *script)["track_peak_memory"]
    small = pytest.approx(2 * 1024, abs=100)  # the weight and its gradient
    assert (row["base"] - 4 * 2**20, row["head"] - 12 * 2**20) == (small, small)
    assert (row["verdict"], row["pairs"]) == ("regressed", 2)


def test_a_script_that_only_ends_sooner_is_no_slower(repo):
    script = """
        import time, lib
        for step in range(20 if lib.HEAD else 1000):
            time.sleep(0.002)
            print("step")
        time.sleep(0.1)
    """
    flags = ("--script", "train.py", "--step-line", "step", "--bench", "step_time")
    row = compare(repo, {"train.py": script}, *flags, windows=SHORT_WINDOWS)["track_step_time"]
    assert row["verdict"] == "unchanged" and "only head ends after 20 steps" in row["reason"]


def test_what_a_script_does_while_it_warms_up_counts(repo):
    script = """
        import itertools, time, lib
        for step in itertools.count():
            print("step")
            time.sleep(0.9 if lib.HEAD and step == 0 else 0.001)
    """
    flags = ("--script", "train.py", "--step-line", "step", "--bench", "startup")
    flags += ("--launch-method", "spawn")
    row = compare(repo, {"train.py": script}, *flags)["track_startup_time"]
    assert row["verdict"] == "regressed" and row["head"] - row["base"] > 0.7


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells what a child holds")
def test_the_workers_of_a_validation_count_towards_the_peak(repo):
    loader = "list(torch.utils.data.DataLoader([1], num_workers=1, collate_fn=cache))"
    cache = "def cache(batch): lib.kept = b'x' * (200 * 2**20 if lib.HEAD else 1)"
    script = VALIDATES.replace("torch.empty(2**20 * (3 if lib.HEAD else 1))", loader)
    flags = ("--script", "train.py", "--bench", "peak")
    row = compare(repo, {"train.py": f"    {cache}{script}"}, *flags)["track_peak_memory"]
    assert row["verdict"] == "regressed"
    assert row["head"] - row["base"] == pytest.approx(200 * 2**20, rel=0.1)


def test_a_workloads_peak_is_that_of_the_whole_window_and_of_the_largest_rank(repo):
    needs("cpu")
    on_one_rank = SPIKES.replace("self.calls % 70 == 0", "torch.distributed.get_rank()")
    ranks = on_one_rank.replace("(TrainStep):", "(TrainStep):\n        world_size = 2")
    repo.commit({"benchmarks/s.py": SPIKES, "benchmarks/ranks.py": ranks, "lib.py": "HEAD = False"})
    repo.write({"lib.py": "HEAD = True"})
    wanted = ("--bench", r"^(s\.\w+|ranks\.Train)\.track_peak_m")
    rows = repo.compare("--no-explain", *wanted, windows=WHOLE_WINDOWS).rows
    assert [row["verdict"] for row in rows.values()] == ["regressed"] * 3
    small = pytest.approx(0, abs=1024)  # the weights and their state
    for row in (rows["s.Train.track_peak_memory"], rows["s.Serve.track_peak_memory"]):
        assert (row["base"] - 4 * 2**20, row["head"] - 12 * 2**20) == (small, small)
    row = rows["ranks.Train.track_peak_memory"]
    assert row["head"] - row["base"] == 8 * 2**20


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells what a child holds")
def test_batches_that_wait_in_a_queue_count_towards_the_peak(repo):
    script = """
        import time, torch, lib
        weight = torch.zeros(256, requires_grad=True)
        optimizer = torch.optim.SGD([weight], lr=0.1)
        rows, ahead = torch.zeros(1, 2**18).expand(10**4, -1), 41 if lib.HEAD else 1
        for batch in torch.utils.data.DataLoader(rows, num_workers=1, prefetch_factor=ahead):
            time.sleep(0.01)
            weight.sum().backward()
            optimizer.step()
    """
    flags = ("--script", "train.py", "--bench", "peak", "--threshold", "5%")
    row = compare(repo, {"train.py": script}, *flags, windows=SHORT_WINDOWS)["track_peak_memory"]
    assert row["head"] - row["base"] == pytest.approx(40 * 2**20, rel=0.25)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("when", "base", "head"),
    [
        ("lib.HEAD and step > 30", 0, 240_000),
        ("lib.HEAD and step % 8 == 0", 0, 30_000),
        ("lib.HEAD and 20 < step < 40", 0, 0),
        ("lib.HEAD and step in (20, 50, 70)", 0, 0),
        ("step > 30", 240_000, 240_000),
    ],
)
def test_a_script_that_leaks_late_or_now_and_then_grows(repo, when, base, head):
    flags = ("--script", "train.py", "--step-line", "step", "--bench", "growth")
    row = compare(repo, {"train.py": KEEPS_BYTES.format(when=when)}, *flags)["track_memory_growth"]
    assert [row["base"], row["head"]] == pytest.approx([base, head], rel=0.15)
    assert row["verdict"] == ("regressed" if head > base else "unchanged")


@pytest.mark.slow
def test_so_does_one_with_a_thread_whose_window_is_taken_in_one_go(repo):
    script = """
        import threading, time, lib
        threading.Thread(target=time.sleep, args=[600], daemon=True).start()
        kept = []
        for step in range(5000):
            time.sleep(0.01)
            kept.append(b"x" * 240_000 * (lib.HEAD and step > 40))
            print("step")
    """
    flags = ("--script", "train.py", "--step-line", "step", "--bench", "growth")
    row = compare(repo, {"train.py": script}, *flags, budget=30)["track_memory_growth"]
    assert row["verdict"] == "regressed"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("profiles", "verdict", "code"),
    [("lib.HEAD", "inconclusive", 2), ("not lib.HEAD", "skipped", 0), ("True", "skipped", 0)],
)
def test_a_script_cannot_pass_by_hiding_its_peak_behind_a_profiler(repo, profiles, verdict, code):
    script = f"""
        import torch, lib
        weight = torch.ones(4, requires_grad=True)
        optimizer = torch.optim.SGD([weight], lr=0.1)
        if {profiles}:
            with torch.profiler.profile():
                torch.ones(2**20 if lib.HEAD else 1)
        for step in range(30):
            weight.sum().backward()
            optimizer.step()
    """
    repo.commit({"train.py": script, "lib.py": "HEAD = False"})
    repo.write({"lib.py": "HEAD = True"})
    done = repo.compare("--no-explain", "--script", "train.py", "--bench", "peak|growth")
    (peak,) = (row for name, row in done.rows.items() if name.endswith("peak_memory"))
    assert (peak["verdict"], done.returncode) == (verdict, code), done.stdout
    assert "profiler" in peak["reason"]
