"""Commands as people type them: in any language, with no steps, and with their surroundings."""

import shutil
import subprocess

import pytest

from stepwatch.workloads.script.command import parse_command
from tests.environments.test_project_python import LOOP, PRINTED, bare_venv, cost
from tests.guard.guarded import variables_for
from tests.lacking import lacking

STEPS_IN_C = """
    #include <stdio.h>
    #include <unistd.h>
    int main(void) { for (;;) { usleep(%d); printf("step, cost %d\\n"); } }
"""


def row(done, metric):
    (found,) = (each for name, each in done.rows.items() if name.endswith(f"track_{metric}"))
    return found


def need(program):
    if not shutil.which(program):
        lacking(program)


@pytest.mark.parametrize(
    ("typed", "line", "name"),
    [
        ("X=1 train.py | tee log", "X=1 python train.py | tee log", "train.py"),
        ("cd a && python 'b c.py' > log", "cd a && python 'b c.py' > log", "b c.py"),
    ],
)
def test_a_line_with_operators_goes_to_a_shell(typed, line, name):
    command = parse_command(typed)
    assert (command.target, command.arguments[-1], command.name) == ("bash", line, name)


def test_a_launcher_is_one_as_a_module_too():
    command = parse_command("python -m accelerate.commands.launch train.py")
    assert (command.target, command.is_python, command.name) == ("python", False, "train.py")


def test_hydras_overrides_pass_as_they_are():
    overrides = ("a.b=1", "+c=d", "++e=[1,2]", "~callbacks", "f=${oc.env:G}", "-m")
    assert parse_command(f"python src/train.py {' '.join(overrides)}").arguments == overrides


@pytest.mark.parametrize("command", ["job.py", "bash job.sh"])
def test_a_command_that_takes_no_steps_is_timed_whole(repo, command):
    def job(seconds):
        return {"job.py": f"import time; time.sleep({seconds})", "job.sh": f"sleep {seconds}"}

    repo.commit(job(0.1))
    repo.write(job(0.4))
    done = repo.compare("--script", command, env=variables_for("view"))
    timed = row(done, "run_time")
    assert (done.returncode, timed["verdict"]) == (1, "regressed")
    assert 0.1 <= timed["base"] < 0.3 and timed["head"] >= 0.4
    assert {each["verdict"] for each in done.rows.values() if each is not timed} == {"skipped"}


@pytest.mark.parametrize("command", ["job.py", "bash job.sh"])
def test_a_printed_time_leaves_out_the_other_side_whatever_its_clock(repo, command):
    def job(seconds):
        python = f"""
            import datetime, time
            last = datetime.datetime.now()
            while True:
                time.sleep({seconds})
                now = datetime.datetime.now()
                took, last = now - last, now
                print("took", took.total_seconds() * 1000)
        """
        shell = f"""
            last=$(date +%s%3N)
            while sleep {seconds}; do now=$(date +%s%3N); echo took $((now - last)); last=$now; done
        """
        return {command.split()[-1]: shell if "bash" in command else python}

    repo.commit(job(0.01))
    repo.write(job(0.05))
    flags = ("--printed", r"step_ms=took ([\d.]+)", "--bench", "step_ms", "--no-explain")
    flags += ("--step-line", "took", "--script-timeout", "20")
    env = variables_for("view")
    timed = row(repo.compare("--script", command, *flags, env=env), "step_ms")
    assert timed["verdict"] == "regressed"
    assert timed["base"] < 50 <= timed["head"]  # in turns, each would take 60


def test_no_whole_run_is_wasted_after_the_first_pair(repo, tmp_path):
    log = repo.may_write(tmp_path / "runs")
    repo.commit({"job.py": f"open({str(log)!r}, 'a').write('.'); import time; time.sleep(0.2)"})
    flags = ("--bench", "run_time|step_time", "--threshold", "50%", "--writable", log)
    timed = row(repo.compare("--script", "job.py", *flags), "run_time")
    assert timed["verdict"] == "unchanged"
    assert len(log.read_text()) == 2 * (timed["pairs"] + 2)


def test_a_script_that_stops_stepping_or_fails_unseen_is_broken(repo):
    repo.commit({"train.py": "pass"})
    repo.write({"train.py": "1 / 0"})
    flags = ("--bench", "run_time")
    done = repo.compare("--script", "train.py || true", *flags, env=variables_for("view"))
    assert row(done, "run_time")["verdict"] == "broken"
    assert "ZeroDivisionError" in row(done, "run_time")["reason"]

    repo.commit({"train.py": "while True: print('cost 1')"})
    repo.write({"train.py": "import os; os.write(1, b'cost 1\\n')"})
    done = repo.compare("--script", "train.py", "--printed", r"cost=cost (\d)", "-b", "step_time")
    assert row(done, "step_time")["verdict"] == "broken"


def test_a_script_that_steps_says_nothing_of_run_time(repo):
    repo.commit({"train.py": "while True: print('step')"})
    flags = ("--step-line", "step", "--bench", "run_time|memory_growth")
    done = repo.compare("--script", "train.py", *flags)
    assert row(done, "run_time")["verdict"] == "skipped"
    assert "run_time" not in done.stdout and "skipped" not in done.stdout


def test_the_steps_and_figures_of_a_compiled_program_are_read_at_its_descriptor(repo):
    need("cc")
    for step_us, figure in ((10_000, 1), (40_000, 2)):
        repo.write({"main.c": STEPS_IN_C % (step_us, figure)})
        subprocess.run(["cc", "main.c", "-o", "train"], cwd=repo.path, check=True)
        repo.commit()
    flags = ("--script", "./train", "--step-line", "^step", *PRINTED, "--bench", "step_time")
    done = repo.compare("HEAD~1", *flags, env=variables_for("view"))
    timed = row(done, "step_time")
    assert (timed["verdict"], cost(done)) == ("regressed", (1, 2))
    assert 0.009 < timed["base"] < 0.02 and 0.039 < timed["head"] < 0.06


def test_a_figure_from_a_child_process_is_read(repo):
    loop = "import os\nwhile True: os.system('echo cost {}'); print('step')"
    repo.commit({"train.py": loop.format(1)})
    repo.write({"train.py": loop.format(2)})
    assert cost(repo.compare("--script", "train.py", "--step-line", "step", *PRINTED)) == (1, 2)


@pytest.mark.parametrize("guard", ["view", "portable"])
def test_a_script_finds_what_lies_beside_the_repository_and_leaves_nothing_there(repo, guard):
    script = f"""
        import os, pathlib
        os.mkdir("../runs")
        near, far = "../data/a", "../../{repo.path.parent.name}/data/a"
        own = pathlib.Path("../{repo.path.name}/cost").read_text()
        while True: print("cost", own + open(near).read() + open(far).read())
    """
    (repo.path.parent / "data").mkdir()
    (repo.path.parent / "data/a").write_text("0")
    repo.commit({"train.py": script, "cost": "1"})
    repo.write({"cost": "2"})
    done = repo.compare("--script", "train.py", *PRINTED, env=variables_for(guard))
    assert cost(done) == (100, 200)
    assert not (repo.path.parent / "runs").exists()


@pytest.mark.parametrize(
    "recipe",
    [
        ". .venv/bin/activate && python -O train.py",
        "PYTHONPATH=. {repo}/.venv/bin/python train.py",
    ],
)
def test_make_may_reach_the_projects_environment_in_any_way(repo, recipe):
    need("make")
    makefile = f"train:\n\t{recipe.format(repo=repo.path)}\n"
    repo.commit({"src/lib.py": "COST = 1", "train.py": LOOP, "Makefile": makefile})
    repo.commit({"src/lib.py": "COST = 2"})
    site = bare_venv(repo.path / ".venv", 100)
    (site / "editable.pth").write_text(f"{repo.path}/src\n")
    before = set(site.iterdir())
    done = repo.compare("HEAD~1", "--script", "make train", *PRINTED, env=variables_for("view"))
    assert cost(done) == (100, 200)
    assert {path for path in site.iterdir() if path.name != "__pycache__"} == before


def test_a_python_that_does_not_hold_the_commit_is_no_pass(repo):
    bare_venv(other := repo.path.parent / "other")
    job = {"job.py": "import time; time.sleep(1)", "run.sh": f"{other}/bin/python job.py"}
    suite = f"""
        from stepwatch import Script
        class Loop(Script):
            command = "{other}/bin/python job.py"
    """
    repo.commit(job | {"benchmarks/s.py": suite})
    for flags in (("--script", "run.sh"), ()):
        done = repo.compare(*flags, "--bench", "run_time", env=variables_for("view"))
        assert done.returncode == 2
        assert f"{other}/bin/python" in row(done, "run_time")["reason"]


def test_a_script_that_fails_on_both_sides_says_why_in_its_float64_rows(repo):
    repo.commit({"train.py": "1 / 0"})
    done = repo.compare("--script", "train.py", "--bench", "float64")
    assert "ZeroDivisionError" in row(done, "float64_update")["reason"]
