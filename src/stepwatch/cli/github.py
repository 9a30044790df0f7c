"""`stepwatch github`. The composite action passes its inputs as environment variables."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from stepwatch.github.job import ActionsJob

Config = Annotated[
    Path | None,
    typer.Option(metavar="FILE", envvar="STEPWATCH_CONFIG", help="The asv.conf.json to use."),
]
Runner = Annotated[
    str, typer.Option(metavar="NAME", envvar="STEPWATCH_RUNNER", help="One of the runners.")
]
Shard = Annotated[
    int, typer.Option(metavar="N", min=1, envvar="STEPWATCH_SHARD", help="One of its shards.")
]
Out = Annotated[
    Path, typer.Option(metavar="DIR", envvar="STEPWATCH_OUT", help="The folder to write to.")
]

steps = typer.Typer(no_args_is_help=True, rich_markup_mode=None)


def register(app: typer.Typer) -> None:
    app.add_typer(steps, name="github")


@steps.callback()
def github() -> None:
    """The steps that the workflows call. `stepwatch init` writes those.

    \b
    Examples, in a job:
      stepwatch github measure --runner h100 --out part
      stepwatch github site --out _site/benchmarks
    """


def _open(config: Path | None) -> "ActionsJob":
    from stepwatch.config.project import load_config
    from stepwatch.github.job import ActionsJob

    return ActionsJob(load_config(config))


@contextlib.contextmanager
def _step(config: Path | None) -> Iterator["ActionsJob"]:
    """Errors quote benchmarks too, so they are reported while workflow commands are off."""
    from stepwatch.cli.app import COULD_NOT_DO_THE_JOB

    job = _open(config)
    with job.commands_stopped(), job.reporting_errors():
        yield job
        return
    raise typer.Exit(COULD_NOT_DO_THE_JOB)


@steps.command("plan")
def plan_parts(config: Config = None) -> None:
    """List a pull request's measuring jobs, by the base's runners."""
    from stepwatch.github.pull_request import plan

    with _step(config) as job:
        job.set_result(plan.pull_request_jobs(job))


@steps.command()
def measure(out: Out, runner: Runner = "", shard: Shard = 1, config: Config = None) -> None:
    """Compare the test merge with its first parent, for one shard on one runner."""
    from stepwatch.github.pull_request import measuring

    with _step(config) as job:
        measuring.measure(job, runner, shard, out.resolve())


@steps.command(hidden=True)
def compare(
    out: Out,
    runner: Runner = "",
    shard: Shard = 1,
    base_python: str | None = None,
    config: Config = None,
) -> None:
    from stepwatch.github.pull_request import measuring

    measuring.compare(_open(config), runner, shard, out, base_python)


@steps.command()
def report(out: Out, config: Config = None) -> None:
    """Wait for this run's measuring jobs, post the verdict, and exit with it."""
    from stepwatch.github.pull_request import reporting

    with _step(config) as job:
        status = reporting.report(job, out)
    raise typer.Exit(status)


@steps.command()
def relay(config: Config = None) -> None:
    """Post the verdict for a fork, a late result or a label, under workflow_run."""
    from stepwatch.github.pull_request import reporting

    with _step(config) as job:
        status = reporting.relay(job)
    raise typer.Exit(status)


@steps.command()
def machines(config: Config = None) -> None:
    """List one history job for each runner."""
    from stepwatch.github.pull_request import plan

    with _step(config) as job:
        job.set_result(plan.history_jobs(job))


@steps.command()
def pull(config: Config = None) -> None:
    """Fetch the results branch, and record the slowdowns that were accepted."""
    from stepwatch.github.main_branch import recording

    with _step(config) as job:
        recording.pull(job)


@steps.command()
def record(runner: Runner = "", config: Config = None) -> None:
    """Measure the commits that lack results, and bisect new regressions."""
    from stepwatch.github.main_branch import recording

    with _step(config) as job:
        recording.record(job, runner)


@steps.command()
def push(runner: Runner = "", config: Config = None) -> None:
    """Push new results to the results branch."""
    from stepwatch.github.main_branch import recording

    with _step(config) as job:
        recording.push(job, runner)


@steps.command()
def publish(out: Out, config: Config = None) -> None:
    """Build the site, and say whether it may be deployed."""
    from stepwatch.github.main_branch import pages

    with _step(config) as job:
        pages.publish(job, out.resolve())


@steps.command()
def site(out: Out, config: Config = None) -> None:
    """Build the site into a folder of the project's own Pages site."""
    from stepwatch.github.main_branch import pages

    with _step(config) as job:
        pages.build_site(job, out.resolve())


@steps.command()
def issues(config: Config = None) -> None:
    """Open an issue for each confirmed regression, and close those that are over."""
    from stepwatch.github.main_branch.issues import update_issues

    with _step(config) as job:
        update_issues(job)


@steps.command()
def chosen_machine(config: Config = None) -> None:
    """List the runner that a manual dispatch asks for."""
    from stepwatch.github.pull_request import plan

    with _step(config) as job:
        job.set_result(plan.dispatched_job(job))


@steps.command()
def find(runner: Runner = "", config: Config = None) -> None:
    """Bisect the range that a manual dispatch asks for."""
    from stepwatch.github import dispatch

    with _step(config) as job:
        status = dispatch.find(job, runner)
    raise typer.Exit(status)
