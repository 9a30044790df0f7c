"""How a runner installs a project's dependencies where the configuration does not say."""

import re
import shlex
from collections.abc import Callable
from pathlib import PurePosixPath

CPU_TORCH_INDEX = "https://download.pytorch.org/whl/cpu"


def usual_install(read: Callable[[str], str | None], subdir: str = "") -> str:
    """A bash command, or nothing. `read` gives a file's text by its path in the repository."""
    folders = dict.fromkeys([PurePosixPath(), PurePosixPath(subdir)])

    def inside(folder: PurePosixPath, command: str) -> str:
        return f"cd {shlex.quote(f'./{folder}')} && {command}" if folder.parts else command

    for folder in folders:
        if read(str(folder / "requirements.txt")) is not None:
            return inside(folder, "pip install --requirement requirements.txt")
        script, project = (read(str(folder / name)) for name in ("setup.py", "pyproject.toml"))
        if script is not None or re.search(r"\[(project|build-system)\]", project or ""):
            return inside(folder, "pip install .")
    return ""
