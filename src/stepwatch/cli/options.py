"""Flags that several commands share."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import msgspec
import typer

from stepwatch.config.project import Config, find_config, load_config
from stepwatch.config.quantities import (
    parse_duration_or_zero_s,
    parse_duration_s,
    parse_fraction,
    parse_fraction_or_none,
    read_option,
)
from stepwatch.errors import UserError
from stepwatch.outputs import write_outputs
from stepwatch.text import without_secrets

if TYPE_CHECKING:
    from rich.console import Console

R = TypeVar("R", bound=msgspec.Struct)

_OUTPUTS = ("--json", "--markdown", "--html", "--profiles")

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
    Path | None,
    typer.Option("--json", metavar="FILE", help="Write the result as JSON; - for standard output."),
]
MarkdownFile = Annotated[
    Path | None,
    typer.Option("--markdown", metavar="FILE", help="Write Markdown; - for standard output."),
]
HtmlFile = Annotated[
    Path | None,
    typer.Option("--html", metavar="FILE", help="Write one HTML file; - for standard output."),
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
Python = Annotated[
    str | None,
    typer.Option(
        "--python",
        metavar="PATH",
        help="The project's Python. Default: the active environment's, then that of .venv.",
    ),
]
LaunchMethod = Annotated[
    str | None,
    typer.Option(metavar="auto|fork|spawn", help="How workers start. Auto forks on Linux."),
]
Jobs = Annotated[
    int | None,
    typer.Option(
        "--jobs",
        min=1,
        metavar="N",
        help="How many single-threaded CPU pairs may run at once, each on a core of its own.",
    ),
]
OneAtATime = Annotated[
    bool, typer.Option("--one-at-a-time", help="Never hold both sides in memory at once.")
]
ResultsFolder = Annotated[
    Path | None,
    typer.Option("--results", metavar="DIR", help="An asv results folder. Default: results_dir."),
]
RepoFolder = Annotated[
    Path | None,
    typer.Option("--repo", metavar="DIR", help="The repository, for commit order and subjects."),
]


def seconds(flag: str, text: str | None) -> float | None:
    return read_option(flag, text, parse_duration_s)


def configure(
    config: Config,
    *,
    threshold: str | None = None,
    rule_out: str | None = None,
    budget: str | None = None,
    overtime: str | None = None,
) -> Config:
    """The configuration under the flags that take a fraction or a time."""
    return config.overriding(
        threshold=read_option("--threshold", threshold, parse_fraction),
        rule_out=read_option("--rule-out", rule_out, parse_fraction_or_none),
        budget_s=seconds("--budget", budget),
        overtime_s=read_option("--overtime", overtime, parse_duration_or_zero_s),
    )


def show(record: R, print_record: Callable[[R, "Console"], None], json_file: Path | None) -> None:
    """Print a command's result, and write its JSON if that was asked for."""
    from stepwatch.report.json_form import render_json
    from stepwatch.report.terminal import make_console

    outputs = [(json_file, lambda: render_json(record))]
    write_outputs(outputs, lambda stream: print_record(record, make_console(stream)))


def command_line(context: typer.Context, commits: list[str]) -> str:
    """The running command, for a POSIX shell, with its commits pinned and without its outputs."""
    words = ["stepwatch", context.command.name or "", *commits]
    for option in context.command.params:
        flag, value = option.opts[0], context.params.get(option.name or "")
        if not flag.startswith("--") or flag in _OUTPUTS or value in (None, (), option.default):
            continue
        if isinstance(value, bool):
            words.append(flag if value else option.secondary_opts[0])
        else:
            values = value if isinstance(value, list | tuple) else [value]
            words += [word for each in values for word in (flag, without_secrets(str(each)))]
    return shlex.join(words)


def find_results(
    config: Path | None, repo: Path | None, results: Path | None
) -> tuple[Config | None, Path]:
    """The configuration, if there is one, and the results folder."""
    path = config or find_config((repo or Path.cwd()).resolve())
    project = load_config(path) if path else None
    results = results or (project.results_dir if project else None)
    if results is None:
        raise UserError(
            "found no asv.conf.json to say where the results are. Pass --results DIR, or "
            "--config FILE."
        )
    return project, results
