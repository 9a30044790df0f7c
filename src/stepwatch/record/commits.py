"""Which commits a run is about."""

from collections.abc import Sequence

from stepwatch.config.project import Config
from stepwatch.errors import UserError
from stepwatch.git import Repository


def commits_to_record(config: Config, repository: Repository, span: str | None) -> list[str]:
    """First-parent commits, newest first. `span` is A..B, A^! or a tip, as in git."""
    if span is None or not _has_older_end(span):
        tip = repository.resolve(span or repository.main_branch(config.asv.branches[0]))
        start = _start(config, repository, tip, whole=span is not None)
        older = [f"^{parent}" for parent in repository.parents(start)] if start else []
        commits = repository.first_parents(tip, *older)
    elif span.endswith("^!"):
        commits = [repository.resolve(span.removesuffix("^!"))]
    elif "..." in span:
        raise UserError(f"{span!r} has three dots. Write OLD..NEW.")
    else:
        old, new = (repository.resolve(end or "HEAD") for end in span.split("..", 1))
        commits = repository.first_parents(new, f"^{old}")
    if not commits:
        raise UserError(
            f"{span or 'the main branch'} holds no commits to measure. Write the older end first, "
            'as in v1.0..main, and check "start" in asv.conf.json.'
        )
    return commits


def baseline_of(repository: Repository, span: str | None, commits: Sequence[str]) -> list[str]:
    """The commit just before a range that has an older end, if the repository has one."""
    return repository.parents(commits[-1])[:1] if span and _has_older_end(span) else []


def _has_older_end(span: str) -> bool:
    return ".." in span or span.endswith("^!")


def _start(config: Config, repository: Repository, tip: str, whole: bool) -> str | None:
    """The configured commit, or else the one that added the configuration."""
    if config.settings.start:
        try:
            return repository.resolve(config.settings.start)
        except UserError as error:
            raise UserError(f'{config.path}: "start": {error}') from None
    if whole or not config.path.is_relative_to(repository.path):
        return None
    path = f":(literal){config.path.relative_to(repository.path)}"
    touched = repository.run("rev-list", "--first-parent", tip, "--", path).split()
    return touched[-1] if touched else None
