"""The Python environments that a runner keeps between jobs, one for each set of dependencies."""

import contextlib
import functools
import hashlib
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import filelock

from stepwatch.environments.checkouts.tree import check_out
from stepwatch.environments.dependencies import dependency_files
from stepwatch.environments.interpreter import describe_interpreter
from stepwatch.errors import UserError
from stepwatch.git import GitError, Repository, TreeEntry
from stepwatch.github.runner.installing import relevant_files, usual_install

_KEPT = 4
_IN_USE_S = 24 * 3600  # longer than a job may run
_READY = "ready"


@dataclass(frozen=True)
class VenvSpec:
    commit: str
    install: str | None  # None: what the commit's files suggest
    python: str | None
    subdir: str  # the project's folder in the repository


@dataclass(frozen=True)
class Environments:
    folder: Path
    repository: Repository
    variables: Mapping[str, str]

    def python_for(self, spec: VenvSpec) -> Path:
        """Built on first use. One whose build broke off is built again."""
        install = self.install_command(spec)
        if not install and not spec.python:
            return Path(sys.executable)  # it would hold nothing that ours does not
        host = describe_interpreter(spec.python or sys.executable)
        executable = str(Path(host.executable).resolve())
        key = json.dumps([self._dependency_blobs(spec, install), install, executable, host.version])
        home = self.folder / hashlib.sha256(key.encode()).hexdigest()[:16]
        python = home / "venv" / "bin" / "python"
        self.folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(self.folder / "lock"):
            if (home / _READY).exists() and python.exists():
                print(f"Reusing the environment {home.name}", flush=True)
            else:
                print(f"Building the environment {home.name} for {spec.commit[:8]}", flush=True)
                self._build(home, host.executable, spec.commit, install)
            (home / _READY).touch()
            prune(self.folder)
        return python

    def install_command(self, spec: VenvSpec) -> str:
        read = functools.partial(self._read, spec.commit)
        return usual_install(read, spec.subdir) if spec.install is None else spec.install

    def _dependency_blobs(self, spec: VenvSpec, install: str) -> dict[str, TreeEntry]:
        entries = self.repository.entries(spec.commit)
        read = functools.partial(self._read, spec.commit)
        own = relevant_files(dependency_files(entries), read, install, spec.subdir)
        return {path: entries[path] for path in sorted(own)}

    def _read(self, commit: str, path: str) -> str | None:
        with contextlib.suppress(GitError):
            return self.repository.run("cat-file", "blob", f"{commit}:{path}")
        return None

    def _build(self, home: Path, host: str, commit: str, install: str) -> None:
        shutil.rmtree(home, ignore_errors=True)
        venv, source = home / "venv", home / "source"
        self._run(
            "making a virtual environment", [host, "-I", "-m", "venv", str(venv)], self.folder
        )
        # A copy that stays, because an editable install points into it.
        for gap in check_out(self.repository, commit, source):
            print(gap, flush=True)
        activated = {
            "PATH": os.pathsep.join([str(venv / "bin"), self.variables.get("PATH", "")]),
            "VIRTUAL_ENV": str(venv),
            "UV_PROJECT_ENVIRONMENT": str(venv),
        }
        self._run(f"`{install}`", ["bash", "-eo", "pipefail", "-c", install], source, **activated)

    def _run(self, what: str, command: Sequence[str], cwd: Path, **more: str) -> None:
        variables = {**self.variables, **more}
        if status := subprocess.call(command, cwd=cwd, env=variables, stdin=subprocess.DEVNULL):
            raise UserError(
                f"the environment could not be built: {what} exited with {status}. The job's log "
                'has its output. Check the runner\'s "install" and "python" in asv.conf.json.'
            )


def prune(folder: Path) -> None:
    """Keep the most recently used, and any that a running job could be using."""

    def used(home: Path) -> float:
        return (home / _READY if (home / _READY).exists() else home).stat().st_mtime

    homes = sorted(filter(Path.is_dir, folder.iterdir()), key=used, reverse=True)
    for home in homes[_KEPT:]:
        if time.time() - used(home) > _IN_USE_S:
            shutil.rmtree(home, ignore_errors=True)
