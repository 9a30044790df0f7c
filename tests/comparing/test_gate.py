"""Nothing but the two sides decides a verdict, and head does not get to choose its own limits."""

import dataclasses
import os
import signal
import subprocess
import sys
import time

import pytest

from stepwatch.measure.worker.parameters import spellings
from tests.waiting import wait_until

COSTS = """
    import lib
    def track_a(): return lib.COST
    def track_b(): return lib.COST
    def track_c(): return lib.COST
    def track_d(): return lib.COST
    def track_e(): return lib.COST
    def track_f(): return lib.COST
    for each in [value for name, value in globals().items() if name.startswith("track_")]:
        each.deterministic = True
    del each
"""
LOOSENED = """
    track_a.threshold = "500%"
    track_b.report_only = True
    track_c.tolerance = 1000
    track_d.better = "higher"
    track_e.derived_from = "track_a"
"""
WAITS = """
    import os, pathlib, time, lib
    def track_a(): return lib.COST
    def track_waits():
        signs = pathlib.Path(os.environ["SIGNS"])
        (signs / "began").touch()
        while not (signs / "go").exists():
            time.sleep(0.01)
        return 1
    track_a.deterministic = True
"""
CASES = """
    import pytest, lib
    @pytest.mark.parametrize("preset", lib.PRESETS)
    def test_it(benchmark, preset):
        ticks.append(0)
        benchmark(lambda: ticks.append(ticks.pop() + preset["cost"]))
    ticks = []
    test_it = pytest.mark.benchmark(timer=lambda: ticks[-1])(test_it)
"""


def test_head_cannot_loosen_its_own_limits(repo):
    repo.commit({"benchmarks/s.py": COSTS, "lib.py": "COST = 100"})
    repo.configure(stepwatch={"rules": [{"match": "track_f", "report_only": True}]})
    repo.commit({"benchmarks/s.py": COSTS + LOOSENED, "lib.py": "COST = 200"})
    done = repo.compare("HEAD~1", "--no-explain")
    assert [row["fails_gate"] for row in done.rows.values()] == [True] * 6
    assert "Head loosens their limits" in done.stdout


def test_neither_another_unit_nor_the_suites_data_loosens_a_limit(repo):
    reads = """
    import pathlib
    track_b.threshold = pathlib.Path(__file__).with_name("limit").read_text().strip()
    """
    repo.commit({"benchmarks/s.py": COSTS + reads, "benchmarks/limit": "2%", "lib.py": "COST = 1"})
    repo.commit({"benchmarks/limit": "500%", "lib.py": "COST = 2"})
    assert repo.compare("HEAD~1", "--bench", "track_b", "--no-explain").returncode == 1
    repo.commit({"benchmarks/s.py": COSTS + "    track_a.unit, track_a.threshold = 'MB', '500%'"})
    assert repo.compare("HEAD~2", "--bench", "track_a", "--no-explain").returncode == 1


def test_a_derived_benchmark_that_only_head_breaks_fails_the_gate(repo):
    suite = (
        COSTS + "    def track_rate(): return 1 / lib.SIZE\n    track_rate.derived_from = 'track_a'"
    )
    repo.commit({"benchmarks/s.py": suite, "lib.py": "COST = SIZE = 1"})
    repo.write({"lib.py": "COST, SIZE = 1, 0"})
    done = repo.compare("--bench", "track_a|rate")
    assert done.returncode == 1 and "ZeroDivisionError" in done.stdout


def test_bases_error_does_not_excuse_heads_crash(repo):
    suite = "import lib\ndef track_a(): return 1\ndef track_b(): return lib.run()"
    repo.commit({"benchmarks/s.py": suite, "lib.py": "def run(): raise ValueError"})
    assert repo.compare().returncode == 0
    repo.write({"lib.py": "import os\ndef run(): os.kill(os.getpid(), 9)"})
    assert repo.compare().returncode == 2


def test_a_first_suite_may_have_a_benchmark_of_new_code(repo):
    repo.commit({"benchmarks/__init__.py": None, "old.py": "COST = 1"})
    suite = {
        f"benchmarks/{n}_s.py": f"import {n}\ndef track_it(): return 1" for n in ("old", "new")
    }
    repo.write(suite | {"benchmarks/__init__.py": "", "new.py": ""})
    done = repo.compare()
    assert (done.returncode, done.verdicts["new_s.track_it"]) == (0, "no-baseline")


def test_a_new_name_does_not_escape_bases_threshold(repo):
    repo.commit({"benchmarks/s.py": COSTS, "lib.py": "COST = 100"})
    repo.configure(stepwatch={"threshold": "500%"})
    repo.commit({"benchmarks/s.py": COSTS.replace("track_a", "track_z"), "lib.py": "COST = 200"})
    assert repo.compare("HEAD~1", "--bench", "track_z", "--no-explain").returncode == 1


def test_a_flag_an_uncommitted_setting_and_that_of_a_later_commit_do_apply(repo):
    repo.commit({"benchmarks/s.py": COSTS, "lib.py": "COST = 100"})
    repo.commit({"lib.py": "COST = 110"})
    repo.configure(stepwatch={"threshold": "50%"})
    one = ("--bench", "track_a", "--no-explain")
    assert repo.compare("HEAD~1", *one).returncode == 0
    repo.commit()
    assert repo.compare("HEAD~2", *one).returncode == 1
    assert repo.compare("HEAD~2", *one, "--threshold", "20%").returncode == 0
    assert repo.compare("HEAD~2", "HEAD~1", *one).returncode == 0


def test_a_benchmark_that_head_takes_out_of_the_settings_is_named(repo):
    test = "def test_it(benchmark): pytest.skip()\nimport pytest"
    repo.configure(stepwatch={"pytest": ["tests/test_old.py"]})
    repo.commit({"benchmarks/s.py": "def track_a(): return 1", "tests/test_old.py": test})
    repo.configure()
    assert "test_old.test_it" in repo.compare().report["notes"][-1]


def test_head_cannot_loosen_its_gate_from_outside_the_suites_code(repo):
    suite = "import lib\ndef track_a(): return lib.COST\ntrack_a.threshold = lib.LIMIT"
    test = "def test_it(benchmark): pytest.skip()\nimport pytest"
    repo.configure(stepwatch={"pytest": ["tests"]})
    files = {"benchmarks/s.py": suite, "tests/test_it.py": test}
    repo.commit(files | {"lib.py": "COST, LIMIT = 100, '2%'"})
    deselects = "[pytest]\naddopts = -k other"
    repo.commit({"lib.py": "COST, LIMIT = 200, '500%'", "pytest.ini": deselects})
    done = repo.compare("HEAD~1", "--no-explain")
    assert done.returncode == 1
    assert "Removed from the suite, and not measured: tests.test_it.test_it" in done.stdout


@pytest.mark.parametrize(
    "skip",
    [
        "def setup(): raise NotImplementedError",
        "from asv_runner.benchmarks.mark import SkipNotImplemented\n"
        "def track_b(): raise SkipNotImplemented",
    ],
)
def test_head_cannot_pass_by_skipping_a_benchmark(repo, skip):
    never = "def setup(): raise NotImplementedError\ndef track_c(): return 1"
    others = {"benchmarks/a.py": "def track_a(): return 1", "benchmarks/c.py": never}
    repo.commit(others | {"benchmarks/b.py": "def track_b(): return 1"})
    repo.write({"benchmarks/b.py": f"def track_b(): return 1\n{skip}"})
    done = repo.compare()
    verdicts = {"a.track_a": "unchanged", "b.track_b": "broken", "c.track_c": "skipped"}
    assert (done.returncode, done.verdicts) == (1, verdicts)


@pytest.mark.parametrize(
    "helper",
    [
        "def value(): return 1\ndef setup(): raise NotImplementedError",
        "from stepwatch.backends import Unknown\n"
        "def value(): return Unknown('later')\ndef setup(): pass",
    ],
)
def test_nor_can_it_skip_one_through_a_helper_of_the_suite(repo, helper):
    suite = {
        "benchmarks/a.py": "def track_a(): return 1",
        "benchmarks/b.py": "from .common import setup, value\ndef track_b(): return value()",
    }
    repo.commit(suite | {"benchmarks/common.py": "def value(): return 1\ndef setup(): pass"})
    repo.write({"benchmarks/common.py": helper})
    assert repo.compare().verdicts == {"a.track_a": "unchanged", "b.track_b": "broken"}


def test_head_cannot_pass_by_marking_a_test_as_skipped(repo):
    repo.configure(stepwatch={"pytest": ["tests"]})
    repo.commit({"tests/test_it.py": CASES, "lib.py": "PRESETS = [{'cost': 1}]"})
    repo.write({"tests/test_it.py": CASES + "    pytestmark = pytest.mark.skip"})
    assert list(repo.compare().verdicts.values()) == ["broken"]


def test_a_benchmark_that_only_base_skips_is_not_held_against_its_old_self(repo):
    suite = "import lib\ndef track_a(): return 1\ndef track_b(): return lib.SIZE"
    repo.commit({"benchmarks/s.py": suite, "lib.py": "SIZE = 1"})
    guard = "\ndef needs():\n if lib.SIZE == 1: raise NotImplementedError\ntrack_b.setup = needs"
    repo.write({"benchmarks/s.py": suite + guard, "lib.py": "SIZE = 2"})
    assert repo.compare().verdicts["s.track_b"] == "no-baseline"


def test_a_comparison_that_compared_nothing_is_no_pass(repo):
    repo.commit({"lib.py": ""})
    repo.write({"train.py": "for _ in range(20): print('step')"})
    done = repo.compare("--script", "train.py", "--step-line", "step", "--bench", "startup")
    assert (done.returncode, done.report["ruled_out"]) == (2, None)
    assert "Incomplete" in done.stdout
    assert "fixed" not in done.stdout
    assert "Choose a base on which that runs" in done.stderr


def test_a_benchmark_that_head_adds_beside_others_passes(repo):
    repo.commit({"benchmarks/s.py": "import lib\ndef track_a(): return lib.A", "lib.py": "A = 100"})
    repo.write({"benchmarks/t.py": "import lib\ndef track_b(): return lib.B"})
    repo.write({"lib.py": "A, B = 101, 1"})
    done = repo.compare()
    assert (done.returncode, done.report["ruled_out"]) == (0, pytest.approx(0.01))
    assert repo.compare("--rule-out", "0.5%", "--budget", "3").returncode == 2


def test_pytest_cases_are_matched_by_their_values(repo):
    repo.configure(stepwatch={"pytest": ["tests"]})
    presets = "PRESETS = [{{'cost': cost, 'model': object()}} for cost in {}]".format
    repo.commit({"tests/test_it.py": CASES, "lib.py": presets([1, 2, 3])})
    repo.write({"lib.py": presets([40, 1, 2])})
    done = repo.compare("--no-explain")
    assert {name[-3]: (row["base"], row["head"]) for name, row in done.rows.items()} == {
        "0": (None, 40),
        "1": (1, 1),
        "2": (2, 2),
    }
    assert done.returncode == 0
    assert "preset2" in done.report["notes"][0]


@pytest.mark.parametrize("ids", ["None", "lambda _: 'gpt'", "lambda _: 'gpt2'"])
def test_so_are_plain_objects_and_cases_whose_ids_repeat(repo, ids):
    lib = """
        class Preset:
            def __init__(self, cost): self.cost = cost
        PRESETS = [Preset(cost) for cost in {}]
    """.format
    test = CASES.replace("lib.PRESETS", f"lib.PRESETS, ids={ids}").replace('["cost"]', ".cost")
    repo.configure(stepwatch={"pytest": ["tests"]})
    repo.commit({"tests/test_it.py": test, "lib.py": lib([1, 2])})
    repo.write({"lib.py": lib([40, 1, 2])})
    rows = repo.compare("--no-explain").rows.values()
    assert {row["head"]: row["base"] for row in rows} == {40: None, 1: 1, 2: 2}


def test_an_id_that_only_looks_numbered_keeps_its_baseline(repo):
    test = CASES.replace("lib.PRESETS", "lib.PRESETS, ids=['b0', 'b1'][:len(lib.PRESETS)]")
    presets = "PRESETS = [{{'cost': {}}}, {{'cost': 9}}]".format
    repo.configure(stepwatch={"pytest": ["tests"]})
    repo.commit({"tests/test_it.py": test, "lib.py": presets(1)})
    repo.write({"lib.py": presets(2)})
    assert sorted(repo.compare("--no-explain").verdicts.values()) == ["regressed", "unchanged"]
    repo.write({"lib.py": presets(2) + "[:1]"})
    assert list(repo.compare("--no-explain").verdicts.values()) == ["regressed"]


@pytest.mark.parametrize("kind", ["@dataclasses.dataclass\nclass Size", "class Size(NamedTuple)"])
def test_a_new_field_or_default_makes_no_other_case(repo, kind):
    lib = f"import dataclasses\nfrom typing import NamedTuple\n{kind}:\n width: int\n".__add__
    suite = """
        import lib
        def track_it(size, scale): return scale * size.width * size.depth
        track_it.params = [[lib.Size(1), lib.Size(10, 1)], [1]]
    """
    test = CASES.replace("lib.PRESETS", "[lib.Size(100)]")
    test = test.replace('preset["cost"]', "preset.width * preset.depth")
    repo.configure(stepwatch={"pytest": ["tests"]})
    repo.commit(
        {"benchmarks/s.py": suite, "tests/test_it.py": test, "lib.py": lib(" depth: int = 2")}
    )
    repo.write({"lib.py": lib(" depth: int = 3\n fused: bool = False")})
    rows = repo.compare("--no-explain").rows.values()
    assert sorted((row["base"], row["head"]) for row in rows) == [(2, 3), (10, 10), (200, 300)]


def test_a_field_whose_default_cannot_be_made_here_was_given():
    root = ("root", str, dataclasses.field(default_factory=lambda: os.environ["NO_SUCH_DATA"]))
    data = dataclasses.make_dataclass("Data", [root])
    assert spellings(data("a"))[1] != spellings(data("b"))[1]


def test_a_new_module_is_not_excused_because_base_lacks_its_code(repo):
    repo.commit({"benchmarks/s.py": "def track_a(): return 1"})
    repo.write({"fast.py": "def run(:", "benchmarks/fast.py": "import fast"})
    done = repo.compare()
    assert (done.returncode, done.verdicts["fast"]) == (1, "broken")


def test_a_new_benchmark_is_not_excused_by_another_error_of_the_same_class(repo):
    repo.commit({"benchmarks/s.py": "def track_a(): return 1", "lib.py": "def cost(): return 1"})
    repo.write({"lib.py": "def cost(fused): return 1 + None"})
    repo.write({"benchmarks/t.py": "import lib\ndef track_fused(): return lib.cost(True)"})
    assert repo.compare().returncode == 1


def test_a_module_that_base_lacks_a_package_for_does_not_excuse_heads_fault(repo):
    suite = {"benchmarks/s.py": "def track_a(): return 1", "benchmarks/t.py": "import lib"}
    repo.commit(suite | {"lib.py": "import a_library_of_old"})
    repo.write({"lib.py": "misspelled"})
    done = repo.compare()
    assert (done.returncode, done.report["ruled_out"]) == (2, None)


def test_a_script_that_both_sides_crash_while_it_warms_up_is_no_pass(repo):
    suite = """
        from stepwatch import Script
        class Loop(Script): command, step_line = "train.py", "step"
        def track_other(): return 1
    """
    repo.commit({"train.py": "print('step'); 1 / 0", "benchmarks/s.py": suite})
    assert repo.compare("--bench", "step_time|other").returncode == 2


def test_a_figure_that_neither_side_prints_is_no_pass(repo):
    repo.commit({"train.py": "while True: print('step')"})
    flags = ("--step-line", "step", "--printed", r"accuracy=acc (\d)", "--bench", "acc|growth")
    done = repo.compare("--script", "train.py", *flags)
    assert done.returncode == 2 and "failed on both sides" in done.stderr


def test_tests_that_are_edited_while_a_side_is_built_run_as_they_were(repo):
    edits = [f"cp {os.devnull} {repo.path}/tests/test_it.py"]
    repo.configure(stepwatch={"pytest": ["tests"]}, build_command=edits, install_command=[])
    repo.commit({"tests/test_it.py": CASES, "lib.py": "PRESETS = [{'cost': 1}]"})
    assert list(repo.compare().verdicts.values()) == ["unchanged"]
    assert not (repo.path / "tests/test_it.py").read_text()


def test_work_that_is_stashed_while_a_side_is_built_is_measured_as_it_was(repo):
    stashes = [f"git -C {repo.path} stash --quiet --include-untracked"]
    repo.configure(build_command=stashes, install_command=[])
    lib = "import os\nCOST = 100 * len({'gone.py', 'new.py'} & {*os.listdir(__file__[:-6])})"
    repo.commit({"benchmarks/s.py": COSTS, "lib.py": lib, "gone.py": ""})
    repo.write({"lib.py": lib + " + 50", "gone.py": None, "new.py": ""})
    row = repo.compare("--bench", "track_a", "--no-explain").rows["s.track_a"]
    assert (row["base"], row["head"]) == (100, 150)
    assert (repo.path / "gone.py").exists()


def test_data_of_the_suite_that_goes_away_meanwhile_excuses_nothing(repo):
    suite = "def track_a(): return 1\ndef track_b(): return int(open(__file__ + '.txt').read())"
    repo.configure(build_command=[f"rm -f {repo.path}/benchmarks/s.py.txt"], install_command=[])
    repo.commit({"benchmarks/s.py": suite, "benchmarks/s.py.txt": "3"})
    done = repo.stepwatch("compare")
    assert done.returncode == 2 and "s.py.txt went away" in done.stderr


@pytest.fixture
def signs(repo, tmp_path):
    (folder := tmp_path / "signs").mkdir()
    repo.configure(stepwatch={"writable": [str(folder)]})
    return folder


def begin(repo, signs, suite=WAITS, *flags):
    repo.commit({"benchmarks/s.py": suite, "lib.py": "COST = 100"})
    repo.write({"lib.py": "COST = 200"})
    process = subprocess.Popen(
        [sys.executable, "-m", "stepwatch", "compare", "--no-explain", *flags],
        cwd=repo.path,
        env=os.environ | {"SIGNS": str(signs)},
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_until((signs / "began").exists)
    return process


@pytest.mark.slow
def test_editing_and_switching_branches_meanwhile_changes_nothing(repo, signs):
    process = begin(repo, signs)
    repo.git("checkout", "--force", "-b", "other")
    repo.commit({"benchmarks/s.py": None, "benchmarks/__init__.py": "1 / 0", "lib.py": "1 / 0"})
    (signs / "go").touch()
    assert "Failed: 1 regressed; also 1 unchanged" in process.communicate()[0]


@pytest.mark.slow
def test_time_in_which_the_command_is_stopped_does_not_count(repo, signs):
    process = begin(repo, signs, WAITS + "    track_waits.timeout = 4")
    process.send_signal(signal.SIGSTOP)
    time.sleep(4.5)
    process.send_signal(signal.SIGCONT)
    time.sleep(0.5)
    (signs / "go").touch()
    assert "Failed: 1 regressed; also 1 unchanged" in process.communicate()[0]


@pytest.mark.slow
def test_nor_does_it_count_while_the_suite_is_listed(repo, signs):
    process = begin(repo, signs, WAITS + "    track_waits()", "--budget", "3", "--overtime", "0")
    process.send_signal(signal.SIGSTOP)
    time.sleep(3.5)
    (signs / "go").touch()
    process.send_signal(signal.SIGCONT)
    assert "Failed: 1 regressed" in process.communicate()[0]


@pytest.mark.slow
def test_ctrl_c_prints_the_verdicts_so_far(repo, signs):
    process = begin(repo, signs)
    process.send_signal(signal.SIGINT)
    shown = process.communicate()[0]
    assert "s.track_a" in shown and "+100" in shown and "interrupted" in shown
    assert "Passed" not in shown and "ran out" not in shown
    assert process.returncode == 130
