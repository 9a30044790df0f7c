"""Tries the repository's code in another process, so that the starter suite is known to run."""

import contextlib
import importlib
import itertools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import stepwatch
from stepwatch.environments.guarding import GuardedPaths, guarding
from stepwatch.environments.python_path import with_measured_path

_VARIABLES = {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
# stepwatch itself may have come through PYTHONPATH.
_START = f"""
import runpy, sys
sys.path.append({str(Path(stepwatch.__file__).parents[1])!a})
from stepwatch.guard import inside
inside.start()
runpy.run_module("stepwatch.init.trial", run_name="__main__", alter_sys=True)
"""


@dataclass(frozen=True)
class ModelTrial:
    imported: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)  # why, by module
    rejected: dict[str, str] = field(default_factory=dict)  # why, by model
    unfinished: str | None = None  # what it was doing when it ran out of time or ended
    timed_out: bool = False
    train_step: dict[str, str] | None = None


def try_modules(roots: tuple[Path, ...], modules: tuple[str, ...], timeout_s: float) -> ModelTrial:
    with _guarded_scratch() as (scratch, guard_variables):
        report = scratch / "trial.json"
        request = json.dumps([list(map(str, roots)), modules, str(report)])
        timed_out = False
        try:
            subprocess.run(
                [sys.executable, "-B", "-P", "-c", _START, request],
                cwd=scratch,
                env=with_measured_path(os.environ) | _VARIABLES | guard_variables,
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


def _lineage(module: str) -> list[str]:
    """The packages around it, from the outermost, and then itself."""
    return list(itertools.accumulate(module.split("."), "{}.{}".format))


def _main(roots: list[str], modules: list[str], report: str) -> None:
    """Saves as it goes, because any import may hang or end the process."""
    found: dict[str, Any] = {"imported": [], "failed": {}, "rejected": {}}

    def save(doing: str | None = None) -> None:
        found["unfinished"] = doing
        Path(f"{report}.new").write_text(json.dumps(found))
        Path(f"{report}.new").replace(report)

    first_site = next((i for i, p in enumerate(sys.path) if "-packages" in p), len(sys.path))
    sys.path[first_site:first_site] = roots  # as in an overlay
    for name in modules:
        if any(package in found["failed"] for package in _lineage(name)):
            continue
        save(f"importing {name}")
        try:
            # A package that fails leaves behind modules that no new process could import.
            for reached in _lineage(name):
                module = importlib.import_module(reached)
            origin = Path(module.__file__ or "")
            if not any(origin.is_relative_to(root) for root in roots):
                raise ImportError(f"that name belongs to {origin}")
        except BaseException as error:
            found["failed"][reached] = f"{type(error).__name__}: {error}"
        else:
            found["imported"].append(name)
    save()
    if "torch" in sys.modules:
        from stepwatch.init.model_guess import guess_train_step

        tops = {name.partition(".")[0] for name in found["imported"]}
        own = [name for name in list(sys.modules) if name.partition(".")[0] in tops]
        own = [name for name in own if all(map(sys.modules.get, _lineage(name)))]
        found["train_step"] = guess_train_step(own, found["rejected"], save)
        save()


if __name__ == "__main__":
    _main(*json.loads(sys.argv[1]))
    os._exit(0)  # the imported code may have left threads
