"""The names by which the workflow files and the code find each other.

A repository may hold several projects. All that one of them owns starts with its prefix: its files,
checks, comments, issues and kept folders.
"""

import os
from typing import Literal

Workflow = Literal["pull-request", "label", "relay", "history", "nightly", "machine", "find"]

PLAIN_PREFIX = "stepwatch"
# Raise it when the steps can no longer run under the workflows that `init` wrote before.
WORKFLOWS_VERSION = "3"
BOT = "github-actions[bot]"
ACCEPTED_BY_COMMAND = "stepwatch-accepted"  # the label by which the history finds such a merge

MEASURING_JOB = "measure "
PART_ARTIFACT = "stepwatch-part-"
EARLIER_ARTIFACT = "stepwatch-earlier"
RESULTS_ARTIFACT = "stepwatch-results-"


def prefix_of(name: str | None) -> str:
    return f"{PLAIN_PREFIX}-{name}" if name else PLAIN_PREFIX


def prefix() -> str:
    """That of the running job. Its action sets it, so it always matches the workflows' files."""
    return os.environ.get("STEPWATCH_PREFIX") or PLAIN_PREFIX


def workflow(kind: Workflow) -> str:
    return f"{prefix()}-{kind}.yml"


def check_into(branch: str) -> str:
    """The check of a pull request into another branch than the main one."""
    return f"{prefix()} ({branch})"


def action_file(prefix: str) -> str:
    return f".github/actions/{prefix}/action.yml"


def signed(text: str) -> str:
    """A named project says who is speaking, since its neighbours may answer too."""
    return text if prefix() == PLAIN_PREFIX else f"{prefix()}: {text}"
