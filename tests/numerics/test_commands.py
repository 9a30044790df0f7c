"""The float64 verdict through `compare` and `find`, on an unseeded script."""

import pytest

from stepwatch.explain.undoing import Effect, Undoing, edits_between

SCRIPT = """\
import numpy as np
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(8, 8)
        self.second = nn.Linear(8, 8)
        self.norm = nn.LayerNorm(8, eps=1e-5)

    def forward(self, x):
        return self.norm(self.second(self.first(x).tanh()))

model = Net()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
rng = np.random.default_rng()
for step in range(1, 15):
    if step == 3:
        optimizer.param_groups[0]["lr"] /= 2
    inputs = torch.randn(16, 8) + torch.from_numpy(rng.random(8, "float32"))
    loss = (model(inputs) - inputs).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""
FIRST, SECOND = (f"        self.{name} = nn.Linear(8, 8)\n" for name in ("first", "second"))
REWRITTEN = SCRIPT.replace(FIRST + SECOND, SECOND + FIRST).replace(
    "loss.back", "(2 * loss / 2).back"
)
UPDATE, ROUNDING, LOSS = (
    f"script.Train.track_{n}" for n in ("float64_update", "rounding_error", "loss")
)
SUITE = "from stepwatch import Script\nclass Train(Script):\n    command = 'train.py'\n"


@pytest.fixture
def project(repo):
    repo.commit({"train.py": SCRIPT, "benchmarks/script.py": SUITE})
    return repo


def compare(repo, head, bench="float64|rounding|loss"):
    repo.write({"train.py": head})
    return repo.compare("HEAD", "--bench", bench, "--budget", "15m")


def test_a_rewrite_passes_and_its_loss_gates_only_with_a_threshold(project):
    done = compare(project, REWRITTEN)
    row = done.rows[UPDATE]
    assert (done.returncode, row["verdict"], row["calls_seen"]) == (0, "unchanged", 14)
    assert (done.rows[LOSS]["verdict"], done.rows[LOSS]["derived_from"]) == ("regressed", UPDATE)
    assert "the same updates over 14 steps" in done.stdout
    project.configure(stepwatch={"rules": [{"match": "loss", "threshold": "0.1%"}]})
    assert compare(project, REWRITTEN).rows[LOSS]["fails_gate"]


@pytest.mark.parametrize(
    ("old", "new", "name", "expected"),
    [
        (
            "eps=1e-5",
            "eps=2e-5",
            UPDATE,
            {"step": 1, "phase": "forward", "module": "norm", "line": 10},
        ),
        ("/= 2", "/= 2.01", UPDATE, {"step": 3, "phase": "update", "line": 20}),
        (".tanh()", ".tanh().half().float()", ROUNDING, {"line": 13}),
    ],
)
def test_the_cause_is_the_edited_line_behind_a_rewrite(project, old, new, name, expected):
    done = compare(project, REWRITTEN.replace(old, new), "float64|rounding")
    assert [key for key, row in done.rows.items() if row["fails_gate"]] == [name]
    (cause,) = done.rows[name]["causes"]
    assert cause.items() >= (expected | {"file": "train.py", "changed": True}).items()
    assert f"train.py:{expected['line']}" in done.stdout


def test_find_names_the_commit_and_the_line(project):
    project.commit({"train.py": REWRITTEN})
    guilty = project.commit({"train.py": REWRITTEN.replace("/= 2", "/= 3")})
    project.commit({"notes.md": "Nothing."})
    report = project.find("HEAD~3..HEAD", "--bench", "float64").report
    assert report["commits"] == [guilty]
    assert report["culprits"][0]["result"]["causes"][0]["line"] == 20


def test_a_script_that_refuses_float64_is_compared_in_its_own_dtype(project):
    picky = SCRIPT.replace("    loss = ", "    assert inputs.dtype == torch.float32\n    loss = ")
    project.commit({"train.py": picky})
    done = compare(project, picky.replace("lr=0.01", "lr=0.011"), "float64|rounding")
    assert done.verdicts == {UPDATE: "regressed", ROUNDING: "skipped"}
    assert "compared in its own dtypes" in done.rows[UPDATE]["reason"]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("loss = loss / (step != 12)", "its loss is inf"),
        ("loss = loss + (model.first.bias * 0 + (step != 12)).sqrt().sum()", "its weights are NaN"),
    ],
)
def test_a_value_that_is_not_finite_breaks_a_timed_step(project, line, said):
    head = SCRIPT.replace("    optimizer.zero_grad", f"    {line}\n    optimizer.zero_grad")
    (row,) = compare(project, head, "step_time").rows.values()
    assert (row["verdict"], row["fails_gate"]) == ("broken", True)
    assert f"after step 12: {said}" in row["reason"]


@pytest.mark.parametrize(
    ("head", "lines"),
    [
        ("a = 2\n#\nb = 1 / 2\n#\nc = 3\n#\nd = 1\n", [5]),  # the first two are harmless together
        ("a = 1\n#\nb = 5\n#\nc = 3\n#\nd = 1  # the same\n", [3, 5]),
        ("a = 1\n#\nb = 1\n#\ne = 0\nf = e + 1\nc = 1 + f\n#\nd = 1 * 1\n", [7]),
        ("a = 1\n#\nb = 1 + 0\n#\nc = 1\n#\n", [7]),
    ],
)
def test_undoing_finds_the_edits_that_matter_and_leaves_the_file_as_it_was(tmp_path, head, lines):
    for side, text in (("base", "a = 1\n#\nb = 1\n#\nc = 1\n#\nd = 1\n"), ("head", head)):
        (tmp_path / side).mkdir()
        (tmp_path / side / "m.py").write_text(text)

    def value():
        exec((tmp_path / "head/m.py").read_text(), names := {"d": 7})
        return names["a"] * names["b"] * names["c"] * names["d"]

    def try_head():
        try:
            return {whole: Effect.NONE, 1: Effect.REPAIRS}.get(value(), Effect.CHANGES)
        except NameError:
            return Effect.FAILS

    whole, undoing = value(), Undoing(tmp_path / "head", try_head)
    undoing.search(edits_between(tmp_path / "base", tmp_path / "head", ["m.py"]))
    assert [edit.line for edit in undoing.culprits()] == lines
    assert (tmp_path / "head/m.py").read_text() == head
