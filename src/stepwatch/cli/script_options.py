"""The flags that measure a script, with no suite and no configuration."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from stepwatch.cli import options
from stepwatch.config.project import Config, load_config
from stepwatch.errors import UserError

Commands = Annotated[
    list[str] | None,
    typer.Option(
        "--script",
        metavar="COMMAND",
        help='Measure this command\'s own loop, and no suite: "train.py ARGS" or "make train".',
    ),
]
Links = Annotated[
    list[str] | None,
    typer.Option(
        "--link",
        metavar="PATH",
        help="Let both commits see a path that git ignores, such as data. May be repeated.",
    ),
]
Writable = Annotated[
    list[str] | None,
    typer.Option(
        "--writable",
        metavar="PATH",
        help="Let measured code really change this file or folder. May be repeated.",
    ),
]
Figures = Annotated[
    list[str] | None,
    typer.Option(
        "--printed",
        metavar="NAME=REGEX",
        help="A figure that the script prints. NAME:higher, :lower or :same gives its direction.",
    ),
]
StepLine = Annotated[
    str | None,
    typer.Option(metavar="REGEX", help="The line that ends a step, in place of an optimizer."),
]
Timeout = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="How long the script may take to warm up. Default: 5m."),
]


def chosen_config(
    path: Path | None,
    commands: Sequence[str] | None,
    links: Sequence[str] | None,
    printed: Sequence[str] | None,
    step_line: str | None,
    timeout: str | None,
) -> Config:
    """The suite of the --script `commands` if there are any, and else the project's own."""
    if not commands:
        if printed or step_line or timeout:
            raise UserError("--printed, --step-line and --script-timeout need --script. Add it.")
        return load_config(path).overriding(link=links or ())
    from stepwatch.environments.script_suite import ScriptRequest, script_config

    timeout_s = options.seconds("--script-timeout", timeout)
    request = ScriptRequest("", dict(map(_figure, printed or ())), step_line, timeout_s)
    return script_config(request.running(commands), path).overriding(link=links or ())


def _figure(text: str) -> tuple[str, str | tuple[str, str]]:
    label, equals, pattern = text.partition("=")
    if not equals:
        raise UserError(rf"--printed {text!r} has no name. Write it as 'tokens_per_s=(\d+) tok/s'.")
    name, colon, better = label.strip().partition(":")
    return name, (pattern, better) if colon else pattern
