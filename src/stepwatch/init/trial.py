"""Tries the repository's code in another process, so that the starter suite is known to run."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from stepwatch.environments.guarding import GuardedPaths, guarding
from stepwatch.environments.interpreter import python_with_stepwatch
from stepwatch.environments.python_path import python_path

_VARIABLES = {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}


@dataclass(frozen=True)
class ModelTrial:
    imported: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)  # why, by module
    rejected: dict[str, str] = field(default_factory=dict)  # why, by model
    unfinished: str | None = None  # what it was doing when it ran out of time or ended
    timed_out: bool = False
    train_step: dict[str, str] | None = None


def try_modules(
    roots: Sequence[Path],
    modules: Sequence[str],
    timeout_s: float,
    python: str = sys.executable,
    used: Sequence[str] = (),
) -> ModelTrial:
    path = {"PYTHONPATH": os.pathsep.join(map(str, python_path()))}
    with _guarded_scratch() as (scratch, guard_variables):
        report = scratch / "trial.json"
        request = json.dumps([list(map(str, roots)), modules, used, str(report)])
        timed_out = False
        try:
            subprocess.run(
                [*python_with_stepwatch(python, "stepwatch.init.trying"), request],
                cwd=scratch,
                env=os.environ | path | _VARIABLES | guard_variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                timeout=timeout_s,
            )
        except subprocess.TimeoutExpired:
            timed_out = True
        saved = report.read_text() if report.exists() else '{"unfinished": "starting"}'
        return ModelTrial(**json.loads(saved), timed_out=timed_out)


@contextlib.contextmanager
def _guarded_scratch() -> Iterator[tuple[Path, dict[str, str]]]:
    """A folder to work in, and the variables of the guard: a module may train when imported."""
    with tempfile.TemporaryDirectory() as name:
        paths = GuardedPaths(tree=Path.cwd(), own=[scratch := Path(name).resolve()])
        (folder := scratch / "work").mkdir()
        with guarding(paths, scratch / "guard", scratch / "ledger") as guard:
            yield folder, guard.enclose("trial")
