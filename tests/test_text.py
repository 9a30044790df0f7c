"""Odd text gives the same answers as plain text, in every command."""

import json
import os
import re
import sys

import pytest

from stepwatch import UserError, load_history
from stepwatch.config.settings import read_settings
from stepwatch.git import MOST_SUBJECT_CHARACTERS
from stepwatch.measure.suite.selection import Selection
from stepwatch.patterns import bench_pattern
from tests.repos import CONFIG, Repo

LATIN = os.fsdecode(b"caf\xe9")
SPELLED = r"caf\udce9"
ODD_SUITE = """
    import lib
    class Named:
        def __init__(self, text): self.text = text
        def __repr__(self): return self.text
    def track_size(kind): return lib.SIZE * (2 if "e9" in ascii(kind) else 1)
    track_size.params = [Named("caf\\udce9"), Named("caf\\udce8")]
    track_size.deterministic = True
    track_size.unit = "\\udcb5s"
    def track_renamed(): return lib.SIZE
    track_renamed.deterministic = True
    track_renamed.benchmark_name = "renamed.track_\\udce9"
    def track_raises(): raise ValueError("\\udce9")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="macOS refuses such file names")
def test_names_that_are_not_utf_8_go_through_every_command(tmp_path):
    repo = Repo(tmp_path / LATIN)
    files = {f"benchmarks/{LATIN}.py": ODD_SUITE, f"benchmarks/bad_{LATIN}.py": "import absent"}
    for size in (1, 1, 3):
        repo.commit(files | {"lib.py": f"SIZE = {size}", f"{LATIN}-requirements.txt": f"#{size}"})
    assert "needs a path that is UTF-8" in repo.compare("HEAD~1").stderr
    config = {key: value for key, value in CONFIG.items() if key != "project"}
    config |= {"env_dir": "../env", "stepwatch": {"machine": "box"}}
    repo.write({"asv.conf.json": json.dumps(config)})
    name = f"{LATIN}.track_size({LATIN})"
    forms = ("--markdown", tmp_path / "report.md", "--html", tmp_path / "report.html")

    done = repo.compare("HEAD~1", *forms)
    assert {key: row["head"] for key, row in done.rows.items()} == {
        name: 6,
        name.replace("\udce9)", "\udce8)"): 3,
        "renamed.track_\udce9": 3,
        f"{LATIN}.track_raises": None,
        f"bad_{LATIN}": None,
    }
    for text in (done.stdout, forms[1].read_text(), forms[3].read_text()):
        assert f"bad_{SPELLED}" in text
    for _ in ("tracing", "from what was kept"):
        assert repo.compare("HEAD~1", "HEAD", "--affected").rows[name]["head"] == 6
    found = repo.find("HEAD~2..HEAD", "--bench", bench_pattern(name), *forms)
    assert found.report["culprits"][0]["commit"] == repo.git("rev-parse", "HEAD")
    for words in ("run --sync", "publish", "init --yes", "calibrate --trials 1 --json -"):
        done = repo.stepwatch(*words.split())
        assert done.returncode == 0, done.stderr
    assert "2 faults" in repo.stepwatch("doctor").stdout
    assert "already has results" in repo.stepwatch("run").stdout
    assert [r["value"] for r in load_history(repo=repo.path) if r["name"] == name] == [2, 2, 6]
    site = repo.path / ".asv/html"
    assert SPELLED in (site / "index.html").read_text()
    changes = json.loads((site / "changes.json").read_text())["changes"]
    assert f"{SPELLED}.track_size({SPELLED})" in [change["name"] for change in changes]


def test_a_parameter_has_one_name_in_every_process(repo):
    suite = """
        import functools, unittest.mock
        import numpy
        import lib
        def scale(x, by): return x * by
        class Holder:
            def method(self): pass
        def track_it(kind): return lib.SIZE * (1 + KINDS.index(kind))
        track_it.deterministic = True
        track_it.params = KINDS = [
            functools.partial(scale, by=2), {"f": lambda: 1}, {"f": lambda: 2}, Holder().method,
            numpy.random.default_rng(), unittest.mock.Mock(), {"sets": set("edcba")},
            "text at 0x12345678", scale,
        ]
    """
    repo.commit({"lib.py": "SIZE = 1", "benchmarks/s.py": suite})
    repo.write({"lib.py": "SIZE = 0"})
    rows = repo.compare("HEAD", "--launch-method", "spawn", "--budget", "10m").rows
    assert {row["base"]: name[len("s.track_it(") : -1] for name, row in rows.items()} == {
        1: "functools.partial(<function scale>, by=2)",
        2: "{'f': <function <lambda>>} (0)",
        3: "{'f': <function <lambda>>} (1)",
        4: "<bound method Holder.method of <benchmarks.s.Holder object>>",
        5: "Generator(PCG64)",
        6: "<Mock>",
        7: "{'sets': {'a', 'b', 'c', 'd', 'e'}}",
        8: "'text at 0x12345678'",
        9: "<function scale>",
    }


def test_a_pattern_that_backtracks_is_named_wherever_it_is_written():
    pattern, name = r"^(\w+\.?)+_time$", "suite.track_peak_memory_of_the_very_large_model"
    settings = read_settings({"rules": [{"match": "memory"}, {"match": pattern}]})
    with pytest.raises(UserError, match=re.escape(f"the rule for {pattern!r} takes too long")):
        settings.rule_for(name, {})
    with pytest.raises(UserError, match=re.escape(f"--bench {pattern!r} takes too long")):
        Selection([pattern]).matches(name)
    assert Selection([pattern]).matches("suite.step_time")


@pytest.mark.quick
def test_a_huge_subject_is_cut_in_reports_and_in_the_history(repo, tmp_path):
    repo.commit({"benchmarks/s.py": "def track_one(): return 1"})
    (tmp_path / "message").write_text("x" * 2**20)
    repo.git("commit", "--quiet", "--allow-empty", "--file", tmp_path / "message")
    cut = "x" * (MOST_SUBJECT_CHARACTERS - 1) + "…"
    assert repo.compare("HEAD~1").report["head_subject"] == cut
    repo.stepwatch("run", "HEAD^!")
    assert [record["subject"] for record in load_history(repo=repo.path)] == [cut]


@pytest.mark.parametrize("odd", ["\u202e", "\x9b", "\n", "\u2028", "\u200b", "\U000e0041", "\x7f"])
def test_a_command_to_paste_shows_every_character_and_still_matches(odd):
    name = f"s.track_é(a{odd}b)"
    assert bench_pattern(name).isprintable() and "é" in bench_pattern(name)
    assert re.search(bench_pattern(name), name)
    assert not re.search(bench_pattern(name), "s.track_é(a b)")
