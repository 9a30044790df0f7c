"""`stepwatch check` runs each benchmark once."""

import json

SUITE = """
    import time, lib
    class Slow:
        def setup(self): time.sleep(0.3)
        def time_nap(self):
            with open(lib.LOG, "a") as log:
                log.write("call ")
            time.sleep(0.05)
    def track_value(): return lib.VALUE
    def track_wrong(): return 1 / 0
    def track_text(): return "[red]seven"
    class Absent:
        def setup(self): raise NotImplementedError("no such card")
        def track_it(self): return 1
"""


def check(repo, *arguments):
    done = repo.stepwatch("check", "--json", "-", *arguments)
    return done, {row["name"]: row for row in json.loads(done.stdout)["results"]}


def test_it_shows_each_value_with_its_times_or_its_error(repo, tmp_path):
    log = repo.may_write(tmp_path / "calls")
    repo.commit({"benchmarks/s.py": SUITE, "benchmarks/rotten.py": "import gone", "lib.py": ""})
    repo.write({"lib.py": f"VALUE, LOG = 7, {str(log)!r}"})
    done, rows = check(repo)
    assert done.returncode == 1
    assert {name: row["status"] for name, row in rows.items()} == {
        "rotten": "failed",
        "s.Absent.track_it": "skipped",
        "s.Slow.time_nap": "ok",
        "s.track_text": "failed",
        "s.track_value": "ok",
        "s.track_wrong": "failed",
    }
    nap = rows["s.Slow.time_nap"]
    assert nap["setup_s"] >= 0.3
    assert nap["sample_s"] >= nap["value"] >= 0.05
    assert log.read_text() == "call "
    assert rows["s.track_value"]["value"] == 7
    for said in ("ZeroDivisionError", "return 1 / 0", "no such card", "[red]seven", "'gone'"):
        assert said in done.stderr
    assert done.stderr.endswith("3 failed, 2 ok, 1 skipped\n")

    assert check(repo, "--bench", "value")[0].returncode == 0
    assert check(repo, "--bench", "Absent")[0].returncode == 2
    assert "no benchmark matches" in repo.stepwatch("check", "--bench", "^s.nothing").stderr


def test_doctor_finds_a_fault_in_a_suite_that_cannot_run(repo):
    repo.commit({"benchmarks/s.py": "def time_it(): raise KeyError('lr')"})
    done = repo.stepwatch("doctor")
    assert done.returncode == 2
    assert "s.time_it failed: KeyError: 'lr'" in done.stdout
