"""Gathering a run's parts as they arrive, without waiting a day for an offline runner."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from stepwatch.github.api import Api, ApiError
from stepwatch.github.models import Artifact, WorkflowJob, WorkflowRun
from stepwatch.github.pull_request.part_file import MOST_BYTES, read_archive
from stepwatch.github.pull_request.plan import Part
from stepwatch.results.comparison import Comparison

State = Literal["failed", "missing", "waiting", "done"]
_FIRST_PAUSE_S = 1.0
_LONGEST_PAUSE_S = 45.0


@dataclass(frozen=True)
class PartStatus:
    part: Part
    state: State
    comparison: Comparison | None = None
    reason: str = ""


def watch(
    api: Api, run_id: int, parts: Sequence[Part], deadline_s: float
) -> Iterator[list[PartStatus]]:
    """Yields whenever there is news. In the last list nothing is waiting."""
    read: dict[int, PartStatus] = {}
    last: list[PartStatus] = []
    pause_s = _FIRST_PAUSE_S
    while True:
        # In this order, so that whatever is seen to have ended has uploaded all that it will.
        run = api.get(f"actions/runs/{run_id}", WorkflowRun)
        jobs = {
            job.name: job for job in api.items(f"actions/runs/{run_id}/jobs", WorkflowJob, "jobs")
        }
        listed = api.items(f"actions/runs/{run_id}/artifacts", Artifact, "artifacts")
        artifacts = {each.name: each for each in sorted(listed, key=lambda each: each.id)}
        statuses = []
        for part in parts:
            job, artifact = jobs.get(_job_name(part)), artifacts.get(f"stepwatch-part-{part.name}")
            ended = run.status == "completed" or (job is not None and job.status == "completed")
            # Until a job that is run again ends, its earlier attempt's artifact is still listed.
            if artifact and (ended or _is_of_this_attempt(artifact, run)):
                if artifact.id not in read:
                    read[artifact.id] = _read(api, artifact, part, run)
                statuses.append(read[artifact.id])
                continue
            siblings = [jobs.get(_job_name(p)) for p in parts if p.runner == part.runner]
            idle_s = _idle_s(run, list(filter(None, siblings)), api.clock.now())
            statuses.append(_absent(part, job, jobs.get("plan"), ended, idle_s, deadline_s))
        if statuses != last:
            yield (last := statuses)
        if all(status.state != "waiting" for status in statuses):
            return
        api.clock.sleep(pause_s)
        pause_s = min(pause_s * 1.2, _LONGEST_PAUSE_S)


def _job_name(part: Part) -> str:
    return f"measure {part.name}"


def _is_of_this_attempt(artifact: Artifact, run: WorkflowRun) -> bool:
    return not (
        artifact.created_at and run.run_started_at and artifact.created_at < run.run_started_at
    )


def _idle_s(run: WorkflowRun, jobs: Sequence[WorkflowJob], now: float) -> float:
    """How long a runner has shown no sign of life. One machine may take its shards in turn."""
    if any(job.status == "in_progress" for job in jobs):
        return 0.0
    moments = [run.created_at, run.run_started_at, *(job.completed_at for job in jobs)]
    return now - max(filter(None, moments)).timestamp()


def _absent(
    part: Part,
    job: WorkflowJob | None,
    plan: WorkflowJob | None,
    ended: bool,
    idle_s: float,
    deadline_s: float,
) -> PartStatus:
    if plan and plan.conclusion not in (None, "success"):
        return PartStatus(part, "failed", reason=f"the job plan ended as {plan.conclusion}")
    if job and job.conclusion in ("failure", "timed_out"):
        return PartStatus(
            part, "failed", reason="its job failed before it had a result; see its log"
        )
    # GitHub calls a job that ran out of time cancelled. Its runner was not away.
    if job and job.conclusion and job.runner_name:
        return PartStatus(
            part, "failed", reason=f"its job ended as {job.conclusion}, with no result"
        )
    if ended:
        return PartStatus(
            part, "missing", reason="the run has no result from it; push or run it again"
        )
    if idle_s >= deadline_s:
        labels = ", ".join(part.runner.labels)
        reason = f"no runner with the labels {labels} took the job in {deadline_s / 60:.3g} min"
        return PartStatus(part, "missing", reason=reason)
    return PartStatus(part, "waiting")


def _read(api: Api, artifact: Artifact, part: Part, run: WorkflowRun) -> PartStatus:
    if artifact.expired:
        return PartStatus(part, "missing", reason="its result has expired; push or run it again")
    try:
        if artifact.size_in_bytes > MOST_BYTES:
            raise ValueError(f"it is over {MOST_BYTES // 2**20} MiB")
        archive = api.download(f"actions/artifacts/{artifact.id}/zip", MOST_BYTES)
        found = read_archive(archive, part.name, run.head_sha)
    except (ValueError, ApiError) as error:
        return PartStatus(part, "failed", reason=f"its result was refused: {error}")
    if found.error:
        return PartStatus(part, "failed", reason=found.error)
    return PartStatus(part, "done", found.comparison)
