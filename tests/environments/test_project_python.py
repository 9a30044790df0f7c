"""Whose packages are measured, when stepwatch is installed apart from them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from stepwatch import UserError
from stepwatch.config import project_python
from stepwatch.config.project import load_config
from stepwatch.environments import interpreter
from stepwatch.environments.interpreter import project_interpreter
from tests.lacking import lacking

SUITE = """
    import lib, only_here
    def track_cost(): return lib.COST * only_here.SCALE
    track_cost.deterministic = True
"""
LOOP = """
    import time, lib, only_here
    def main():
        while True:
            time.sleep(0.002)
            print("cost", lib.COST * only_here.SCALE)
    if __name__ == "__main__":
        main()
"""
PRINTED = ("--printed", r"cost:lower=cost (\d+)", "--bench", "cost", "--no-explain")


def bare_venv(folder, scale=1, python=sys.executable):
    """It has neither stepwatch nor any of its dependencies."""
    subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
    (site,) = folder.glob("lib/python*/site-packages")
    (site / "only_here.py").write_text(f"SCALE = {scale}")
    return site


def oldest_python():
    name = "python{}.{}".format(*interpreter.OLDEST_PYTHON)
    beside = Path(__file__).parents[2] / ".extra/oldest/bin" / name
    of_pyenv = Path(sys.base_prefix).parent.glob(f"*/bin/{name}")
    for python in filter(None, (shutil.which(name), beside, *of_pyenv)):
        if os.path.exists(python) and not subprocess.run([python, "-V"]).returncode:  # noqa: PTH110
            return python
    return lacking(name)


def cost(done):
    (row,) = (row for name, row in done.rows.items() if "cost" in name)
    return row["base"], row["head"]


def test_the_flag_beats_the_setting_the_active_environment_and_the_repositorys(repo, monkeypatch):
    def chosen(**flags):
        return Path(load_config(repo.path).overriding(**flags).python).parents[1].name

    for name in (".venv", "active", "conda", "set", "variable", "flag"):
        (repo.path / name / "bin").mkdir(parents=True)
    assert load_config(repo.path).python == sys.executable
    for folder in repo.path.glob("*/bin"):
        (folder / "python").touch()
    monkeypatch.setenv("CONDA_PREFIX", str(repo.path / "conda"))
    monkeypatch.setenv("CONDA_DEFAULT_ENV", "base")
    monkeypatch.setenv("VIRTUAL_ENV", str(repo.path / "deleted"))
    assert chosen() == ".venv"
    monkeypatch.setenv("CONDA_DEFAULT_ENV", "project")
    assert chosen() == "conda"
    monkeypatch.setenv("VIRTUAL_ENV", str(repo.path / "active"))
    assert chosen() == "active"
    repo.configure(stepwatch={"python": "./set"})
    assert chosen() == "set"
    monkeypatch.setenv("STEPWATCH_PYTHON", str(repo.path / "variable/bin/python"))
    assert chosen() == "variable"
    assert chosen(python=str(repo.path / "flag")) == "flag"


def test_with_no_framework_of_our_own_the_python_on_path_is_taken_for_its_torch(repo, monkeypatch):
    site = bare_venv(home := repo.path.parent / "image")
    monkeypatch.setenv("PATH", f"{home}/bin:{os.environ['PATH']}")
    (site / "torch-2.5.0.dist-info").mkdir()
    (site / "torch-2.5.0.dist-info/METADATA").write_text("Name: torch\nVersion: 2.5.0")
    assert project_interpreter(load_config(repo.path)).executable == sys.executable
    monkeypatch.setattr(project_python, "_FRAMEWORKS", ("absent",))
    assert project_interpreter(load_config(repo.path)).prefix == str(home)


def test_a_version_managers_stub_chooses_by_the_current_folder(repo, monkeypatch):
    bare_venv(home := repo.path / "chosen")
    repo.write({"stub": '#!/bin/sh\nexec "$PWD/chosen/bin/python" "$@"', "json.py": "1 / 0"})
    (repo.path / "stub").chmod(0o755)
    monkeypatch.chdir(repo.path)
    assert interpreter.describe_interpreter("./stub").executable == str(home / "bin/python")


@pytest.mark.parametrize(("typed", "said"), [("", "empty path"), ("no/such", "Python that runs")])
def test_what_is_no_python_is_refused(repo, typed, said):
    with pytest.raises(UserError, match=said):
        project_interpreter(load_config(repo.path).overriding(python=typed))


def test_workers_are_forked_in_the_projects_python_and_leave_it_as_it_was(repo):
    repo.commit({"lib.py": "COST = 1", "benchmarks/s.py": SUITE})
    repo.write({"lib.py": "COST = 2"})
    bare_venv(home := repo.path / ".venv", 100, oldest_python())  # which git does not ignore
    before = set(home.rglob("*"))
    done = repo.compare(env={"PYTHONDONTWRITEBYTECODE": "1"})
    assert cost(done) == (100, 200)
    assert done.report["launch_method"] == ("fork" if sys.platform == "linux" else "spawn")
    assert "versions  python 3.10" in done.stdout
    assert set(home.rglob("*")) == before
    assert not list(repo.path.glob(".asv/env/stepwatch/*/*/project/.venv"))


@pytest.mark.parametrize("command", ["env/bin/python train.py", "uv run train.py", "uv run fit"])
def test_the_python_in_a_command_is_used(repo, command):
    project = '[project]\nname = "p"\nversion = "1"\nscripts = {fit = "train:main"}\n'
    repo.commit({"lib.py": "COST = 1", "train.py": LOOP, "pyproject.toml": project})
    repo.write({"lib.py": "COST = 2"})
    bare_venv(active := repo.path.parent / "active", 10)
    bare_venv(repo.path / ("env" if "env" in command else ".venv"), 100, oldest_python())
    done = repo.compare("--script", command, *PRINTED, env={"VIRTUAL_ENV": str(active)})
    assert cost(done) == (100, 200)


def test_init_tries_the_modules_in_the_projects_python(repo):
    repo.commit({"kit/__init__.py": "import only_here"})
    bare_venv(home := repo.path.parent / "venv", python=oldest_python())
    done = repo.stepwatch("init", "--yes", "--no-workflows", "--python", home)
    assert "the time to import kit" in done.stdout


def test_what_runs_in_the_measured_environment_imports_on_the_oldest_python():
    """And with the standard library alone, but for the frameworks and pytest."""
    source = Path(interpreter.__file__).parents[2]
    folders = ("workloads", "backends", "counting", "script_host", "guard", "numerics")
    files = [file for name in folders for file in (source / "stepwatch" / name).rglob("*.py")]
    files += [*source.glob("stepwatch_reference/*.py"), *source.glob("*/measure/worker/*.py")]
    files += [source / "stepwatch/init/trying.py", source / "stepwatch/init/model_guess.py"]
    code = """if True:
        import importlib, sys
        for name in sys.argv[1:]:
            try:
                importlib.import_module(name)
            except ModuleNotFoundError as error:
                if error.name not in ("torch", "mlx", "pytest", "asv_runner"):
                    raise
    """
    names = [".".join(file.relative_to(source).with_suffix("").parts) for file in files]
    subprocess.run([oldest_python(), "-BSc", code, *names], cwd=source, check=True)
