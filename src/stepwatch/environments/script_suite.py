"""The configuration and the suite that `--script` stands for."""

import hashlib
import keyword
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath

import msgspec

from stepwatch.config.project import PLUGIN, Config, config_from, find_config, load_config
from stepwatch.config.project_python import environment_of, executable_of
from stepwatch.errors import UserError
from stepwatch.files import explaining_errors, write_atomically
from stepwatch.git import GitError, Repository, git
from stepwatch.workloads.script.command import ScriptCommand, parse_command
from stepwatch.workloads.script.printed import compile_pattern, printed_metrics


@dataclass(frozen=True)
class ScriptRequest:
    command: str
    printed: Mapping[str, str | tuple[str, str]] = field(default_factory=dict)
    step_line: str | None = None
    timeout_s: float | None = None
    other_command: str | None = None  # head's, where `command` is base's

    def running(self, commands: Sequence[str]) -> "ScriptRequest":
        if len(commands) > 2:
            raise UserError("--script takes one command, or base's and then head's. Give fewer.")
        return replace(self, command=commands[0], other_command=next(iter(commands[1:]), None))


def script_config(request: ScriptRequest, place: Path | None) -> Config:
    """The project's configuration if it has one, with a suite of this script alone."""
    command = parse_command(request.command)
    printed_metrics(request.printed)
    compile_pattern(request.step_line or "", "--step-line")
    here = (place if place and place.is_dir() else Path.cwd()).resolve()
    configured = (place and not place.is_dir()) or find_config(here)
    config = load_config(place) if configured else _default_config(here)
    root = config.locate(config.asv.repo)
    folder = here.relative_to(root) if here.is_relative_to(root) else Path()
    settings: dict[str, object] = {
        "command": request.command,
        "working_directory": str(folder),
        "printed": dict(request.printed),
        "step_line": request.step_line,
        "timeout": request.timeout_s,
    }
    if request.other_command is not None:
        other = parse_command(request.other_command)
        if _python_of(other, here, config.root) != _python_of(command, here, config.root):
            raise UserError(
                "the two commands name different Pythons. Take those out, and give them as "
                "--base-python and --python."
            )
        settings["compiles_itself"] = "compile" in request.other_command or None
    lines = [f"    {name} = {value!a}\n" for name, value in settings.items() if value is not None]
    source = f"from stepwatch import Script\n\n\nclass {_class_name(command)}(Script):\n"
    source += "".join(lines)
    # A folder for each, since another command may be measuring another script.
    digest = hashlib.sha256(source.encode()).hexdigest()[:12]
    suite = config.work_dir / "scripts" / digest / "stepwatch_script"
    with explaining_errors():
        suite.mkdir(parents=True, exist_ok=True)
        write_atomically(suite / "__init__.py", "")
        write_atomically(suite / "script.py", source)
    keys = {"benchmark_dir": str(suite)}
    asv = msgspec.structs.replace(config.asv, **keys)
    alone = msgspec.structs.replace(config.settings, pytest=())
    config = config.overriding(python=_python_of(command, here, config.root))
    return replace(config, document={**config.document, **keys}, asv=asv, settings=alone)


def _python_of(command: ScriptCommand, here: Path, root: Path) -> str | None:
    """The one that the command would run under, where it says so."""
    if command.interpreter:
        python = executable_of(command.interpreter, here)
        return python if command.names_python or environment_of(python) else None
    if not command.is_under_uv:
        return None
    name = os.environ.get("UV_PROJECT_ENVIRONMENT") or ".venv"
    homes = (folder / name for folder in (here, *here.parents) if folder.is_relative_to(root))
    if home := next(filter(Path.is_dir, homes), None):
        return str(home)
    raise UserError(f"`uv run` has no environment yet: there is no {root / name}. Run `uv sync`.")


def _default_config(here: Path) -> Config:
    try:
        root = Path(git(here, "rev-parse", "--show-toplevel").strip())
    except GitError:
        raise UserError(f"{here} is not in a git repository. Run this in one.") from None
    # In git's own folder, so that a project which has not chosen stepwatch gets no file from it.
    work = Repository(root).common_dir().resolve()
    document = {
        "version": 1,
        "project": root.name,
        "repo": ".",
        "plugins": [PLUGIN],
        "environment_type": "overlay",
        "env_dir": str(work),
        "results_dir": str(work / "stepwatch/results"),
        "html_dir": str(work / "stepwatch/html"),
    }
    return config_from(document, root / "asv.conf.json")


def _class_name(command: ScriptCommand) -> str:
    stem = command.target.rpartition(".")[2] if command.is_module else PurePath(command.name).stem
    name = "".join(map(str.capitalize, re.findall("[A-Za-z0-9]+", stem)))
    return name if name.isidentifier() and not keyword.iskeyword(name) else "Main"
