"""The one comment on a pull request, and the check run on its head."""

import re
from urllib.parse import quote

from stepwatch.github.api import Api, ApiError
from stepwatch.github.models import CheckRun, Comment, PullRequest
from stepwatch.github.names import BOT, CHECK
from stepwatch.github.pull_request import comment
from stepwatch.github.pull_request.outcome import Outcome
from stepwatch.github.text import MOST_BODY_BYTES

_MARKER = re.compile(r"<!-- stepwatch run (\d+) -->")


def post_check(api: Api, outcome: Outcome, run_id: int) -> None:
    summary = comment.render(outcome, MOST_BODY_BYTES)
    state = {"status": "completed", "conclusion": outcome.conclusion}
    body = {
        **({"status": "in_progress"} if outcome.is_waiting else state),
        "details_url": outcome.run_url,
        "output": {"title": comment.title(outcome), "summary": summary},
    }

    def own() -> list[CheckRun]:
        path = f"commits/{outcome.head}/check-runs"
        listed = api.items(path, CheckRun, "check_runs", check_name=CHECK)
        # A finished check is never taken back to running. A new one takes its place.
        return [
            check
            for check in listed
            if check.external_id == str(run_id)
            and not (outcome.is_waiting and check.status == "completed")
        ]

    found = own()
    try:
        for check in found:
            api.change("PATCH", f"check-runs/{check.id}", body)
        if found:
            return
    except ApiError as error:
        # GitHub may deny a workflow's token a change to a check's status. The newest check counts.
        if error.status != 403:
            raise
    identity = {"name": CHECK, "head_sha": outcome.head, "external_id": str(run_id)}
    api.create("check-runs", body | identity, lambda: {c.id for c in own()} - {c.id for c in found})


def post_comment(api: Api, number: int, outcome: Outcome, run_id: int) -> None:
    """Unless a later push has been made, or reported."""
    path = f"issues/{number}/comments"
    text = comment.render(outcome, MOST_BODY_BYTES)
    body = {"body": f"<!-- stepwatch run {run_id} -->\n{text}"}

    def own() -> dict[int, int]:
        """The run that each of our comments reports. Anyone could paste the marker."""
        return {
            posted.id: int(marked[1])
            for posted in api.items(path, Comment)
            if posted.user and posted.user.login == BOT and (marked := _MARKER.match(posted.body))
        }

    found = own()
    if api.get(f"pulls/{number}", PullRequest).head.sha != outcome.head:
        return
    if not found:
        api.create(path, body, own)
        if len(found := own()) < 2:  # or else another job made one at the same moment
            return
    if max(found.values()) > run_id:
        return
    first, *doubles = sorted(found)
    api.change("PATCH", f"issues/comments/{first}", body)
    for double in doubles:
        _delete(api, f"issues/comments/{double}")


def remove_label(api: Api, number: int, label: str) -> None:
    _delete(api, f"issues/{number}/labels/{quote(label, safe='')}")


def _delete(api: Api, path: str) -> None:
    try:
        api.change("DELETE", path)
    except ApiError as error:
        if error.status != 404:
            raise
