"""The files that a repository needs. Nothing here writes."""

import contextlib
import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from stepwatch.config.project import (
    FILE_NAMES,
    Config,
    find_config,
    load_config,
    means_overlay,
    parse_config,
)
from stepwatch.config.settings import DEFAULT_RESULTS_BRANCH
from stepwatch.errors import UserError
from stepwatch.git import GitError, Repository, git
from stepwatch.github import names
from stepwatch.github.runner.installing import usual_install
from stepwatch.github.workflows.minimal import minimal_workflow
from stepwatch.github.workflows.render import WorkflowFiles, likely_main_branch, workflow_files
from stepwatch.github.workflows.warnings import other_pages_workflow
from stepwatch.github.workflows.written import written_action
from stepwatch.init.config_text import new_config, with_settings
from stepwatch.init.starter import Starter
from stepwatch.init.survey import survey
from stepwatch.measure.processes.launcher import python_files
from stepwatch.report.plain_text import printable

_DEFINES_A_BENCHMARK = re.compile(
    rb"def (time|timeraw|track|mem|peakmem)_\w|(from|import) stepwatch\b"
)

_FOR_PULL_REQUESTS: dict[str, object] = {"fail_on_broken": True, "affected": True}


@dataclass(frozen=True)
class FileChange:
    path: Path
    text: str
    remark: str = ""
    only_adds: bool = False  # what the file holds now is all still there


def find_repository(folder: Path) -> Repository:
    try:
        return Repository(Path(git(folder, "rev-parse", "--show-toplevel")).resolve())
    except GitError as error:
        raise UserError(
            f"{folder} is not in a git working tree. Go to your repository, or run `git init`.\n"
            f"{error}"
        ) from None


def locate_config(root: Path) -> Path:
    """The configuration that `init` is for, going by the current folder. It may not exist yet."""
    here, written = Path.cwd().resolve(), _config_of_workflows(root, names.PLAIN_PREFIX)
    for folder in (each for each in (here, *here.parents) if root in each.parents):
        if any((folder / name).is_file() for name in FILE_NAMES):
            return find_config(folder) or folder / FILE_NAMES[0]
        if usual_install(_reader(folder)):
            # A configuration elsewhere may already be for this folder's project.
            known = written or next(filter(Path.is_file, (root / n for n in FILE_NAMES)), None)
            if known and root / load_config(known).asv.repo_subdir == folder:
                return known
            return folder / FILE_NAMES[0]
    if written and written.name not in FILE_NAMES:
        return written
    at_root = any((root / name).is_file() for name in FILE_NAMES)
    return (None if at_root else written) or find_config(root) or root / FILE_NAMES[0]


def _config_of_workflows(root: Path, prefix: str) -> Path | None:
    action = written_action(root, prefix)
    path = root / action.config_file if action and action.config_file else None
    return path if path and path.is_file() else None


def plan_config(
    repository: Repository, path: Path, pytest_paths: Sequence[str] = ()
) -> tuple[Config, FileChange | None]:
    """The configuration as it will be, and the change that makes it so."""
    root = repository.path
    tests: dict[str, object] = {"pytest": list(pytest_paths)} if pytest_paths else {}
    if not path.exists():
        folder, branch = path.parent, likely_main_branch(repository)
        subdir = folder.relative_to(root)
        settings = _start(repository, branch) | tests | _FOR_PULL_REQUESTS
        is_listed = usual_install(_reader(folder))
        install = "" if is_listed else _framework_install(folder, bool(tests))
        github = {"install": install} if install else {}
        if subdir.parts or _config_of_workflows(root, names.PLAIN_PREFIX):
            settings |= _own_names(root, folder, github)
        elif github:
            settings["github"] = github
        project = printable(subdir.name or _project_name(repository))
        text = new_config(project, branch, _free_suite_folder(folder), settings, str(subdir))
        return parse_config(text.encode(), path), FileChange(path, text, f"main branch: {branch}")
    config = load_config(path)
    if "stepwatch" in config.document:
        return config, None
    is_this_one = config.locate(config.asv.repo) == root
    settings = _start(repository, config.asv.branches[0]) if is_this_one else {}
    remark = 'a "stepwatch" section'
    if not means_overlay(kind := config.asv.environment_type):
        settings["environment"] = "overlay"
        remark += f"; it measures with your installed packages, and stock asv keeps {kind}"
    settings |= _FOR_PULL_REQUESTS | tests
    if _holder_of_names(config, root):
        settings |= _own_names(root, config.path.parent, {})
    text = with_settings(config.path.read_bytes().decode("utf-8-sig"), settings)
    change = FileChange(config.path, text, remark, only_adds=True)
    return parse_config(text.encode(), config.path), change


def _own_names(root: Path, folder: Path, github: dict[str, str]) -> dict[str, object]:
    """Settings that keep a project's workflows, results and site apart from its neighbours'."""
    words = re.findall(r"[a-z0-9]+", os.path.relpath(folder, root).lower())
    name = "-".join(words)[-50:].lstrip("-") or "root"
    github = {"name": name} | github
    if other_pages_workflow(root, names.prefix_of(name)):
        github["pages"] = name
    return {"results_branch": f"{DEFAULT_RESULTS_BRANCH}-{name}", "github": github}


def _holder_of_names(config: Config, root: Path) -> Path | None:
    """Another configuration, whose workflows have the file names that this one's would have."""
    holder = _config_of_workflows(root, names.prefix_of(config.settings.github.name))
    return holder if holder and holder.resolve() != config.path else None


def plan_workflows(config: Config, root: Path, source: str | None) -> WorkflowFiles:
    if holder := _holder_of_names(config, root):
        raise UserError(
            f"the workflows for {os.path.relpath(config.path)} would replace those for "
            f'{os.path.relpath(holder)}. Give it its own "results_branch" and "github": '
            '{"name": "NAME"}. To replace them, first delete their folder in .github/actions.'
        )
    return workflow_files(config, source)


def plan_minimal_workflow(
    config: Config, repository: Repository, source: str | None, script: str | None = None
) -> WorkflowFiles:
    """A script runs where `init` did, and a suite beside its configuration."""
    root = repository.path
    folder = config.path.parent if script is None else Path.cwd().resolve()
    arguments = [] if script is None else ["--script", script]
    if config.path.name not in FILE_NAMES or (
        config.path.is_file() and not folder.is_relative_to(config.path.parent)
    ):
        arguments += ["--config", os.path.relpath(config.path, folder)]
    if (install := config.settings.github.install) is None:
        project = Path(config.asv.repo_subdir) if script is None else folder.relative_to(root)
        install = usual_install(_reader(root), str(project))
        install = install or _framework_install(root / project, with_pytest=False)
    return minimal_workflow(config, source, folder, install, arguments)


def has_suite(config: Config) -> bool:
    return any(path.stat().st_size for path in python_files(config.suite_dir))


def plan_suite(config: Config, starter: Starter) -> list[FileChange]:
    changes = [FileChange(config.suite_dir / "starter.py", starter.source, starter.measures)]
    if not (marker := config.suite_dir / "__init__.py").exists():
        changes.insert(0, FileChange(marker, ""))
    return changes


def plan_ignore_rules(config: Config, repository: Repository) -> FileChange | None:
    rules = []
    for folder in unignored_folders(config, repository):
        parts = folder.relative_to(repository.path).parts
        parts = parts[: parts.index(".asv") + 1] if ".asv" in parts else parts
        rules.append("/" + re.sub(r"([][*?\\])", r"\\\1", "/".join(parts)) + "/")
    if not (rules := list(dict.fromkeys(rules))):
        return None
    path = repository.path / ".gitignore"
    old = os.fsdecode(path.read_bytes()) if path.exists() else ""
    newline = "\r\n" if "\r\n" in old else "\n"
    gap = "" if not old else newline if old.endswith("\n") else newline * 2
    added = "".join(line + newline for line in ("# stepwatch", *rules))
    return FileChange(path, old + gap + added, ", ".join(rules), only_adds=True)


def unignored_folders(config: Config, repository: Repository) -> Iterator[Path]:
    """Where we write, and git would show it. A project may track its results on purpose."""
    for folder in config.output_dirs:
        if repository.path not in folder.parents:
            continue
        name = folder.relative_to(repository.path).as_posix()
        if repository.run("--literal-pathspecs", "ls-files", "--", name):
            continue
        try:
            repository.run("check-ignore", "--", f"./{name}/any")
        except GitError:
            yield folder


def obstacles(config: Config, repository: Repository, written: Iterable[Path]) -> Iterator[str]:
    """What would keep the set-up from a runner, or this checkout from being measured."""
    root = repository.path
    inside = (path.relative_to(root) for path in written if path.is_relative_to(root))
    with contextlib.suppress(GitError):  # which is how git says that it ignores none
        asked = "".join(f"./{path}\0" for path in inside)
        ignored = git(root, "check-ignore", "--stdin", "-z", stdin=asked).split("\0")[:-1]
        files = shlex.join(os.path.relpath(root / name) for name in ignored)
        yield f"git ignores files that must be committed. Run `git add --force {files}`."
    if ":" in config.asv.repo and not config.locate(config.asv.repo).exists():
        here = os.path.relpath(root, config.path.parent)
        yield (
            f'"repo" in {config.path.name} is a URL, so stepwatch measures a mirror of it, and not '
            f'your work. To measure this checkout, set "repo": "{here}".'
        )


def _start(repository: Repository, branch: str | None) -> dict[str, object]:
    """The newest commit of the main branch that is part of this checkout."""
    try:
        return {"start": repository.merge_base(repository.main_branch(branch), "HEAD")}
    except UserError:
        return {}


def _framework_install(root: Path, with_pytest: bool) -> str:
    """Scripts that list no dependencies would leave a runner without their framework."""
    packages = ["'mlx[cpu]'" if name == "mlx" else name for name in survey(root).frameworks]
    if with_pytest:
        packages.append("pytest")
    return f"pip install {' '.join(packages)}" if packages else ""


def _reader(root: Path) -> Callable[[str], str | None]:
    return lambda name: os.fsdecode((root / name).read_bytes()) if (root / name).is_file() else None


def _project_name(repository: Repository) -> str:
    """A linked worktree's own folder is usually named for its branch."""
    common = Path(repository.run("rev-parse", "--path-format=absolute", "--git-common-dir"))
    return (common.parent if common.name == ".git" else repository.path).name


def _free_suite_folder(root: Path) -> str:
    """asv imports every module of a suite, and so would run any scripts that share its folder."""
    usual = root / "benchmarks"
    if usual.is_file():
        return "asv_suite"
    sources = [path.read_bytes() for path in python_files(usual)]
    is_suite = (usual / "__init__.py").is_file() and any(map(_DEFINES_A_BENCHMARK.search, sources))
    return "benchmarks" if is_suite or not any(sources) else "benchmarks/asv_suite"
