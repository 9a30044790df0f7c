import json
import shlex
import subprocess
import sys

import pytest

import stepwatch
from stepwatch.config.project import load_config
from stepwatch.doctor.workflows import check_workflows
from stepwatch.environments.guarding import VIEWS_VARIABLE
from tests.clocks import PATIENT_INIT
from tests.github.workflows.test_render import lint
from tests.init.projects import LANGUAGE_MODEL, new_project, snapshot
from tests.repos import run_module

SOURCE = f"git+https://example.com/stepwatch@{'a' * 40}"
WORKFLOW = ".github/workflows/stepwatch-pull-request.yml"
LIBRARY = {"src/kit/__init__.py": "def double(x): return 2 * x"}


def init(repo, *flags, **options):
    done = repo.stepwatch("init", "--source", SOURCE, *flags, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_starter_suite_trains_the_repositorys_own_model_and_runs_no_script(tmp_path):
    mark = tmp_path / "trained"
    script = f"from torch import nn  # nn.Module\nopen({str(mark)!r}, 'w')"
    files = {"model.py": LANGUAGE_MODEL, "train.py": script, "sample.py": "import train"}
    repo = new_project(tmp_path / "modèle récent", files)

    # In a private view, a script that did run would leave no mark.
    said = init(repo, "--yes", prelude=PATIENT_INIT, env={VIEWS_VARIABLE: "0"})
    assert "flat scripts, using torch" in said
    assert "a training step of a small Net" in said
    assert said.endswith("stepwatch compare\n")
    assert not mark.exists()
    assert "leaves out" not in said
    assert load_config(repo.path).settings.github.install == "pip install torch"

    repo.write({"model.py": LANGUAGE_MODEL.replace("torch.relu(", "3 * torch.relu(")})
    (loss,) = stepwatch.compare(bench="track_loss", explain=False, config=repo.path).results
    assert (loss.name, loss.verdict) == ("starter.Train.track_loss", "regressed")


def test_with_no_model_the_starter_suite_times_the_import(tmp_path):
    repo = new_project(tmp_path / "project", LIBRARY)
    assert "a package in src/" in init(repo, "--yes", cwd=repo.path / "src")
    assert load_config(repo.path).settings.start == repo.git("rev-parse", "HEAD")

    repo.write({"src/kit/__init__.py": "import time; time.sleep(0.5)"})
    (result,) = stepwatch.compare(explain=False, config=repo.path).results
    assert (result.name, result.verdict) == ("starter.timeraw_import", "regressed")
    assert result.calls_seen < 10  # each is a new process, so a long run of them would show nothing


def test_with_nothing_to_import_it_says_why_and_still_runs(tmp_path):
    repo = new_project(tmp_path / "project", {"model.py": "import no_such_library"})
    said = init(repo, "--yes")
    assert "leaves out model (ModuleNotFoundError: No module named 'no_such_library')" in said

    repo.commit()
    repo.write({"data.txt": "x" * 5000})
    comparison = stepwatch.compare(config=repo.path)
    assert comparison.results[0].head - comparison.results[0].base == 5000
    assert comparison.exit_code == 0


def test_a_second_run_changes_nothing_and_edits_are_replaced_only_on_request(tmp_path):
    repo = new_project(tmp_path / "project", LIBRARY)
    init(repo, "--yes")
    first = snapshot(repo)
    assert SOURCE.encode() in first[".github/actions/stepwatch/action.yml"]
    assert "Everything is in place" in init(repo)
    assert snapshot(repo) == first

    repo.write({WORKFLOW: "mine", "benchmarks/starter.py": "def time_mine(): pass"})
    edited = snapshot(repo)

    def answer(text):
        command = [sys.executable, "-m", "stepwatch", "init", "--source", SOURCE]
        subprocess.run(command, cwd=repo.path, input=text, capture_output=True, check=True)

    assert f"kept     {WORKFLOW}" in init(repo, "--yes")
    answer(b"")
    answer(b"n\n")
    assert snapshot(repo) == edited
    answer(b"y\n")
    assert snapshot(repo) == edited | {WORKFLOW: first[WORKFLOW]}
    repo.write({WORKFLOW: "mine"})
    init(repo, "--force")
    assert snapshot(repo) == edited | {WORKFLOW: first[WORKFLOW]}


def test_an_asv_project_keeps_its_suite_settings_and_comments(tmp_path):
    config = """{
        // Our benchmarks }
        "version": 1, "project": "kit", "repo": "..",
        "environment_type": "no-such-tool", "pythons": ["3.8"],
        "matrix": {"numpy": []} // keep in step with CI
    }"""
    suite = "import kit\ndef track_double(): return kit.double(2)"
    files = {"asv/asv.conf.json": config, "asv/benchmarks/__init__.py": suite}
    repo = new_project(tmp_path / "project", LIBRARY | files)
    (repo.path / ".gitignore").write_bytes(b"# caf\xe9\r\nenv/")
    with pytest.raises(stepwatch.UserError, match="pass --environment overlay"):
        stepwatch.compare(config=repo.path)
    init(repo, "--yes", "--no-workflows")

    text = (repo.path / "asv/asv.conf.json").read_text()
    assert "// Our benchmarks }" in text and "// keep in step with CI" in text
    assert load_config(repo.path).asv.environment_type == "no-such-tool"
    assert (repo.path / ".gitignore").read_bytes().startswith(b"# caf\xe9\r\nenv/\r\n")
    repo.write({"src/kit/__init__.py": "def double(x): return 3 * x"})
    assert stepwatch.compare(config=repo.path).results[0].ratio == 1.5
    changed = {line.split()[-1] for line in repo.git("status", "--short").splitlines()}
    assert changed == {".gitignore", "asv/asv.conf.json", "src/kit/__init__.py"}


def test_it_says_which_of_its_files_git_ignores(tmp_path):
    repo = new_project(tmp_path / "project", LIBRARY | {".gitignore": "*.json"})
    assert "Run `git add --force asv.conf.json`" in init(repo, "--yes")
    assert "git add" not in init(repo, "--yes")


def test_it_says_when_the_configuration_measures_another_copy(tmp_path):
    config = '{"version": 1, "repo": "https://example.com/kit.git"}'
    files = {"asv/asv.conf.json": config, "asv/benchmarks/__init__.py": "def time_it(): pass"}
    repo = new_project(tmp_path / "project", LIBRARY | files)
    assert 'set "repo": ".."' in init(repo, "--yes", "--no-workflows")


def test_scripts_in_benchmarks_do_not_become_the_suite(tmp_path):
    repo = new_project(tmp_path / "project", LIBRARY | {"benchmarks/speed.py": "print('running')"})
    init(repo, "--yes", "--no-workflows")
    assert load_config(repo.path).suite_dir == repo.path / "benchmarks/asv_suite"
    assert (repo.path / "benchmarks/asv_suite/starter.py").exists()
    assert not (repo.path / "benchmarks/__init__.py").exists()


def test_on_a_feature_branch_of_a_worktree_it_finds_the_default_branch(tmp_path):
    origin = new_project(tmp_path / "origin", LIBRARY)
    origin.git("branch", "-m", "trunk")
    origin.git("clone", origin.path, tmp_path / "kit")
    origin.git("-C", tmp_path / "kit", "worktree", "add", "-b", "idea", tmp_path / "idea")
    origin.git("-C", tmp_path / "idea", "commit", "--allow-empty", "-m", "Try")
    init(origin, "--yes", "--no-workflows", cwd=tmp_path / "idea")

    written = json.loads((tmp_path / "idea/asv.conf.json").read_text())
    assert (written["project"], written["branches"]) == ("kit", ["trunk"])
    assert written["stepwatch"] == {
        "start": origin.git("rev-parse", "trunk"),
        "fail_on_broken": True,
        "affected": True,
    }


def test_a_repository_with_no_commit_is_told_to_make_one(tmp_path):
    subprocess.run(["git", "init", "-q", "-b", "work", tmp_path], check=True)
    done = run_module("stepwatch", "init", "--yes", "--no-workflows", cwd=tmp_path)
    assert "make a first commit" in done.stdout
    assert load_config(tmp_path).asv.branches == ("work",)


@pytest.mark.parametrize(
    ("files", "flags", "message"),
    [
        ({"asv.conf.json": "{oops"}, [], "not valid JSON"),
        ({}, ["--source", "stepwatch"], "neither a URL nor a path"),
    ],
)
def test_bad_input_writes_nothing(tmp_path, files, flags, message):
    repo = new_project(tmp_path / "project", LIBRARY | files)
    before = snapshot(repo)
    done = repo.stepwatch("init", "--yes", *flags)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
    assert snapshot(repo) == before


def test_outside_a_repository_it_says_so(tmp_path):
    ceiling = {"GIT_CEILING_DIRECTORIES": str(tmp_path.parent)}
    done = run_module("stepwatch", "init", "--yes", cwd=tmp_path, env=ceiling)
    assert (done.returncode, "`git init`" in done.stderr) == (2, True)
    assert not list(tmp_path.iterdir())


def test_pytest_benchmarks_become_the_suite_and_scripts_are_offered(tmp_path):
    files = {
        "tests/perf/test_speed.py": "import kit\ndef test_it(benchmark): benchmark(kit.double, 2)",
        "tests/test_unit.py": "def test_it(): pass",
        "my train.py": "for batch in data:\n    optimizer.step()",
    }
    repo = new_project(tmp_path / "project", LIBRARY | files)
    said = init(repo, "--yes", "--no-workflows")
    (offer,) = [shlex.split(line) for line in said.splitlines() if "--script" in line]
    assert shlex.split(offer[-1]) == ["my train.py"]
    assert load_config(repo.path).settings.pytest == ("tests/perf",)
    assert not (repo.path / "benchmarks").exists()
    assert "tests.perf.test_speed.test_it" in repo.stepwatch("check").stdout

    repo.configure(stepwatch={})
    assert 'add "pytest": ["tests/perf"]' in init(repo, "--yes", "--no-workflows")


def test_it_asks_which_script_and_takes_the_model_that_that_one_trains(tmp_path):
    loop = "from {} import Net\nwhile True:\n    optimizer.step()"
    files = {f"{name}.py": LANGUAGE_MODEL for name in ("dense", "sparse")}
    files |= {f"train_{name}.py": loop.format(name) for name in ("dense", "sparse")}
    repo = new_project(tmp_path / "project", files)
    start = f"{PATIENT_INIT}\nfrom stepwatch.cli.app import main\nmain()"
    command = [sys.executable, "-P", "-c", start, "init", "--no-workflows"]
    done = subprocess.run(command, cwd=repo.path, input=b"2\n", capture_output=True, check=True)
    assert b"2  train_sparse.py" in done.stderr
    starter = (repo.path / "benchmarks/starter.py").read_text()
    assert "from sparse import Net" in starter and 'command = "train_sparse.py"' in starter


def test_projects_in_subfolders_get_their_own_configuration_and_workflows(tmp_path):
    files = {
        f"services/{project}/{name}": "def test_it(benchmark): benchmark(sum, [])"
        for project in ("a", "Big b")
        for name in ("requirements.txt", "tests/test_speed.py")
    }
    repo = new_project(tmp_path / "project", files)
    source = ["--source", f"git+https://example.com/stepwatch@{'a' * 40}"]
    for folder in ("services/a/tests", "services/Big b"):
        before = snapshot(repo)
        done = repo.stepwatch("init", "--force", *source, cwd=repo.path / folder)
        assert done.returncode == 0 and "replaced" not in done.stdout
        assert "already deploys" not in done.stdout
    assert {name for name, text in before.items() if snapshot(repo)[name] != text} == {".gitignore"}
    a, b = (load_config(repo.path / "services" / name) for name in ("a", "Big b"))
    assert (b.root, b.asv.repo_subdir) == (repo.path, "services/Big b")
    assert b.settings.pytest == ("services/Big b/tests",)
    assert (a.settings.github.pages, b.settings.github.pages) == (True, "services-big-b")
    assert a.settings.results_branch != b.settings.results_branch
    assert {next(check_workflows(config)).level for config in (a, b)} == {"fine"}
    lint(repo.path)

    b.path.write_text(
        b.path.read_text().replace('"name": "services-big-b"', '"name": "services-a"')
    )
    done = repo.stepwatch("init", "--force", *source, cwd=b.path.parent)
    assert done.returncode == 2 and "would replace those for ../a/asv.conf.json" in done.stderr
