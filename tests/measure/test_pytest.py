"""pytest benchmarks as part of the suite."""

import json
import shutil
import sys
from pathlib import PurePosixPath

import pytest

import stepwatch
from stepwatch.config.project import load_config
from stepwatch.config.pytest_paths import PytestPaths
from stepwatch.environments.script_suite import ScriptRequest, script_config
from stepwatch.errors import UserError
from stepwatch.github.path_filter import gate_edits

KIT = """
    import time
    def work(scale=1):
        time.sleep(0.002 * scale)
        return {}
"""
CONFTEST = """
    import pytest
    def pytest_addoption(parser): parser.addoption("--size", type=int)
    @pytest.fixture(scope="session")
    def size(request): return request.config.getoption("--size")
    @pytest.fixture
    def timed(benchmark): return lambda function: benchmark(function)
"""
KINDS = """
    import gc, pathlib, threading, time, unittest
    import pytest
    from kit import work

    state = threading.local()

    @pytest.mark.parametrize("scale", [1, 20], ids=["a.b (c)", "large"])
    def test_sized(benchmark, scale, size, tmp_path):
        assert size == 3 and pathlib.Path("kit/__init__.py").exists()
        pathlib.Path(__file__).with_name("written").touch()
        assert benchmark(work, scale=scale) == 1
        benchmark.extra_info["rate"] = 1 / benchmark.stats.stats.mean / benchmark.stats["rounds"]

    class TestInside:
        @pytest.mark.benchmark(disable_gc=True)
        def test_context(self, benchmark, monkeypatch):
            monkeypatch.setattr(state, "on", True, raising=False)
            assert benchmark(lambda: state.on and not gc.isenabled())

    def test_pedantic(benchmark):
        made = []
        def setup():
            time.sleep(0.2)
            return (made,), {}
        benchmark.pedantic(lambda into: into.append(1), setup=setup, rounds=2, warmup_rounds=1)
        assert len(made) == 3

    @pytest.mark.benchmark
    def test_marked(size): time.sleep(0.01 * size)

    @pytest.mark.benchmark
    class Old(unittest.TestCase):
        def test_case(self): self.assertEqual(work(), 1)

    def test_wrong(benchmark): assert benchmark(work) == 2
    def test_raises(codspeed_benchmark): codspeed_benchmark(lambda: 1 / 0)
    def test_unknown_fixture(benchmark, absent): pass
    def test_async(benchmark):
        async def later(): pass
        benchmark(later)

    @pytest.mark.skipif(True, reason="no card")
    def test_skipped(benchmark): pass
    @pytest.mark.xfail(reason="known")
    def test_expected(benchmark): benchmark(lambda: 1 / 0)
    def test_unused(benchmark): pass
    def test_unit(): raise SystemExit
"""


@pytest.fixture
def no_plugins(monkeypatch):
    """Loading the installed ones takes most of a worker's time."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")


def with_tests(repo, files, *entries):
    """A repository with no asv suite."""
    shutil.rmtree(repo.path / "benchmarks")
    repo.configure(
        stepwatch={"pytest": entries or ["tests"], "threshold": "50%", "precision": "50%"}
    )
    return repo.commit({"kit/__init__.py": KIT.format(1), **files})


def check(repo):
    done = repo.stepwatch("check", "--json", "-")
    assert done.stdout, done.stderr
    return {row["name"].removeprefix("tests."): row for row in json.loads(done.stdout)["results"]}


def test_check_runs_each_kind_of_test_as_pytest_would(repo):
    files = {
        "pytest.ini": "[pytest]\naddopts = --strict-markers -m 'not benchmark'",
        "conftest.py": CONFTEST,
        "tests/test_kinds.py": KINDS,
        "tests/more/test_kinds.py": "def test_indirect(timed): timed(int)",
        "tests/test_rotten.py": "import gone\ndef test_it(benchmark): pass",
        "tests/test_absent.py": "import pytest; pytest.importorskip('gone')  # a benchmark",
        "tests/test_unit.py": "import gone",
    }
    with_tests(repo, files, "tests", "--size=3")
    rows = check(repo)
    said = {name.removeprefix("test_kinds."): (r["status"], r["error"]) for name, r in rows.items()}
    ok = ("ok", None)
    assert said == {
        "test_sized('a.b (c)')": ok,
        "test_sized('large')": ok,
        "TestInside.test_context": ok,
        "test_pedantic": ok,
        "test_marked": ok,
        "Old.test_case": ok,
        "more.test_kinds.test_indirect": ok,
        "test_wrong": ("failed", "AssertionError: assert 1 == 2"),
        "test_raises": ("failed", "ZeroDivisionError: division by zero"),
        "test_unknown_fixture": ("failed", said["test_unknown_fixture"][1]),
        "test_async": ("failed", said["test_async"][1]),
        "test_skipped": ("skipped", "no card"),
        "test_expected": ("skipped", "it is expected to fail: known"),
        "test_unused": ("skipped", "the test passes without a call of `benchmark` that returns"),
        "test_rotten": (
            "failed",
            "cannot be imported: ModuleNotFoundError: No module named 'gone'",
        ),
        "test_absent": ("skipped", said["test_absent"][1]),
    }
    assert "no fixture 'absent'" in said["test_unknown_fixture"][1]
    assert "asyncio.run" in said["test_async"][1]
    assert "assert benchmark(work) == 2" in rows["test_kinds.test_wrong"]["output"]
    assert rows["test_kinds.test_sized('large')"]["value"] >= 0.04
    assert rows["test_kinds.test_marked"]["value"] >= 0.03
    assert rows["test_kinds.test_pedantic"]["value"] < 0.1  # its set-up is not timed
    assert repo.git("status", "--short", "--ignored") == "!! .asv/"


def test_they_are_compared_bisected_and_recorded_with_the_working_trees_tests(repo, no_plugins):
    tests = """
        import pathlib
        from .. import work
        from .sizes import SCALE

        def test_work(benchmark):
            benchmark(work, SCALE)

        def test_once(benchmark):
            jobs = [1]
            benchmark.pedantic(lambda: work(jobs.pop()))

        def test_answer(benchmark):
            answer = pathlib.Path(__file__).parents[2] / "answer.txt"
            assert benchmark(work) == int(answer.read_text())
    """
    first = with_tests(repo, {"answer.txt": "1"}, "kit")
    slow = repo.commit({"kit/__init__.py": KIT.format(1).replace("0.002", "0.02")})
    package = {"__init__.py": "", "sizes.py": "SCALE = 1", "test_speed.py": tests}
    repo.commit({f"kit/tests/{name}": text for name, text in package.items()} | {"answer.txt": "2"})
    name = "kit.tests.test_speed.test_{}".format

    done = repo.compare(first, "HEAD")
    assert done.verdicts == {
        name("work"): "regressed",
        name("once"): "regressed",
        name("answer"): "broken",
    }
    assert done.rows[name("answer")]["reason"] == "AssertionError: assert 1 == 2"
    for cause in (done.rows[name(test)]["causes"][0] for test in ("work", "once")):
        assert (cause["name"], cause["file"]) == ("time.sleep", "kit/__init__.py")
    assert "The suite differs" in done.report["notes"][0]

    found = repo.find(f"{first}..HEAD", "--bench", "test_work")
    assert slow in json.dumps(found.report["culprits"]), found.stdout

    flags = ("--bench", "test_work", "--budget", "60s")
    recorded = repo.stepwatch("run", "HEAD^!", *flags)
    rows = stepwatch.load_history(repo=repo.path)
    assert {(r["name"], r["unit"]) for r in rows} == {(name("work"), "seconds")}, recorded.stderr
    assert max(row["value"] for row in rows) >= 0.02


def test_base_falls_back_on_its_own_test_and_the_asv_suite_runs_too(repo, no_plugins):
    test = "import kit\ndef test_work(benchmark): benchmark(kit.work)"
    with_tests(repo, {"tests/test_it.py": test})
    repo.commit({"benchmarks/__init__.py": "def track_one(): return 1"})
    renamed = KIT.format(1).replace("work", "labour").replace("0.002", "0.02")
    repo.write({"kit/__init__.py": renamed, "tests/test_it.py": test.replace(".work", ".labour")})
    done = repo.compare("--no-explain")
    assert done.verdicts == {"tests.test_it.test_work": "regressed", "track_one": "unchanged"}
    assert done.rows["tests.test_it.test_work"]["base_suite"]
    assert "Edited in the suite: tests.test_it.test_work." in done.report["notes"]


@pytest.mark.parametrize(
    ("files", "entries", "message"),
    [
        ({"conftest.py": "import gone"}, [], "ModuleNotFoundError: No module named 'gone'"),
        ({"conftest.py": "def pytest_sessionstart(): 1 / 0"}, [], "ZeroDivisionError"),
        ({}, ["--nonsense"], "unrecognized arguments: --nonsense"),
    ],
)
def test_what_stops_pytest_itself_is_named(repo, files, entries, message):
    with_tests(repo, {"tests/test_it.py": "def test_it(benchmark): 0", **files}, "tests", *entries)
    assert message in check(repo)["test_it"]["error"]


def test_a_script_is_measured_without_them(repo):
    with_tests(repo, {"train.py": ""})
    assert script_config(ScriptRequest("train.py"), repo.path).settings.pytest == ()


def test_a_path_without_tests_is_an_error(repo):
    with_tests(repo, {}, "tests/perf")
    done = repo.stepwatch("check")
    assert (done.returncode, "lists 'tests/perf', but" in done.stderr) == (2, True)


@pytest.mark.parametrize("entry", ["../tests", "/tests", "tests/test_a.py::test_b", "--runslow"])
def test_an_entry_that_is_no_path_in_the_repository_is_refused(repo, entry):
    repo.configure(stepwatch={"pytest": [entry]})
    with pytest.raises(UserError, match='"pytest"'):
        load_config(repo.path)


@pytest.mark.parametrize(
    ("listed", "file", "shared"),
    [
        ("tests/perf", "tests/perf/helpers/sizes.py", True),
        ("tests/perf", "conftest.py", True),
        ("tests/perf", "docs/conftest.py", False),
        ("tests/test_a.py", "tests/data.json", True),
        ("speed.py", "speed.py", True),
        ("speed.py", "model.py", False),
        (".", "model.py", False),
        ("kit", "kit/model.py", False),
        ("kit", "kit/benchmark_utils.py", False),
        ("kit", "kit/model_test.py", True),
    ],
)
def test_the_code_under_test_is_never_shared_between_the_sides(listed, file, shared):
    assert PytestPaths.read([listed]).belongs_to_suite(PurePosixPath(file)) == shared


def test_a_pull_request_that_edits_them_edits_its_gate(repo):
    repo.configure(stepwatch={"pytest": ["tests/perf"]})
    changed = ["tests/perf/test_a.py", "kit/model.py", "pyproject.toml"]
    assert gate_edits(load_config(repo.path), repo.path, changed) == changed[:1]


def test_a_periodic_cost_is_profiled_within_the_rounds_that_a_test_allows(repo, no_plugins):
    kit = (
        "import itertools, time\nCALLS = itertools.count()\ndef work(job):\n"
        "    time.sleep({1} if next(CALLS) % 5 == 0 else {0})\n"
    )
    test = (
        "import kit\ndef test_once(benchmark):\n    jobs = [1]\n"
        "    benchmark.pedantic(lambda: kit.work(jobs.pop()))\n"
    )
    with_tests(repo, {"kit/__init__.py": kit.format(0.001, 0.001), "tests/test_speed.py": test})
    repo.write({"kit/__init__.py": kit.format(0.008, 0.08)})
    (row,) = repo.compare("HEAD").rows.values()
    assert "the mean of a long run" in row["reason"]
    assert row["causes"][0]["line"] == 4


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
@pytest.mark.parametrize("conftest", ["", "def pytest_sessionfinish(): pass"])
def test_a_modules_tests_share_its_collection_but_no_fixture(repo, tmp_path, no_plugins, conftest):
    log = tmp_path / "events"
    tests = f"""
        import os, pytest
        COLLECTOR = os.getpid()
        def note(event): print(event, COLLECTOR, os.getpid(), file=open({str(log)!r}, "a"))
        @pytest.fixture(scope="session")
        def model():
            note("made")
            yield []
            note("ended")
        @pytest.mark.parametrize("case", [0, 1])
        def test_it(benchmark, model, case):
            model.append(case)
            assert benchmark(set, model) == {{case}} and os.path.exists("kit")
    """
    with_tests(repo, {"tests/test_shared.py": tests, "tests/conftest.py": conftest})
    repo.may_write(log)
    prelude = "from stepwatch.measure.sampling import pool; pool._SLOW_IMPORT_S = 0"
    assert repo.stepwatch("check", prelude=prelude).returncode == 0
    events, collectors, runners = zip(*map(str.split, log.read_text().splitlines()), strict=True)
    assert events == ("made", "ended") * 2
    assert (len(set(collectors)), len(set(runners))) == (2 if conftest else 1, 2)
