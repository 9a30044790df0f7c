"""`stepwatch doctor`."""

import textwrap

import typer

from stepwatch.cli import options

_MARKS = {
    "fine": ("✓", "green"),
    "absent": ("–", "dim"),
    "warning": ("!", "yellow"),
    "fault": ("✗", "bold red"),
}


def register(app: typer.Typer) -> None:
    app.command()(doctor)


def doctor(environment: options.Environment = None, config_file: options.ConfigFile = None) -> None:
    """Check the devices, the configuration, the suite and this machine's noise.

    It also shows which copy of your code a benchmark would import. It exits with 2 if it finds
    a fault, and with 0 if it only has warnings.

    \b
    Examples:
      stepwatch doctor
      stepwatch doctor --environment overlay
    """
    from rich.text import Text

    from stepwatch.diagnosis.examine import examine
    from stepwatch.measure.rig import RigOptions
    from stepwatch.report.progress import progress_on_stderr
    from stepwatch.report.terminal import make_console
    from stepwatch.report.units import count
    from stepwatch.report.wording import printable

    with progress_on_stderr() as progress:
        sections = examine(config_file, RigOptions(environment), progress)
    console = make_console()
    for title, checks in sections.items():
        console.print(title, style="bold")
        for check in checks:
            text = textwrap.indent(printable(check.text), "    ").lstrip()
            console.print(Text.assemble("  ", _MARKS[check.level], " ", text))
            if check.fix:
                console.print(f"    Fix: {printable(check.fix)}", style="dim")
    levels = [check.level for checks in sections.values() for check in checks]
    faults, warnings = levels.count("fault"), levels.count("warning")
    console.print(f"\n{count(faults, 'fault')}, {count(warnings, 'warning')}", style="bold")
    raise typer.Exit(2 if faults else 0)
