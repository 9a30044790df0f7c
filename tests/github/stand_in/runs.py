"""The stand-in's workflow runs, with their jobs and artifacts."""

import io
import zipfile

from tests.github.stand_in.server import REPOSITORY, Listing, Refused, Reply, Server, route


class Runs(Server):
    def __init__(self, bare=None, prefix=""):
        super().__init__(bare, prefix)
        self.runs, self.jobs, self.artifacts = {}, {}, {}
        self.unindexed = set()  # the runs that a filtered listing does not have yet
        self.dispatches = []

    def start_run(self, head, event="pull_request", workflow="stepwatch-pull-request.yml"):
        number, now = next(self.ids), self.stamp()
        self.runs[number] = {
            "id": number,
            "path": f".github/workflows/{workflow}",
            "event": event,
            "status": "in_progress",
            "conclusion": None,
            "head_sha": head["sha"],
            "head_branch": head["ref"],
            "head_repository": head["repo"],
            "html_url": f"{self.url}/{REPOSITORY}/actions/runs/{number}",
            "created_at": now,
            "run_started_at": now,
            "run_attempt": 1,
        }
        return self.runs[number]

    def start_own_run(self, sha, event="push", workflow="stepwatch-history.yml", branch="main"):
        head = {"sha": sha, "ref": branch, "repo": {"full_name": REPOSITORY}}
        return self.start_run(head, event, workflow)

    def set_job(self, run, name, status, conclusion=None, runner_name=None, labels=()):
        ended = self.stamp() if conclusion else None
        job = {"name": name, "status": status, "conclusion": conclusion, "completed_at": ended}
        where = {"runner_name": runner_name, "labels": list(labels)}
        self.jobs.setdefault(run["id"], {})[name] = job | where

    def add_artifact(self, run_id, name, archive):
        number = next(self.ids)
        self.blobs[str(number)] = archive
        facts = {"size_in_bytes": len(archive), "expired": False, "created_at": self.stamp()}
        artifact = {"id": number, "name": name, "workflow_run": {"id": run_id}} | facts
        self.artifacts.setdefault(run_id, []).append(artifact)
        return artifact

    def artifact_names(self):
        return [each["name"] for own in self.artifacts.values() for each in own]

    def unpacked(self, artifact_id):
        with zipfile.ZipFile(io.BytesIO(self.blobs[str(artifact_id)])) as archive:
            return {member: archive.read(member) for member in archive.namelist()}

    @route("GET", "actions/runs/{run_id}", "actions")
    def _run(self, run_id):
        return self.runs[int(run_id)]

    @route("GET", "actions/runs", "actions")
    def _runs(self, per_page, page=1, **filters):
        if "branch" in filters:
            filters["head_branch"] = filters.pop("branch")
        return self._listed_runs(filters)

    @route("GET", "actions/workflows/{workflow_id}/runs", "actions")
    def _workflow_runs(self, workflow, per_page, page=1, **filters):
        return self._listed_runs(filters | {"path": f".github/workflows/{workflow}"})

    def _listed_runs(self, filters):
        runs = [
            run
            for run in self.runs.values()
            if filters.items() <= run.items() and not (filters and run["id"] in self.unindexed)
        ]
        return Listing(runs[::-1], "workflow_runs")

    @route("POST", "actions/runs/{run_id}/cancel", "actions")
    def _cancel(self, run_id):
        run = self.runs[int(run_id)]
        if run["status"] == "completed":
            raise Refused(409, "Cannot cancel a workflow run that is completed.")
        run |= {"status": "completed", "conclusion": "cancelled"}
        for job in self.jobs.get(run["id"], {}).values():
            if job["status"] != "completed":
                job |= {"status": "completed", "conclusion": "cancelled"}
                job["completed_at"] = self.stamp()
        return Reply({}, 202)

    @route("POST", "actions/runs/{run_id}/rerun", "actions")
    def rerun(self, run_id):
        """All its jobs. The earlier attempt's artifacts go."""
        run = self.runs[int(run_id)]
        if run["status"] != "completed":
            raise Refused(403, "This workflow is already running")
        run |= {"status": "in_progress", "conclusion": None, "run_started_at": self.stamp()}
        run["run_attempt"] += 1
        self.jobs[run["id"]], self.artifacts[run["id"]] = {}, []
        return Reply({}, 201)

    @route("POST", "actions/workflows/{workflow_id}/dispatches", "actions")
    def _dispatch(self, workflow, ref, inputs):
        self.dispatches.append((workflow, ref, inputs))
        return Reply(b"", 204)

    @route("GET", "actions/runs/{run_id}/jobs", "actions")
    def _jobs(self, run_id, **paging):
        return Listing(list(self.jobs.get(int(run_id), {}).values()), "jobs")

    @route("GET", "actions/runs/{run_id}/artifacts", "actions")
    def _artifacts(self, run_id, name=None, **paging):
        own = self.artifacts.get(int(run_id), [])
        return Listing([each for each in own if name in (None, each["name"])], "artifacts")

    @route("GET", "actions/artifacts", "actions")
    def _all_artifacts(self, name, **paging):
        named = [each for own in self.artifacts.values() for each in own if each["name"] == name]
        return Listing(named[::-1], "artifacts")

    @route("GET", "actions/artifacts/{artifact_id}/{archive_format}", "actions")
    def _archive(self, artifact_id, archive_format):
        return Reply(b"", 302, {"Location": self.blob_url(artifact_id)})

    @route("DELETE", "actions/artifacts/{artifact_id}", "actions")
    def _delete_artifact(self, artifact_id):
        for own in self.artifacts.values():
            own[:] = [each for each in own if each["id"] != int(artifact_id)]
        return Reply(b"", 204)
