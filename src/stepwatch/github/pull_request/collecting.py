"""Gathering a run's parts as they arrive, without waiting a day for an offline runner."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Literal

from stepwatch.github import names
from stepwatch.github.activity import jobs_of, last_seen_working
from stepwatch.github.api import Api, ApiError
from stepwatch.github.archives import read_artifact
from stepwatch.github.matrix import Part
from stepwatch.github.models import Artifact, WorkflowJob, WorkflowRun
from stepwatch.github.pull_request import earlier
from stepwatch.github.pull_request.part_file import (
    FILE_NAME,
    MOST_BYTES,
    PartFile,
    parse_untrusted,
)
from stepwatch.github.pull_request.runs import get_run
from stepwatch.github.pull_request.scope import Scope
from stepwatch.results.comparison import Comparison

PartState = Literal["failed", "missing", "waiting", "done"]
_LISTING_LAG_S = 30  # how long after its job an artifact may take to be listed


@dataclass(frozen=True)
class PartStatus:
    part: Part
    state: PartState
    file: PartFile | None = None
    reason: str = ""
    uploaded_at: datetime | None = None

    @property
    def comparison(self) -> Comparison | None:
        return self.file.comparison if self.file else None


@dataclass(frozen=True)
class RunSnapshot:
    run: WorkflowRun
    statuses: Sequence[PartStatus]
    needs_watching: bool  # a job is still queued for a machine that could be offline

    @property
    def is_waiting(self) -> bool:
        return any(status.state == "waiting" for status in self.statuses)


class Collector:
    def __init__(self, api: Api, run: WorkflowRun, scope: Scope, deadline_s: float) -> None:
        self._api, self._run, self._scope, self._deadline_s = api, run, scope, deadline_s
        self._read: dict[int, PartStatus] = {}
        self._working_at: dict[str, float] = {}  # by runner: its latest job in any other run
        self._absent_since: dict[str, float] = {}  # by runner: as last found in the other runs

    def snapshot(self, *, all_ended: bool = False) -> RunSnapshot:
        """`all_ended` is for a job that `needs` the measuring jobs."""
        api = self._api
        # In this order, so that whatever is seen to have ended has uploaded all that it will.
        run = get_run(api, self._run.id)
        jobs = {job.name: job for job in jobs_of(api, run)}
        listed = api.items(f"actions/runs/{run.id}/artifacts", Artifact, "artifacts")
        artifacts = {each.name: each for each in sorted(listed, key=lambda each: each.id)}
        planned = {part for part, _ in self._scope.jobs}
        statuses, needs_watching = [], False
        for part in self._scope.parts:
            job, artifact = jobs.get(part.job_name), artifacts.get(names.PART_ARTIFACT + part.name)
            is_expected = part in planned or job is not None
            ended = all_ended or "completed" in (run.status, job and job.status) or not is_expected
            # Until a job that is run again ends, its earlier attempt's artifact is still listed.
            if artifact and (ended or _is_of_this_attempt(artifact, run)):
                status = self._uploaded(artifact, part)
            elif is_expected or self._scope.requires(part) or part.name in self._earlier:
                status = self._absent(part, run, jobs, ended)
                is_queued = not ended and not (job and job.status == "in_progress")
                needs_watching |= is_queued and not part.runner.is_hosted
            else:
                continue
            statuses.append(self._with_earlier(status))
        return RunSnapshot(run, statuses, needs_watching)

    @cached_property
    def _earlier(self) -> Mapping[str, PartFile]:
        if not (request := self._scope.request):
            return {}
        parts, head = self._scope.parts, self._run.head_sha
        try:
            return earlier.load(self._api, request.earlier_run_id, parts, head)
        except ValueError as error:
            print(f"The earlier results were refused: {error}", flush=True)
            return {}

    def _with_earlier(self, status: PartStatus) -> PartStatus:
        part, file, before = status.part, status.file, self._earlier.get(status.part.name)
        if before and status.state == "missing":
            file, status = before, PartStatus(part, "done")
        elif before and file and file.only:
            file = earlier.overlay(before, file)
        if file and file.only and self._scope.requires(part):
            reason = "only some of its benchmarks have a result; run it again"
            return PartStatus(part, "failed", reason=reason)
        return replace(status, file=file)

    def _absent(
        self, part: Part, run: WorkflowRun, jobs: Mapping[str, WorkflowJob], ended: bool
    ) -> PartStatus:
        job, plan = jobs.get(part.job_name), jobs.get("plan")
        if plan and plan.conclusion not in (None, "success"):
            return PartStatus(part, "failed", reason=f"the job plan ended as {plan.conclusion}")
        if job and job.runner_name and self._has_just_ended(job):
            return PartStatus(part, "waiting")
        if job and job.conclusion in ("failure", "timed_out"):
            reason = "its job failed before it had a result; see its log"
            return PartStatus(part, "failed", reason=reason)
        # GitHub calls a job that ran out of time cancelled. Its runner was not away.
        if job and job.conclusion and job.runner_name:
            reason = f"its job ended as {job.conclusion}, with no result"
            return PartStatus(part, "failed", reason=reason)
        nobody = f"no runner with the labels {', '.join(part.runner.labels)} took the job"
        if ended:
            reason = nobody if job else "the run has no result from it; push or run it again"
            return PartStatus(part, "missing", reason=reason)
        # One of GitHub's own runners comes as soon as the account has a free slot.
        is_up_to_github = part.runner.is_hosted if job else plan and not plan.conclusion
        if not is_up_to_github and self._is_away(part, run, jobs):
            minutes = self._deadline_s / 60
            return PartStatus(part, "missing", reason=f"{nobody} in {minutes:.3g} min")
        return PartStatus(part, "waiting")

    def _has_just_ended(self, job: WorkflowJob) -> bool:
        if job.completed_at is None or job.conclusion == "cancelled":
            return False
        return self._api.clock.now() - job.completed_at.timestamp() < _LISTING_LAG_S

    def _is_away(self, part: Part, run: WorkflowRun, jobs: Mapping[str, WorkflowJob]) -> bool:
        """Whether its runner has shown no sign of life, here or in any run, for the deadline."""
        runner, now = part.runner, self._api.clock.now()
        siblings = [jobs.get(each.job_name) for each in self._scope.parts if each.runner == runner]
        if any(job and job.status == "in_progress" for job in siblings):
            return False
        # The wait starts when `plan` has queued the job.
        ends = (job.completed_at for job in (*siblings, jobs.get("plan")) if job)
        since = max(filter(None, [run.created_at, run.run_started_at, *ends])).timestamp()
        since = max(since, self._working_at.get(runner.name, since))
        if now - since < self._deadline_s:
            return False
        if self._absent_since.get(runner.name) == since:
            return True
        if seen_at := last_seen_working(self._api, runner, now - self._deadline_s):
            self._working_at[runner.name] = seen_at
            return False
        self._absent_since[runner.name] = since
        return True

    def _uploaded(self, artifact: Artifact, part: Part) -> PartStatus:
        if artifact.id not in self._read:
            self._read[artifact.id] = _read(self._api, artifact, part, self._run.head_sha)
        return self._read[artifact.id]


def _is_of_this_attempt(artifact: Artifact, run: WorkflowRun) -> bool:
    return not (
        artifact.created_at and run.run_started_at and artifact.created_at < run.run_started_at
    )


def _read(api: Api, artifact: Artifact, part: Part, head: str) -> PartStatus:
    if artifact.expired:
        return PartStatus(part, "missing", reason="its result has expired; push or run it again")
    try:
        if (content := read_artifact(api, artifact, MOST_BYTES).get(FILE_NAME)) is None:
            raise ValueError(f"it holds no {FILE_NAME}")
        found = parse_untrusted(content, part.name, head)
    except (ValueError, ApiError) as error:
        return PartStatus(part, "failed", reason=f"its result was refused: {error}")
    if found.error:
        return PartStatus(part, "failed", reason=found.error)
    return PartStatus(part, "done", found, uploaded_at=artifact.created_at)
