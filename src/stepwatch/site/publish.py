"""Publishing a results folder as a static site."""

import re
from pathlib import Path

from stepwatch.config.project import Config
from stepwatch.git import Repository, main_names
from stepwatch.history.findings import find_findings
from stepwatch.history.investigations import read_investigations
from stepwatch.history.read import project_repo, read_history
from stepwatch.history.storage.records import Warn, warn_on_stderr
from stepwatch.site.model import OtherBranches, Site
from stepwatch.site.output import check_output, replacing
from stepwatch.site.pages import render
from stepwatch.site.tags import read_tags

_HOSTED = re.compile(r"(?:^|[@/])(github\.com|gitlab\.com)[:/]([\w./-]+?)(?:\.git)?/?$")


def publish(
    results_dir: Path,
    out_dir: Path,
    *,
    config: Config | None = None,
    repo: Path | None = None,
    branch: str | None = None,
    warn: Warn = warn_on_stderr,
) -> Site:
    """Replace the site in `out_dir`. `repo` and `branch` default to those of `config`."""
    check_output(out_dir, results_dir)
    repo = repo or (project_repo(config) if config else None)
    history = read_history(results_dir, repo, config=config, branch=branch, warn=warn)
    is_own = config is not None and config.results_dir == results_dir.resolve()
    if not history.timeline.branch and not is_own:
        config = repo = None  # These are another project's results.
    project = _project_name(config, repo or results_dir)
    tags, aside = read_tags(Repository(repo), history.timeline) if repo else ([], [])
    branches = None
    if aside:  # As `stepwatch diff` reads it for such a commit. It has nothing new to warn of.
        everything = read_history(results_dir, config=config, by_date=True, warn=lambda _: None)
        branches = OtherBranches(everything, aside)
    investigations = read_investigations(results_dir, warn)
    link = _commit_link(config, repo)
    site = Site(project, link, history, find_findings(history), tags, investigations, branches)
    with replacing(out_dir) as draft:
        for path, content in render(site):
            (draft / path).parent.mkdir(parents=True, exist_ok=True)
            (draft / path).write_bytes(content)
    return site


def _project_name(config: Config | None, folder: Path) -> str:
    if config and "project" in config.document:
        return config.asv.project
    names = (name for name in reversed(folder.resolve().parts) if name not in ("results", ".asv"))
    return next(names)


def _commit_link(config: Config | None, repo: Path | None) -> str | None:
    if config and config.asv.show_commit_url.startswith(("https://", "http://")):
        return config.asv.show_commit_url
    if repo is None:
        return None
    repository = Repository(repo, config.settings.remote if config else None)
    remote = repository.remote(*main_names(config.asv.branches[0] if config else None))
    url = repository.run("remote", "get-url", "--", remote) if remote else ""
    # Only the host and the path: a remote's URL may hold a token.
    hosted = _HOSTED.search(url)
    return f"https://{hosted[1]}/{hosted[2]}/commit/" if hosted else None
