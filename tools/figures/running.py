"""What a scenario is, and how one of its commands is run, timed and marked."""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

import msgspec
import psutil

from tools.figures.inputs import Input, fresh_copy

ROOT = Path(__file__).parents[2]
# A process inherits its parent's peak memory on Linux, so the parent has to be a small one.
_TIMER = """
import json, resource, subprocess, sys, time
began = time.monotonic()
code = subprocess.call(["bash", "-c", sys.argv[1]])
wall_s, used = time.monotonic() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
with open("../timed.json", "w") as file:
    json.dump([code, wall_s, used.ru_utime + used.ru_stime, used.ru_maxrss], file)
"""
_MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class Output:
    """What a command left behind."""

    repo: Path
    text: str
    exit_code: int


Answer = Callable[[Output], Iterable[str]]


@dataclass(frozen=True)
class Command:
    """A line for bash, and how to read its answer: the set of things that it names.

    A command with no `answer` is a floor, and only has to succeed. `prepare` is not timed.
    """

    name: str
    line: str
    answer: Answer | None = None
    prepare: str = ""


@dataclass(frozen=True)
class Scenario:
    """`truth` is what an answer must name. It may also name what matches `side_effects`."""

    name: str
    size: str
    input: Input
    ours: Command
    other: Command | None
    truth: Collection[str]
    side_effects: str = ""

    @property
    def title(self) -> str:
        return f"{self.name}: {self.size}"


@dataclass(frozen=True)
class Options:
    folder: Path  # for built inputs and logs
    mirrors: Path | None
    limit_s: float


class Run(msgspec.Struct, frozen=True):
    """A failed run has a `failure`, and no figure that it did not reach."""

    wall_s: float | None = None
    cpu_s: float | None = None
    peak_bytes: int | None = None  # of the largest process
    missed: tuple[str, ...] = ()
    false: tuple[str, ...] = ()
    failure: str | None = None

    @property
    def errors(self) -> int:
        return len(self.missed) + len(self.false)


def run(scenario: Scenario, command: Command, options: Options) -> Run:
    """In a fresh copy of the input, with a home of its own. Any error becomes a failed run."""
    log = options.folder / "logs" / re.sub(r"\W+", "-", f"{scenario.title} {command.name}")
    log.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        repo = Path(folder).resolve() / "repo"
        try:
            fresh_copy(scenario.input, repo, options.folder / "inputs", options.mirrors)
            if command.prepare and _timed(command.prepare, repo, log, options.limit_s)[0]:
                return Run(failure="its preparation failed")
            code, wall_s, cpu_s, maxrss = _timed(command.line, repo, log, options.limit_s)
        except subprocess.TimeoutExpired:
            return Run(failure=f"stopped after {options.limit_s:.0f} s")
        except (OSError, ValueError, subprocess.CalledProcessError) as error:
            log.write_text(f"{error}\n{getattr(error, 'stderr', '')}")
            return Run(failure="it could not be started")
        timed = Run(wall_s, cpu_s, maxrss * _MAXRSS_BYTES)
        return _marked(
            timed, scenario, command, Output(repo, log.read_text(errors="replace"), code)
        )


def _marked(timed: Run, scenario: Scenario, command: Command, output: Output) -> Run:
    if not command.answer:
        failure = f"exit code {output.exit_code}" if output.exit_code else None
        return msgspec.structs.replace(timed, failure=failure)
    try:
        answer = set(command.answer(output))
    except Exception as error:  # whatever a crashed command left, the other scenarios go on
        print(f"{command.name} gave no answer: {error!r}", file=sys.stderr)
        return msgspec.structs.replace(timed, failure=f"no answer, exit code {output.exit_code}")
    missed, beyond = set(scenario.truth) - answer, answer - set(scenario.truth)
    false = (name for name in beyond if not re.fullmatch(scenario.side_effects, name))
    return msgspec.structs.replace(timed, missed=tuple(sorted(missed)), false=tuple(sorted(false)))


def _timed(line: str, repo: Path, log: Path, limit_s: float) -> tuple[int, float, float, int]:
    with log.open("w") as stream:
        timer = psutil.Popen(
            [sys.executable, "-S", "-c", _TIMER, line],
            cwd=repo,
            env=_variables(repo),
            stdin=subprocess.DEVNULL,
            stdout=stream,
            stderr=stream,
        )
    try:
        timer.communicate(timeout=limit_s)
    except BaseException:
        for process in (*timer.children(recursive=True), timer):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        timer.wait()
        raise
    code, wall_s, cpu_s, maxrss = json.loads((repo.parent / "timed.json").read_text())
    return code, wall_s, cpu_s, maxrss


def _variables(repo: Path) -> dict[str, str]:
    programs = [Path(sys.executable).parent, ROOT / ".extra/hyperfine/bin", *os.get_exec_path()]
    variables = dict(os.environ)
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # users' Pythons keep their bytecode
    return variables | {
        "HOME": str(repo.parent),
        "PATH": os.pathsep.join(map(str, programs)),
        "PYTHONPATH": str(ROOT / "src"),
        "PYTEST_BENCHMARK": str(ROOT / ".extra/pytest-benchmark"),
        "OMP_NUM_THREADS": "1",
        "COLUMNS": "200",
    }
