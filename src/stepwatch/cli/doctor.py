"""`stepwatch doctor`."""

import typer

from stepwatch.cli import options


def register(app: typer.Typer) -> None:
    app.command()(doctor)


def doctor(
    python: options.Python = None,
    environment: options.Environment = None,
    config_file: options.ConfigFile = None,
) -> None:
    """Check the devices, the configuration, the suite and this machine's noise.

    It also shows which copy of your code a benchmark would import. It exits with 2 if it finds
    a fault, and with 0 if it only has warnings.

    \b
    Examples:
      stepwatch doctor
      stepwatch doctor --environment overlay
    """

    from stepwatch.doctor.examine import examine
    from stepwatch.doctor.show import number_of, print_diagnosis
    from stepwatch.measure.session import SessionOptions
    from stepwatch.report.progress import progress_on_stderr

    with progress_on_stderr() as progress:
        sections = examine(config_file, SessionOptions(environment), progress, python)
    print_diagnosis(sections)
    raise typer.Exit(2 if number_of("fault", sections) else 0)
