"""The configured runners, as the jobs of a workflow's matrix."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from stepwatch.config.project import Config
from stepwatch.config.service import Runner
from stepwatch.errors import UserError
from stepwatch.github import names

HOSTED = Runner("github-hosted", ("ubuntu-latest",))


@dataclass(frozen=True)
class Part:
    """One job of the matrix."""

    runner: Runner
    shard: int = 1

    @property
    def name(self) -> str:
        runner = self.runner
        return (
            f"{runner.name} ({self.shard} of {runner.shards})" if runner.shards > 1 else runner.name
        )

    @property
    def job_name(self) -> str:
        return names.MEASURING_JOB + self.name


def runners(config: Config) -> tuple[Runner, ...]:
    return config.settings.runners or (HOSTED,)


def runner_named(config: Config, name: str) -> Runner:
    """The first one, where `name` is empty."""
    listed = runners(config)
    if found := [runner for runner in listed if name in ("", runner.name)]:
        return found[0]
    offered = ", ".join(runner.name for runner in listed)
    raise UserError(f"{config.path.name} lists no runner {name!r}. Use one of {offered}.")


def parts(config: Config) -> list[Part]:
    return [Part(runner, n) for runner in runners(config) for n in range(1, runner.shards + 1)]


def entry(part: Part, **more: object) -> dict[str, object]:
    """`labels` becomes the job's runs-on."""
    runner = part.runner
    group = {"group": runner.group, "labels": runner.labels}
    return {
        "part": part.name,
        "runner": runner.name,
        "shard": part.shard,
        "labels": group if runner.group else runner.labels,
        "python": runner.python or "",
        "container": runner.container or "",
        **more,
    }


def encode(entries: Iterable[dict[str, object]]) -> str:
    return json.dumps(msgspec.to_builtins(list(entries)))
