"""A script's command line, as people type it."""

import itertools
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath

from stepwatch.errors import UserError
from stepwatch.workloads.script.ranks import take_torchrun_options

_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=.*", re.DOTALL)
PYTHON_NAME = re.compile(r"python[\d.]*")
_SCRIPT = re.compile(r"[^-=][^=]*\.(py|sh)")
_SHELL_WORDS = {"|", "||", "&", "&&", ";", "<", ">", ">>", "2>", "2>&1"}
_ELSEWHERE = re.compile(r"uvx|poetry|pipenv|pdm|hatch|pixi|conda|srun|sbatch|docker")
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
    names_python: bool = field(default=False, compare=False)  # or only a program beside it
    is_under_uv: bool = field(default=False, compare=False)
    script: str | None = field(default=None, compare=False)  # of a line for a shell

    @property
    def name(self) -> str:
        """The script's name, and not its launcher's, where the command shows it."""
        if self.script:
            return self.script
        if self.is_module or PurePath(self.target).suffix or not self.arguments:
            return self.target
        scripts = (word for word in self.arguments if _SCRIPT.fullmatch(word))
        return next(scripts, self.target)

    def as_launcher(self) -> "ScriptCommand":
        """The same command, for a script whose steps are taken by Pythons that it starts."""
        words = (*(["-m"] if self.is_module else []), self.target, *self.arguments)
        program = replace(self, target="python", arguments=words, script=self.name)
        return replace(program, is_module=False, is_python=False)


def parse_command(command: str | Sequence[str]) -> ScriptCommand:
    words = _split(command)
    if isinstance(command, str) and _SHELL_WORDS.intersection(words):
        return _in_a_shell(command, words)
    variables = {}
    while words and _ASSIGNMENT.fullmatch(words[0]):
        name, _, value = words.pop(0).partition("=")
        variables[name] = value
    if is_under_uv := words[:2] == ["uv", "run"]:
        words = _after_uv_options(words[2:])
    interpreter = None
    if is_python := bool(words and PYTHON_NAME.fullmatch(PurePath(words[0]).name)):
        typed = words.pop(0)
        interpreter = None if typed in ("python", "python3") else typed
    elif words and PurePath(words[0]).parent.name == "bin":  # if it is an environment's
        interpreter = str(PurePath(words[0]).with_name("python"))
    if words[:1] == ["-u"]:  # its output is unbuffered anyway
        del words[0]
    names_python, world_size = is_python, 1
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
    if is_module and target.endswith(".launch") and world_size == 1:  # the steps are its child's
        target, arguments, is_module = "-m", [target, *arguments], False
    if target.startswith("-") and is_python and not is_module and world_size == 1:
        target, arguments, is_python = "python", [target, *arguments], False  # it has options
    elif target.startswith("-"):
        raise UserError(f"the command cannot begin with {target}. Write it {_EXAMPLE}.")
    if _ELSEWHERE.fullmatch(target) and not is_python:
        raise UserError(
            f"{target} would start a Python that does not hold the commit. Activate the project's "
            f"environment or name it with --python, and give the command without {target}."
        )
    if target.endswith(".sh") and not is_python:
        target, arguments = "bash", [target, *arguments]
    how = (world_size, is_python, interpreter, names_python, is_under_uv)
    return ScriptCommand(target, is_module, tuple(arguments), variables, *how)


def _in_a_shell(line: str, words: list[str]) -> ScriptCommand:
    """A line for bash. Its first command may be a bare script, as it may be on its own."""
    first = list(itertools.takewhile(lambda word: word not in _SHELL_WORDS, words))
    command = parse_command(first)
    start = next(word for word in first if not _ASSIGNMENT.fullmatch(word))
    if start == "-m" or start.endswith((".py", ".sh")):
        runner = "bash" if start.endswith(".sh") else "python"
        line = re.sub(rf"(?<!\S)(?=['\"]?{re.escape(start)})", f"{runner} ", line, count=1)
    scripts = (word for word in words if _SCRIPT.fullmatch(word))
    return replace(
        command,
        target="bash",
        arguments=("-o", "pipefail", "-c", line),
        variables={},
        world_size=1,
        is_module=False,
        is_python=False,
        script=next(scripts, command.name),
    )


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
    return list(map(os.path.expanduser, words))
