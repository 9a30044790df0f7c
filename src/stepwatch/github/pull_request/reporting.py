"""The steps that report on a pull request: in its own run, or afterwards under workflow_run."""

import base64
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from stepwatch.config.project import FILE_NAMES, Config
from stepwatch.errors import UserError
from stepwatch.files import write_atomically
from stepwatch.github import names
from stepwatch.github.api import ApiError
from stepwatch.github.job import ActionsJob, variable
from stepwatch.github.models import ChangedFile, FileContent, PullRequest, WorkflowRun
from stepwatch.github.pull_request import comment, plan, posting
from stepwatch.github.pull_request.acceptance import Labelling, labelling, newest_run
from stepwatch.github.pull_request.collecting import watch
from stepwatch.github.pull_request.outcome import Outcome
from stepwatch.github.text import MOST_SUMMARY_BYTES
from stepwatch.report import html, wording
from stepwatch.report.json_form import render_json

_QUEUED = re.compile(r"/pr-(\d+)-[0-9a-f]+$")


@dataclass(frozen=True)
class _Report:
    run: WorkflowRun
    gate: Config
    number: int | None  # the pull request, also for its merge group
    in_queue: bool = False
    may_post: bool = True


def report(job: ActionsJob, out: Path) -> int:
    change = plan.proposed_change(job)
    run = job.api.get(f"actions/runs/{variable('GITHUB_RUN_ID')}", WorkflowRun)
    gate = plan.config_at(job, change.base)
    if pull := job.event.pull_request:
        is_own = pull.head.repo is not None and pull.head.repo.full_name == job.repository_name
        subject = _Report(run, gate, pull.number, may_post=is_own)
    else:
        assert job.event.merge_group
        queued = _QUEUED.search(job.event.merge_group.head_ref)
        subject = _Report(run, gate, int(queued[1]) if queued else None, in_queue=True)
    outcome, _ = _follow(job, subject)
    for each in outcome.runners:
        if each.comparison:
            page = html.render_page(wording.page(each.comparison))
            write_atomically(out / f"{each.runner.name}.html", page)
            write_atomically(out / f"{each.runner.name}.json", render_json(each.comparison))
    if outcome.exit_code:
        job.annotations.append(("error", comment.title(outcome)))
    return outcome.exit_code


def relay(job: ActionsJob) -> int:
    """Its job is to deliver a verdict, so it fails only if it could not."""
    woke = job.event.workflow_run
    if woke is None:
        raise UserError("this step needs a workflow_run event. Check `on:`.")
    pull = _pull_request_of(job, woke)
    if pull is None or (run := newest_run(job.api, pull)) is None:
        job.summarize(f"No open pull request is being measured at {woke.head_sha[:8]}.")
        return 0
    path = f"contents/{quote(job.config_file)}"
    stored = job.api.find(path, FileContent, ref=pull.base.ref)
    gate = plan.readable_or_own(job, base64.b64decode(stored.content)) if stored else job.config
    outcome, posted = _follow(job, _Report(run, gate, pull.number))
    return 0 if posted else outcome.exit_code or 2


def _pull_request_of(job: ActionsJob, run: WorkflowRun) -> PullRequest | None:
    """The event names none for a fork, and an artifact could name any."""
    if run.head_repository is None:
        return None
    head = f"{run.head_repository.full_name.partition('/')[0]}:{run.head_branch}"
    found = [
        pull
        for pull in job.api.items("pulls", PullRequest, state="open", head=head)
        if (pull.head.sha, pull.head.repo) == (run.head_sha, run.head_repository)
    ]
    return max(found, key=lambda pull: pull.base.ref == job.config.asv.branches[0], default=None)


def _follow(job: ActionsJob, subject: _Report) -> tuple[Outcome, bool]:
    """Post each piece of news as it comes. Returns the last, and whether it was posted."""
    run, service = subject.run, subject.gate.settings.github
    edits = _gate_edits(job, subject)
    problems: list[str] = []
    for statuses in watch(job.api, run.id, plan.parts(subject.gate), service.deadline):
        labelled = _labelling(job, subject)
        outcome = Outcome(
            run.head_sha, run.html_url, statuses, service.accept_label, labelled, edits
        )
        print(comment.title(outcome), flush=True)
        problems = _post(job, subject, outcome) if subject.may_post else []
    job.summarize(comment.render(outcome, MOST_SUMMARY_BYTES))
    for problem in problems:
        job.warn(f"the report is in this job's summary, but could not be posted: {problem}")
    return outcome, not problems


def _post(job: ActionsJob, subject: _Report, outcome: Outcome) -> list[str]:
    """The check and the comment are each tried, whatever becomes of the other."""
    problems = []
    try:
        posting.post_check(job.api, outcome, subject.run.id)
    except ApiError as error:
        problems.append(str(error))
    if subject.number is None or subject.in_queue:
        return problems
    try:
        posting.post_comment(job.api, subject.number, outcome, subject.run.id)
        # Taken off at the end, so that it can be set again, and the last report says why it went.
        if (
            not outcome.is_waiting
            and outcome.labelling
            and outcome.labelling.standing != "accepted"
        ):
            posting.remove_label(job.api, subject.number, outcome.label)
    except ApiError as error:
        problems.append(str(error))
    return problems


def _labelling(job: ActionsJob, subject: _Report) -> Labelling | None:
    if subject.number is None:
        return None
    try:
        pull = job.api.get(f"pulls/{subject.number}", PullRequest)
        # A push takes a pull request out of the queue, so there its head is the queued one.
        if not subject.in_queue and pull.head.sha != subject.run.head_sha:
            return None
        return labelling(job.api, pull, subject.gate.settings.github.accept_label)
    except ApiError as error:
        job.warn(f"could not see whether a label accepts this: {error}")
        return None


def _gate_edits(job: ActionsJob, subject: _Report) -> list[str]:
    """From GitHub's own listing, which a pull request cannot leave out of its artifact."""
    if subject.number is None:
        return []
    guarded = [f"{names.ACTION_FOLDER}/", ".github/workflows/stepwatch-"]
    if (suite := subject.gate.suite_dir).is_relative_to(job.root):
        guarded.append(f"{suite.relative_to(job.root).as_posix()}/")
    try:
        changed = list(job.api.items(f"pulls/{subject.number}/files", ChangedFile))
    except ApiError as error:
        job.warn(f"could not see whether the suite or the workflows were edited: {error}")
        return []
    paths = {path for file in changed for path in (file.filename, file.previous_filename)}
    configs = (*FILE_NAMES, job.config.path.name)
    return sorted(p for p in paths if p.startswith(tuple(guarded)) or Path(p).name in configs)
