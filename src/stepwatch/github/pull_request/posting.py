"""The one comment on a pull request, and the check run and the status on its head."""

import re
from collections.abc import Sequence

from stepwatch.github.api import Api, ApiError
from stepwatch.github.models import CheckRun, Comment, PullRequest
from stepwatch.github.names import BOT, prefix
from stepwatch.github.pull_request import comment, status
from stepwatch.github.pull_request.annotations import TITLE, BlamedLine
from stepwatch.github.pull_request.outcome import Outcome
from stepwatch.github.pull_request.runs import our_checks
from stepwatch.github.text import MOST_BODY_BYTES


def is_superseded(api: Api, head: str, name: str, run_id: int) -> bool:
    """Whether a later run of this very commit has reported, as after a reopening."""
    return any(int(check.external_id or 0) > run_id for check in our_checks(api, head, name))


def post_status(api: Api, outcome: Outcome, name: str) -> None:
    ended: status.StatusState = "failure" if outcome.exit_code else "success"
    state: status.StatusState = "pending" if outcome.is_waiting else ended
    status.post_status(api, outcome.head, name, state, comment.title(outcome), outcome.run_url)


def post_check(
    api: Api, outcome: Outcome, name: str, run_id: int, blamed: Sequence[BlamedLine] = ()
) -> None:
    summary = comment.render(outcome, MOST_BODY_BYTES)
    state = {"status": "completed", "conclusion": outcome.conclusion}
    output = {"title": comment.title(outcome), "summary": summary}
    body = {
        **({"status": "in_progress"} if outcome.is_waiting else state),
        "details_url": outcome.run_url,
        "output": output,
    }
    annotations = [
        # Not a failure: an annotation cannot be taken back once the slowdown is accepted.
        {"annotation_level": "warning", "title": TITLE, "message": each.message}
        | {"path": each.path, "start_line": each.line, "end_line": each.line}
        for each in blamed
    ]
    annotated = {**body, "output": {**output, "annotations": annotations}} if annotations else body

    def own() -> list[CheckRun]:
        # A finished check is never taken back to running. A new one takes its place.
        return [
            check
            for check in our_checks(api, outcome.head, name)
            if check.external_id == str(run_id)
            and not (outcome.is_waiting and check.status == "completed")
        ]

    found = own()
    try:
        for check in found:
            # GitHub adds annotations to those that a check has, and never replaces one.
            news = body if check.output.annotations_count else annotated
            api.change("PATCH", f"check-runs/{check.id}", news)
        if found:
            return
    except ApiError as error:
        # GitHub may deny a workflow's token a change to a check's status. The newest check counts.
        if error.status != 403:
            raise
    identity = {"name": name, "head_sha": outcome.head, "external_id": str(run_id)}
    api.create(
        "check-runs", annotated | identity, lambda: {c.id for c in own()} - {c.id for c in found}
    )


def post_comment(api: Api, number: int, outcome: Outcome, run_id: int, *, may_open: bool) -> None:
    """Unless a later push has been made, or reported. A comment that exists is kept up to date."""
    path = f"issues/{number}/comments"
    text = comment.render(outcome, MOST_BODY_BYTES, folding=True)
    body = {"body": f"<!-- {prefix()} run {run_id} -->\n{text}"}
    marker = re.compile(rf"<!-- {prefix()} run (\d+) -->")

    def own() -> dict[int, int]:
        """The run that each of our comments reports. Anyone could paste the marker."""
        return {
            posted.id: int(marked[1])
            for posted in api.items(path, Comment)
            if posted.user and posted.user.login == BOT and (marked := marker.match(posted.body))
        }

    found = own()
    if not (found or may_open) or api.get(f"pulls/{number}", PullRequest).head.sha != outcome.head:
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
        api.delete(f"issues/comments/{double}")
