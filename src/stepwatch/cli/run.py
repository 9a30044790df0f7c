"""`stepwatch run`."""

from typing import Annotated

import typer

from stepwatch.cli import options
from stepwatch.config.project import load_config
from stepwatch.errors import UserError


def register(app: typer.Typer) -> None:
    app.command()(run)


def run(
    span: Annotated[
        str | None,
        typer.Argument(
            metavar="[RANGE]",
            help="OLD..NEW, COMMIT^! or a branch. Default: the main branch, back to `start`.",
        ),
    ] = None,
    bench: options.Bench = None,
    budget: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Stop after this long, builds aside. Default: no limit."),
    ] = None,
    machine: Annotated[
        str | None, typer.Option(metavar="NAME", help="This machine's name in the results.")
    ] = None,
    anchor: Annotated[
        bool, typer.Option(help="Measure each commit together with an anchor commit.")
    ] = True,
    sync: Annotated[
        bool, typer.Option("--sync", help="Fetch the results branch first, and push to it.")
    ] = False,
    gate: Annotated[
        bool, typer.Option("--gate", help="Exit 1 if a commit just measured left something worse.")
    ] = False,
    python: options.Python = None,
    environment: options.Environment = None,
    launch_method: options.LaunchMethod = None,
    one_at_a_time: options.OneAtATime = False,
    config_file: options.ConfigFile = None,
) -> None:
    """Measure the commits that have no results on this machine, newest first.

    Interrupt it at any time: the next run goes on from there.

    \b
    Examples:
      stepwatch run
      stepwatch run v1.0..main --budget 30m
      stepwatch run --machine h100 --sync --gate
    """
    config = load_config(config_file).overriding(python=python)
    budget_s = options.seconds("--budget", budget)

    from stepwatch.measure.session import SessionOptions
    from stepwatch.measure.suite.selection import Selection
    from stepwatch.record.run import RunRequest, record_history
    from stepwatch.record.summary import fails_gate, print_summary
    from stepwatch.report.progress import progress_on_stderr

    session = SessionOptions(environment, None, launch_method, one_at_a_time)
    selection = Selection(bench or ())
    request = RunRequest(span, selection, budget_s, machine, sync, anchor, session, baseline=gate)
    with progress_on_stderr(log_stages=False) as progress:
        summary = record_history(config, request, progress)
    print_summary(config, summary)
    if gate and fails_gate(summary.changes):
        raise typer.Exit(1)
    if why := summary.why_unfinished(gate):
        raise UserError(why)
