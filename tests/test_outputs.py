"""Where reports go, and what a reader who leaves early costs."""

import json
import os
import stat
import subprocess
import sys

import pytest

from stepwatch import UserError, compare
from stepwatch.outputs import check_outputs, write_outputs
from tests.repos import Repo

COMMANDS = {
    "compare": "compare HEAD~1 HEAD",
    "find": "find HEAD~1..HEAD --bench n",
    "calibrate": "calibrate --trials 1 --budget 5s",
    "bench": "bench guard --backend cpu --guard shard-layout --iterations 1 --minimum-reduction 0",
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("outputs") / "project")
    repo.commit(
        {"size.py": "N = 2", "benchmarks/a.py": "import size\ndef track_n(): return size.N"}
    )
    repo.commit({"size.py": "N = 1"}, "Halve it ✂")
    return repo


def run(repo, words, **streams):
    command = [sys.executable, "-m", "stepwatch", *words.split()]
    return subprocess.run(command, cwd=repo.path, **streams)


def write(*paths):
    check_outputs(*paths)
    write_outputs([(path, lambda: "new") for path in paths], lambda stream: None)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_dash_is_standard_output_and_the_table_makes_way(project, name):
    done = project.stepwatch(*COMMANDS[name].split(), "--json", "-")
    assert json.loads(done.stdout)["format"] == 1
    assert ("manifest" if name == "bench" else "a.track_n") in done.stderr
    assert not (project.path / "-").exists()


@pytest.mark.parametrize("name", COMMANDS)
def test_an_output_is_checked_before_anything_is_measured(project, name):
    done = project.stepwatch(*COMMANDS[name].split(), "--json", "size.py/report.json")
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert "cannot write size.py/report.json" in done.stderr


@pytest.mark.parametrize("words", [COMMANDS["compare"], COMMANDS["bench"], "run --gate", "--help"])
def test_a_closed_pipe_costs_neither_the_files_nor_the_exit_code(project, tmp_path, words):
    reading, writing = os.pipe()
    os.close(reading)
    asked = f" --json {tmp_path}/report.json" * (words in COMMANDS.values())
    assert run(project, words + asked, stdout=writing, stderr=writing).returncode == 0
    os.close(writing)
    assert not asked or json.loads((tmp_path / "report.json").read_text())["format"] == 1


def test_dev_stdout_adds_to_a_log_in_utf_8_and_other_outputs_may_be_discarded(project, tmp_path):
    log = tmp_path / "log"
    log.write_text("earlier\n")
    words = f"{COMMANDS['compare']} --markdown /dev/stdout --json /dev/null --html /dev/null"
    with log.open("a") as stream:
        run(project, words, stdout=stream, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert log.read_text().startswith("earlier\n### Passed") and "✂" in log.read_text()
    assert stat.S_ISCHR(os.lstat("/dev/null").st_mode)


def test_links_pipes_and_descriptors_are_written_through(tmp_path):
    names = ("target", "link", "absent", "dangling", "twin", "hard", "pipe", "log")
    target, link, absent, dangling, twin, hard, pipe, log = (tmp_path / name for name in names)
    for path in (target, twin, log):
        path.write_text("old ")
    target.chmod(0o600)
    link.symlink_to(target)
    dangling.symlink_to(absent)
    hard.hardlink_to(twin)
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader, log.open("a") as held:
        write(link, dangling, hard, pipe, tmp_path / f"/dev/fd/{held.fileno()}")
        assert reader.read() == "new"
    assert [path.read_text() for path in (target, absent, twin, log)] == [*["new"] * 3, "old new"]
    assert link.is_symlink() and dangling.is_symlink() and pipe.is_fifo()
    assert stat.S_IMODE(target.stat().st_mode) == 0o600


def test_missing_folders_are_made_only_when_there_is_something_to_write(tmp_path):
    check_outputs(path := tmp_path / "new" / "er" / "report")
    assert not (tmp_path / "new").exists()
    write(path)
    assert path.read_text() == "new"


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["."], "not a file"),
        (["loop"], "symbolic links"),
        (["x" * 300], "too long"),
        (["report", "twin"], "two outputs would go to twin"),
        (["-", "-"], "two outputs would go to -"),
        (["-", "/dev/stdout"], "two outputs would go to /dev/stdout"),
    ],
)
def test_an_output_that_cannot_work_is_refused(tmp_path, monkeypatch, names, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "twin").symlink_to("report")
    with pytest.raises(UserError, match=message):
        check_outputs(*map(type(tmp_path), names))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has /dev/full")
@pytest.mark.parametrize("full", ["--json /dev/full", ""], ids=["an output", "the report"])
def test_one_that_fails_does_not_cost_the_others(project, tmp_path, full):
    words = f"{COMMANDS['compare']} {full} --html {tmp_path}/report.html"
    with (tmp_path / "table" if full else tmp_path / "/dev/full").open("w") as table:
        done = run(project, words, stdout=table, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2 and "is full" in done.stderr
    assert "a.track_n" in (tmp_path / "report.html").read_text()
    assert not full or "a.track_n" in (tmp_path / "table").read_text()


@pytest.mark.parametrize(
    ("key", "words", "message"),
    [
        ("env_dir", "compare HEAD", "cannot keep checkouts in"),
        ("results_dir", "run", "cannot store results in"),
    ],
)
def test_a_folder_that_cannot_be_written_is_named_before_measuring(repo, key, words, message):
    repo.configure(**{key: "/proc/stepwatch" if sys.platform == "linux" else "/System/stepwatch"})
    repo.commit({"benchmarks/a.py": "def track_n(): return 1"})
    done = repo.stepwatch(*words.split())
    assert done.returncode == 2 and done.stderr.startswith(f"error: {message}")
    assert "permissions" in done.stderr and "Errno" not in done.stderr
    if key == "env_dir":
        with pytest.raises(UserError, match=message):
            compare("HEAD", config=repo.path)
