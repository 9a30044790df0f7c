"""The artifacts in which machines hand over results. One is deleted only once it is pushed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

from stepwatch.github import names
from stepwatch.github.api import ApiError
from stepwatch.github.archives import read_artifact
from stepwatch.github.job import ActionsJob
from stepwatch.github.models import Artifact, Repo, WorkflowRun

_MOST_BYTES = 256 * 2**20
_MOST_LISTED = 100


@dataclass(frozen=True)
class Upload:
    artifact_id: int
    files: Mapping[str, bytes]  # none where it was unsound


def waiting_uploads(job: ActionsJob, machine: str) -> Iterator[Upload]:
    """Newest first, from any run of the history."""
    api, name = job.api, names.RESULTS_ARTIFACT + machine
    listed = islice(api.items("actions/artifacts", Artifact, "artifacts", name=name), _MOST_LISTED)
    # This run's own, in case the listing of the whole repository lags.
    own = api.items(f"actions/runs/{job.run_id}/artifacts", Artifact, "artifacts")
    found = {each.id: each for each in (*listed, *own) if each.name == name and not each.expired}
    for _, artifact in sorted(found.items(), reverse=True):
        if not _is_from_the_history(job, artifact):
            continue
        try:
            yield Upload(artifact.id, read_artifact(api, artifact, _MOST_BYTES))
        except ApiError as error:
            job.warn(f"results of {machine} are left for the next job: {error}")
        except ValueError as error:
            job.warn(f"an upload of {machine} was refused: {error}")
            yield Upload(artifact.id, {})


def _is_from_the_history(job: ActionsJob, artifact: Artifact) -> bool:
    """Any pull request can upload an artifact of any name, from a workflow of any name."""
    origin = artifact.workflow_run
    run = job.api.find(f"actions/runs/{origin.id}", WorkflowRun) if origin else None
    return (
        run is not None
        and run.is_of(names.workflow("history"))
        and run.event in ("push", "schedule", "workflow_dispatch")
        and run.head_repository == Repo(job.repository_name)
        and run.head_branch == job.main_branch
    )
