"""`stepwatch run` says when it missed its precision, and goes back to vague points at a step."""

import json

from stepwatch.history.anchors import read_anchor_records
from tests.record.runs import add, changes, run, stored

NOISY = """
    import random
    import lib
    def track_cost(): return lib.COST * random.SystemRandom().uniform(0.99, 1.01)
"""


def blur(repo, commit, **figures):
    (path,) = repo.path.glob(f".asv/results-stepwatch/anchors/{commit[:12]}-*")
    record = json.loads(path.read_text())
    record["rows"][0] |= figures
    path.write_text(json.dumps(record))


def test_a_vague_point_inside_a_step_is_measured_again_and_the_gate_follows_the_step(repo):
    _, first = add(repo, 100, 100)
    run(repo)
    culprit, _ = add(repo, 106, 106)
    run(repo, f"{culprit}^!")
    blur(repo, culprit, ratio=1.02, log_error=0.03, pairs=2)

    done = run(repo, "--gate", code=1)
    assert f"[again] {culprit[:8]}" in done.stderr and f"[again] {first[:8]}" not in done.stderr
    assert f"regression at {culprit[:8]}: s.track_cost +6.0%\n" in done.stdout
    assert changes(repo) == [(culprit, "regression", 1.06)]
    assert "again" not in run(repo, "--gate").stdout


def test_a_missed_precision_is_said_and_no_point_is_measured_for_ever(repo):
    repo.configure(stepwatch={"budget": 0.001, "precision": "0.001%"})
    repo.write({"benchmarks/s.py": NOISY})
    old, new = (repo.commit({"lib.py": f"COST = {cost}"}) for cost in (10, 20))
    done = run(repo)
    assert "1 measured, 1 short of the precision" in done.stderr
    said = " ".join(done.stdout.split())
    assert (
        "1 result missed the precision of ±0.001%" in said and f"s.track_cost at {old[:8]}" in said
    )

    values = stored(repo)
    run(repo)
    commits = [record.commit for record in read_anchor_records(repo.path / ".asv/results")]
    assert commits == [new, old, old, old]
    assert stored(repo) == values
