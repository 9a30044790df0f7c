"""Why a benchmark regressed. The slowdowns are many-fold, so no verdict hangs on the clock."""

import functools
import json
from pathlib import Path

import pytest

import stepwatch
from stepwatch.comparing import run
from stepwatch.explain.explaining import Explainer
from stepwatch.measure.budget import Budget
from stepwatch.measure.processes.requests import Worker
from tests.clocks import PATIENT_EXPLAINING
from tests.repos import Repo

LIBRARY = """
    import torch
    import torch.nn.functional as F
    SLOW = {slow}
    x, q = torch.randn(300), torch.randn(1, 8, 512, 8)

    def log():
        return sum(value.item() for value in x) if SLOW else x.sum()

    def attend():
        if not SLOW:
            return F.scaled_dot_product_attention(q, q, q, is_causal=True)
        scores = (q @ q.transpose(-2, -1)).masked_fill(torch.ones(512, 512).triu(1) > 0, -1e9)
        return scores.softmax(-1) @ q

    def collate(rows):
        if SLOW:
            for row in rows:
                for _ in range(300):
                    pass
        return torch.tensor(rows)

    def scratch():
        return x.repeat(100_000 if SLOW else 1).nbytes

    def unprofilable():
        import sys
        assert sys.getprofile() is None
        sum(range(100_000 if SLOW else 1000))
"""
SUITE = """
    import lib
    def time_log(): lib.log()
    def time_attend(): lib.attend()
    def time_collate(): lib.collate([1] * 200)
    def track_scratch(): return lib.scratch()
    track_scratch.unit = "bytes"
    def time_unprofilable(): lib.unprofilable()
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("causes") / "project")
    repo.commit({"lib.py": LIBRARY.format(slow=False), "benchmarks/s.py": SUITE})
    repo.commit({"lib.py": LIBRARY.format(slow=True)})
    return repo


def first_three(row):
    return {cause["name"]: cause for cause in row["causes"][:3]}


def test_the_true_cause_is_among_the_first_three(project):
    done = project.compare("HEAD~1", "--overtime", "20m", prelude=PATIENT_EXPLAINING)
    assert set(done.verdicts.values()) == {"regressed"}

    item = first_three(done.rows["s.time_log"])["aten::item"]
    assert (item["base_calls"], item["head_calls"]) == (0, 300)
    assert "aten::item  0 → 300 calls" in done.stdout

    attention = done.rows["s.time_attend"]
    assert {"aten::bmm", "aten::softmax", "aten::masked_fill_"} & set(first_three(attention))
    assert attention["causes"][-1]["name"] == "aten::scaled_dot_product_attention"
    assert attention["causes"][-1]["head_calls"] == 0

    assert done.rows["s.time_collate"]["causes"][0]["name"] == "lib.py:collate"
    memory = done.rows["s.track_scratch"]["causes"][0]
    assert (memory["name"], memory["head_bytes"]) == ("aten::repeat", 300 * 100_000 * 4)
    assert done.rows["s.time_unprofilable"]["causes"] == []

    assert (item["file"], item["line"], item["changed"]) == ("lib.py", 8, False)
    assert "│ return sum(value.item() for value in x) if SLOW else x.sum()" in done.stdout
    assert done.rows["s.time_log"]["work"]["host_syncs"] == {"base": 0, "head": 300}
    flops = 4 * 8 * 512 * 512 * 8
    assert attention["work"]["flops"] == {"base": flops, "head": flops}
    trace = json.loads(Path(attention["profiles"]["head"]).read_text())["traceEvents"]
    assert {"lib.py:14 attend", "aten::softmax"} <= {event["name"] for event in trace}


def test_a_peak_is_counted_as_other_bytes_are(repo, monkeypatch):
    """Without torch, since each of its pairs is spawned and would have to import that anew."""
    suite = "import lib\ndef peakmem_held(): b'x' * lib.MEGABYTES * 10**6"
    repo.commit({"lib.py": "MEGABYTES = 1", "benchmarks/s.py": suite})
    repo.write({"lib.py": "MEGABYTES = 30"})
    explained = []

    def noting(self, job, metric, result, need):
        explained.append((need.kind, [len(own) for own in self._profiles[need].values()]))
        return result

    monkeypatch.setattr(Explainer, "_with_causes", noting)
    stepwatch.compare("HEAD", config=repo.path)
    assert explained == [("count", [1, 1])]


def test_a_call_that_is_too_long_to_profile_says_so_and_costs_no_other_its_cause(repo, monkeypatch):
    library = """
        import sys, time
        def long(): time.sleep(600 if sys.getprofile() else {0})
        def short(): time.sleep({1})
    """
    suite = "import lib\ndef time_long(): lib.long()\ndef time_short(): lib.short()\n"
    repo.commit({"lib.py": library.format(0.01, 0.002), "benchmarks/s.py": suite})
    repo.write({"lib.py": library.format(0.2, 0.01)})

    def hurried(self, pool, job, metric, result, aim_s, budget, explain=Explainer.explain):
        if metric.name == "s.time_long":  # skip to the last second of the wait
            budget.excuse(1 - budget.left_s)
        return explain(self, pool, job, metric, result, aim_s, budget)

    monkeypatch.setattr(Explainer, "explain", hurried)
    long, short = stepwatch.compare("HEAD", config=repo.path).results
    assert (long.verdict, short.verdict) == ("regressed", "regressed")
    assert "the time ran out before it was profiled" in long.reason
    assert short.causes[0].name == "time.sleep"


def test_a_slow_import_of_the_profiler_leaves_time_for_more_than_one_profile(repo, monkeypatch):
    """Here the import takes each side 20 s, and nothing else takes any time."""
    suite = "import lib\ndef track_wait(): return lib.N\ntrack_wait.unit = 'seconds'"
    repo.commit({"lib.py": "N = 1", "benchmarks/s.py": suite})
    repo.write({"lib.py": "N = 2"})
    imports, profiles = [], []

    def counting(name, calls):
        real = getattr(Worker, name)
        monkeypatch.setattr(Worker, name, lambda *given: calls.append(name) or real(*given))

    counting("begin_importing_profiler", imports)
    counting("begin_profiling", profiles)
    monkeypatch.setattr(run, "Budget", functools.partial(Budget, clock=lambda: 20 * len(imports)))
    stepwatch.compare("HEAD", config=repo.path)
    assert len(profiles) > 2 * 10
