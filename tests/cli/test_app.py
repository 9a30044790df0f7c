"""What all commands have in common."""

import os
import pty
import re
import subprocess
import sys
from importlib import metadata

import pytest
from typer.testing import CliRunner

from stepwatch.cli.app import COMMANDS, app
from tests.repos import run_module

SIZES = {"size.py": "N = 1", "benchmarks/a.py": "import size\ndef track_n(): return size.N"}
_COLOUR = re.compile(rb"\x1b\[(\d+;)*[39][0-8][;m]")


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "stepwatch", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "stepwatch.cli.options" in imported
    assert not imported & {"scipy", "numpy", "asv", "plotly", "torch", "mlx", "httpx", "jinja2"}
    assert all(f"\n  {name} " in done.stdout for name in COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_commands_help_has_examples(name):
    text = CliRunner().invoke(app, [name, "--help"]).output
    assert re.search(rf"Examples.*:\n +.*stepwatch {name}", text), text


def test_version():
    assert (
        run_module("stepwatch", "--version").stdout
        == f"stepwatch {metadata.version('stepwatch')}\n"
    )


def test_the_shell_completes_commands_and_flags():
    def complete(*words):
        line = {"COMP_WORDS": " ".join(["stepwatch", *words]), "COMP_CWORD": str(len(words))}
        return run_module("stepwatch", env={"_STEPWATCH_COMPLETE": "complete_bash", **line}).stdout

    assert complete("doc").split() == ["doctor"]
    assert complete("compare", "--thr").split() == ["--threshold"]


def test_it_works_from_a_sub_folder_of_a_linked_worktree_with_progress_on_stderr(repo, tmp_path):
    repo.commit(SIZES)
    linked = tmp_path / "idée neuve"
    repo.git("worktree", "add", "-b", "idea", linked)
    (linked / "size.py").write_text("N = 2")

    done = repo.stepwatch("compare", cwd=linked / "benchmarks")
    assert done.returncode == 1, done.stderr
    assert "+100" in done.stdout and "Preparing" not in done.stdout
    assert "Preparing" in done.stderr and "regressed" not in done.stderr
    assert not (repo.path / ".asv").exists()


def test_an_ascii_locale_still_gets_its_verdict(repo):
    repo.commit(SIZES)
    repo.write({"size.py": "N = 2"})
    done = repo.stepwatch("compare", env={"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, "regressed" in done.stdout) == (1, True), done.stderr


def test_a_terminal_gets_colour_unless_no_color_is_set(repo):
    repo.commit(SIZES)
    repo.write({"size.py": "N = 2"})

    def on_a_terminal(**variables):
        inherited = {key: text for key, text in os.environ.items() if "COLOR" not in key}
        screen, terminal = pty.openpty()
        subprocess.run(
            [sys.executable, "-m", "stepwatch", "compare"],
            cwd=repo.path,
            env=inherited | {"TERM": "xterm", **variables},
            stdout=terminal,
            stderr=subprocess.DEVNULL,
        )
        os.write(terminal, b"THE END")
        shown = b""
        while b"THE END" not in shown:
            shown += os.read(screen, 65536)
        os.close(screen)
        os.close(terminal)
        assert b"regressed" in shown
        return shown

    assert _COLOUR.search(on_a_terminal())
    assert not _COLOUR.search(on_a_terminal(NO_COLOR="1"))
