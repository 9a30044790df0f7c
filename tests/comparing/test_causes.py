"""Why a benchmark regressed. The slowdowns are many-fold, so no verdict hangs on the clock."""

import json
from pathlib import Path

import pytest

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
        return x.repeat(100_000 if SLOW else 1).sum()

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
    def peakmem_scratch(): lib.scratch()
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
    done = project.compare("HEAD~1", "--budget", "10m")
    assert set(done.verdicts.values()) == {"regressed"}

    item = first_three(done.rows["s.time_log"])["aten::item"]
    assert (item["base_calls"], item["head_calls"]) == (0, 300)
    assert "aten::item  0 → 300 calls" in done.stdout

    attention = done.rows["s.time_attend"]
    assert {"aten::bmm", "aten::softmax", "aten::masked_fill_"} & set(first_three(attention))
    assert attention["causes"][-1]["name"] == "aten::scaled_dot_product_attention"
    assert attention["causes"][-1]["head_calls"] == 0

    assert done.rows["s.time_collate"]["causes"][0]["name"] == "lib.py:collate"
    memory = done.rows["s.peakmem_scratch"]["causes"][0]
    assert (memory["name"], memory["head_bytes"]) == ("aten::repeat", 300 * 100_000 * 4)
    assert done.rows["s.time_unprofilable"]["causes"] == []

    assert (item["file"], item["line"], item["changed"]) == ("lib.py", 8, False)
    assert "│ return sum(value.item() for value in x) if SLOW else x.sum()" in done.stdout
    assert done.rows["s.time_log"]["work"]["host_syncs"] == {"base": 0, "head": 300}
    flops = 4 * 8 * 512 * 512 * 8
    assert attention["work"]["flops"] == {"base": flops, "head": flops}
    trace = json.loads(Path(attention["profiles"]["head"]).read_text())["traceEvents"]
    assert {"lib.py:14 attend", "aten::softmax"} <= {event["name"] for event in trace}


def test_a_call_that_is_too_long_to_profile_says_so_and_costs_no_other_its_cause(repo):
    library = """
        import sys, time
        def long(): time.sleep(600 if sys.getprofile() else {0})
        def short(): time.sleep({1})
    """
    suite = "import lib\ndef time_long(): lib.long()\ndef time_short(): lib.short()\n"
    repo.commit({"lib.py": library.format(0.01, 0.002), "benchmarks/s.py": suite})
    repo.write({"lib.py": library.format(0.2, 0.01)})
    rows = repo.compare("HEAD", "--budget", "20").rows
    assert [row["verdict"] for row in rows.values()] == ["regressed", "regressed"]
    assert "the time ran out before it was profiled" in rows["s.time_long"]["reason"]
    assert rows["s.time_short"]["causes"][0]["name"] == "time.sleep"
