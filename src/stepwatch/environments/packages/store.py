"""Resolves requirements with pip, and keeps each package that differs in a folder of its own."""

import csv
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from stepwatch.environments.cleanup import remove_tree
from stepwatch.environments.interpreter import Interpreter
from stepwatch.environments.packages.pins import is_exact
from stepwatch.errors import UserError
from stepwatch.files import write_atomically
from stepwatch.text import digest, without_secrets

_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
_OUTAGE = "after connection broken by"  # as pip tries again
_UNFINISHED = "unfinished."  # no package's name has a dot
_KEPT_S = 30 * 24 * 3600


class PackagesUnavailable(UserError):
    """A side's packages cannot be had."""


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    folder: Path

    @property
    def import_names(self) -> set[str]:
        names = (path.name.partition(".")[0] for path in self.folder.iterdir())
        return {name for name in names if name.isidentifier()} - {"bin", "__pycache__"}


class PackageStore:
    """Packages beside the environment, which is only read. The caller holds the session's lock."""

    def __init__(
        self,
        folder: Path,
        host: Interpreter,
        variables: Mapping[str, str],
        say: Callable[[str], None],
    ) -> None:
        self.host = host
        self._folder = folder
        self._variables = {name: text for name, text in variables.items() if name != "PYTHONPATH"}
        self._say = say
        self._moving = threading.Lock()
        self._prune()

    @cached_property
    def installed(self) -> dict[str, str]:
        return installed_versions(self.host)

    def is_satisfied(self, requirement: Requirement) -> bool:
        version = self.installed.get(canonicalize_name(requirement.name))
        is_there = version and requirement.specifier.contains(version, prereleases=True)
        return bool(is_there) and not requirement.url

    def lay(
        self, requirements: Sequence[Requirement], sources: Sequence[str] = ()
    ) -> list[Package]:
        """What has to lie over the environment for it to meet these."""
        if all(map(self.is_satisfied, requirements)):
            return []
        asked = sorted(map(str, requirements))
        key = digest(asked, self.host.executable, sorted(self.installed.items()))
        note = self._folder / f"{key}.json"
        # A range may mean a newer release tomorrow, and a file or a branch other contents.
        is_settled = all(
            self.is_satisfied(each) or (is_exact(each) and not _may_move(each))
            for each in requirements
        )
        if is_settled and note.exists():
            noted = json.loads(note.read_bytes())
            packages = [
                Package(name, version, self._folder / home) for name, version, home in noted
            ]
            if all(package.folder.is_dir() for package in packages):
                for path in (note, *(package.folder for package in packages)):
                    path.touch()
                return packages
        self._say(without_secrets(f"Resolving {', '.join(asked)}"))
        report = self._pip(
            asked, "install", "--dry-run", "--quiet", "--report", "-", *sources, *asked
        )
        wanted = dict(map(self._wanted, json.loads(report)["install"]))
        self._install(
            {each: text for each, text in wanted.items() if not each.folder.is_dir()}, sources
        )
        packages = list(wanted)
        for package in packages:
            package.folder.touch()
        write_atomically(note, json.dumps([(p.name, p.version, p.folder.name) for p in packages]))
        return packages

    def releases(self, name: str) -> list[Version]:
        """The versions that the index offers for this Python, oldest first."""
        listing = self._pip([name], "index", "versions", name)
        line = next(line for line in listing.splitlines() if line.startswith("Available versions"))
        return sorted(map(Version, line.partition(":")[2].split(",")))

    def _wanted(self, item: Mapping[str, Any]) -> tuple[Package, str]:
        """A package of pip's report, and the requirement that installs exactly that."""
        name, version = canonicalize_name(item["metadata"]["name"]), item["metadata"]["version"]
        origin = item["download_info"]
        asked = f"{name}=={version}"  # and not its address, which lacks the index's password
        if vcs := origin.get("vcs_info"):
            asked = f"{name} @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
            asked += f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
        elif item["is_direct"]:
            asked = f"{name} @ {origin['url']}"
        key = digest(asked, origin, self.host.executable, self.host.release)
        home = self._folder / f"{name}-{key}"
        if "dir_info" in origin:  # its contents may have changed
            remove_tree(home)
        return Package(name, version, home), asked

    def _install(self, missing: Mapping[Package, str], sources: Sequence[str]) -> None:
        """Install them together, since pip is slow to start, and then give each its folder."""
        if not missing:
            return
        names = [f"{package.name} {package.version}" for package in missing]
        self._say(f"Installing {', '.join(names)}, beside your environment")
        unfinished = Path(tempfile.mkdtemp(prefix=_UNFINISHED, dir=self._folder))
        together = unfinished / "together"
        options = ("--quiet", "--no-deps", "--target", str(together), *sources)
        self._pip(names, "install", *options, *missing.values())
        for package in missing:
            (installed,) = metadata.distributions(name=package.name, path=[str(together)])
            own = unfinished / package.folder.name
            for recorded, *_ in csv.reader((installed.read_text("RECORD") or "").splitlines()):
                # pip records a script as ../../bin/NAME, and then moves it into the target.
                file = Path(*(part for part in Path(recorded).parts if part != ".."))
                if (together / file).is_file() and not (own / file).exists():
                    (own / file).parent.mkdir(parents=True, exist_ok=True)
                    (own / file).hardlink_to(together / file)  # two packages may both hold it
            with self._moving:
                if not package.folder.exists():  # the other side may need it too
                    own.rename(package.folder)
        remove_tree(unfinished)

    def _pip(self, wanted: Sequence[str], *arguments: str) -> str:
        self._folder.mkdir(parents=True, exist_ok=True)
        pip = [sys.executable, "-P", "-m", "pip", "--python", self.host.executable, "--no-input"]
        own = {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_USER": "0", "PIP_REQUIRE_VIRTUALENV": "0"}
        done = subprocess.run(
            [*pip, *(_VARIABLE.sub(self._value_of, each) for each in arguments)],
            env=_of_uv(self._variables) | self._variables | own,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode:
            said = [line for line in done.stderr.splitlines() if line.lower().startswith("error")]
            why = re.sub(r" \(from versions: .*", "", " ".join(said[-1:] or done.stderr.split()))
            what = f"{', '.join(wanted)} for Python {self.host.version}: {why}"
            if _OUTAGE in done.stderr:  # which says nothing of a commit, so none must be blamed
                raise UserError(
                    f"pip cannot reach its index for {without_secrets(what)[:500]} Try again later."
                )
            raise PackagesUnavailable(
                f"cannot get {without_secrets(what)[:500]} "
                "Check the version and pip's index settings, or give base an environment of its "
                "own with --base-python."
            )
        return done.stdout

    def _value_of(self, variable: re.Match[str]) -> str:
        """pip expands these only inside a file."""
        return self._variables.get(variable[1], variable[0])

    def _prune(self) -> None:
        for path in self._folder.glob("*"):
            if path.name.startswith(_UNFINISHED) or path.stat().st_mtime < time.time() - _KEPT_S:
                remove_tree(path)


def installed_versions(interpreter: Interpreter, before: Sequence[str] = ()) -> dict[str, str]:
    """`before` are folders that Python searches first."""
    found = reversed([*metadata.distributions(path=[*before, *interpreter.path])])
    return {canonicalize_name(each.name): each.version for each in found if each.name}


def laid_over(packages: Sequence[Package], variables: Mapping[str, str]) -> dict[str, str]:
    """The variables with which any process of a side finds them first."""
    folders = [*(str(package.folder) for package in packages), variables.get("PYTHONPATH")]
    return {**variables, "PYTHONPATH": os.pathsep.join(filter(None, folders))}


def _of_uv(variables: Mapping[str, str]) -> dict[str, str]:
    """uv's settings of where to look, in pip's words."""
    names = {
        "UV_INDEX_URL": "PIP_INDEX_URL",
        "UV_DEFAULT_INDEX": "PIP_INDEX_URL",
        "UV_EXTRA_INDEX_URL": "PIP_EXTRA_INDEX_URL",
        "UV_FIND_LINKS": "PIP_FIND_LINKS",
    }
    return {ours: variables[theirs] for theirs, ours in names.items() if theirs in variables}


def _may_move(requirement: Requirement) -> bool:
    return bool(requirement.url) and not re.search(r"@[0-9a-f]{40}\b", requirement.url or "")
