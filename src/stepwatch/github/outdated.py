"""Refusing workflows that were written for other jobs and permissions than today's steps need."""

import os
from collections.abc import Collection

from stepwatch.github import names

_FIX = (
    "Run `stepwatch init --force`, with the --source that you gave before if any, and commit "
    ".github/. Your configuration, suite and results stay as they are."
)


def is_in_a_job() -> bool:
    return bool(os.environ.get("GITHUB_WORKSPACE"))


def refusal(step: str, known_steps: Collection[str]) -> str | None:
    """Why this step must not run, and the fix. None if it may."""
    is_current = os.environ.get("STEPWATCH_WORKFLOWS") == names.WORKFLOWS_VERSION
    # These two run without our action, in workflows that the project edits.
    if is_in_a_job() and not is_current and step not in ("site", "judge"):
        return f"the workflows in .github/ are outdated for this version of stepwatch. {_FIX}"
    if step not in known_steps:
        return f"there is no step {step!r}. A workflow that calls it is outdated. {_FIX}"
    return None
