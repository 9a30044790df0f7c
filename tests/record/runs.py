"""Running `stepwatch run` on a machine whose speed the test controls."""

import json

from stepwatch.config.project import load_config
from stepwatch.history.anchors import read_anchor_records
from stepwatch.history.findings import find_findings
from stepwatch.history.read import read_history
from stepwatch.site.changes_json import changes_json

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


def listed_changes(repo):
    """As `stepwatch publish` would list them in changes.json."""
    config = load_config(repo.path)
    findings = find_findings(read_history(config.results_dir, config=config))
    return json.loads(changes_json(findings))["changes"]


def changes(repo):
    return [(c["commit"], c["kind"], round(c["ratio"], 3)) for c in listed_changes(repo)]


def anchors(repo):
    return {r.commit: r.anchor for r in read_anchor_records(repo.path / ".asv/results")}
