"""The workflow files for one repository."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import jinja2

from stepwatch.config.project import Config
from stepwatch.errors import UserError
from stepwatch.git import GitError, Repository, main_names
from stepwatch.github import names
from stepwatch.github.workflows.source import given_source, own_source

ACTIONS = {
    "checkout": ("3d3c42e5aac5ba805825da76410c181273ba90b1", "v7.0.1"),
    "setup-python": ("5fda3b95a4ea91299a34e894583c3862153e4b97", "v7.0.0"),
    "upload-artifact": ("bbbca2ddaa5d8feaa63e36b76fdaad77386f024f", "v7.0.0"),
    "upload-pages-artifact": ("fc324d3547104276b827a68afc52ff2a11cc49c9", "v5.0.0"),
    "deploy-pages": ("cd2ce8fcbc39b97be8ca5fce6e763baed58fa128", "v5.0.0"),
}


@dataclass(frozen=True)
class WorkflowFiles:
    files: dict[str, str]  # by path from the repository's root
    warnings: tuple[str, ...]


def workflow_files(config: Config, source: str | None) -> WorkflowFiles:
    """With no `source`, runners install stepwatch from where this copy came from."""
    root = repository_root(config)
    pin = own_source(root) if source is None else given_source(source, root)
    if pin.requirement is None:
        return WorkflowFiles({}, pin.warnings)
    templates = jinja2.Environment(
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
    templates.filters["quoted"] = lambda text: json.dumps(text, ensure_ascii=False)
    branch, doubt = _main_branch(config, root)
    values = {
        "action": {key: f"actions/{key}@{sha} # {tag}" for key, (sha, tag) in ACTIONS.items()},
        "source": pin,
        "config": config.path.relative_to(root).as_posix(),
        "branch": branch,
        "service": config.settings.github,
    }
    header = "# Written by `stepwatch init`. Runners and rules are set in asv.conf.json.\n"
    files = {
        f".github/{name}": header + templates.get_template(f"{name}.jinja").render(values)
        for name in (name.removesuffix(".jinja") for name in templates.list_templates())
        if name.endswith(".yml")
    }
    labels = [label for runner in config.settings.runners for label in runner.labels]
    warnings = [*pin.warnings, *filter(None, [doubt])]
    if "self-hosted" in labels:
        warnings.append(
            "Pull requests will run their code on your own machines. If the repository is public, "
            "require approval for all outside contributors (Settings > Actions > General)."
        )
    if config.settings.link:
        warnings.append(
            'A job\'s checkout holds no ignored files, so "link" will fail there. Add a step that '
            "brings them to the jobs measure, record and find."
        )
    if config.settings.github.pages is True and (rival := other_pages_workflow(root)):
        warnings.append(
            f"{rival} already deploys this repository's Pages site, so the history will not be "
            'deployed. Name a sub-folder for it: "github": {"pages": "benchmarks"}.'
        )
    return WorkflowFiles(files, tuple(warnings))


def repository_root(config: Config) -> Path:
    folder = config.path.parent
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)


def other_pages_workflow(root: Path) -> str | None:
    """A deployment replaces the whole site, so only one workflow may make it."""
    for path in sorted(root.glob(".github/workflows/*.y*ml")):
        ours = f"./{names.ACTION_FOLDER}".encode() in (text := path.read_bytes())
        if b"actions/deploy-pages" in text and not (ours and path.name.startswith("stepwatch-")):
            return path.relative_to(root).as_posix()
    return None


def _main_branch(config: Config, root: Path) -> tuple[str, str | None]:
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
