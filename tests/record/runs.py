"""Running `stepwatch run` on a machine whose speed the test controls."""

import json

from stepwatch.history.anchors import read_anchor_records

SUITE = """
    import os, signal
    import lib
    def track_cost():
        if lib.COST == 13 and os.environ.get("KILL"):
            import psutil
            os.kill(psutil.Process().parent().ppid(), signal.SIGKILL)
        if lib.COST == float(os.environ.get("CANNOT_RUN", 0)):
            raise RuntimeError("too old for this torch")
        return lib.COST * float(os.environ.get("SLOWNESS", 1))
    track_cost.deterministic = True
"""


def add(repo, *costs):
    repo.write({"benchmarks/s.py": SUITE})
    return [repo.commit({"lib.py": f"COST = {cost}"}) for cost in costs]


def run(repo, *arguments, code=0, **variables):
    done = repo.stepwatch("run", "--machine", "box", *arguments, env=variables)
    assert done.returncode == code, done.stderr
    return done


def stored(repo, name="s.track_cost"):
    files = (json.loads(p.read_text()) for p in repo.path.glob(".asv/results/box/*-*.json"))
    rows = {file["commit_hash"]: file["results"].get(name) for file in files}
    return {commit: row[0] and row[0][0] for commit, row in rows.items() if row}


def changes(repo):
    assert repo.stepwatch("publish").returncode == 0
    listed = json.loads((repo.path / ".asv/html/changes.json").read_text())["changes"]
    return [(change["commit"], change["kind"], round(change["ratio"], 3)) for change in listed]


def anchors(repo):
    return {r.commit: r.anchor for r in read_anchor_records(repo.path / ".asv/results")}
