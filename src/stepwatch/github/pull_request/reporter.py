"""Following one run, and posting each piece of news about it."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal
from urllib.parse import quote

from stepwatch.config.project import Config
from stepwatch.errors import UserError
from stepwatch.github import path_filter
from stepwatch.github.api import ApiError
from stepwatch.github.job import ActionsJob
from stepwatch.github.models import ChangedFile, PullRequest, WorkflowRun
from stepwatch.github.pull_request import comment, files, posting, runs
from stepwatch.github.pull_request.acceptance import Approvals, find_approvals
from stepwatch.github.pull_request.annotations import BlamedLine, blamed_lines
from stepwatch.github.pull_request.collecting import Collector, PartStatus, RunSnapshot
from stepwatch.github.pull_request.outcome import Outcome
from stepwatch.github.pull_request.receipts import AcceptReceipt, post_receipt
from stepwatch.github.pull_request.scope import Scope
from stepwatch.github.pull_request.status import check_name, latest_state
from stepwatch.github.text import MOST_SUMMARY_BYTES
from stepwatch.report.markdown import code

# "taken": until no job is queued for a machine that could be offline.
Until = Literal["taken", "done"]
_FIRST_PAUSE_S = 1.0
_LONGEST_PAUSE_S = 45.0


@dataclass
class Reporter:
    job: ActionsJob
    run: WorkflowRun
    gate: Config
    scope: Scope
    number: int | None  # the pull request, also for its merge group
    base_branch: str
    is_from_a_fork: bool
    queue_base: str | None = None  # the commit that a merge group is compared with
    may_post: bool = True
    problems: Sequence[str] = ()  # what kept the latest news from being posted

    @cached_property
    def collector(self) -> Collector:
        return Collector(self.job.api, self.run, self.scope, self.gate.settings.github.deadline)

    @property
    def in_queue(self) -> bool:
        return self.queue_base is not None

    @property
    def check(self) -> str:
        return check_name(self.gate, self.base_branch)

    def follow(self, until: Until, *, all_ended: bool = False) -> tuple[Outcome, bool]:
        """Returns the last news, and whether the run should now be ended."""
        last, pause_s = None, _FIRST_PAUSE_S
        while True:
            snapshot = self.collector.snapshot(all_ended=all_ended)
            ahead = self._status_ahead()
            if last is None or (snapshot.statuses, ahead) != (last.statuses, last.ahead):
                self.post(last := replace(self.outcome(snapshot.statuses), ahead=ahead))
            if not last.is_waiting:
                return last, snapshot.needs_watching
            if self._is_obsolete(snapshot):
                return last, True
            # Nothing else would notice that a merge group has become obsolete.
            if until == "taken" and not snapshot.needs_watching and not self.in_queue:
                return last, False
            self.job.api.clock.sleep(pause_s)
            pause_s = min(pause_s * 1.2, _LONGEST_PAUSE_S)

    def outcome(self, statuses: Sequence[PartStatus]) -> Outcome:
        run, label = self.run, self.gate.settings.github.accept_label
        return Outcome(
            run.head_sha,
            run.html_url,
            statuses,
            label,
            self._approvals(),
            self._gate_edits,
            self.scope.left_out,
            has_commands=not self.in_queue,
            config_file=self.job.config_file,
            is_from_a_fork=self.is_from_a_fork,
        )

    def post(self, outcome: Outcome) -> None:
        """Each form is tried, whatever becomes of the others."""
        print(comment.title(outcome), flush=True)
        api, problems = self.job.api, list[str]()

        @contextlib.contextmanager
        def noting_problems() -> Iterator[None]:
            try:
                yield
            except ApiError as error:
                problems.append(str(error))

        self.problems = problems
        if not self.may_post:
            return
        with contextlib.suppress(ApiError):
            if posting.is_superseded(api, outcome.head, self.check, self.run.id):
                return
        with noting_problems():
            posting.post_status(api, outcome, self.check)
        with noting_problems():
            posting.post_check(api, outcome, self.check, self.run.id, self._blamed_lines(outcome))
        if self.number is not None and not self.in_queue:
            is_quiet = self.gate.settings.github.quiet
            may_open = not outcome.is_skipped and (outcome.is_news or not is_quiet)
            with noting_problems():
                posting.post_comment(api, self.number, outcome, self.run.id, may_open=may_open)
                self._settle_label(self.number, outcome)

    def finish(self, outcome: Outcome, end_run: bool = False) -> None:
        job = self.job
        job.summarize(comment.render(outcome, MOST_SUMMARY_BYTES))
        job.set_output("verdict", outcome.verdict)
        for problem in self.problems:
            job.warn(f"the report is in this job's summary, but could not be posted: {problem}")
        # Last, since it may be our own. An open run cannot be run again.
        if end_run:
            runs.cancel(job.api, self.run)

    def _status_ahead(self) -> str:
        """That of the merge queue's previous entry, until it has been merged."""
        api, base = self.job.api, self.queue_base
        if base is None or base == runs.tip_of(api, self.base_branch):
            return "success"
        return latest_state(api, base, self.check)

    def _is_obsolete(self, snapshot: RunSnapshot) -> bool:
        if self.in_queue:
            return runs.is_obsolete_group(self.job.api, snapshot.run)
        pull = self.job.api.get(f"pulls/{self.number}", PullRequest)
        return pull.state == "closed" or not self._is_current(pull)

    def _is_current(self, pull: PullRequest) -> bool:
        return (pull.head.sha, pull.base.ref) == (self.run.head_sha, self.base_branch)

    def _settle_label(self, number: int, outcome: Outcome) -> None:
        """At the end, so that the last report says why a label went."""
        api, labelling = self.job.api, outcome.approvals.labelling
        if labelling is None or outcome.is_waiting:
            return
        is_outgrown = labelling.standing == "carried" and bool(outcome.unaccepted)
        if labelling.standing in ("stale", "not-allowed") or is_outgrown:
            api.delete(f"issues/{number}/labels/{quote(outcome.label, safe='')}")
        elif labelling.standing == "accepted" and outcome.is_worse and outcome.has_commands:
            pull = api.get(f"pulls/{number}", PullRequest)
            if pull.head.sha != outcome.head or not (diff := files.diff_digest(api, pull)):
                return
            receipt = AcceptReceipt(
                user=labelling.user,
                at=labelling.at,
                head=outcome.head,
                diff=diff,
                slowdowns=outcome.slowdowns(lambda name: True),
            )
            text = f"{code(labelling.user)} accepted the slowdowns of {outcome.head[:8]}."
            try:
                post_receipt(api, number, receipt, text)
            except UserError as error:
                self.job.warn(f"the acceptance will not survive an update of the branch: {error}")

    def _approvals(self) -> Approvals:
        if self.number is None:
            return Approvals()
        api, label = self.job.api, self.gate.settings.github.accept_label
        try:
            pull = api.get(f"pulls/{self.number}", PullRequest)
            if not self.in_queue:
                is_current = self._is_current(pull)
                return find_approvals(api, pull, label, [self.run]) if is_current else Approvals()
            # A push takes a pull request out of the queue, so there its head is the queued one.
            known = [runs.find_run(api, pull)] if pull.has_label(label) else []
            return find_approvals(api, pull, label, filter(None, known))
        except ApiError as error:
            self.job.warn(f"could not see whether someone has accepted this: {error}")
            return Approvals()

    def _blamed_lines(self, outcome: Outcome) -> list[BlamedLine]:
        if self.in_queue or outcome.is_waiting:
            return []
        patches = {file.filename: file.patch for file in self._changed_files}
        compared = ((each.runner.name, each.comparison) for each in outcome.runners)
        results = ((name, row) for name, own in compared if own for row in own.findings)
        return blamed_lines(results, lambda path: patches.get(path, ""))

    @cached_property
    def _gate_edits(self) -> list[str]:
        return path_filter.gate_edits(self.gate, self.job.root, files.paths_of(self._changed_files))

    @cached_property
    def _changed_files(self) -> list[ChangedFile]:
        try:
            return [] if self.number is None else files.changed_files(self.job.api, self.number)
        except ApiError as error:
            self.job.warn(f"could not see whether the suite or the workflows were edited: {error}")
            return []
