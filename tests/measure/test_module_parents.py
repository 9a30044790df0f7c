"""A suite module that is slow to import is imported once for a pair of each of its benchmarks."""

import subprocess
import sys
from collections import Counter

import pytest

from tests.waiting import is_gone, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")

QUICK = """import os, pathlib, random, threading, time
import lib
IMPORTER = os.getpid()
def note(name):
    with open({log!r}, "a") as log:
        print(name, IMPORTER, os.getpid(), file=log)
"""
SLOW = QUICK + "time.sleep(0.6)\n"
SHARE_EVERY_IMPORT = "from stepwatch.measure.sampling import pool; pool._SLOW_IMPORT_S = 0"
NOTING = "def track_{0}():\n    note('{0}')\n    return 1\n"


@pytest.fixture
def log(repo, tmp_path):
    return repo.may_write(tmp_path / "calls")


def compare(repo, log, suite, quickly=False):
    opening, prelude = (QUICK, SHARE_EVERY_IMPORT) if quickly else (SLOW, "")
    repo.commit({"lib.py": "A = 1", "benchmarks/s.py": opening.format(log=str(log)) + suite})
    repo.write({"lib.py": "A = 2"})
    return repo.compare("HEAD", "--no-explain", prelude=prelude)


def calls(log):
    return [tuple(line.split()) for line in log.read_text().splitlines()]


def test_benchmarks_share_an_import_but_no_process_and_none_gets_the_same_import_twice(repo, log):
    others = """
random.seed(0)
def track_seeded(): return random.random()
class Other:
    def __init__(self): lib.A = 0
    def track_other(self): return 1
def track_changed(): return lib.A
track_changed.deterministic = True
MADE = []
def builds():
    lock = pathlib.Path(os.environ["TORCH_EXTENSIONS_DIR"], "kernel/lock")
    lock.parent.mkdir(parents=True, exist_ok=True)
    if not MADE: lock.touch(exist_ok=False)
    MADE.append(lock)
    return IMPORTER != os.getpid()
def track_builds(): return builds()
def track_builds_again(): return builds()
"""
    rows = compare(repo, log, "".join(map(NOTING.format, "abcd")) + others).rows
    assert [name for name, row in rows.items() if row["verdict"] != "unchanged"] == [
        "s.track_changed"
    ]
    names_by_importer = Counter(importer for _, importer, _ in calls(log))
    assert sorted(names_by_importer.values()) == [4, 4, 4, 4]  # two pairs
    assert len({call[:2] for call in calls(log)}) == len({call[2] for call in calls(log)}) == 16
    assert rows["s.track_seeded"]["interval"] == [1, 1], "a seed that is set on import holds"
    assert rows["s.track_changed"]["head"] == 2, "no other benchmark's class is made"
    for name in ("s.track_builds", "s.track_builds_again"):
        assert (rows[name]["base"], rows[name]["head"]) == (1, 1), "a build's lock was left"


def test_a_skip_or_a_time_out_costs_the_others_no_import(repo, log):
    suite = NOTING.format("a") + (
        "def time_b(): time.sleep(60)\ntime_b.timeout = 0.3\n"
        "def time_c(): pass\ndef skip(): raise NotImplementedError\ntime_c.setup = skip\n"
    )
    done = compare(repo, log, suite + NOTING.format("d"), quickly=True)
    assert (done.verdicts["s.time_b"], done.verdicts["s.time_c"]) == ("broken", "skipped")
    importers = {name: {call[1] for call in calls(log) if call[0] == name} for name in "ad"}
    assert importers["a"] == importers["d"]


def test_only_an_import_that_forks_can_go_on_from_is_shared(repo, log):
    starts = {
        "plain": "",
        "thread": "threading.Thread(target=time.sleep, args=[60], daemon=True).start()",
        "child": "import subprocess; subprocess.Popen(['sleep', '60'])",
        "file": "SOURCE = open(__file__)",
        "memory": "import mmap; SHARED = mmap.mmap(-1, 100)",
        "written": "open('shard', 'w').close()",
        "moved": "os.chdir('..')",
    }
    for name, start in starts.items():
        noting = NOTING.format(f"{name}_a") + NOTING.format(f"{name}_b")
        repo.write({f"benchmarks/{name}.py": f"{QUICK.format(log=str(log))}{start}\n{noting}"})
    repo.commit({"lib.py": ""})
    assert repo.stepwatch("check", prelude=SHARE_EVERY_IMPORT).returncode == 0
    assert len(calls(log)) == 2 * len(starts)
    forked = {name: importer for name, importer, pid in calls(log) if importer != pid}
    assert (list(forked), len(set(forked.values()))) == (["plain_a", "plain_b"], 1)


@pytest.mark.parametrize(
    "in_a_fork", ["raise OSError", "os.kill(IMPORTER, 9); time.sleep(60)"], ids=["fails", "kills"]
)
def test_a_benchmark_that_fails_in_a_fork_gets_its_own_import(repo, log, in_a_fork):
    suite = f"def track_own():\n    if os.getpid() != IMPORTER: {in_a_fork}\n    return 3\n"
    done = compare(repo, log, suite + NOTING.format("z"), quickly=True)
    assert set(done.verdicts.values()) == {"unchanged"}
    assert (done.rows["s.track_own"]["head"], done.rows["s.track_own"]["reason"]) == (3, None)


def test_learning_sees_what_is_run_for_files_that_the_import_wrote(repo):
    suite = (
        "import glob, lib\nopen('shard', 'w').close()\n"
        "def track_sum(): return sum(lib.READERS[name]() for name in glob.glob('*'))\n"
        "track_sum.deterministic = True\n"
    )
    library = "def read(): return {}\nREADERS = dict(shard=read)\n"
    repo.commit({"lib.py": library.format(1), "benchmarks/s.py": suite})
    repo.write({"lib.py": library.format(2)})
    assert repo.compare("HEAD", "--affected", "--no-explain").verdicts["s.track_sum"] == "regressed"


def test_learning_survives_a_time_out_that_is_shorter_than_the_import_or_setup_cache(repo, log):
    suite = "time.sleep(1)\n"
    suite += "".join(NOTING.format(name) + f"track_{name}.timeout = 1.5\n" for name in "ab")
    suite += "class Cached:\n    timeout = 2\n    def setup_cache(self): time.sleep(2.1)\n"
    suite += "    def track_it(self): return 1\n"
    repo.commit({"other.py": "B = 1"})
    repo.commit({"lib.py": "", "benchmarks/s.py": SLOW.format(log=str(log)) + suite})
    repo.write({"other.py": "B = 2"})
    done = repo.compare("HEAD", "--affected")
    assert [row["untouched"] for row in done.rows.values()] == [True] * 3
    assert len({importer for _, importer, _ in calls(log)}) == 1


def test_what_a_fork_has_started_ends_when_the_command_is_killed(repo, log):
    suite = (
        "import subprocess\ndef track_waits():\n"
        "    note(subprocess.Popen(['sleep', '600']).pid)\n    time.sleep(600)\n"
    )
    suite = SLOW.format(log=str(log)) + suite + "def track_z(): return 1"
    repo.commit({"lib.py": "", "benchmarks/s.py": suite})
    command = subprocess.Popen([sys.executable, "-m", "stepwatch", "compare"], cwd=repo.path)
    wait_until(lambda: log.exists() and log.read_text().endswith("\n"))
    child_importer_and_fork = set(map(int, calls(log)[0]))
    assert len(child_importer_and_fork) == 3
    assert not any(map(is_gone, child_importer_and_fork))
    command.kill()
    command.wait()
    wait_until(lambda: all(map(is_gone, child_importer_and_fork)))


def test_workers_find_our_workloads_imported_and_are_not_spawned_for_that(repo):
    suite = (
        "import os, sys\nos.environ['OWN'] = '1'\nREADY = 'stepwatch.workloads' in sys.modules\n"
        "from stepwatch import TrainStep as _\ndef track_ready(): return READY\n"
    )
    repo.commit({"benchmarks/s.py": suite})
    row = repo.compare().rows["s.track_ready"]
    assert (row["head"], row["reason"]) == (1, None)
