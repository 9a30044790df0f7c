"""`compare --affected`, on real repositories."""

import json
import os
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from stepwatch.measure.sampling.policy import COSTLY_S
from tests.affected import generated
from tests.environments.test_overlay import make_venv
from tests.lacking import lacking

LIBRARY = """
    def plain(): return 1
    def other(): return 3
    def table(): return open("README.md").read()
"""
FILES = {"lib.py": LIBRARY, "README.md": "7", "docs/guide.md": "", "tests/test_lib.py": ""}
LATE = "def value(step=0):\n    if step == 10**6:\n        {}\n    return 1"
WAYS = {  # each is a module, with a benchmark that calls its `value`
    "plain": "def value(): return 1\ndef unused(): return 2",
    "imports": LATE.format("import between"),
    "names": LATE.format("load('pkg.far.Model')"),
    "configured": LATE.format("load('conf/model.yaml')"),
    "computes": LATE.format("__import__(step)"),
    "reads": LATE.format("open(f'{step}.rst')"),
    "looks": "import os\ndef value(): return 1 + os.path.exists(__file__[:-8] + 'NOT' + 'ICE')",
    "starts": "import os\ndef value(): return 1 + os.system('true')",
}


def measured(done):
    assert done.report, done.stderr
    return {name.rpartition("track_")[2] for name, row in done.rows.items() if not row["untouched"]}


def edit(repo, path, old, new):
    file = repo.path / path
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_a_change_reaches_whoever_uses_or_names_its_file(repo):
    suite = "import {0}\ndef track_{0}(): return {0}.value()"
    saved = """
        class Saved:
            def setup_cache(self):
                import plain
                return plain.value()
            def track_saved(self, value): return value
    """
    repo.commit(
        FILES
        | {f"{name}.py": code for name, code in WAYS.items()}
        | {f"benchmarks/of_{name}.py": suite.format(name) for name in WAYS}
        | {"benchmarks/of_cache.py": saved, "conf/model.yaml": "_target_: pkg.far.Model"}
        | {"between.py": "from pkg import far", "pkg/far.py": "", "docs/table.rst": ""}
    )
    for change, expected in [
        ({"plain.py": WAYS["plain"].replace("2", "3")}, {"plain", "saved", "computes"}),
        ({"pkg/far.py": "pass"}, {"imports", "names", "configured", "computes"}),
        ({"lib.py": "pass"}, {"computes"}),
        ({"docs/table.rst": "More"}, {"reads"}),
        ({"NOTICE": ""}, {"looks"}),
        ({"tests/test_lib.py": "pass", "docs/guide.md": "More"}, set()),
    ]:
        repo.write(change)
        done = repo.compare("HEAD", "--affected", "--no-explain")
        assert measured(done) == expected | {"starts"}, change
        repo.git("stash", "--include-untracked")


def test_an_error_that_only_compiling_finds_breaks_those_that_import_the_file(repo):
    repo.commit(FILES | {"benchmarks/s.py": "def track_it(): import lib; return lib.plain()"})
    edit(repo, "lib.py", "return 3", "continue")
    assert repo.compare("HEAD", "--affected").verdicts == {"s.track_it": "broken"}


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

    repo.commit({"tests/test_lib.py": "pass"})
    repo.commit({"docs/guide.md": "Still more"})
    assert measured(repo.compare("HEAD~1", "HEAD")) == set()
    assert log.read_text() == "x", "base has moved, but not in what the benchmark runs"

    edit(repo, "lib.py", "plain(): return 1", "plain(): return globals()['oth' + 'er']()")
    repo.commit()
    edit(repo, "lib.py", "return 3", "return 31")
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


def ran(repo):
    """The functions of lib.py that the kept footprints hold."""
    (kept,) = (repo.path / ".asv").rglob("footprints/*.json")
    stages = json.loads(kept.read_text())["stages"]
    return {name for s in stages for path, name in s.get("functions", ()) if path == "lib.py"}


def test_a_second_call_a_thread_and_a_compiler_are_seen(repo):
    library = """
        import itertools, threading
        def again(): return 1
        def background(): return 2
        def kernel(): return 3
        def unused(): return 4
        HOOKS, STEPS = [again, background, kernel], itertools.count()
        def step():
            if next(STEPS): HOOKS[0]()
        def start(): t = threading.Thread(target=HOOKS[1]); t.start(); t.join()
        def jit(): return HOOKS[2].__code__.co_consts[-1]
    """
    suite = """
        import lib
        def time_step(): lib.step()
        def track_thread(): lib.start(); return 1
        def track_jit(): return lib.jit()
    """
    repo.commit({"lib.py": library, "benchmarks/s.py": suite})
    repo.write({"README.md": ""})
    assert measured(repo.compare("HEAD", "--affected")) == set()
    assert ran(repo) == {"step", "again", "start", "background", "jit", "kernel"}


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
    repo.write({"README.md": ""})
    repo.compare("HEAD", "--affected")
    assert "factor" in ran(repo)


def test_a_footprint_leaves_nothing_out_once_a_variable_has_changed(repo):
    suite = "import os\ndef track_it(): return len(open(os.environ['TABLE']).read())"
    suite = suite.replace("open(", "open(os.path.dirname(lib.__file__) + ")
    repo.commit(FILES | {"benchmarks/s.py": f"import lib\n{suite}"})
    repo.write({"docs/guide.md": "More"})
    for table, job, expected, learns in [
        ("/README.md", "1", set(), True),
        ("/README.md", "2", set(), False),
        ("/docs/guide.md", "3", {"it"}, True),
    ]:
        variables = {"TABLE": table, "GITHUB_RUN_ID": job}
        done = repo.compare("HEAD", "--affected", "--no-explain", env=variables)
        assert (measured(done), "Learning" in done.stderr) == (expected, learns)


def test_a_stale_footprint_serves_for_a_benchmark_that_is_measured_anyway(repo):
    repo.commit(FILES | {"benchmarks/s.py": "import lib\ndef track_it(): return lib.plain()"})
    said = []
    constants = ({"lib.py": f"{LIBRARY}    A = {value}"} for value in (1, 2))
    for change in [*constants, {"docs/guide.md": "8"}]:
        repo.commit(change)
        said.append(repo.compare("HEAD~1", "HEAD", "--affected").stderr)
    assert ["Learning" in each for each in said] == [True, False, True]


def test_cases_that_the_imports_make_it_measure_are_not_all_traced_until_that_matters(repo):
    suite = """
        import time, lib
        def track_it(name):
            time.sleep(0.25)
            return 1 + len(open(lib.FOLDER + name + "/a.m" + "d").read())
        track_it.params = ["plain", "other"]
    """
    library = f"{LIBRARY}    FOLDER = __file__[:-6] + 'docs/'"
    files = {"lib.py": library, "docs/plain/a.md": "", "docs/other/a.md": ""}
    repo.commit(files | {"benchmarks/s.py": suite})

    def measured_and_read():
        done = repo.compare("HEAD", "--affected", "--no-explain")
        (kept,) = (repo.path / ".asv").rglob("footprints/*.json")
        stages = json.loads(kept.read_text())["stages"]
        return measured(done), {path for stage in stages for path in stage.get("read", ())}

    edit(repo, "lib.py", "return 3", "return 4")
    cases, read = measured_and_read()
    assert cases == {"it('plain')", "it('other')"} and "docs/other/a.md" not in read
    repo.write({"lib.py": library, "docs/other/a.md": "More"})
    cases, read = measured_and_read()
    assert cases == {"it('other')"} and "docs/other/a.md" in read


def test_the_map_is_kept_on_a_machine_with_gpus_until_they_change(repo, cards):
    repo.commit(FILES | {"benchmarks/s.py": "import lib\ndef track_it(): return lib.plain()"})
    repo.write({"docs/guide.md": "More"})
    visible = ({"CUDA_VISIBLE_DEVICES": index} | cards.variables for index in "001")
    said = [repo.compare("HEAD", "--affected", env=each).stderr for each in visible]
    assert ["Learning" in each for each in said] == [True, False, True]


def test_a_slow_import_is_not_traced_where_that_could_leave_nothing_out(repo, tmp_path):
    log = repo.may_write(tmp_path / "log")
    suite = f"""
        import os, time, lib
        open({str(log)!r}, "a").write(f"{{hasattr(os.stat, '__wrapped__')}} ")  # a tracer wraps it
        time.sleep({COSTLY_S} if os.path.getsize({str(log)!r}) < 13 else 0)
        def track_plain(): return lib.plain()
    """
    repo.commit(FILES | {"benchmarks/s.py": suite, "far.py": ""})
    repo.write({"lib.py": LIBRARY.replace("3", "4")})
    assert measured(repo.compare("HEAD", "--affected", "--writable", log)) == {"plain"}
    assert "True" not in log.read_text()
    log.write_text("")
    repo.write({"lib.py": LIBRARY, "far.py": "pass"})
    assert measured(repo.compare("HEAD", "--affected", "--writable", log)) == set()
    assert "True" in log.read_text()


def test_a_compiled_library_in_the_repositorys_environment_is_no_build(repo):
    _, site = make_venv(repo.path / ".venv", borrow=False)
    shutil.copytree(Path(msgspec.__file__).parent, site / "msgspec")
    suite = {"benchmarks/s.py": "import msgspec\ndef track_it(): return 1"}
    repo.commit(suite | {"tools/plot.py": "", ".gitignore": ".asv\n.venv"})
    repo.write({"tools/plot.py": "pass"})
    assert measured(repo.compare("HEAD", "--affected")) == set()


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
    """
    test = "import sums\ndef test_total(benchmark): assert benchmark(sums.total) == 4950"
    repo.write({"sums.py": "def total(): return sum(range(100))"})
    repo.configure(stepwatch={"pytest": ["perf"], "affected": True})
    repo.commit({"lib.py": library, "benchmarks/s.py": suite, "perf/test_a.py": test})
    edit(repo, "sums.py", "range(100)", "range(99)")
    done = repo.compare("HEAD", "--no-explain")
    assert {n: v for n, v in done.verdicts.items() if not done.rows[n]["untouched"]} == {
        "perf.test_a.test_total": "broken"
    }
    repo.git("checkout", ".")
    edit(repo, "lib.py", "* 2", "* 3")
    done = repo.compare("HEAD", "--no-explain", "--bench", "track_output$|total")
    assert done.verdicts == {"s.Net.track_output": "regressed", "perf.test_a.test_total": "skipped"}


def test_pytest_benchmarks_are_left_out_while_the_plugin_of_that_name_is_active(repo):
    plugin = Path(__file__).parents[2] / ".extra/pytest-benchmark"
    if not plugin.exists():
        lacking("pytest-benchmark, which .ci/run installs")
    repo.configure(stepwatch={"pytest": ["perf"]})
    test = """
        import lib
        def test_plain(benchmark, pytestconfig):
            assert pytestconfig.pluginmanager.has_plugin("benchmark")
            benchmark(lib.plain)
    """
    repo.commit(FILES | {"perf/test_a.py": test, "apart.py": ""})
    repo.write({"apart.py": "pass", "docs/guide.md": "More"})
    assert (
        measured(repo.compare("HEAD", "--affected", env={"ASV_PYTHONPATH": str(plugin)})) == set()
    )
    assert ran(repo) == {"plain"}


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


def test_code_that_starts_late_is_measured(repo):
    library = """
        import itertools
        CALLS = itertools.count()
        def late(): return sum(range(500))
        HOOKS = [late]
        def step():
            if next(CALLS) > 100: HOOKS[0]()
    """
    repo.commit({"lib.py": library, "benchmarks/s.py": "import lib\ndef time_step(): lib.step()"})
    edit(repo, "lib.py", "500", "5000")
    done = repo.compare("HEAD", "--affected", "--no-explain")
    assert done.verdicts == {"s.time_step": "regressed"}


COUNTS_TRACES = """
from stepwatch.affected import learning
learning.QUICK_S, real = 60, learning._ModuleTracing._trace
learning._ModuleTracing._trace = lambda *given: print("traced!") or real(*given)
"""


@pytest.mark.parametrize(("flags", "traced"), [((), 16), (("--affected",), 20)])
def test_quick_benchmarks_are_all_traced_only_to_leave_some_out(repo, flags, traced):
    each = "def track_{0}(): return 1\ntrack_{0}.deterministic = True"
    repo.commit({"lib.py": LIBRARY, "benchmarks/s.py": "\n".join(map(each.format, range(20)))})
    edit(repo, "lib.py", "return 3", "return 4")
    assert repo.compare(*flags, prelude=COUNTS_TRACES).stdout.count("traced!") == traced
