"""How a runner installs a project's dependencies where the configuration does not say."""

import re
import shlex
from collections.abc import Callable, Iterable
from pathlib import PurePosixPath

CPU_TORCH_INDEX = "https://download.pytorch.org/whl/cpu"


def usual_install(read: Callable[[str], str | None], subdir: str = "") -> str:
    """A bash command, or nothing. `read` gives a file's text by its path in the repository."""
    folders = dict.fromkeys([PurePosixPath(subdir), PurePosixPath()])

    def inside(folder: PurePosixPath, command: str) -> str:
        return f"cd {shlex.quote(f'./{folder}')} && {command}" if folder.parts else command

    for folder in folders:
        if read(str(folder / "requirements.txt")) is not None:
            return inside(folder, "pip install --requirement requirements.txt")
        script, project = (read(str(folder / name)) for name in ("setup.py", "pyproject.toml"))
        if script is not None or re.search(r"\[(project|build-system)\]", project or ""):
            return inside(folder, "pip install .")
    return ""


def relevant_files(
    paths: Iterable[str], read: Callable[[str], str | None], install: str, subdir: str
) -> set[str]:
    """The dependency files that `install` may read, and so not those of a neighbouring project.

    They lie in or above the project's folder, or in a folder that is named by `install` or by
    another of them, as with `-r ../common/base.txt`.
    """
    project, waiting = PurePosixPath(subdir), set(paths)
    found: set[str] = set()
    said = install

    def is_relevant(path: str) -> bool:
        folder = PurePosixPath(path).parent
        home = folder.parent if folder.name == "requirements" else folder
        return home.is_relative_to(project) or project.is_relative_to(home) or home.name in said

    while more := set(filter(is_relevant, waiting - found)):
        found |= more
        if found != waiting:
            said += "".join(read(path) or "" for path in more)
    return found
