"""Everything that the measuring code takes from asv itself: environments, checkouts and builds."""

import contextlib
import copy
import functools
import io
import logging
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asv import environment, util
from asv.benchmarks import Benchmarks
from asv.config import Config as AsvConfig
from asv.plugin_manager import plugin_manager
from asv.plugins.git import Git

from stepwatch.config.project import Config, means_overlay
from stepwatch.disk import DiskFullError, needing_room, refuse_full_disk
from stepwatch.environments.caches import COMPILE_CACHE, compile_caches
from stepwatch.environments.checkouts import symlinks
from stepwatch.environments.checkouts.gaps import Gap
from stepwatch.environments.checkouts.mirror import update_mirror
from stepwatch.environments.checkouts.tree import check_out
from stepwatch.environments.cleanup import prune_environments, remove_tree, repairable
from stepwatch.environments.interpreter import (
    BOOT_SCRIPT,
    Interpreter,
    describe_interpreter,
    project_interpreter,
)
from stepwatch.environments.overlay import Overlay
from stepwatch.environments.python_path import as_asv_passes_it, python_path
from stepwatch.environments.revisions import Revision, copy_uncommitted
from stepwatch.errors import UserError
from stepwatch.files import check_writable_folder
from stepwatch.git import REPOSITORY_VARIABLES, GitError, Repository
from stepwatch.guard.rules import RULES_VARIABLE

# The measured code gets no token, and no way to write a workflow's outputs.
WITHHELD = (
    *REPOSITORY_VARIABLES,
    *("GITHUB_TOKEN", "GH_TOKEN", "GH_ENTERPRISE_TOKEN", "ACTIONS_", "INPUT_GITHUB", "INPUT_TOKEN"),
    *("GITHUB_OUTPUT", "GITHUB_ENV", "GITHUB_PATH", "GITHUB_STATE", "GITHUB_STEP_SUMMARY"),
)
_GAPS_FILE = "stepwatch-gaps"  # in a cached build: what the checkout lacked


class BuildError(Exception):
    """The commit could not be built. The argument is the end of the build's output."""


@contextlib.contextmanager
def _calling_asv(config: Config) -> Iterator[None]:
    """Prepare for a call to asv, which reads the current folder and the environment, and prints."""
    withheld = {key: os.environ.pop(key) for key in list(os.environ) if key.startswith(WITHHELD)}
    logging_level = logging.root.manager.disable
    logging.disable()
    try:
        with contextlib.chdir(config.path.parent), contextlib.redirect_stdout(io.StringIO()):
            yield
    except util.ProcessError as error:
        raise UserError(f"{error}:\n{_last_lines(error)}") from None
    except (util.UserError, environment.EnvironmentUnavailable) as error:
        raise UserError(f"{config.path}: {error}") from None
    finally:
        logging.disable(logging_level)
        os.environ.update(withheld)


def _last_lines(error: Any) -> str:
    return "\n".join(f"{error.stdout or ''}\n{error.stderr or ''}".strip().splitlines()[-40:])


def open_repository(config: Config) -> Repository:
    """The configured repository. One given by its URL is mirrored and fetched."""
    source = config.asv.repo
    local = config.locate(source)
    if Git.is_local_repo(str(local)):
        return Repository(local, config.settings.remote)
    if local.exists() or ":" not in source:
        raise UserError(
            f'{config.path}: "repo" is {source!r}, but {local} is not the root of a git '
            "repository. Correct it, or run `git init` there."
        )
    check_work_dir(config)
    mirror = config.mirror_dir
    with needing_room(config.work_dir), _calling_asv(config):
        update_mirror(source, mirror)
    return Repository(mirror)


def check_work_dir(config: Config) -> None:
    failure = f'cannot keep checkouts in {config.work_dir}, which "env_dir" sets'
    try:
        str(config.work_dir).encode()
    except UnicodeEncodeError:
        raise UserError(
            f"{failure}: Python's venv needs a path that is UTF-8. Set another."
        ) from None
    check_writable_folder(config.work_dir, failure)


def check_suite(config: Config) -> None:
    if not (config.suite_dir / "__init__.py").is_file():
        if config.settings.pytest:
            return
        raise UserError(
            f"there is no suite at {config.suite_dir}: it needs an __init__.py and a module with a "
            'time_ function. Run `stepwatch init`, or set "benchmark_dir" in asv.conf.json. '
            'For pytest benchmarks, list their folder under "pytest".'
        )
    with _calling_asv(config):
        Benchmarks.check_tree(str(config.suite_dir))


@dataclass(frozen=True)
class EnvironmentSpec:
    """How asv's results name an environment."""

    name: str
    python: str
    requirements: Mapping[str, str]
    variables: Mapping[str, str]


class AsvEnvironment:
    """An asv environment of our own, which holds one revision at a time."""

    def __init__(
        self, config: Config, label: str, choice: str | None, host_python: str | None = None
    ) -> None:
        self._config = config
        # Before asv changes the current folder.
        host, on_path = _host(config, choice, host_python), python_path()
        with _calling_asv(config):
            self._conf = _asv_config(config, label, host)
            self._conf.overlay_python_path = on_path
            found = list(environment.get_environments(self._conf, None, verbose=False))
        self.environment_names = list(dict.fromkeys(env.name for env in found))
        matching = [env for env in found if choice in (None, env.name, env.tool_name)]
        if not matching:
            offered = ", ".join(self.environment_names) or f"none for Python {self._conf.pythons}"
            raise UserError(
                f"{config.path} offers no such environment here (it has: {offered}). Check "
                '"pythons" and "matrix", or pass --environment overlay.'
            )
        self._env = env = matching[0]
        self.spec = EnvironmentSpec(env.name, env.python, env.requirements, env.env_vars)
        self._home = Path(env._path)
        self._offered = {Path(each._path) for each in found}
        self._compile_cache = self._home / COMPILE_CACHE
        self.checkout = Path(env._build_root)
        self.gaps: tuple[Gap, ...] = ()  # of the revision that was last installed
        self._reusable = self._home / "checkout-is-reusable"
        self.python = str(self._home / "bin" / "python")
        self.host_python: str | None = env.host.executable if isinstance(env, Overlay) else None
        self.layout_file: Path | None = env.layout_file if isinstance(env, Overlay) else None

    def install(self, repository: Repository, revision: Revision) -> None:
        """Check the revision out and build it. The caller holds the session's lock."""
        prune_environments(self._home.parent, self._offered)
        try:
            self._install(repository, revision)
        except DiskFullError:
            self._discard()  # it may be what filled the disk
            raise

    @contextlib.contextmanager
    def editing(self) -> Iterator[None]:
        """A block that changes the checkout and puts it back, which a kill may prevent."""
        was_reusable = self._reusable.exists()
        self._reusable.unlink(missing_ok=True)
        yield
        if was_reusable:
            self._reusable.touch()

    def _install(self, repository: Repository, revision: Revision) -> None:
        written_to = self._config.scratch_dirs
        with (
            needing_room(*written_to),
            repairable(self._home.with_suffix(".busy"), self._discard),
            _calling_asv(self._config),
        ):
            self._env.create()
            self.gaps = ()
            if not self._reusable.exists():  # what it lacked or copied may have changed
                self._env._set_installed_commit_hash(None)
            try:
                source = _Source(functools.partial(self._check_out, repository, revision))
                self._env.install_project(self._conf, source, revision.key)
                self._guard_every_python()
                if self.gaps and (build := self._env._cache.get_cache_dir(revision.key)):
                    Path(build, _GAPS_FILE).write_text(self._lacking())
                return
            except util.ProcessError as error:
                output = _last_lines(error) or str(error)
            refuse_full_disk(f"building {revision.commit[:8]} failed", *written_to, output=output)
            self._env._cache._cleanup_build_cache()  # asv does so only after a success
        raise BuildError(output)

    def _check_out(self, repository: Repository, revision: Revision) -> None:
        self._reusable.unlink(missing_ok=True)
        shutil.rmtree(self._compile_cache, ignore_errors=True)  # or it would grow with each commit
        try:
            self.gaps = tuple(check_out(repository, revision.commit, self.checkout))
        except GitError as error:
            raise UserError(f"git could not check out {revision.commit[:8]}: {error}") from None
        copy_uncommitted(revision, repository.path, self.checkout, self._config.settings.link)
        links = symlinks.leading_out(self.checkout)
        symlinks.aim(links, self.checkout, repository.path)
        if not self.gaps and not links:
            self._reusable.touch()
        if build := self._env._cache.get_cache_dir(revision.key):
            noted = Path(build, _GAPS_FILE)
            if (noted.read_text() if noted.exists() else "") != self._lacking():
                self._env._cache._remove_cache_dir(revision.key)

    def _guard_every_python(self) -> None:
        """Guard the Pythons that measured code starts too. The name sorts before other hooks."""
        start = f"runpy.run_path({str(BOOT_SCRIPT)!a})['load']('guard.inside').start()"
        hook = f"import os, runpy; {RULES_VARIABLE!a} in os.environ and {start}\n"
        for site in self._home.glob("lib/python*/site-packages"):
            (site / "0-stepwatch-guard.pth").write_text(hook)

    def _lacking(self) -> str:
        return "".join(ascii(gap.paths) for gap in self.gaps)

    def _discard(self) -> None:
        """Delete the environment. Neither git nor pip gets over being cut short."""
        remove_tree(self._home)
        self._env._is_setup = False

    def variables(self) -> dict[str, str]:
        """The environment that asv would give a benchmark."""
        variables = {k: v for k, v in os.environ.items() if not k.startswith(WITHHELD)}
        variables |= self._env.env_vars | self._env._global_env_vars
        for key in ("ASV_BUILD_DIR", "ASV_BUILD_CACHE_DIR"):
            variables.pop(key, None)
        variables = as_asv_passes_it(variables)
        if isinstance(self._env, Overlay) and "ASV_PYTHONPATH" not in self._env.env_vars:
            variables.pop("PYTHONPATH", None)
            if libraries := self._env.libraries:
                variables["PYTHONPATH"] = os.pathsep.join(libraries)
        prefix = Path(self.host_python or self.python).parents[1]
        if (prefix / "conda-meta").is_dir():
            variables["CONDA_PREFIX"] = str(prefix)  # its torch looks for its libraries there
        folders = [str(Path(python).parent) for python in (self.python, self.host_python) if python]
        variables["PATH"] = os.pathsep.join([*folders, variables.get("PATH", os.defpath)])
        return variables | compile_caches(self._compile_cache, variables)


def _host(config: Config, choice: str | None, other_python: str | None) -> Interpreter | None:
    """Whose packages an overlay borrows. None where asv builds the environment."""
    if means_overlay(kind := config.asv.environment_type, choice):
        return describe_interpreter(other_python) if other_python else project_interpreter(config)
    if other_python or config.given_python:
        flag = "--base-python" if other_python else "a Python of your choice"
        raise UserError(
            f"{config.path}: {flag} needs an overlay, and {kind} builds its own environments. "
            "Add --environment overlay."
        )
    return None


def _asv_config(config: Config, label: str, host: Interpreter | None) -> Any:
    conf = AsvConfig.from_json(copy.deepcopy(dict(config.document)))
    conf.env_dir = str(config.work_dir / label)
    for plugin in conf.plugins:
        try:
            plugin_manager.import_plugin(plugin)
        except ImportError as error:
            raise util.UserError(f'{error}. Install it, or take it out of "plugins".') from None
    if host:
        conf.environment_type = "overlay"
        conf.overlay_host = host.executable
        conf.overlay_work_dir = str(config.work_dir)
        conf.pythons = [host.version]
        conf.include = []
    else:
        try:
            environment.get_environment_class_by_name(conf.environment_type)
        except environment.EnvironmentUnavailable:
            raise util.UserError(
                f"asv cannot make a {conf.environment_type!r} environment here. Install that tool, "
                "or measure with your installed packages: pass --environment overlay."
            ) from None
    return conf


@dataclass(frozen=True)
class _Source:
    """The part of asv's repository interface that installing uses."""

    check_out: Callable[[], None]

    def get_decorated_hash(self, key: str, length: int) -> str:
        return key[:length]

    def checkout(self, path: str, key: str) -> None:
        self.check_out()
