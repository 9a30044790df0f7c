"""The versions that a commit's dependency files ask for."""

import re
import shlex
import tomllib
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from stepwatch.errors import UserError

_LOCKS = re.compile(r"uv\.lock|poetry\.lock|pylock.*\.toml")
_OF_GIT = re.compile(r"(?:-e\s+|--editable[= ])?(git\+\S+)")
_REPOSITORY = re.compile(r"/([\w.-]+?)(?:\.git)?(?:@[^@]*|#.*)?$")
_SOURCES = {"-i": "--index-url", "-f": "--find-links"} | {
    name: name for name in ("--index-url", "--extra-index-url", "--find-links")
}


@dataclass
class Pins:
    by_name: dict[str, Requirement] = field(default_factory=dict)
    needed: set[str] = field(default_factory=set)  # by the project itself, and not by its tools
    sources: list[str] = field(default_factory=list)  # pip's options for where to look
    indexes: dict[str, str] = field(default_factory=dict)  # of the pins that a lock gives one

    def sources_for(self, names: Iterable[str]) -> list[str]:
        pinned = (str(self.by_name.get(name)) for name in names)
        own = sorted({self.indexes[pin] for pin in pinned if pin in self.indexes})
        return [*self.sources, *(word for url in own for word in ("--extra-index-url", url))]


def holds_pins(file: str) -> bool:
    name = Path(file).name
    return name.endswith(".txt") or name == "pyproject.toml" or bool(_LOCKS.fullmatch(name))


def read_pins(
    checkout: Path,
    files: Iterable[str],
    python: Mapping[str, str],
    edited: Collection[tuple[str, str]] = (),
    installed: Mapping[str, str] | None = None,
) -> Pins:
    """`python` has the values of markers. An exact version stands before a range.

    Of several, one that is `edited`, as a file and a package, stands, and then a lock's. But a
    build such as `+cpu` gives way to one of the kind that is `installed`.
    """

    def rank(file: str, name: str, each: Requirement) -> tuple[bool, ...]:
        build = (installed or {}).get(name, "").partition("+")[2]
        fits = str(each.specifier).partition("+")[2] in (build, "")
        return is_exact(each), fits, (file, name) in edited

    pins, ranks = Pins(), dict[str, tuple[bool, ...]]()
    for file in sorted(files, key=lambda file: (not _LOCKS.fullmatch(Path(file).name), len(file))):
        if not (path := checkout / file).is_file():
            continue
        try:
            found = list(_requirements_in(path, pins, python))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(
                f'cannot read the pins in {file}: {error}. Repair it, or set "pins": false.'
            ) from None
        for each, is_needed in found:
            if each.marker and not _may_hold(str(each.marker), python):
                continue
            name, each.marker = canonicalize_name(each.name), None
            if (own := rank(file, name, each)) > ranks.get(name, ()):
                pins.by_name[name], ranks[name] = each, own
            if is_needed:
                pins.needed.add(name)
    return pins


def is_exact(requirement: Requirement) -> bool:
    exact = (
        each.operator in ("==", "===") and "*" not in each.version for each in requirement.specifier
    )
    return any(exact) or bool(requirement.url)


def _may_hold(marker: str, python: Mapping[str, str]) -> bool:
    """Whether the marker holds, with any of the extras that it names."""
    extras = ["", *re.findall(r"""extra\s*==\s*["'](.*?)["']""", marker)]
    return any(Marker(marker).evaluate({**python, "extra": extra}) for extra in extras)


def _requirements_in(
    path: Path, pins: Pins, python: Mapping[str, str]
) -> Iterator[tuple[Requirement, bool]]:
    data = path.read_bytes()
    # PowerShell writes `pip freeze > requirements.txt` in UTF-16.
    text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    if path.suffix == ".txt":
        is_main = path.name == "requirements.txt"
        yield from ((each, is_main) for each in _of_lines(text, path.parent, pins))
    elif path.name == "pyproject.toml":
        yield from _of_project(tomllib.loads(text))
    else:
        yield from ((each, False) for each in _of_lock(tomllib.loads(text), pins, python))


def _of_lines(text: str, folder: Path, pins: Pins) -> Iterator[Requirement]:
    for line in re.sub(r"\\\r?\n", " ", text).splitlines():
        line = re.sub(r"(^|\s)#.*", "", line).strip()
        if found := _OF_GIT.fullmatch(line):
            name = re.search(r"egg=([\w.-]+)", found[1]) or _REPOSITORY.search(found[1])
            yield from _parsed([f"{name[1]} @ {found[1]}"] if name else [])
        elif line.startswith("-"):
            option, *values = shlex.split(re.sub(r"^(--[\w-]+)=", r"\1 ", line))
            if option in _SOURCES and values:
                local = folder / values[0]
                pins.sources += [_SOURCES[option], str(local) if local.exists() else values[0]]
        elif line:
            yield from _parsed([re.split(r"\s--", line)[0]])


def _of_project(document: Mapping[str, Any]) -> Iterator[tuple[Requirement, bool]]:
    project = document.get("project", {})
    yield from ((each, True) for each in _parsed(project.get("dependencies", ())))
    for groups in (project.get("optional-dependencies", {}), document.get("dependency-groups", {})):
        for group in groups.values():
            yield from ((each, False) for each in _parsed(group))
    for name, asked in document.get("tool", {}).get("poetry", {}).get("dependencies", {}).items():
        version = asked.get("version") if isinstance(asked, dict) else asked
        if name != "python" and isinstance(version, str):
            yield from ((each, True) for each in _parsed([name + _of_poetry(version)]))


def _of_poetry(version: str) -> str:
    """Poetry's range of versions, as a requirement writes it."""
    if not (match := re.fullmatch(r"([\^~])\s*(\d+(?:\.\d+)*)", version)):
        return f"=={version}" if version[:1].isdigit() else version.strip("*")
    parts = match[2].split(".")
    leading = next((at for at, part in enumerate(parts, 1) if part != "0"), len(parts))
    return f">={match[2]},=={'.'.join(parts[: leading if match[1] == '^' else 2])}.*"


def _of_lock(
    document: Mapping[str, Any], pins: Pins, python: Mapping[str, str]
) -> Iterator[Requirement]:
    for package in document.get("package", document.get("packages", ())):
        source, name = package.get("source", {}), package["name"]
        said = package.get("markers", package.get("marker"))
        markers = package.get("resolution-markers", [said] if isinstance(said, str) else [])
        if markers and not any(_may_hold(each, python) for each in markers):
            continue
        index = source.get("registry", source.get("url") if source.get("type") == "legacy" else "")
        if source.get("type") == "git" or "git" in source:
            yield Requirement(f"{name} @ {_git_address(source)}")
        elif "version" in package and (index or not source):
            pin = Requirement(f"{name}=={package['version']}")
            if "://" in index and "//pypi." not in index:
                pins.indexes[str(pin)] = index
            yield pin


def _git_address(source: Mapping[str, str]) -> str:
    """pip's address for a git source of Poetry's or uv's."""
    url = urlsplit(source.get("git") or source["url"])
    commit = source.get("resolved_reference") or url.fragment
    folder = source.get("subdirectory") or dict(parse_qsl(url.query)).get("subdirectory")
    address = f"git+{url._replace(query='', fragment='').geturl()}@{commit}"
    return f"{address}#subdirectory={folder}" if folder else address


def _parsed(texts: Iterable[object]) -> Iterator[Requirement]:
    """The texts that are requirements. Paths and the like pin no version."""
    for text in texts:
        try:
            yield Requirement(str(text))
        except InvalidRequirement:
            continue
