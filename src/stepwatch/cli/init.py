"""`stepwatch init`."""

from typing import Annotated

import typer

from stepwatch.cli import options
from stepwatch.errors import UserError


def register(app: typer.Typer) -> None:
    app.command()(init)


def init(
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Ask nothing: add what is missing, replace nothing.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Ask nothing, and replace workflows that differ.")
    ] = False,
    source: Annotated[
        str | None,
        typer.Option(
            metavar="URL|PATH",
            help="Where runners install stepwatch from. Default: where this copy came from.",
        ),
    ] = None,
    workflows: Annotated[bool, typer.Option(help="Write the GitHub Actions workflows.")] = True,
    minimal: Annotated[
        bool, typer.Option("--minimal", help="Write one read-only workflow, for pull requests.")
    ] = False,
    script: Annotated[
        str | None,
        typer.Option(metavar="COMMAND", help="With --minimal: measure this, and write no suite."),
    ] = None,
    python: options.Python = None,
    config_file: options.ConfigFile = None,
) -> None:
    """Set up this repository: the configuration, a first suite, ignore rules and workflows.

    To write the suite it imports your modules, but none that looks like a script. It is safe to
    run again, and keeps an existing asv set-up.

    \b
    Examples:
      stepwatch init
      stepwatch init --minimal --script "train.py --device=cpu"
      stepwatch init --yes --no-workflows
      stepwatch init --force --source git+https://github.com/OWNER/stepwatch@COMMIT
    """
    if script is not None and not minimal:
        raise UserError("--script needs --minimal. Add it, or put a `Script` in your suite.")
    if minimal and not workflows:
        raise UserError("--minimal writes a workflow. Leave out that flag, or --no-workflows.")

    from stepwatch.init.dialogue import set_up, set_up_script

    ask = not (yes or force)
    if script is not None:
        set_up_script(config_file, source, script, ask=ask, force=force)
        return
    set_up(
        config_file,
        source,
        workflows=workflows,
        minimal=minimal,
        ask=ask,
        force=force,
        python=python,
    )
