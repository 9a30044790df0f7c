"""A suite module that is slow to import is imported once for a pair of each of its benchmarks."""

import subprocess
import sys
from collections import Counter

import pytest

from tests.waiting import is_gone, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")

SLOW = """import os, random, threading, time
import lib
time.sleep(0.6)
IMPORTER = os.getpid()
def note(name):
    with open({log!r}, "a") as log:
        print(name, IMPORTER, os.getpid(), file=log)
"""
NOTING = "def track_{0}():\n    note('{0}')\n    return 1\n"


@pytest.fixture
def log(repo, tmp_path):
    return repo.may_write(tmp_path / "calls")


def compare(repo, log, suite, *flags, head="A = 2"):
    repo.commit({"lib.py": "A = 1", "benchmarks/s.py": SLOW.format(log=str(log)) + suite})
    repo.write({"lib.py": head})
    return repo.compare("HEAD", "--no-explain", *flags)


def calls(log):
    return [tuple(line.split()) for line in log.read_text().splitlines()]


def test_benchmarks_share_an_import_but_no_process_and_none_gets_the_same_import_twice(repo, log):
    done = compare(repo, log, "".join(map(NOTING.format, "abcd")))
    assert set(done.verdicts.values()) == {"unchanged"}
    names_by_importer = Counter(importer for _, importer, _ in calls(log))
    assert sorted(names_by_importer.values()) == [4, 4, 4, 4]  # two pairs
    assert len({call[:2] for call in calls(log)}) == len({call[2] for call in calls(log)}) == 16


def test_a_skip_or_a_time_out_costs_the_others_no_import(repo, log):
    suite = NOTING.format("a") + (
        "def time_b(): time.sleep(60)\ntime_b.timeout = 0.3\n"
        "def time_c(): pass\ndef skip(): raise NotImplementedError\ntime_c.setup = skip\n"
    )
    done = compare(repo, log, suite + NOTING.format("d"))
    assert (done.verdicts["s.time_b"], done.verdicts["s.time_c"]) == ("broken", "skipped")
    importers = {name: {call[1] for call in calls(log) if call[0] == name} for name in "ad"}
    assert importers["a"] == importers["d"]


def test_a_seed_that_is_set_on_import_holds_and_a_change_is_found(repo, log):
    suite = "random.seed(0)\ndef track_seeded(): return random.random()\n"
    done = compare(repo, log, suite + "def track_a(): return lib.A\n")
    assert done.rows["s.track_seeded"]["interval"] == [1, 1]
    assert done.verdicts["s.track_a"] == "regressed"


@pytest.mark.parametrize(
    "start",
    [
        "threading.Thread(target=time.sleep, args=[60], daemon=True).start()",
        "import subprocess; subprocess.Popen(['sleep', '60'])",
        "SOURCE = open(__file__)",
        "import mmap; SHARED = mmap.mmap(-1, 100)",
        "open('made', 'w').close()",
        "os.chdir('..')",
    ],
)
def test_an_import_that_forks_could_not_go_on_from_is_not_shared(repo, log, start):
    done = compare(repo, log, f"{start}\n" + "".join(map(NOTING.format, "ab")))
    assert set(done.verdicts.values()) == {"unchanged"}
    assert [importer for _, importer, _ in calls(log)] == [pid for _, _, pid in calls(log)]


@pytest.mark.parametrize(
    "in_a_fork", ["raise OSError", "os.kill(IMPORTER, 9); time.sleep(60)"], ids=["fails", "kills"]
)
def test_a_benchmark_that_fails_in_a_fork_gets_its_own_import(repo, log, in_a_fork):
    suite = f"def track_own():\n    if os.getpid() != IMPORTER: {in_a_fork}\n    return 3\n"
    done = compare(repo, log, suite + NOTING.format("z"))
    assert set(done.verdicts.values()) == {"unchanged"}
    assert (done.rows["s.track_own"]["head"], done.rows["s.track_own"]["reason"]) == (3, None)


def test_no_other_benchmarks_class_is_made(repo, log):
    suite = (
        "class Other:\n    def __init__(self): lib.A = 0\n    def track_other(self): return 1\n"
        "def track_a(): return lib.A\n"
    )
    assert compare(repo, log, suite, head="A = 1").rows["s.track_a"]["head"] == 1


def test_check_shares_an_import_too(repo, log):
    suite = SLOW.format(log=str(log)) + "".join(map(NOTING.format, "abc"))
    repo.commit({"lib.py": "", "benchmarks/s.py": suite})
    assert repo.stepwatch("check").returncode == 0
    assert Counter(importer for _, importer, _ in calls(log)).most_common()[0][1] == 3


def test_learning_sees_what_is_run_for_files_that_the_import_wrote(repo):
    suite = (
        "import glob, lib\nopen('shard', 'w').close()\n"
        "def track_sum(): return sum(lib.READERS[name]() for name in glob.glob('*'))\n"
    )
    library = "def read(): return {}\nREADERS = dict(shard=read)\n"
    repo.commit({"lib.py": library.format(1), "benchmarks/s.py": suite})
    repo.write({"lib.py": library.format(2)})
    assert repo.compare("HEAD", "--affected", "--no-explain").verdicts["s.track_sum"] == "regressed"


def test_learning_survives_a_time_out_that_is_shorter_than_the_import(repo, log):
    suite = "time.sleep(1)\n"
    suite += "".join(NOTING.format(name) + f"track_{name}.timeout = 1.5\n" for name in "ab")
    repo.commit({"other.py": "B = 1"})
    repo.commit({"lib.py": "", "benchmarks/s.py": SLOW.format(log=str(log)) + suite})
    repo.write({"other.py": "B = 2"})
    done = repo.compare("HEAD", "--affected")
    assert [row["untouched"] for row in done.rows.values()] == [True, True]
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


def test_learning_survives_a_time_out_that_is_shorter_than_setup_cache(repo):
    suite = """
        import time
        class Cached:
            timeout = 2
            def setup_cache(self): time.sleep(2.1)
            def track_a(self): return 1
    """
    repo.commit({"other.py": "B = 1", "benchmarks/s.py": suite})
    repo.write({"other.py": "B = 2"})
    assert repo.compare("HEAD", "--affected").rows["s.Cached.track_a"]["untouched"]


def test_no_fork_finds_the_lock_of_a_build_that_an_earlier_one_left(repo, log):
    builds = (
        "def track_{}():\n"
        "    lock = pathlib.Path(os.environ['TORCH_EXTENSIONS_DIR'], 'kernel/lock')\n"
        "    lock.parent.mkdir(parents=True, exist_ok=True)\n"
        "    if not MADE: lock.touch(exist_ok=False)\n"
        "    MADE.append(lock)\n"
        "    return IMPORTER != os.getpid()\n"
    )
    done = compare(repo, log, "import pathlib\nMADE = []\n" + "".join(map(builds.format, "ab")))
    assert [(row["base"], row["head"]) for row in done.rows.values()] == [(1, 1), (1, 1)]
