"""The float64 verdict through `compare` and `find`, on an unseeded script.

A command takes seconds to import torch, so one comparison has a copy of the script for each edit.
"""

import pytest

from stepwatch.explain.undoing import Effect, Undoing, edits_between
from tests.clocks import PATIENT_EXPLAINING
from tests.repos import Repo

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
PICKY = SCRIPT.replace("    loss = ", "    assert inputs.dtype == torch.float32\n    loss = ")
IDLE = "idle = torch.optim.SGD(model.parameters())"
SPLIT = SCRIPT.replace("model.parameters()", "[*model.parameters()][:4]")
SPLIT = SPLIT.replace(
    "rng = ", "other = torch.optim.Adam(model.norm.parameters(), lr=0.01)\nrng = "
)
SPLIT = SPLIT.replace('optimizer.param_groups[0]["lr"] /= 2', "halve(optimizer), halve(other)")
SPLIT = 'def halve(each): each.param_groups[0]["lr"] /= 2\n' + SPLIT + "    other.step()\n"
SPLIT = SPLIT.replace("optimizer.zero_grad", "model.zero_grad")
UPDATE, ROUNDING = "float64_update", "rounding_error"
TRACED = f"{UPDATE}|{ROUNDING}"


def with_line(line):
    return SCRIPT.replace("    optimizer.zero_grad", f"    {line}\n    optimizer.zero_grad")


EDITS = {  # base's script, head's, and the metrics to compare
    "rewrite": (SCRIPT, REWRITTEN, f"{TRACED}|loss"),
    "split": (SCRIPT, SPLIT, UPDATE),
    "idle": (SCRIPT, SCRIPT.replace("rng = ", f"{IDLE}\nrng = "), UPDATE),
    "strict": (SCRIPT, REWRITTEN, f"{UPDATE}|loss"),
    "eps": (SCRIPT, REWRITTEN.replace("eps=1e-5", "eps=2e-5"), TRACED),
    "rate": (SCRIPT, REWRITTEN.replace("/= 2", "/= 2.01"), TRACED),
    "half": (SCRIPT, REWRITTEN.replace(".tanh()", ".tanh().half().float()"), TRACED),
    "picky": (PICKY, PICKY.replace("lr=0.01", "lr=0.011"), TRACED),
    "inf": (SCRIPT, with_line("loss = loss / (step != 12)"), "step_time"),
    "nan": (
        SCRIPT,
        with_line("loss = loss + (model.first.bias * 0 + (step != 12)).sqrt().sum()"),
        "step_time",
    ),
}


def suite_of(*names):
    classes = (f"class {name}(Script):\n    command = 'run_{name}.py'\n" for name in names)
    return {"benchmarks/s.py": "from stepwatch import Script\n" + "".join(classes)}


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    rules = [{"match": "strict.*loss", "threshold": "0.1%"}]
    repo = Repo(tmp_path_factory.mktemp("numerics") / "project", stepwatch={"rules": rules})
    repo.commit(suite_of(*EDITS) | {f"run_{name}.py": edit[0] for name, edit in EDITS.items()})
    repo.write({f"run_{name}.py": edit[1] for name, edit in EDITS.items()})
    wanted = "|".join(f"{name}.track_({edit[2]})" for name, edit in EDITS.items())
    return repo.compare("HEAD", "--bench", wanted, "--budget", "30m", prelude=PATIENT_EXPLAINING)


def rows_of(done, edit):
    prefix = f"s.{edit}.track_"
    return {n.removeprefix(prefix): row for n, row in done.rows.items() if n.startswith(prefix)}


def failing(done, edit):
    return [metric for metric, row in rows_of(done, edit).items() if row["fails_gate"]]


def test_a_rewrite_passes_and_its_loss_gates_only_with_a_threshold(done):
    update, rounding, loss = map(rows_of(done, "rewrite").get, (UPDATE, ROUNDING, "loss"))
    assert update["verdict"] == rounding["verdict"] == "unchanged"
    assert update["calls_seen"] == 14 and "the same updates over 14 steps" in update["reason"]
    assert (loss["verdict"], loss["derived_from"]) == ("regressed", update["name"])
    assert (failing(done, "rewrite"), failing(done, "strict")) == ([], ["loss"])


@pytest.mark.parametrize("name", ["split", "idle"])
def test_a_second_optimizer_leaves_the_steps_as_they_were(done, name):
    assert "the same updates over 14 steps" in rows_of(done, name)[UPDATE]["reason"]


@pytest.mark.parametrize(
    ("edit", "metric", "expected"),
    [
        ("eps", UPDATE, {"step": 1, "phase": "forward", "module": "norm", "line": 10}),
        ("rate", UPDATE, {"step": 3, "phase": "update", "line": 20}),
        ("half", ROUNDING, {"line": 13}),
    ],
)
def test_the_cause_is_the_edited_line_behind_a_rewrite(done, edit, metric, expected):
    assert failing(done, edit) == [metric]
    (cause,) = rows_of(done, edit)[metric]["causes"]
    assert cause.items() >= (expected | {"file": f"run_{edit}.py", "changed": True}).items()
    assert f"run_{edit}.py:{expected['line']}" in done.stdout


def test_a_script_that_refuses_float64_is_compared_in_its_own_dtype(done):
    rows = rows_of(done, "picky")
    assert (rows[UPDATE]["verdict"], rows[ROUNDING]["verdict"]) == ("regressed", "skipped")
    assert "compared in its own dtypes" in rows[UPDATE]["reason"]


@pytest.mark.parametrize(("edit", "said"), [("inf", "loss is inf"), ("nan", "weights are NaN")])
def test_a_value_that_is_not_finite_breaks_a_timed_step(done, edit, said):
    (row,) = rows_of(done, edit).values()
    assert (row["verdict"], row["fails_gate"]) == ("broken", True)
    assert f"after step 12: its {said}" in row["reason"]


def test_find_names_the_commit_and_the_line(repo):
    repo.commit(suite_of("train") | {"run_train.py": SCRIPT})
    repo.commit({"run_train.py": REWRITTEN})
    guilty = repo.commit({"run_train.py": REWRITTEN.replace("/= 2", "/= 3")})
    repo.commit({"notes.md": "Nothing."})
    report = repo.find("HEAD~3..HEAD", "--bench", "float64").report
    assert report["commits"] == [guilty]
    assert report["culprits"][0]["result"]["causes"][0]["line"] == 20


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
