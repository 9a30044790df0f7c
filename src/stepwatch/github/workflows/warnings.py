"""What would surprise a maintainer once the workflows run."""

import re
from collections.abc import Iterator
from pathlib import Path

from stepwatch.config.project import Config
from stepwatch.git import Repository
from stepwatch.github import matrix, names
from stepwatch.github.workflows.source import Source


def set_up_warnings(config: Config, root: Path, source: Source) -> Iterator[str]:
    service, runners = config.settings.github, matrix.runners(config)
    if any("self-hosted" in runner.labels or runner.group for runner in runners):
        yield (
            "Pull requests will run their code on your own machines. If the repository is public, "
            "require approval for all outside contributors (Settings > Actions > General)."
        )
    linked = set(config.settings.link)
    if not service.setup and any(linked - {d.path for d in runner.data} for runner in runners):
        yield (
            'A job\'s checkout holds no ignored files, so "link" will fail there. Say where they '
            'are in each runner\'s "data", or fetch them in a "setup" step.'
        )
    prefix = names.prefix_of(service.name)
    if service.pages is True and (rival := pages_occupant(root, prefix)):
        yield (
            f"{rival} already deploys this repository's Pages site, it seems, so the history will "
            'not be deployed. Name a sub-folder for it: "github": {"pages": "benchmarks"}.'
        )
    if service.public_site:
        yield (
            '"public_site" lets anyone read the history, with its commit subjects, authors and '
            "source lines, even if this repository is private."
        )
    if service.secrets and "huggingface" in service.cache:
        yield (
            "Anyone who can open a pull request can read the main branch's caches. Take "
            '"huggingface" out of "cache" if a secret downloads models that must stay private.'
        )
    yield from _private_repositories(config, root, source)


def _private_repositories(config: Config, root: Path, source: Source) -> Iterator[str]:
    service = config.settings.github
    fix = 'name a secret that can read it: "github": {"git_secret": "NAME"}'
    if source.is_from_git and not source.warnings and not service.git_secret:
        yield f"Runners fetch stepwatch with no credentials. If its repository is private, {fix}."
    if (root / ".gitmodules").is_file() and not (service.submodules and service.git_secret):
        yield (
            "Runners fetch submodules with no credentials. If one is private, set "
            f'"submodules": true, and {fix}.'
        )
    attributes = root / ".gitattributes"
    if not service.lfs and attributes.is_file() and b"filter=lfs" in attributes.read_bytes():
        yield 'Runners get no Git LFS files. If a benchmark needs one, set "github": {"lfs": true}.'


def pages_occupant(root: Path, prefix: str) -> str | None:
    return other_pages_workflow(root, prefix) or _pages_branch(root)


def other_pages_workflow(root: Path, prefix: str) -> str | None:
    """A deployment replaces the whole site, so only one workflow may make it."""
    return _workflow_with(root, rb"actions/deploy-pages|step: deploy\b", f"{prefix}-machine.yml")


def has_site_step(root: Path) -> bool:
    """Whether a workflow of the project's own takes the history into its site."""
    step = rb"""(step: *["']?|stepwatch github )site\b"""
    return bool(_workflow_with(root, step, "stepwatch*-machine.yml"))


def _workflow_with(root: Path, pattern: bytes, excepted: str) -> str | None:
    for path in sorted(root.glob(".github/workflows/*.y*ml")):
        if not path.match(excepted) and re.search(pattern, path.read_bytes()):
            return path.relative_to(root).as_posix()
    return None


def _pages_branch(root: Path) -> str | None:
    """Only GitHub knows which branch serves Pages, but it nearly always has this name."""
    refs = ("refs/heads/gh-pages", "refs/remotes/*/gh-pages")
    is_there = (root / ".git").exists() and Repository(root).run("for-each-ref", *refs)
    return "The branch gh-pages" if is_there else None
