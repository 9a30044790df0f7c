"""The `stepwatch` program: its commands, and the one place where errors become exit codes."""

import importlib
import signal
import sys
import traceback
from collections.abc import Iterable
from typing import Annotated, NoReturn

import typer

from stepwatch.cli.streams import guard_standard_streams, silence
from stepwatch.errors import UserError
from stepwatch.files import explained

COULD_NOT_DO_THE_JOB = 2
COMMANDS = (
    "demo",
    "init",
    "doctor",
    "check",
    "calibrate",
    "compare",
    "find",
    "run",
    "diff",
    "publish",
    "bench",
    "github",
)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"stepwatch {version('stepwatch')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Did a commit make the model slower, hungrier or numerically different?

    \b
    Examples:
      stepwatch init       set up this repository
      stepwatch compare    a verdict on your work, committed or not
      stepwatch demo       the whole job, on a throw-away repository

    Exit codes: 0 no regression, 1 a regression or a broken benchmark, 2 could not do the job.
    """


def _program(commands: Iterable[str]) -> typer.Typer:
    program = typer.Typer(
        callback=_options,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for name in commands:
        importlib.import_module(f"stepwatch.cli.{name}").register(program)
    return program


app = _program(COMMANDS)


def main() -> None:
    # A cancelled CI job gets SIGTERM; clean up after it as after Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    guard_standard_streams()
    # typer would read the flags of every command, which takes as long as all else before it runs.
    named = [word for word in sys.argv[1:2] if word in COMMANDS]
    try:
        try:
            _program(named or COMMANDS)(prog_name="stepwatch")
        finally:
            sys.stdout.flush()
    except UserError as error:
        _give_up(f"error: {error}\n")
    except OSError as error:
        _give_up(f"error: {explained(error)}\n")
    except Exception:
        _give_up(traceback.format_exc())


def _give_up(message: str) -> NoReturn:
    """Python's own exit code would be 1, which a gate reads as a regression."""
    for stream, text in ((sys.stdout, ""), (sys.stderr, message)):
        try:
            print(text, end="", file=stream, flush=True)
        except OSError:  # a log on a full disk, which would fail again as Python exits
            silence(stream.fileno())
    sys.exit(COULD_NOT_DO_THE_JOB)
