"""Results folders with a known story, in a real repository."""

import json
import subprocess

import numpy as np

from stepwatch.history.anchors import AnchorRecord, AnchorRow, write_anchor_record
from stepwatch.history.changes import changes_of
from stepwatch.history.findings import find_findings
from stepwatch.history.read import read_history
from stepwatch.history.standing import standing_of

START_S, DAY_S = 1_700_000_000, 86_400
COLUMNS = ["result", "params", "version", "stats_ci_99_a", "stats_ci_99_b"]


def levels(*stretches, noise=0.003, seed=0):
    """`levels((20, 1.0), (10, 1.2))` is twenty noisy values near 1, then ten near 1.2."""
    values = np.concatenate([np.full(length, level, float) for length, level in stretches])
    return (values * np.exp(np.random.default_rng(seed).normal(0, noise, len(values)))).tolist()


class Folder:
    """A repository of `commits` commits, a day apart, whose results are in `results`."""

    def __init__(self, path, commits=40, subjects=None):
        self.repo, self.results = path, path / ".asv/results"
        self.results.mkdir(parents=True)
        self.warnings, self._benchmarks = [], {}
        stream = "".join(
            f"commit refs/heads/main\ncommitter test <test@example.com> {START_S + i * DAY_S} +0000"
            f"\ndata <<END\n{(subjects or {}).get(i, f'Change {i}')}\nEND\n"
            for i in range(commits)
        )
        self.git("init", "-b", "main")
        self.git("fast-import", "--quiet", stdin=stream)
        self.hashes = self.git("rev-list", "--reverse", "main").split()

    def git(self, *arguments, stdin=""):
        command = ["git", "-C", str(self.repo), *arguments]
        return subprocess.run(
            command, input=stdin, check=True, capture_output=True, text=True
        ).stdout

    def branch_off(self, index):
        """Add a commit that is not on the main branch, and return its number."""
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
        made = ("commit-tree", "-p", self.hashes[index], "-m", "A backport", "main^{tree}")
        self.hashes.append(self.git(*identity, *made).strip())
        return len(self.hashes) - 1

    def describe(self, name, params=None, **attributes):
        params = params or {}
        entry = {"unit": "seconds", "params": [*params.values()], "param_names": [*params]}
        self._benchmarks[name] = entry | attributes
        (self.results / "benchmarks.json").write_text(json.dumps(self._benchmarks | {"version": 2}))

    def add(self, name, values, *, start=0, step=1, version="1", interval=None, **where):
        """One value for each commit from `start`; a list for each where there are parameters."""
        if name not in self._benchmarks:
            self.describe(name)
        for index, value in zip(range(start, len(self.hashes), step), values, strict=False):
            cells = value if isinstance(value, list) else [value]
            row = [cells, self._benchmarks[name]["params"], version]
            if interval:
                row += [[c and c * (1 + side * interval) for c in cells] for side in (-1, 1)]
            self.put(index, {name: row}, **where)

    def path(self, index, machine="runner", environment="py3"):
        return self.results / machine / f"{self.hashes[index][:8]}-{environment}.json"

    def put(self, index, rows, machine="runner", environment="py3", facts=None, **fields):
        path = self.path(index, machine, environment)
        path.parent.mkdir(exist_ok=True)
        document = json.loads(path.read_text()) if path.exists() else {"results": {}, "params": {}}
        document["results"] |= rows
        document["params"] |= {"machine": machine} | (facts or {})
        document |= {"commit_hash": self.hashes[index], "env_name": environment, "version": 2}
        document |= {"date": (START_S + index * DAY_S) * 1000, "result_columns": COLUMNS}
        path.write_text(json.dumps(document | fields))

    def anchor(self, index, ratios, *, to=0, value=1.0, error=0.003, pairs=6, **fields):
        """Record `ratios`, by benchmark name, of one commit against commit `to`."""
        version = fields.pop("version", "1")
        rows = tuple(
            AnchorRow(name, version, ratio, error, pairs, value / ratio, value)
            for name, ratio in ratios.items()
        )
        pair = {"commit": self.hashes[index], "anchor": self.hashes[to]}
        place = {"machine": "runner", "environment": "py3"}
        record = AnchorRecord(**pair, rows=rows, **place | fields)
        write_anchor_record(self.results, record)

    def add_anchored(self, name, code, machine_speed):
        """The code and the machine both move the raw values. Only the code moves the ratios."""
        raw = (np.array(code) * machine_speed).tolist()
        self.add(name, raw)
        for index, value in enumerate(raw):
            self.anchor(index, {name: code[index] / code[0]}, value=value)

    def read(self, with_repo=True, **options):
        repo = self.repo if with_repo else None
        return read_history(self.results, repo, warn=self.warnings.append, **options)

    def changes(self, **options):
        """Oldest first."""
        return [c for f in reversed(find_findings(self.read(**options))) for c in f.changes]

    def standings(self, **options):
        history = self.read(**options)
        return {s: standing_of(s, changes_of(s, history)) for s in history.series}

    def story(self, **options):
        """Each change as (kind, the commit's number)."""
        return [(c.kind, self.hashes.index(c.commit.hash)) for c in self.changes(**options)]
