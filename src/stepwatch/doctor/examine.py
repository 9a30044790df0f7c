"""Every check, in sections. One that cannot go on says why, and the others still run."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from stepwatch.config.project import Config, find_config, load_config
from stepwatch.doctor.checks import Check
from stepwatch.doctor.configuration import check_configuration
from stepwatch.doctor.devices import check_devices, check_versions
from stepwatch.doctor.noise import check_noise
from stepwatch.doctor.suite import check_suite
from stepwatch.doctor.workflows import check_workflows
from stepwatch.environments.interpreter import (
    Interpreter,
    describe_interpreter,
    project_interpreter,
)
from stepwatch.errors import UserError
from stepwatch.measure.session import SessionOptions
from stepwatch.progress import Progress


def examine(
    path: Path | None, options: SessionOptions, progress: Progress, python: str | None = None
) -> dict[str, list[Check]]:
    config: Config | None = None

    def configuration() -> Iterator[Check]:
        nonlocal config
        if path or find_config(Path.cwd()):
            loaded = load_config(path).overriding(python=python)
            yield from check_configuration(loaded)
            config = loaded
        else:
            yield Check("warning", "There is no asv.conf.json here.", "Run `stepwatch init`.")

    def of_python(check: Callable[[Interpreter], Iterator[Check]]) -> Iterator[Check]:
        yield from check(describe_interpreter(python) if python else project_interpreter(config))

    of_configuration = _collect(configuration())
    progress.stage("Trying the devices")
    sections = {
        "Versions": _collect(of_python(check_versions)),
        "Devices": _collect(of_python(check_devices)),
        "Configuration": of_configuration,
    }
    if config and (workflows := _collect(check_workflows(config))):
        sections["Workflows"] = workflows
    if config:
        sections["Suite"] = _collect(check_suite(config, options, progress))
    progress.stage("Timing this machine")
    sections["Noise"] = _collect(check_noise({*os.environ, *_configured_variables(config)}))
    return sections


def _collect(checks: Iterable[Check]) -> list[Check]:
    collected: list[Check] = []
    try:
        for check in checks:
            collected.append(check)
    except UserError as error:
        collected.append(Check("fault", str(error)))
    return collected


def _configured_variables(config: Config | None) -> list[str]:
    tables = [config.asv.matrix.get(key) for key in ("env", "env_nobuild")] if config else []
    return [name for table in tables if isinstance(table, dict) for name in table]
