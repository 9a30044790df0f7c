"""Finding, ending and restarting the runs that measure pull requests."""

from collections.abc import Callable, Iterable
from urllib.parse import quote

from stepwatch.errors import UserError
from stepwatch.github import names
from stepwatch.github.activity import unfinished_runs
from stepwatch.github.api import Api, ApiError
from stepwatch.github.models import CheckRun, GitRef, PullRequest, WorkflowRun

_LAG_PAUSES_S = (5, 10, 15, 30, 60)
_PAUSE_S = 5
_MOST_PAUSES = 72  # GitHub gives a cancelled job five minutes to end


def _listing() -> str:
    return f"actions/workflows/{names.workflow('pull-request')}/runs"


def get_run(api: Api, run_id: int) -> WorkflowRun:
    return api.get(f"actions/runs/{run_id}", WorkflowRun)


def our_checks(api: Api, commit: str, name: str) -> list[CheckRun]:
    """Each holds its run's id."""
    path = f"commits/{commit}/check-runs"
    listed = api.items(path, CheckRun, "check_runs", check_name=name)
    return [check for check in listed if (check.external_id or "").isdecimal()]


def newest_run(
    api: Api, pull: PullRequest, known: Iterable[WorkflowRun] = ()
) -> WorkflowRun | None:
    """The latest run of this head against this base. Running it again keeps its date.

    The listing comes from an index that can lag, so it is joined by the runs that are `known`.
    """
    query = {"head_sha": pull.head.sha, "event": "pull_request"}
    own = [
        run
        for run in (*api.items(_listing(), WorkflowRun, "workflow_runs", **query), *known)
        if (run.head_sha, run.head_branch) == (pull.head.sha, pull.head.ref)
        and pull.head.repo in (None, run.head_repository)
        and run.is_against(pull.base.ref)
    ]
    return max(own, key=lambda run: run.id, default=None)


def find_run(api: Api, pull: PullRequest, known: Iterable[WorkflowRun] = ()) -> WorkflowRun | None:
    """As `newest_run`, but it also asks our checks, waits for the listing, and is up to date."""
    either = (names.prefix(), names.check_into(pull.base.ref))
    checks = (check for name in either for check in our_checks(api, pull.head.sha, name))
    paths = [f"actions/runs/{check.external_id}" for check in checks]
    runs = [*known, *filter(None, (api.find(path, WorkflowRun) for path in paths))]
    pauses_s = iter(_LAG_PAUSES_S)
    while not (run := newest_run(api, pull, runs)) and (pause_s := next(pauses_s, None)):
        api.clock.sleep(pause_s)
    return get_run(api, run.id) if run else None


def tip_of(api: Api, branch: str) -> str | None:
    ref = api.find(f"git/ref/heads/{quote(branch)}", GitRef)
    return ref.object.sha if ref else None


def is_obsolete_group(api: Api, run: WorkflowRun) -> bool:
    """The queue deletes or moves a group's branch when it has no more use for the group."""
    return tip_of(api, (run.head_branch or "").removeprefix("refs/heads/")) != run.head_sha


def cancel_obsolete_groups(api: Api) -> None:
    for run in list(unfinished_runs(api, _listing(), event="merge_group")):
        if is_obsolete_group(api, run):
            cancel(api, run)


def cancel(api: Api, run: WorkflowRun) -> None:
    try:
        api.change("POST", f"actions/runs/{run.id}/cancel")
    except ApiError as error:
        if error.status != 409:  # it has ended already
            raise


def restart(api: Api, run: WorkflowRun) -> WorkflowRun:
    """The new attempt has the first one's commit and privileges, so a fork's gains nothing."""
    if run.status != "completed":
        cancel(api, run)
        _wait(api, run, lambda now: now.status == "completed", "end")

    def has_begun(now: WorkflowRun) -> bool:
        return now.run_attempt > run.run_attempt and now.status != "completed"

    api.create(f"actions/runs/{run.id}/rerun", {}, lambda: has_begun(get_run(api, run.id)))
    return _wait(api, run, lambda now: now.run_attempt > run.run_attempt, "start again")


def _wait(
    api: Api, run: WorkflowRun, is_there: Callable[[WorkflowRun], bool], what: str
) -> WorkflowRun:
    for _ in range(_MOST_PAUSES):
        if is_there(now := get_run(api, run.id)):
            return now
        api.clock.sleep(_PAUSE_S)
    raise UserError(f"the run {run.id} did not {what}. Use Re-run all jobs on its page.")
