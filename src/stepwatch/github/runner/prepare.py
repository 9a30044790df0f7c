"""A runner made ready to measure: its devices locked, its environment built, its backends seen."""

import contextlib
import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from stepwatch.backends.probing import PROBING_MODULE, probe_apart
from stepwatch.config.project import Config
from stepwatch.config.project_python import PYTHON_VARIABLE
from stepwatch.config.service import Runner
from stepwatch.environments import device_lock
from stepwatch.environments.interpreter import python_with_stepwatch
from stepwatch.errors import UserError
from stepwatch.github.job import ActionsJob
from stepwatch.github.matrix import runners
from stepwatch.github.runner.surroundings import link_data, measuring_variables
from stepwatch.github.runner.venvs import Environments, VenvSpec
from stepwatch.process import with_variables
from stepwatch.results.search import Search

_PROBE_TIMEOUT_S = 600
_LOOKING_EVERY_S = 2
_CLEANING_UP_S = 7  # the runner kills a cancelled step after ten


@dataclass(frozen=True)
class PreparedRunner:
    python: Path
    environments: Environments
    variables: Mapping[str, str]
    config: Config

    def activated(self) -> contextlib.AbstractContextManager[None]:
        """This process has the runner's variables alone, and so no token."""
        return with_variables({**dict.fromkeys(os.environ), **self.variables})

    def run(
        self, module: str, *arguments: object, should_stop: Callable[[], bool] = lambda: False
    ) -> int | None:
        """Run stepwatch or asv on the runner's environment, with no token. None if stopped."""
        command = [sys.executable, "-P", "-m", module, *arguments, "--config", self.config.path]
        with subprocess.Popen(
            list(map(str, command)), env=self.variables, stdin=subprocess.DEVNULL
        ) as child:
            try:
                while not should_stop():
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        return child.wait(_LOOKING_EVERY_S)
                return None
            finally:
                child.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(_CLEANING_UP_S)
                child.kill()

    def search(self, span: str, patterns: Sequence[str]) -> Search | None:
        """None if the search could not be made. It has then said why."""
        with tempfile.TemporaryDirectory(prefix="stepwatch-") as scratch:
            path = Path(scratch, "search.json")
            self.run("stepwatch", "find", span, *(f"--bench={p}" for p in patterns), "--json", path)
            return msgspec.json.decode(path.read_bytes(), type=Search) if path.exists() else None


def venv_spec(config: Config, runner: Runner, commit: str) -> VenvSpec:
    """By `config`'s own entry for this runner, since a pull request may change how to install."""
    own = next((each for each in runners(config) if each.name == runner.name), runner)
    install = config.settings.github.install if own.install is None else own.install
    return VenvSpec(commit, install, own.python, config.asv.repo_subdir)


@contextlib.contextmanager
def prepare_runner(job: ActionsJob, runner: Runner) -> Iterator[PreparedRunner]:
    variables, kept = measuring_variables(job, runner), job.kept_folder / "environments"
    environments = Environments(kept / runner.name, job.repository, variables)
    link_data(job.root, runner)
    say = functools.partial(print, flush=True)
    with device_lock.holding(device_lock.job_devices(runner.backends, variables), say):
        python = environments.python_for(
            venv_spec(job.config, runner, job.repository.resolve("HEAD"))
        )
        chosen = {
            "PYTHONUNBUFFERED": "1",
            PYTHON_VARIABLE: str(python),
            device_lock.HELD: os.environ.get(device_lock.HELD),
            "STEPWATCH_BACKENDS": ",".join(runner.backends),
            "STEPWATCH_PRESET": runner.preset,
        }
        inside = variables | {key: text for key, text in chosen.items() if text}
        prepared = PreparedRunner(python, environments, inside, job.config)
        _require_backends(prepared, runner)
        yield prepared


def _require_backends(prepared: PreparedRunner, runner: Runner) -> None:
    if not runner.backends:
        return
    command = python_with_stepwatch(str(prepared.python), PROBING_MODULE)
    probes = probe_apart(command, runner.backends, _PROBE_TIMEOUT_S, prepared.variables)
    if absent := [f"{probe.backend} ({probe.absent})" for probe in probes if probe.absent]:
        raise UserError(
            f"the runner {runner.name} lacks {', and '.join(absent)}. Repair the machine or its "
            '"install" command, or change its "backends" in asv.conf.json.'
        )
