"""`stepwatch compare` on every kind of asv benchmark. Values are exact wherever they can be."""

import json

import pytest

from tests.clocks import BUDGET_OF_PAIRS

EVERY_KIND = """
    import os, time
    import lib
    from asv_runner.benchmarks.mark import SkipNotImplemented, skip_for_params

    def track_size(): return lib.SIZE
    def track_same(): return 0
    def track_rate(): return 1000 / lib.SIZE
    track_rate.unit = "tokens/s"
    def track_restated(): return lib.SIZE * 2
    track_restated.derived_from = "track_size"
    def track_samples(): return {"samples": [lib.SIZE] * 3, "number": 1}
    def track_error(): return lib.SIZE * 1e-9
    track_error.tolerance = 1e-5
    def track_seeded(): return -lib.SIZE
    track_seeded.better = "same"
    def track_threads(): return int(os.environ["OMP_NUM_THREADS"])

    def time_sum(): sum(range(lib.SIZE ** 5 // 50))
    def timeraw_sum(): return "sum(range(lib.SIZE ** 5 // 5))", "import lib"
    timeraw_sum.warmup_time = 0  # each call starts a new Python
    def mem_list(): return [0] * lib.SIZE * 1000
    def peakmem_bytes(): return b"x" * lib.SIZE * 2 * 10**6

    class Drained:
        def setup(self): self.items = [1]
        def time_pop(self): self.items.pop()
        time_pop.threshold = "900%"

    class Cached:
        params = [[1, 2], ["a"]]
        def setup_cache(self):
            open("side-file", "w").write("7")
            return lib.SIZE
        @skip_for_params([(2, "a")])
        def track_it(self, size, n, letter): return size + int(open("side-file").read())

    class Absent:
        def setup(self): raise NotImplementedError("no GPU here")
        def time_it(self): pass

    def track_late_skip(): raise SkipNotImplemented("not today")
"""


@pytest.fixture
def every_kind(repo):
    repo.commit({"lib.py": "SIZE = 10", "benchmarks/s.py": EVERY_KIND})
    repo.commit({"lib.py": "SIZE = 20"})
    return repo


def test_spawned_workers_run_every_kind_and_give_the_same_verdicts(every_kind):
    spawn = ("--launch-method", "spawn", "--bench")
    checked = every_kind.stepwatch("check", *spawn, "timeraw|mem_list|Cached|skip", "--json", "-")
    rows = json.loads(checked.stdout)["results"]
    assert [row["status"] for row in rows].count("skipped") == 2
    assert {row["name"]: row["value"] > 0 for row in rows if row["status"] == "ok"} == {
        "s.timeraw_sum": True,
        "s.mem_list": True,
        "s.Cached.track_it(1, 'a')": True,
    }
    flags = ("--overtime", "20m", *spawn, r"\.time_|threads")
    done = every_kind.compare("HEAD~1", "HEAD", *flags)
    assert done.report["launch_method"] == "spawn"
    assert {name: row["verdict"] for name, row in done.rows.items()} == {
        "s.time_sum": "regressed",
        "s.Drained.time_pop": "unchanged",
        "s.Absent.time_it": "skipped",
        "s.track_threads": "unchanged",
    }
    assert done.rows["s.time_sum"]["causes"][0]["name"] == "sum"
    assert done.rows["s.track_threads"]["head"] == 1


def test_every_kind_of_benchmark_gets_its_verdict(every_kind):
    flags = ("--launch-method", "fork", "--overtime", "20m")
    done = every_kind.compare("HEAD~1", "HEAD", *flags)

    assert done.returncode == 1
    assert done.report["launch_method"] == "fork"
    worse = "track_size track_rate track_restated track_samples track_seeded time_sum timeraw_sum"
    expected = dict.fromkeys([*worse.split(), "mem_list", "peakmem_bytes"], "regressed")
    expected |= dict.fromkeys(["track_same", "track_error", "track_threads"], "unchanged")
    expected |= {"Drained.time_pop": "unchanged", "Cached.track_it(1, 'a')": "regressed"}
    skipped = ["Cached.track_it(2, 'a')", "Absent.time_it", "track_late_skip"]
    expected |= dict.fromkeys(skipped, "skipped")
    assert done.verdicts == {f"s.{name}": verdict for name, verdict in expected.items()}

    rows = done.rows
    assert (rows["s.track_size"]["ratio"], rows["s.track_size"]["interval"]) == (2, [2, 2])
    assert rows["s.track_rate"]["ratio"] == 0.5
    assert rows["s.track_same"]["ratio"] is None
    assert rows["s.track_same"]["pairs"] == 2
    assert rows["s.track_threads"]["head"] == 1
    assert rows["s.Cached.track_it(1, 'a')"]["head"] == 27
    assert rows["s.peakmem_bytes"]["head"] - rows["s.peakmem_bytes"]["base"] == pytest.approx(
        2e7, rel=0.1
    )
    assert not rows["s.track_restated"]["fails_gate"]
    assert rows["s.Absent.time_it"]["reason"] == "no GPU here"
    assert rows["s.time_sum"]["causes"][0]["name"] == "sum"
    assert done.report["results"][0]["verdict"] == "regressed"
    assert done.report["head"] == every_kind.git("rev-parse", "HEAD")


def test_uncommitted_work_is_measured_and_the_checkout_is_not_touched(repo):
    suite = """
        import importlib.util
        import lib
        def track_size(): return lib.SIZE
        def track_gone(): return int(importlib.util.find_spec("old") is not None)
    """
    repo.commit({"lib.py": "SIZE = 1", "old.py": "", "benchmarks/s.py": suite})
    repo.write({"lib.py": "SIZE = 5"})
    repo.git("stash")
    repo.git("checkout", "-b", "feature")
    repo.commit({"notes.txt": ""})
    repo.write({"lib.py": "SIZE = 2"})
    repo.git("add", "lib.py")
    repo.write({"lib.py": "from néw import SIZE", "néw.py": "SIZE = 3", "old.py": None})

    def everything():
        files = (p for p in repo.path.rglob("*") if p.is_file() and ".asv" not in p.parts)
        return {path: path.read_bytes() for path in files}

    before = everything()
    done = repo.compare(cwd=repo.path / "benchmarks")
    assert everything() == before
    assert done.report["base"] == repo.git("rev-parse", "main")
    assert done.report["uncommitted"]
    assert done.rows["s.track_size"]["head"] == 3
    assert done.rows["s.track_gone"]["head"] == 0

    repo.write({"néw.py": "SIZE = 1"})
    assert repo.compare("--bench", "size").returncode == 0


def test_after_a_rename_base_runs_its_own_benchmark(repo):
    suite = "from lib import {0}\ndef track_it(): return {0}()\ndef track_{0}(): return 1"
    repo.commit({"lib.py": "def old(): return 1", "benchmarks/s.py": suite.format("old")})
    repo.commit(
        {
            "lib.py": "def new(): return 2",
            "benchmarks/s.py": suite.format("new"),
            "environment.yml": "dependencies: [pytorch]",
        }
    )
    done = repo.compare("HEAD~1")

    assert done.verdicts == {"s.track_it": "regressed", "s.track_new": "no-baseline"}
    assert done.rows["s.track_it"]["base_suite"]
    assert "base ran its own version" in done.stdout
    assert "Removed from the suite, and not measured: s.track_old" in done.stdout
    assert "Edited in the suite: s.track_it" in done.stdout
    assert "environment.yml changed, and was not read for pins" in done.stdout


WORKLOAD = """
    import os
    import lib
    from stepwatch import workloads  # in this form, it makes no parent import torch
    Metric = workloads.Metric

    class Steps(workloads.Workload):
        metrics = (Metric("size", "", deterministic=True), Metric("steps", "", threshold=0))
        def setup(self): self.build()
        def build(self):
            self.steps = 0
            self.log("build")
        def warm_up(self): self.log("warm")
        def sample(self, wanted):
            self.steps += 1
            return {"size": lib.SIZE, "steps": self.steps}
        def teardown(self): self.log(f"end after {self.steps}")
        def log(self, event):
            with open(os.environ["LOG"], "a") as log:
                print(lib.SIZE, event, file=log)
"""


@pytest.mark.parametrize("flags", [[], ["--one-at-a-time"]])
def test_a_workload_is_driven_directly_and_both_sides_take_the_same_steps(repo, tmp_path, flags):
    repo.commit({"lib.py": "SIZE = 1", "benchmarks/s.py": WORKLOAD})
    repo.commit({"lib.py": "SIZE = 2"})
    log = repo.writing_to("LOG", tmp_path / "log")
    done = repo.compare("HEAD~1", *flags, **log)

    assert done.verdicts == {"s.Steps.track_size": "regressed", "s.Steps.track_steps": "unchanged"}
    assert done.rows["s.Steps.track_size"]["pairs"] == 2
    events = [line.split(" ", 1) for line in (tmp_path / "log").read_text().splitlines()]
    assert [e for side, e in events if side == "1"] == [e for side, e in events if side == "2"]
    alive = most_alive = 0
    for _, event in events:
        alive += (event == "build") - event.startswith("end")
        most_alive = max(most_alive, alive)
    assert most_alive == (1 if flags else 2)


def test_a_waiting_worker_is_frozen_and_sides_that_cannot_live_together_are_parted(repo, tmp_path):
    suite = """
        import fcntl, os, pathlib, time
        import psutil
        pids = pathlib.Path(os.environ["PIDS"])

        class Waits:
            def setup(self): (pids / str(os.getpid())).touch()
            def teardown(self): (pids / str(os.getpid())).unlink()
            def track_frozen(self):
                (other,) = {int(path.name) for path in pids.glob("[0-9]*")} - {os.getpid()}
                while psutil.Process(other).status() != "stopped":
                    time.sleep(0.01)
                return 1

        class Large:
            def setup(self):
                self.device = open(pids / "device", "w")
                try:
                    fcntl.flock(self.device, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except OSError:
                    raise MemoryError("CUDA out of memory")
            def track_size(self): return 1
    """
    (tmp_path / "pids").mkdir()
    repo.commit({"benchmarks/s.py": suite})
    done = repo.compare("HEAD", **repo.writing_to("PIDS", tmp_path / "pids"))
    assert list(done.verdicts.values()) == ["unchanged"] * 2
    assert done.rows["s.Waits.track_frozen"]["reason"] is None
    assert "one side at a time" in done.rows["s.Large.track_size"]["reason"]


def test_preloading_changes_neither_seeds_nor_settings_and_no_token_gets_through(repo):
    files = {
        "benchmarks/random.py": """
            import os
            import numpy.random
            def track_draw(): return numpy.random.random()
            track_draw.tolerance = 5
            def track_token(): return len(os.environ.get("GITHUB_TOKEN", ""))
        """,
        "benchmarks/settings.py": """
            import os, sys
            too_late = "scipy" in sys.modules
            os.environ["OPENBLAS_NUM_THREADS"] = "3"
            import scipy
            def track_too_late(): return int(too_late)
        """,
    }
    repo.commit(files)
    rows = repo.compare("HEAD", env={"GITHUB_TOKEN": "secret"}).rows
    low, high = rows["random.track_draw"]["difference_interval"]
    assert low < high
    assert rows["random.track_token"]["head"] == 0
    assert rows["settings.track_too_late"]["head"] == 0


@pytest.mark.parametrize("gates", [False, True])
def test_what_the_budget_cannot_decide_is_no_pass_and_fails_only_if_configured(repo, gates):
    suite = """
        import pathlib, os
        count = pathlib.Path(os.environ["ASV_ENV_DIR"], "count")
        def track_wobble():
            with count.open("a") as file:
                file.write("x")
                phase = file.tell() + ("/head/" in str(count))
            return 1 + phase % 2
    """
    repo.configure(stepwatch={"fail_on_inconclusive": gates})
    repo.commit({"benchmarks/s.py": suite})
    done = repo.compare("HEAD", "--budget", "8", "--threshold", "0.01%", prelude=BUDGET_OF_PAIRS)
    assert done.verdicts == {"s.track_wobble": "inconclusive"}
    assert done.returncode == (1 if gates else 2)
    assert "Raise --budget" in done.stdout


def test_parameters_go_by_name_and_a_class_may_say_what_is_better(repo):
    suite = """
        import random
        import lib
        class Score:
            better = "higher"
            params = [random.sample([[], [1], [1, 2]], 3)]
            timeout = "1m"
            def track_it(self, items): return lib.SIZE * (1 + len(items))
    """
    repo.commit({"lib.py": "SIZE = 2", "benchmarks/s.py": suite})
    repo.write({"lib.py": "SIZE = 1"})
    (row,) = repo.compare("--bench", "s.Score.track_it([])").rows.values()
    assert (row["verdict"], row["base"], row["head"]) == ("regressed", 2, 1)
