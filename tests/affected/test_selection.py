"""`compare --affected`, on real repositories."""

import os
import random
import re
import subprocess
import sys

import pytest

from tests.affected import generated
from tests.clocks import BUDGET_OF_PAIRS

LIBRARY = """
    import functools, pathlib, subprocess, sys
    SCALE = 2
    def plain(): return 1
    def scaled(): return SCALE
    def other(): return 3
    @functools.cache
    def cached(): return 4
    def rare(): return 5
    def often(step): return rare() if step == 10**6 else 6
    def table(): return int((pathlib.Path(__file__).parent / "README.md").read_text())
    def child():
        code = "import lazy; print(lazy.value())"
        return int(subprocess.check_output([sys.executable, "-c", code]))
    def built(): return 9
"""
SUITE = """
    import lib
    def track_plain(): return lib.plain()
    def track_scaled(): return lib.scaled()
    def track_cached(): return lib.cached()
    def track_cached_too(): return lib.cached()
    def track_rare(): return lib.often(1)
    def track_child(): return lib.child()
    class Saved:
        def setup_cache(self): return getattr(lib, "bui" + "lt")()
        def track_it(self, value): return value
"""
FILES = {
    "lib.py": LIBRARY,
    "lazy.py": "def value(): return 8",
    "README.md": "7",
    "docs/guide.md": "",
    "tests/test_lib.py": "",
    "benchmarks/s.py": SUITE,
}


def measured(done):
    assert done.report, done.stderr
    return {name.rpartition("track_")[2] for name, row in done.rows.items() if not row["untouched"]}


def edit(repo, path, old, new):
    file = repo.path / path
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_only_what_can_have_changed_is_measured(repo):
    repo.commit(FILES)
    everything = {"plain", "scaled", "cached", "cached_too", "rare", "child", "it"}
    for path, old, new, expected in [
        ("lib.py", "plain(): return 1", "plain(): return 1  # one\n", {"child"}),
        ("lib.py", "plain(): return 1", "plain(): return other()", {"plain", "child"}),
        ("lib.py", "return 4", "return 40", {"cached", "cached_too", "child"}),
        ("lib.py", "return 5", "return 50", {"rare", "child"}),
        ("lib.py", "return 9", "return 90", {"it", "child"}),
        ("lazy.py", "8", "80", {"child"}),
        ("tests/test_lib.py", "", "pass", {"child"}),
        ("lib.py", "SCALE = 2", "SCALE = 20", everything),
    ]:
        edit(repo, path, old, new)
        assert measured(repo.compare("HEAD", "--affected", "--no-explain")) == expected, new
        repo.git("checkout", ".")


def test_a_change_that_touches_nothing_passes_and_says_so_and_the_map_is_kept(repo, tmp_path):
    log = tmp_path / "calls"
    call = f"os.write(os.open({str(log)!r}, os.O_WRONLY | os.O_APPEND | os.O_CREAT), b'x')"
    suite = f"import os, lib\ndef track_it():\n    {call}\n    return lib.plain()"
    repo.configure(stepwatch={"affected": True, "writable": [str(log)]})
    repo.commit(FILES | {"benchmarks/s.py": suite})
    repo.commit({"docs/guide.md": "More"})
    done = repo.compare("HEAD~1", "HEAD")
    assert (done.returncode, done.verdicts) == (0, {"s.track_it": "skipped"})
    assert done.rows["s.track_it"]["untouched"]
    assert "The change touches no benchmark: 1 untouched" in done.stdout
    assert log.read_text() == "x"

    edit(repo, "lib.py", "return 3", "return 30")
    repo.commit()
    repo.commit({"docs/guide.md": "Still more"})
    assert measured(repo.compare("HEAD~1", "HEAD")) == set()
    assert log.read_text() == "x", "base has moved, but not in what the benchmark runs"

    edit(repo, "lib.py", "plain(): return 1", "plain(): return globals()['oth' + 'er']()")
    repo.commit()
    edit(repo, "lib.py", "return 30", "return 31")
    assert repo.compare("HEAD", "--no-explain").verdicts == {"s.track_it": "regressed"}

    for kept in (repo.path / ".asv").rglob("footprints/*.json"):
        kept.write_text('{"stages": [')
    assert measured(repo.compare("HEAD", "--no-explain")) == {"it"}
    assert measured(repo.compare("HEAD~3", "HEAD~2", "--no-affected")) == {"it"}


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"weights.bin": "1"}, "weights.bin"),
        ({"requirements.txt": "torch"}, "requirements.txt"),
        ({"setup.py": "pass"}, "setup.py"),
        ({"plugin.py": "pass"}, None),
        ({"README.md": "70"}, None),
        ({"benchmarks/s.py": "import lib\ndef track_it(): return lib.plain() + 0"}, None),
    ],
)
def test_in_doubt_it_measures(repo, change, said):
    repo.configure(stepwatch={"build": False})
    repo.commit(FILES | {"benchmarks/s.py": "import lib\ndef track_it(): return lib.plain()"})
    repo.write(change)
    done = repo.compare("HEAD", "--affected")
    assert measured(done) == {"it"}
    assert bool(said) == any(f"depend on {said}" in note for note in done.report["notes"])


def test_a_periodic_call_a_thread_a_compiler_and_a_skip_are_seen(repo):
    library = """
        import itertools, threading
        def checkpoint(): return 1
        def background(): return 2
        def kernel(): return 3
        def wanted(): return False
        HOOKS, STEPS = [checkpoint, background, kernel], itertools.count(1)
        def step():
            if next(STEPS) % 20 == 0: HOOKS[0]()
        def start(): t = threading.Thread(target=HOOKS[1]); t.start(); t.join()
        def jit(): return HOOKS[2].__code__.co_consts[-1]
    """
    suite = """
        import lib
        def time_step(): lib.step()
        def track_thread(): lib.start(); return 1
        def track_jit(): return lib.jit()
        def track_calm(): return 1
        class Off:
            def setup(self):
                if not lib.wanted(): raise NotImplementedError
            def track_off(self): return 1
    """
    repo.commit({"lib.py": library, "benchmarks/s.py": suite})
    edited = re.sub(r"return (\d)\b", r"return \g<1>0", library).replace("False", "True")
    repo.write({"lib.py": edited})
    done = repo.compare("HEAD", "--affected", "--threshold", "500%", "--no-explain")
    assert measured(done) == {"s.time_step", "thread", "jit", "off"}


def test_a_backward_pass_that_a_gpu_would_run_in_its_own_thread_is_seen(repo):
    library = """
        import _thread, queue, torch
        def factor(): return 2
        def on_autograds_thread(work):
            if not torch._C._is_multithreading_enabled(): return work()
            done = queue.SimpleQueue()
            _thread.start_new_thread(lambda: done.put(work()), ())
            return done.get()
        class Twice(torch.autograd.Function):
            @staticmethod
            def forward(context, x): return x * 2
            @staticmethod
            def backward(context, gradient):
                return gradient * on_autograds_thread(globals()["fac" + "tor"])
    """
    suite = """
        import torch, lib
        def track_gradient():
            x = torch.ones((), requires_grad=True)
            return torch.autograd.grad(lib.Twice.apply(x), x)[0].item()
    """
    repo.commit({"lib.py": library, "benchmarks/s.py": suite})
    edit(repo, "lib.py", "return 2", "return 3")
    assert measured(repo.compare("HEAD", "--affected", "--no-explain")) == {"gradient"}


def test_a_benchmark_that_skipped_is_learned_again_once_it_can_run(repo):
    suite = """
        import os, lib
        def setup():
            if "HAS_DATA" not in os.environ: raise NotImplementedError
        def track_it(): return lib.plain()
    """
    repo.commit(FILES | {"benchmarks/s.py": suite})
    edit(repo, "lib.py", "plain(): return 1", "plain(): return 2")
    assert measured(repo.compare("HEAD", "--affected")) == set()
    assert measured(repo.compare("HEAD", "--affected", env={"HAS_DATA": "1"})) == {"it"}


def test_the_map_is_kept_on_a_machine_with_gpus_until_they_change(repo, cards):
    repo.commit(FILES | {"benchmarks/s.py": "import lib\ndef track_it(): return lib.plain()"})
    repo.write({"docs/guide.md": "More"})
    visible = ({"CUDA_VISIBLE_DEVICES": index} | cards.variables for index in "001")
    said = [repo.compare("HEAD", "--affected", env=each).stderr for each in visible]
    assert ["Learning" in each for each in said] == [True, False, True]


def test_workloads_and_pytest_benchmarks_are_selected_too(repo):
    suite = """
        import torch, lib
        from stepwatch.workloads import Inference
        class Net(Inference):
            backend = "cpu"
            def make_model(self): return lib.Net()
            def make_inputs(self): return torch.ones(2, 4)
    """
    library = """
        import torch
        class Net(torch.nn.Linear):
            def __init__(self): super().__init__(4, 4)
            def forward(self, x): return super().forward(x) * 2
        def total(): return sum(range(100))
    """
    test = "import lib\ndef test_total(benchmark): assert benchmark(lib.total) == 4950"
    repo.configure(stepwatch={"pytest": ["perf"], "affected": True})
    repo.commit({"lib.py": library, "benchmarks/s.py": suite, "perf/test_a.py": test})
    edit(repo, "lib.py", "range(100)", "range(99)")
    done = repo.compare("HEAD", "--no-explain")
    assert {n: v for n, v in done.verdicts.items() if not done.rows[n]["untouched"]} == {
        "perf.test_a.test_total": "broken"
    }
    repo.git("checkout", ".")
    edit(repo, "lib.py", "* 2", "* 3")
    done = repo.compare("HEAD", "--no-explain", "--bench", "output$|total")
    assert done.verdicts == {"s.Net.track_output": "regressed", "perf.test_a.test_total": "skipped"}


def values(repo):
    """Every benchmark, run without stepwatch, each in a process of its own."""
    command = [sys.executable, "-B", "-c", generated.RUN_ALL]
    lines = subprocess.check_output(command, cwd=repo.path, text=True).splitlines()
    return dict(line.split(" ", 1) for line in lines)


@pytest.mark.parametrize("seed", range(int(os.environ.get("SELECTION_SEEDS", "2"))))
def test_no_random_edit_changes_a_benchmark_that_is_left_out(repo, seed):
    rng = random.Random(seed)
    files = generated.project(rng)
    repo.commit(files)
    before, left_out, changed = values(repo), 0, 0
    for kind in rng.sample(generated.EDITS, len(generated.EDITS)):
        files |= (edits := kind(files, rng))
        repo.commit(edits)
        after = values(repo)
        rows = repo.compare("HEAD~1", "HEAD", "--affected", "--no-explain").rows
        untouched = {name for name, row in rows.items() if row["untouched"]}
        different = {name for name in after if after[name] != before[name]}
        assert set(rows) == set(after)
        assert not untouched & different, (kind.__name__, edits)
        before, left_out, changed = after, left_out + len(untouched), changed + len(different)
    assert left_out > 5
    assert changed > 5


def test_find_tries_first_the_commit_that_edits_what_the_benchmark_runs(repo):
    suite = "import lib\ndef track_it(): return lib.plain()\ntrack_it.deterministic = True"
    commits = [repo.commit({"lib.py": LIBRARY, "benchmarks/s.py": suite})]
    for n in range(16):
        old, new = ("return 1\n", "return 2\n") if n == 2 else ("return 3", "return 3 + 1")
        edit(repo, "lib.py", old, new)
        commits.append(repo.commit())
    done = repo.find(f"{commits[0]}..HEAD", "--no-explain")
    assert done.report["commits"] == [commits[3]]
    assert set(re.findall(r"Measuring (\w+)", done.stderr)) == {commits[2][:8], commits[3][:8]}


def test_what_was_learned_in_a_hurry_leaves_nothing_out(repo):
    library = (
        "import itertools, time\nCALLS = itertools.count()\ndef late(): time.sleep({})\n"
        "TABLE = dict.fromkeys(range(15, 1000), late)\n"
        "def step():\n    time.sleep(0.02)\n    TABLE.get(next(CALLS), int)()\n"
    )
    others = "".join(f"def track_{n}(): return 1\n" for n in range(16))
    suite = {"benchmarks/s.py": f"import lib\ndef time_step(): lib.step()\n{others}"}
    repo.commit({"lib.py": library.format(0), **suite})
    repo.write({"lib.py": library.format(0.0)})
    hurried = repo.compare("HEAD", "--budget", "6", "--no-explain", prelude=BUDGET_OF_PAIRS)
    assert "Learning" in hurried.stderr
    done = repo.compare("HEAD", "--affected", "--threshold", "50%", "--no-explain")
    assert [name for name, row in done.rows.items() if not row["untouched"]] == ["s.time_step"]
