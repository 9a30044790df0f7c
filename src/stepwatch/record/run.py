"""`stepwatch run`: measure the commits that lack results, newest first."""

import math

from stepwatch.config.project import Config, records_dir
from stepwatch.environments.asv_env import open_repository
from stepwatch.files import check_writable_folder, remove_abandoned_drafts
from stepwatch.history.branch.sync import ResultsBranch
from stepwatch.measure.session import open_session
from stepwatch.progress import Progress
from stepwatch.record.commits import commits_to_record
from stepwatch.record.outcome import RunSummary
from stepwatch.record.recording import Recording
from stepwatch.record.request import RunRequest
from stepwatch.results.machine import gpu_warnings


def record_history(config: Config, request: RunRequest, progress: Progress) -> RunSummary:
    repository = open_repository(config)
    commits = commits_to_record(config, repository, request.range)
    branch = ResultsBranch(
        repository.path,
        config.results_dir,
        config.settings.results_branch,
        repository.chosen_remote,
        progress.say,
        config.asv.branches[0],
    )
    with open_session(config, repository, request.session, progress, request.selection) as session:
        for folder in (config.results_dir, records_dir(config.results_dir)):
            check_writable_folder(folder, f"cannot store results in {folder}")
            remove_abandoned_drafts(folder)
        budget = session.budget.part(request.budget_s or math.inf)
        if request.sync:
            progress.stage(f"Fetching {branch.name}")
            branch.fetch()
        summary = Recording(session, request, commits, budget, branch).finish()
        for warning in gpu_warnings(session.gpus.used()):
            progress.say(warning)
        if request.sync:
            branch.push(f"Add results of {summary.machine}")
    return summary
