"""The packages of a repository, and the copies of them that an environment would import instead."""

import contextlib
import importlib.machinery
import importlib.metadata
import itertools
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlparse

from stepwatch.environments import build_detection
from stepwatch.git import git, null_ended

_MOST_NAME_PARTS = 3  # as in google.cloud.storage, of which two are namespaces
_MOST_FILES_READ = 30
_EXTENSION = re.compile(r"""(?i)extension\(\s*(?:name\s*=\s*)?["'](\w+)["']""")  # at the top level


@dataclass(frozen=True)
class OwnPackage:
    """An outermost package, a module beside a project's packages, or a project's own extension."""

    path: Path
    project: Path | None  # the nearest folder above it that can be installed


def own_packages(checkout: Path) -> dict[str, list[OwnPackage]]:
    """The checkout's packages, by each name that might import them, the shallowest first."""
    wanted = ("*.py", "*pyproject.toml", "*setup.cfg")
    listed = git(checkout, "ls-files", "-z", "--recurse-submodules", *wanted)
    listed += git(checkout, "ls-files", "-z", "--others", *wanted)  # uncommitted work
    files = [Path(name) for name in null_ended(listed)]
    projects = {file.parent for file in files if file.name in build_detection.RECIPES}
    packages = {file.parent for file in files if file.name == "__init__.py"} - {Path()}
    roots = {Path(), *projects, *(project / "src" for project in projects)}
    loose = [file for file in files if file.parent in roots and file.suffix == ".py"]
    outermost = [path for path in packages if path.parent not in packages or path.parent in roots]
    found = defaultdict(list)
    for path in sorted([*loose, *outermost], key=lambda path: (len(path.parts), path)):
        project = next((checkout / each for each in path.parents if each in projects), None)
        parts = path.with_suffix("").parts[-_MOST_NAME_PARTS:]
        for name in (".".join(parts[start:]) for start in range(len(parts))):
            if all(map(str.isidentifier, name.split("."))) and "__init__" not in name:
                found[name].append(OwnPackage(checkout / path, project))
    for file in files:
        if file.name == "setup.py" and file.parent != Path() and (checkout / file).is_file():
            project = checkout / file.parent
            for name in _EXTENSION.findall((checkout / file).read_text(errors="replace")):
                found[name].append(OwnPackage(project, project))
    return found


def replacements(
    packages: Mapping[str, Sequence[OwnPackage]], places: Sequence[str]
) -> dict[str, Path]:
    """The commit's package for each name of which `places` hold a copy that it can replace."""
    folders = [*map(Path, places), *_editable_roots(places)]
    offered = {name.partition(".")[0] for folder in folders for name in _names_in(folder)}
    found = {}
    for name in (name for name in packages if name.partition(".")[0] in offered):
        copies = filter(None, (_module_in(folder, name) for folder in folders))
        for copy, own in itertools.product(copies, packages[name]):
            if is_copy(copy, own, places) and not _is_compiled(copy, own):
                found[name] = own.path
                break
    return found


def is_copy(copy: Path, own: OwnPackage, sites: Sequence[str]) -> bool:
    """Whether `copy` is of this package. A name proves nothing: many have a `datasets`."""
    return _is_installed_from(own.project, copy, sites) or _resembles(copy, own.path)


def other_working_trees(tree: Path) -> list[Path]:
    entries = git(tree, "worktree", "list", "--porcelain").split("\n\n")
    lines = (entry.splitlines() for entry in entries)
    paths = (Path(own[0].removeprefix("worktree ")) for own in lines if own and "bare" not in own)
    return [path.resolve() for path in paths if path.resolve() != tree]


def _is_installed_from(project: Path | None, copy: Path, sites: Sequence[str]) -> bool:
    if not (name := project and build_detection.distribution_name(project)):
        return False
    for found in importlib.metadata.distributions(name=name, path=list(sites)):
        source = _editable_source(found)
        if source and copy.is_relative_to(source):
            return True
        if any(Path(str(file.locate())).is_relative_to(copy) for file in found.files or ()):
            return True
    return False


def _resembles(copy: Path, own: Path) -> bool:
    """Whether most of its files are in `own` too, with most of their lines."""
    theirs = sorted(copy.rglob("*.py")) if copy.is_dir() else [copy]
    pairs = [(file, own / file.relative_to(copy)) for file in theirs]
    shared = [pair for pair in pairs if all(map(Path.is_file, pair))]
    if 2 * len(shared) <= len(pairs):
        return False
    lines = [(_lines(one), _lines(other)) for one, other in shared[:_MOST_FILES_READ]]
    return 2 * sum(len(one & other) for one, other in lines) > sum(len(one) for one, _ in lines)


def _lines(file: Path) -> set[bytes]:
    """The file's lines without comments, since unrelated packages share a licence."""
    lines = map(bytes.strip, file.read_bytes().splitlines())
    return {line for line in lines if line and not line.startswith(b"#")}


def _is_compiled(copy: Path, own: OwnPackage) -> bool:
    """Whether the copy has extensions that the commit lacks. `SharedFiles` then watches it."""
    suffixes = tuple(importlib.machinery.EXTENSION_SUFFIXES)
    built = (file for file in copy.rglob("*") if file.name.endswith(suffixes))
    return any(not (own.path / file.relative_to(copy)).exists() for file in built)


def _editable_roots(sites: Sequence[str]) -> Iterator[Path]:
    """The sources of editable installs, which a finder of their own may keep off the path."""
    for found in importlib.metadata.distributions(path=list(sites)):
        if source := _editable_source(found):
            yield from build_detection.source_roots(source)


def _editable_source(distribution: importlib.metadata.Distribution) -> Path | None:
    with contextlib.suppress(ValueError, LookupError, TypeError):
        origin = json.loads(distribution.read_text("direct_url.json") or "")
        if origin["dir_info"]["editable"]:
            return Path(unquote(urlparse(origin["url"]).path))
    return None


def _names_in(folder: Path) -> list[str]:
    with contextlib.suppress(OSError):
        return os.listdir(folder)  # noqa: PTH208
    return []


def _module_in(folder: Path, name: str) -> Path | None:
    *namespaces, last = name.split(".")
    for namespace in namespaces:
        folder /= namespace
        if (folder / "__init__.py").exists():
            return None
    if (folder / last / "__init__.py").is_file():
        return folder / last
    return folder / f"{last}.py" if (folder / f"{last}.py").is_file() else None
