"""The `overlay` environment: one commit's code, laid over the packages of the project's Python."""

import json
import os
import re
import shutil
import sys
from pathlib import Path
from typing import Any

from asv import environment, util
from asv.console import log

from stepwatch.config.project_python import named_python
from stepwatch.config.settings import read_settings
from stepwatch.environments import build_detection, copies, scripts
from stepwatch.environments.caches import COMPILE_CACHE, compile_caches
from stepwatch.environments.checkouts.links import link_untracked_paths
from stepwatch.environments.interpreter import BOOT_SCRIPT, describe_interpreter, shared_packages
from stepwatch.errors import UserError

_HOOK_FILE = "stepwatch-overlay.pth"
_PIP_INSTALL = re.compile(r"((?:\bpip3?|-mpip) install)\b")


class Overlay(environment.Environment):  # type: ignore[misc]
    tool_name = "overlay"
    matches_python_fallback = False

    def __init__(
        self, conf: Any, python: str, requirements: dict[str, str], tagged_env_vars: dict[Any, str]
    ) -> None:
        tree = Path(conf.repo).resolve()
        try:
            self._settings = read_settings(getattr(conf, "stepwatch", {}))
            host = getattr(conf, "overlay_host", None) or named_python(self._settings.python, tree)
            self.host = describe_interpreter(host or sys.executable)
        except UserError as error:
            raise util.UserError(f"asv.conf.json: {error}") from None
        if python != self.host.version:
            raise environment.EnvironmentUnavailable(
                f"An overlay uses {self.host.executable}, and cannot offer Python {python}. Set "
                f'"pythons" to ["{self.host.version}"] in asv.conf.json.'
            )
        if requirements:
            log.warning(f"An overlay installs nothing: ignoring {', '.join(requirements)}")
        self._tree = tree if (tree / ".git").exists() else None
        self._trees = [tree, *copies.other_working_trees(tree)] if self._tree else []
        self._python_path: list[Path] = getattr(conf, "overlay_python_path", [])
        self._suite = Path(conf.benchmark_dir).resolve()
        self._requirements: dict[str, str] = {}  # asv reads this before it sets it
        super().__init__(conf, python, {}, tagged_env_vars)
        self._own_folder = Path(getattr(conf, "overlay_work_dir", None) or self._path)
        self._site = Path(self._path, self.host.site_in_venv)
        self._links = Path(self._path, "links")
        self.layout_file = Path(self._path, "overlay.json")

    def check_presence(self) -> bool:
        hook = self._site / _HOOK_FILE
        python = Path(self._path, "bin", "python")
        return python.exists() and hook.exists() and hook.read_text() == self._hook()

    def _setup(self) -> None:
        util.check_call([self.host.executable, "-I", "-m", "venv", "--without-pip", self._path])
        self._offer_only_the_host()

    def _offer_only_the_host(self) -> None:
        self._write_layout([])
        (self._site / _HOOK_FILE).write_text(self._hook())

    def _hook(self) -> str:
        return (
            f"# Packages come from {self.host.executable!a}\n"
            f"import runpy; runpy.run_path({str(BOOT_SCRIPT)!a})['load']('imports')"
            f".activate({str(self.layout_file)!a})\n"
        )

    def run(self, args: list[str], **kwargs: Any) -> Any:
        return self.run_executable("python", args, **kwargs)

    def run_executable(self, executable: str, args: list[str], **kwargs: Any) -> Any:
        if executable in ("pip", "pip3"):  # the host's script would install into the host
            executable, args = "python", ["-m", "pip", *args]
        variables = dict(kwargs.pop("env", os.environ))
        variables["PATH"] = os.pathsep.join([self._host_bin(), variables.get("PATH", "")])
        variables |= compile_caches(Path(self._path, COMPILE_CACHE), variables)
        return super().run_executable(executable, args, env=variables, **kwargs)

    def find_executable(self, executable: str) -> Any:
        folders = [str(Path(self._path, "bin")), self._host_bin(), *os.get_exec_path()]
        return util.which(executable, folders)

    def _host_bin(self) -> str:
        return str(Path(self.host.executable).parent)

    @property
    def _project_dir(self) -> Path:
        return Path(self._build_root, self._repo_subdir or "")

    def install_project(self, conf: Any, repo: Any, commit_hash: str) -> None:
        super().install_project(conf, repo, commit_hash)
        self._link()
        built = build_detection.top_level_names([self._site])
        roots = [self._site] if built else build_detection.source_roots(self._project_dir)
        on_path = (path for path in map(self._in_checkout, self._python_path) if path)
        # A built project's sources lack the compiled parts, so they must not hide the build.
        self._write_layout([*roots, *on_path] if built else [*on_path, *roots])
        scripts.redirect(Path(self._path, "bin"), Path(self._host_bin()), self._project_dir)

    def checkout_project(self, repo: Any, commit_hash: str) -> None:
        # The checkout is the installed code. Cut short, it must not pass for the previous commit.
        self._set_installed_commit_hash(None)
        self._links.unlink(missing_ok=True)  # the next commit may have files of those names
        super().checkout_project(repo, commit_hash)

    def _get_install_checksum(self) -> list[Any]:
        return [*super()._get_install_checksum(), self._settings.build, list(self._settings.link)]

    def _uninstall_project(self) -> None:
        self._set_installed_commit_hash(None)
        shutil.rmtree(Path(self._path, COMPILE_CACHE), ignore_errors=True)
        scripts.remove(Path(self._path, "bin"))
        shutil.rmtree(self._site)
        self._site.mkdir()
        self._offer_only_the_host()

    def _builds(self) -> bool:
        if self._settings.build is not None:
            return self._settings.build
        if self._build_command is not None or self._install_command is not None:
            return bool(self._build_command or self._install_command)
        return build_detection.must_be_built(self._project_dir)

    def _build_project(self, repo: Any, commit_hash: str, build_dir: str) -> None:
        if not self._builds():
            return
        self._link()
        commands = self._build_command
        if commands is None:
            isolated = build_detection.needs_isolated_build(self._project_dir, self.host.sites)
            flags = "--no-deps" if isolated else "--no-deps --no-build-isolation"
            commands = [f"python -m pip wheel {flags} -w {{build_cache_dir}} {{build_dir}}"]
        log.info(f"Building {repo.get_decorated_hash(commit_hash, 8)} for {self.name}")
        self._interpolate_and_run_commands(commands, build_dir, self.build_env_vars)

    def _install_project(self, repo: Any, commit_hash: str, build_dir: str) -> None:
        if not self._builds():
            return
        commands = self._install_command
        if commands is None:
            commands = ["in-dir={env_dir} python -m pip install {wheel_file}"]
        commands = [commands] if isinstance(commands, str) else commands
        # pip would find the host's copy of the project and stop, or fetch torch again.
        variables = self.build_env_vars | {"PIP_IGNORE_INSTALLED": "1"}
        flagged = [_PIP_INSTALL.sub(r"\1 --no-deps", command) for command in commands]
        if flagged == commands:  # this variable also strips a build backend of its dependencies
            variables["PIP_NO_DEPS"] = "1"
        self._interpolate_and_run_commands(flagged, build_dir, variables)

    def _link(self) -> None:
        if self._tree:
            try:
                link_untracked_paths(
                    self._tree, Path(self._build_root), self._settings.link, self._links
                )
            except UserError as error:
                raise util.UserError(str(error)) from error

    @property
    def libraries(self) -> list[str]:
        """The folders on PYTHONPATH that are not the project's own."""
        return [str(path) for path in self._python_path if not self._in_checkout(path)]

    def _in_checkout(self, path: Path) -> Path | None:
        """What a path in one of the repository's working trees means for this commit."""
        trees = [tree for tree in self._trees if path.is_relative_to(tree)]
        if not trees or any(map(path.is_relative_to, self._exempt())):
            return None
        return Path(self._build_root, path.relative_to(max(trees)))

    def _exempt(self) -> list[Path]:
        """What lies inside a working tree without being the project's code."""
        places = [self._suite, self._own_folder, *map(Path, (self.host.prefix, *self.host.sites))]
        places += [Path(parent, name) for name, parent in shared_packages()["pinned"].items()]
        resolved = (place.resolve() for place in places)
        return [path for path in resolved if not set(self._trees).isdisjoint(path.parents)]

    def _write_layout(self, roots: list[Path]) -> None:
        """Describe the overlay to measure/worker/imports.py. With no roots it is only the host."""
        shared, sites = shared_packages(), self.host.sites
        built = build_detection.top_level_names([self._site])
        installed, everything = set[str](), {}
        if roots:
            installed = build_detection.installed_names(self._project_dir, self._project, sites)
            everything = copies.own_packages(Path(self._build_root))
        served = {*built, *shared["pinned"], self._suite.name}
        own = {name: each for name, each in everything.items() if name.split(".")[0] not in served}
        replaced = copies.replacements(own, [*self.libraries, *self.host.path]) if own else {}
        description = {
            "trees": list(map(str, self._trees)),
            "checkout": self._build_root,
            "own_folder": str(self._own_folder),
            "roots": list(map(str, dict.fromkeys(roots))),
            "suite": str(self._suite),
            "exempt": list(map(str, self._exempt())),
            "host_prefix": self.host.prefix,
            "host_sites": sites,
            "libraries": self.libraries,
            "installed_names": sorted(installed),
            "built_names": sorted(built),
            "root_names": sorted(build_detection.top_level_names(filter(Path.is_dir, roots))),
            "own_names": sorted(own),
            "replaced": {name: str(path.parent) for name, path in replaced.items()},
            **shared,
        }
        self.layout_file.write_text(json.dumps(description))
