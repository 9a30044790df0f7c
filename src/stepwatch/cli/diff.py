"""`stepwatch diff`."""

from typing import Annotated

import typer

from stepwatch.cli import options
from stepwatch.errors import UserError
from stepwatch.outputs import check_outputs


def register(app: typer.Typer) -> None:
    app.command()(diff)


def diff(
    base: Annotated[str, typer.Argument(help="A recorded commit, tag or branch.")],
    head: Annotated[str, typer.Argument(help="The one to compare with it.")],
    machine: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Only this machine. Default: all that recorded both."),
    ] = None,
    json_file: options.JsonFile = None,
    results: options.ResultsFolder = None,
    repo: options.RepoFolder = None,
    config: options.ConfigFile = None,
) -> None:
    """Compare two recorded commits across all benchmarks, measuring nothing.

    It uses the anchored values where there are any, and each metric's direction and threshold.

    \b
    Examples:
      stepwatch diff v1.2 main
      stepwatch diff v1.2 v1.3 --machine a100 --json -
    """
    project, results = options.find_results(config, repo, results)
    check_outputs(json_file)

    from stepwatch.diff.run import run_diff
    from stepwatch.report.diff import print_diff

    found = run_diff(results, base, head, machine=machine, config=project, repo=repo)
    options.show(found, print_diff, json_file)
    if found.exit_code == 2:
        raise UserError(f"no benchmark gave a value at {found.head[:12]}. Choose another commit.")
    raise typer.Exit(found.exit_code)
