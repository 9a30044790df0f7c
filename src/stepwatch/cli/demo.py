"""`stepwatch demo`."""

import importlib.util
from pathlib import Path
from typing import Annotated

import typer

from stepwatch.errors import UserError


def register(app: typer.Typer) -> None:
    app.command()(demo)


def demo(
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Where the repository, report and site go.")
    ] = Path("stepwatch-demo"),
) -> None:
    """Catch a real regression in a throw-away repository, in a minute or two.

    \b
    Examples:
      stepwatch demo
      stepwatch demo --out /tmp/demo
    """
    if importlib.util.find_spec("torch") is None:
        raise UserError("the demo trains a small GPT, and needs torch. Run `pip install torch`.")
    from stepwatch.demo.show import run_demo

    run_demo(out.resolve())
