"""A script's command line, as people type it."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath

from stepwatch.errors import UserError
from stepwatch.workloads.script.ranks import take_torchrun_options

_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=.*", re.DOTALL)
_PYTHON = re.compile(r"python[\d.]*")
_SHELL_WORDS = {"|", "||", "&", "&&", ";", "<", ">", ">>", "2>", "2>&1"}
_ELSEWHERE = {
    "uvx",
    "poetry",
    "pipenv",
    "pdm",
    "hatch",
    "pixi",
    "conda",
    "srun",
    "sbatch",
    "docker",
}
# These say how uv would bring the environment up to date, and it is measured as it is.
_UV_SWITCH = re.compile(r"--(no-sync|frozen|locked|offline|quiet|all-\w+|no-dev|dev|exact)|-q")
_UV_OPTION = re.compile(r"--(extra|group|package|no-extra|no-group|only-group)(=.*)?")
_EXAMPLE = 'as in "train.py --steps 100" or "-m package.train"'


@dataclass(frozen=True)
class ScriptCommand:
    target: str  # a file, or a module's name
    is_module: bool
    arguments: tuple[str, ...]
    variables: Mapping[str, str]
    world_size: int = 1  # as torchrun was told
    is_python: bool = field(default=False, compare=False)  # the command says so
    interpreter: str | None = field(default=None, compare=False)  # a particular one, as typed
    is_under_uv: bool = field(default=False, compare=False)

    @property
    def name(self) -> str:
        """The script's, and not its launcher's, where the command shows it."""
        if self.is_module or PurePath(self.target).suffix or not self.arguments:
            return self.target
        scripts = (word for word in self.arguments if re.fullmatch(r"[^-=][^=]*\.(py|sh)", word))
        return next(scripts, self.target)


def parse_command(command: str | Sequence[str]) -> ScriptCommand:
    words = _split(command)
    variables = {}
    while words and _ASSIGNMENT.fullmatch(words[0]):
        name, _, value = words.pop(0).partition("=")
        variables[name] = value
    if is_under_uv := words[:2] == ["uv", "run"]:
        words = _after_uv_options(words[2:])
    interpreter = None
    if is_python := bool(words and _PYTHON.fullmatch(PurePath(words[0]).name)):
        typed = words.pop(0)
        interpreter = None if typed in ("python", "python3") else typed
    elif words and PurePath(words[0]).parent.name == "bin":  # if it is an environment's
        interpreter = str(PurePath(words[0]).with_name("python"))
    if words[:1] == ["-u"]:  # its output is unbuffered anyway
        del words[0]
    world_size = 1
    if words[:2] == ["-m", "torch.distributed.run"]:
        words[:2] = ["torchrun"]
    if words and PurePath(words[0]).name == "torchrun":
        del words[0]
        world_size = take_torchrun_options(words)
    if is_module := words[:1] == ["-m"]:
        del words[0]
    if not words:
        raise UserError(f"the command names no script. Write it {_EXAMPLE}.")
    target, *arguments = words
    is_python |= is_module
    if target.startswith("-"):
        raise UserError(
            f"stepwatch starts Python itself, so it cannot take {target}. "
            f"Give only the script and its arguments, {_EXAMPLE}."
        )
    if target in _ELSEWHERE and not is_python:
        raise UserError(
            f"{target} would start a Python that does not hold the commit. Activate the project's "
            f"environment or name it with --python, and give the command without {target}."
        )
    if target.endswith(".sh") and not is_python:
        target, arguments = "bash", [target, *arguments]
    how = (world_size, is_python, interpreter, is_under_uv)
    return ScriptCommand(target, is_module, tuple(arguments), variables, *how)


def _after_uv_options(words: list[str]) -> list[str]:
    while words and words[0].startswith("-") and words[0] not in ("-m", "--module"):
        option = words.pop(0)
        if (valued := _UV_OPTION.fullmatch(option)) and not valued[2]:
            del words[:1]
        elif not (valued or option == "--" or _UV_SWITCH.fullmatch(option)):
            raise UserError(
                f"the environment is measured as it is, so `uv run` cannot take {option}. "
                "Run `uv sync` for what it needs, and take that out."
            )
    return ["-m", *words[1:]] if words[:1] == ["--module"] else words


def _split(command: str | Sequence[str]) -> list[str]:
    if not isinstance(command, str):
        return list(map(str, command))
    try:
        words = shlex.split(re.sub(r"\\\r?\n", " ", command))
    except ValueError as error:
        raise UserError(
            f"cannot read the command {command!r}: {error}. Check its quotes."
        ) from None
    if operator := next((word for word in words if word in _SHELL_WORDS), None):
        raise UserError(f"no shell runs the command, so {operator} has no meaning. Take it out.")
    return list(map(os.path.expanduser, words))
