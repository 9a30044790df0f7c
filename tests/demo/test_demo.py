import json
import math

from tests.clocks import PATIENT_EXPLAINING
from tests.repos import run_module

# A slow machine can use up the demo's own budget before it has counted the large model. A larger
# budget would also lengthen every window, and overtime is spent only where it is needed.
PATIENT = PATIENT_EXPLAINING + "from stepwatch.demo import story\nstory._SETTINGS['overtime'] = 600"


def test_the_demo_catches_its_regression_and_leaves_a_report_and_a_site(tmp_path):
    done = run_module("stepwatch", "demo", "--out", tmp_path, prelude=PATIENT)
    assert done.returncode == 0, done.stderr
    results = json.loads((tmp_path / "report.json").read_text())["results"]
    verdicts = {row["name"].rpartition(".")[2]: row["verdict"] for row in results}
    assert verdicts["track_peak_memory"] == "regressed"
    assert verdicts["track_fits_device"] == "broken"
    (memory,) = (row for row in results if row["name"].endswith("peak_memory"))
    assert memory["base"] > 10 * 2**30
    assert memory["causes"][0]["changed"] and "softmax" in memory["causes"][0]["source"]
    assert verdicts["track_loss"] == "unchanged"
    (loss,) = (row["head"] for row in results if row["name"].endswith("loss"))
    assert loss < math.log(64) / 2
    assert "track_step_time" in done.stdout
    assert verdicts["track_float64_update"] == "unchanged"
    assert "│ scores = (q / math.sqrt(x.size(-1)))" in done.stdout
    assert "Keep the attention weights" in (tmp_path / "report.html").read_text()
    assert "Keep the attention weights" in (tmp_path / "site/index.html").read_text()


def test_the_demo_clears_nothing_that_it_did_not_make(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    done = run_module("stepwatch", "demo", "--out", tmp_path)
    assert done.returncode == 2
    assert (tmp_path / "report.html").read_text() == "mine"
