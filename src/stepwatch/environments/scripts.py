"""Console scripts for an overlay. The host's would start the host's Python, on the working tree."""

import contextlib
import os
import re
import shlex
import tomllib
from collections.abc import Iterator
from pathlib import Path

_HEADER = b"#!/bin/sh\n# Written by stepwatch\n"
_ENTRY_POINT = re.compile(r"\s*([\w.]+)\s*:\s*([\w.]+)")
# A shell script that is Python too: Lightning starts its ranks by running `sys.argv[0]` again.
_CALL = """\
'''exec' {python} "$0" "$@"
' '''
import sys, {module} as module
if __name__ == "__main__":
    sys.exit(module.{function}())
"""


def redirect(bin_dir: Path, host_bin: Path, project: Path) -> None:
    """Write the commit's entry points and then the host's, beside what a build has installed."""
    remove(bin_dir)
    python = shlex.quote(str(bin_dir / "python"))
    for name, text in (*_own_scripts(project, python), *_host_scripts(host_bin, python)):
        if not os.path.lexists(path := bin_dir / name):
            path.write_bytes(_HEADER + os.fsencode(text))
            path.chmod(0o755)


def remove(bin_dir: Path) -> None:
    for path in bin_dir.iterdir():
        if _opening(path).startswith(_HEADER):
            path.unlink()


def entry_points(project: Path) -> Iterator[tuple[str, str, str]]:
    """The name, the module and the function of each console script."""
    with contextlib.suppress(OSError, ValueError, AttributeError):  # a build would report it
        document = tomllib.loads((project / "pyproject.toml").read_text(encoding="utf-8-sig"))
        for name, target in document.get("project", {}).get("scripts", {}).items():
            if (found := _ENTRY_POINT.match(str(target))) and re.fullmatch(r"\w[\w.-]*", name):
                yield name, found[1], found[2]


def _own_scripts(project: Path, python: str) -> Iterator[tuple[str, str]]:
    for name, module, function in entry_points(project):
        yield name, _CALL.format(python=python, module=module, function=function)


def _host_scripts(host_bin: Path, python: str) -> Iterator[tuple[str, str]]:
    theirs = os.fsencode(host_bin / "python")
    for folder in (host_bin, Path("~/.local/bin").expanduser()):
        for path in sorted(folder.glob("*")):
            # For a long path, installers name the interpreter on a second line, for `sh`.
            lines = _opening(path).split(b"\n")[:2]
            if lines[0].startswith(b"#!") and any(theirs in line for line in lines):
                yield path.name, f'exec {python} {shlex.quote(str(path))} "$@"\n'


def _opening(path: Path) -> bytes:
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.read(1024)
    return b""
