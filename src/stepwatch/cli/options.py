"""Flags that several commands share."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stepwatch.errors import UserError
from stepwatch.quantities import parse_duration_s, parse_fraction, read_option

if TYPE_CHECKING:
    from stepwatch.config import Config

ConfigFile = Annotated[
    Path | None,
    typer.Option(
        "--config", metavar="FILE", help="The asv.conf.json to use. Default: the nearest."
    ),
]
CommitOrWorkingTree = Annotated[
    str | None, typer.Argument(help="Default: the working tree, committed or not.")
]
Bench = Annotated[
    list[str] | None,
    typer.Option(
        "--bench", "-b", metavar="REGEX", help="Only benchmarks that match. May be repeated."
    ),
]
Threshold = Annotated[
    str | None,
    typer.Option(
        metavar="FRACTION",
        help="The smallest change that matters, as 0.02 or 2%, for benchmarks that set none.",
    ),
]
Explain = Annotated[bool, typer.Option(help="Profile what regressed, to name the causes.")]
JsonFile = Annotated[
    Path | None, typer.Option("--json", metavar="FILE", help="Also write the result as JSON.")
]
MarkdownFile = Annotated[
    Path | None,
    typer.Option("--markdown", metavar="FILE", help="Also write the report as Markdown."),
]
HtmlFile = Annotated[
    Path | None,
    typer.Option("--html", metavar="FILE", help="Also write the report as one HTML file."),
]
Environment = Annotated[
    str | None,
    typer.Option(
        "--environment",
        "-E",
        metavar="NAME",
        help="One of the configured asv environments, or `overlay`. Default: the first.",
    ),
]
LaunchMethod = Annotated[
    str | None,
    typer.Option(metavar="auto|fork|spawn", help="How workers start. Auto forks on Linux."),
]
OneAtATime = Annotated[
    bool, typer.Option("--one-at-a-time", help="Never hold both sides in memory at once.")
]


def fraction(flag: str, text: str | None) -> float | None:
    return read_option(flag, text, parse_fraction)


def seconds(flag: str, text: str | None) -> float | None:
    return read_option(flag, text, parse_duration_s)


def overridden_config(path: Path | None, threshold: str | None, budget: str | None) -> "Config":
    from stepwatch.config import load_config

    return load_config(path).overriding(
        threshold=fraction("--threshold", threshold), budget_s=seconds("--budget", budget)
    )


def check_writable(*paths: Path | None) -> None:
    """Before measuring, so that minutes of it are not lost to a typing error."""
    for path in filter(None, paths):
        nearest = next(folder for folder in path.absolute().parents if folder.exists())
        if path.is_dir() or not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise UserError(f"cannot write {path}. Name a file in a folder that you may write to.")
