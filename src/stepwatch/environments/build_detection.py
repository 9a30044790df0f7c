"""What a checkout looks like from outside: where its code lies, and whether it must be built."""

import configparser
import contextlib
import importlib.machinery
import importlib.metadata
import re
import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

RECIPES = ("setup.py", "setup.cfg", "pyproject.toml")  # files that make a folder installable
_PLAIN_BACKENDS = ("setuptools", "hatchling", "flit_core", "poetry", "pdm", "uv_build")
# Compiled parts, generated files, or a layout that only running the script would reveal.
_BUILDS_SOMETHING = re.compile(
    r"ext[_-]modules|cythonize|cmdclass|rust_extensions|package_dir|cffi_modules"
    r"|version[_-]file|write_to|hatch\.build\.(targets\.wheel\.)?hooks|tool\.poetry\.build"
)
_SETUPTOOLS_THAT_MAKES_WHEELS = Requirement("setuptools>=70.1")  # `venv` in 3.11 brings 65
_NAME_IN_SETUP = re.compile(r"""\bsetup\(\s*name\s*=\s*["']([\w.-]+)["']""")
_READS_ITS_METADATA = re.compile(r"importlib(\.| import |_)metadata")


def source_roots(project: Path) -> list[Path]:
    """The folders that an editable install, or running a script, would import from."""
    setuptools = _pyproject(project).get("tool", {}).get("setuptools", {})
    packages = setuptools.get("packages")
    declared = packages.get("find", {}).get("where", []) if isinstance(packages, dict) else []
    names = [*declared, setuptools.get("package-dir", {}).get("", "src"), "."]
    roots = dict.fromkeys(project / name for name in names)
    return [r for r in roots if r == project or _is_namespace(r)]


def top_level_names(folders: Iterable[Path]) -> set[str]:
    suffixes = tuple(importlib.machinery.all_suffixes())
    return {
        entry.name.partition(".")[0]
        for folder in folders
        for entry in folder.iterdir()
        if entry.name.endswith(suffixes) or (entry / "__init__.py").is_file()
    }


def must_be_built(project: Path) -> bool:
    if not (project / "setup.py").exists() and "build-system" not in _pyproject(project):
        return False
    backend = _pyproject(project).get("build-system", {}).get("build-backend", "setuptools")
    recipes = (project / name for name in RECIPES)
    packages = (path for root in source_roots(project) for path in root.glob("*/__init__.py"))
    return (
        not backend.startswith(_PLAIN_BACKENDS)
        or any(_BUILDS_SOMETHING.search(_text(path)) for path in recipes)
        or any(_READS_ITS_METADATA.search(_text(path)) for path in packages)
    )


def needs_isolated_build(project: Path, sites: Sequence[str]) -> bool:
    """Whether pip has to fetch the build tools. It is never allowed to fetch torch."""
    declared = _pyproject(project).get("build-system", {}).get("requires", ["setuptools"])
    try:
        required = [Requirement(text) for text in declared]
    except InvalidRequirement:
        return False  # the build will say so
    required = [item for item in required if not item.marker or item.marker.evaluate()]
    names = {canonicalize_name(item.name) for item in required}
    if "setuptools" in names and not _is_installed(_SETUPTOOLS_THAT_MAKES_WHEELS, sites):
        required.append(Requirement("wheel"))
    return "torch" not in names and not all(_is_installed(item, sites) for item in required)


def _is_installed(item: Requirement, sites: Sequence[str]) -> bool:
    return any(
        item.specifier.contains(found.version, prereleases=True)
        for found in importlib.metadata.distributions(name=item.name, path=list(sites))
    )


def distribution_name(project: Path) -> str | None:
    """The project's name for pip, as far as it can be read without running `setup.py`."""
    document = _pyproject(project)
    tables = (document.get("project", {}), document.get("tool", {}).get("poetry", {}))
    names = [table.get("name") for table in tables]
    with contextlib.suppress(configparser.Error):
        (parser := configparser.RawConfigParser()).read_string(_text(project / "setup.cfg"))
        names.append(parser.get("metadata", "name"))
    names += _NAME_IN_SETUP.findall(_text(project / "setup.py"))
    return next((name for name in names if name and isinstance(name, str)), None)


def installed_names(project: Path, fallback_name: str, sites: Sequence[str]) -> set[str]:
    """The top-level modules of a copy of this project that is installed in `sites`."""
    name = distribution_name(project) or fallback_name
    if not any((project / recipe).exists() for recipe in RECIPES):
        return set()  # scripts cannot be installed, so a distribution of that name is a stranger's
    names: set[str] = set()
    for copy in importlib.metadata.distributions(name=name, path=list(sites)):
        names.update((copy.read_text("top_level.txt") or "").split())
        names.update(
            path.parts[0].removesuffix(".py")
            for path in copy.files or ()
            if path.suffix == ".py" and path.parts[1:] in ((), ("__init__.py",))
        )
    # A folder that several distributions share, such as `google`, is not ours to hide.
    return {
        name
        for name in names
        if not name.startswith("__editable__")
        and not any(_is_namespace(Path(site, name)) for site in sites)
    }


def _is_namespace(folder: Path) -> bool:
    return folder.is_dir() and not (folder / "__init__.py").exists()


def _pyproject(project: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(_text(project / "pyproject.toml"))
    except tomllib.TOMLDecodeError:
        return {}


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
