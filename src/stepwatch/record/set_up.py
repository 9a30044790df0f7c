"""What a result depends on beside its commit. A change in any of it is no commit's doing."""

import contextlib
import os
import re
from pathlib import PurePosixPath

from packaging.utils import canonicalize_name

from stepwatch.environments.packages.store import installed_versions
from stepwatch.git import GitError
from stepwatch.measure.session import Session
from stepwatch.measure.side import HEAD, Side
from stepwatch.results.machine import this_machine
from stepwatch.workloads.selection import PRESET_VARIABLE

_IMPORT = r"^[[:space:]]*(import [A-Za-z0-9_., ]+|from [A-Za-z0-9_]+)"
_TOOLS = {"stepwatch", "asv", "asv-runner", "pytest", "setuptools"}  # imported, and not measured


def set_up_of(session: Session, side: Side) -> dict[str, str]:
    """The versions of the libraries and of the driver, and the workloads' preset."""
    catalog = session.catalog(side)
    found = _imported_packages(session, side) | catalog.versions
    if driver := this_machine().driver:
        found["driver"] = driver
    if any(cell.description.kind == "workload" for cell in catalog.cells.values()):
        found["preset"] = side.variables.get(PRESET_VARIABLE, "").strip().lower() or "default"
    return found


def _imported_packages(session: Session, side: Side) -> dict[str, str]:
    """Those that the commit's code imports under their own names."""
    if session.environments[HEAD].host_python is None:  # asv's results state what it installed
        return {}
    commit, lines = side.revision.commit, ""
    with contextlib.suppress(GitError):  # nothing matches
        lines = session.repository.run("grep", "-hoE", _IMPORT, commit, "--", "*.py")
    sources = (PurePosixPath(p) for p in session.repository.entries(commit) if p.endswith(".py"))
    own = {path.parent.name if path.stem == "__init__" else path.stem for path in sources}
    names = {
        canonicalize_name(name) for name in {*re.findall(r"(?:import|from|,) *(\w+)", lines)} - own
    }
    own_path = filter(None, side.variables.get("PYTHONPATH", "").split(os.pathsep))
    installed = installed_versions(session.store(HEAD).host, [*own_path])
    return {name: installed[name] for name in sorted(names & installed.keys() - _TOOLS)}
