"""`stepwatch check`."""

import typer

from stepwatch.cli import options
from stepwatch.config.project import load_config
from stepwatch.errors import UserError
from stepwatch.outputs import check_outputs


def register(app: typer.Typer) -> None:
    app.command()(check)


def check(
    bench: options.Bench = None,
    json_file: options.JsonFile = None,
    python: options.Python = None,
    environment: options.Environment = None,
    launch_method: options.LaunchMethod = None,
    config_file: options.ConfigFile = None,
) -> None:
    """Run each benchmark once on the working tree, and show its value, its times and any error.

    \b
    Examples:
      stepwatch check
      stepwatch check --bench train
    """
    config = load_config(config_file).overriding(python=python)
    check_outputs(json_file)

    from stepwatch.check.run import run_check
    from stepwatch.measure.session import SessionOptions
    from stepwatch.measure.suite.selection import Selection
    from stepwatch.report.check import print_check
    from stepwatch.report.progress import progress_on_stderr

    session = SessionOptions(environment, launch_method=launch_method)
    with progress_on_stderr() as progress:
        found = run_check(config, Selection(bench or ()), session, progress)
    options.show(found, print_check, json_file)
    if found.exit_code == 2:
        raise UserError("every benchmark was skipped. Run it where the reasons above do not hold.")
    raise typer.Exit(found.exit_code)
