"""`stepwatch calibrate`: what this suite, on this machine, lets a comparison see."""

import typer


def register(app: typer.Typer) -> None:
    """The command follows; its name is claimed first."""
