"""What a pull request compares, by whose rules, and in which jobs."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace

import msgspec

from stepwatch.config.project import Config, parse_config
from stepwatch.config.service import Runner
from stepwatch.errors import UserError
from stepwatch.git import GitError
from stepwatch.github.job import ActionsJob, variable

HOSTED = Runner("github-hosted", ("ubuntu-latest",))
_GATE = (
    *("threshold", "budget", "overtime", "rules", "runners", "github"),
    *("fail_on_inconclusive", "fail_on_looks_worse", "fail_on_broken"),
)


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


@dataclass(frozen=True)
class ProposedChange:
    base: str
    merge: str  # what is measured
    head: str  # where the check goes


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


def pull_request_jobs(job: ActionsJob) -> str:
    return _matrix(parts(config_at(job, proposed_change(job).base)))


def history_jobs(job: ActionsJob) -> str:
    return _matrix(map(Part, runners(job.config)))


def dispatched_job(job: ActionsJob) -> str:
    return _matrix([Part(runner_named(job.config, job.given("runner")))])


def _matrix(jobs: Iterable[Part]) -> str:
    return json.dumps(
        [
            {"part": j.name, "runner": j.runner.name, "shard": j.shard, "labels": j.runner.labels}
            for j in jobs
        ]
    )


def proposed_change(job: ActionsJob) -> ProposedChange:
    repository, event = job.repository, job.event
    if group := event.merge_group:
        return ProposedChange(repository.resolve(group.base_sha), group.head_sha, group.head_sha)
    if not event.pull_request:
        raise UserError("this step needs a pull_request or merge_group event. Check `on:`.")
    # The event's base.sha may be stale. The first parent is what the merge was really made on.
    merge = repository.resolve(variable("GITHUB_SHA"))
    return ProposedChange(repository.resolve(f"{merge}^1"), merge, event.pull_request.head.sha)


def config_at(job: ActionsJob, commit: str) -> Config:
    """That commit's configuration, or the checked-out one if it has none that can be read."""
    try:
        content = os.fsencode(job.repository.run("cat-file", "blob", f"{commit}:{job.config_file}"))
    except GitError:
        return job.config
    return readable_or_own(job, content)


def readable_or_own(job: ActionsJob, content: bytes) -> Config:
    """Otherwise the pull request that repairs the file could never pass."""
    try:
        return parse_config(content, job.config.path)
    except UserError as error:
        job.warn(f"the base's configuration cannot be read, so it does not set the gate: {error}")
        return job.config


def gated(head: Config, base: Config) -> Config:
    """Head says how to build and run the code, and base says how it is judged."""
    gate = {key: getattr(base.settings, key) for key in _GATE}
    return replace(head, settings=msgspec.structs.replace(head.settings, **gate))
