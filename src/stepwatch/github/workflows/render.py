"""The workflow files for one repository."""

import json
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import jinja2

from stepwatch.config.project import Config
from stepwatch.config.service import WorkflowStep
from stepwatch.environments.dependencies import DEPENDENCY_FILES
from stepwatch.errors import UserError
from stepwatch.git import GitError, Repository, main_names
from stepwatch.github import names
from stepwatch.github.workflows.pins import pinned
from stepwatch.github.workflows.source import Source, chosen_source
from stepwatch.github.workflows.warnings import set_up_warnings

ACTIONS = {
    "checkout": ("3d3c42e5aac5ba805825da76410c181273ba90b1", "v7.0.1"),
    "setup-python": ("5fda3b95a4ea91299a34e894583c3862153e4b97", "v7.0.0"),
    "upload-artifact": ("bbbca2ddaa5d8feaa63e36b76fdaad77386f024f", "v7.0.0"),
    "upload-pages-artifact": ("fc324d3547104276b827a68afc52ff2a11cc49c9", "v5.0.0"),
    "cache": ("55cc8345863c7cc4c66a329aec7e433d2d1c52a9", "v6.1.0"),
}
_HEADER = "# Written by `stepwatch init`. To change it, edit asv.conf.json and add --force.\n"
# What each file may write, and why, by the end of its name. The others only read.
_PERMISSIONS = {
    "action.yml": "installs stepwatch for the workflows",
    "-pull-request.yml": "measures read-only; writes checks, statuses and pull-requests "
    "to report, and actions to end a run whose runner is offline",
    "-relay.yml": "writes checks, statuses and pull-requests to report for forks, issues "
    "to answer commands, and actions to measure again",
    "-label.yml": "no permissions; wakes the relay",
    "-nightly.yml": "writes actions to start the history",
    "-history.yml": "passes its permissions on to the workflow for each machine",
    "-machine.yml": "measures read-only; writes contents for the results branch, issues "
    "for regressions, actions to go on in a new job, and pages and id-token for the site",
}
_CACHED_FOLDERS = {"pip": "~/.cache/pip", "huggingface": "~/.cache/huggingface/hub"}


@dataclass(frozen=True)
class WorkflowFiles:
    files: dict[str, str]  # by path from the repository's root
    warnings: tuple[str, ...]


def permissions_of(file: str) -> str:
    return next((why for end, why in _PERMISSIONS.items() if file.endswith(end)), "read-only")


def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("stepwatch.github.workflows"),
        # Braces are GitHub's.
        variable_start_string="<<",
        variable_end_string=">>",
        block_start_string="<%",
        block_end_string="%>",
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["quoted"] = lambda text: json.dumps(text, ensure_ascii=False)
    environment.globals["action"] = {
        key: f"actions/{key}@{sha} # {tag}" for key, (sha, tag) in ACTIONS.items()
    }
    return environment


def workflow_files(config: Config, source: str | Source | None) -> WorkflowFiles:
    root = repository_root(config)
    pin = source if isinstance(source, Source) else chosen_source(source, root)
    if pin.requirement is None:
        return WorkflowFiles({}, pin.warnings)
    branch, doubt = main_branch(config, root)
    service = config.settings.github
    prefix = names.prefix_of(service.name)
    config_file = config.path.relative_to(root).as_posix()
    values = {
        "prefix": prefix,
        "source": pin,
        "version": names.WORKFLOWS_VERSION,
        "config": config_file,
        "branch": branch,
        "service": service,
        "setuptools": pinned("setuptools"),
        "has_containers": any(runner.container for runner in config.settings.runners),
        # What a secret has fetched must not go where any pull request can read it.
        "keeps_environments": "pip" in service.cache
        and not (service.secrets or service.git_secret),
        "hashed": hashed_files(
            *_dependency_patterns(config.asv.repo_subdir), config_file, names.action_file(prefix)
        ),
        "cached": [_CACHED_FOLDERS[name] for name in service.cache],
        "setup": [_as_step(step) for step in service.setup],
        "after": [{"if": "${{ !cancelled() }}"} | _as_step(step) for step in service.after],
    }
    files, environment = {}, templates()
    for name in environment.list_templates(filter_func=lambda name: name.endswith(".yml.jinja")):
        text = environment.get_template(name).render(values).rstrip()
        path = name.removesuffix(".jinja").replace(names.PLAIN_PREFIX, prefix)
        files[f".github/{path}"] = f"{_HEADER}{text}\n"
    warnings = (*pin.warnings, *filter(None, [doubt]), *set_up_warnings(config, root, pin))
    return WorkflowFiles(files, warnings)


def hashed_files(*patterns: str) -> str:
    """The arguments of hashFiles()."""
    return ", ".join("'" + pattern.replace("'", "''") + "'" for pattern in patterns)


def _dependency_patterns(subdir: str) -> list[str]:
    """Every file for which an environment is built anew. A cache is saved only under a new key."""
    folders = (PurePosixPath(subdir, "**"), *PurePosixPath(subdir).parents)
    return [str(folder / kind) for folder in folders for kind in DEPENDENCY_FILES]


def _as_step(step: WorkflowStep) -> dict[str, object]:
    return {"run": step} if isinstance(step, str) else step


def repository_root(config: Config) -> Path:
    folder = config.path.parent
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)


def main_branch(config: Config, root: Path) -> tuple[str, str | None]:
    """The branch that a job will take for the main one, and a warning where it will be wrong."""
    if (named := config.asv.branches[0]) and named != "HEAD":
        return named.removeprefix("origin/"), None
    branch = likely_main_branch(repository := Repository(root))
    if branch in ("main", "master") and _usual_branch(repository) in (None, branch):
        return branch, None
    return branch, (
        f"The history's jobs cannot tell that {branch} is the main branch. Set "
        f'"branches": ["{branch}"] in {config.path.name}.'
    )


def likely_main_branch(repository: Repository) -> str:
    """For a configuration that names none: the remote's default, a usual name, or the current."""
    at_remote = f"refs/remotes/{repository.remote(*main_names(None)) or 'origin'}/HEAD"
    default = _branch_at(repository, at_remote) if repository.find(at_remote) else None
    return default or _usual_branch(repository) or _branch_at(repository, "HEAD") or "main"


def _usual_branch(repository: Repository) -> str | None:
    try:
        return repository.main_branch(None).rpartition("/")[2]
    except UserError:
        return None


def _branch_at(repository: Repository, ref: str) -> str | None:
    try:
        target = repository.run("symbolic-ref", ref)
    except GitError:
        return None
    return re.sub(r"^refs/(remotes/[^/]+|heads)/", "", target)
