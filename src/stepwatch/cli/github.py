"""`stepwatch github`. The composite action passes its inputs as environment variables."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

from stepwatch.cli import script_options
from stepwatch.errors import UserError
from stepwatch.github import outdated

if TYPE_CHECKING:
    from stepwatch.config import project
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
Only = Annotated[
    str,
    typer.Option(metavar="REGEX", envvar="STEPWATCH_ONLY", help="Measure just these benchmarks."),
]


class _Steps(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        """Before the step is looked up and its flags are read: an old workflow may fit neither."""
        from stepwatch.cli.app import COULD_NOT_DO_THE_JOB

        if "--help" in args or not (refusal := outdated.refusal(args[0], self.commands)):
            return super().resolve_command(ctx, args)
        if not outdated.is_in_a_job():
            raise UserError(refusal)
        print(f"::error title=stepwatch::{refusal}")
        raise typer.Exit(COULD_NOT_DO_THE_JOB)


steps = typer.Typer(cls=_Steps, no_args_is_help=True, rich_markup_mode=None)


def register(app: typer.Typer) -> None:
    app.add_typer(steps, name="github")


@steps.callback()
def github() -> None:
    """The steps that the workflows call. `stepwatch init` writes those.

    \b
    Examples, in a job of your own:
      stepwatch github site --out _site/benchmarks
    """


def _open(config: "Path | project.Config | None") -> "ActionsJob":
    from stepwatch.config import project
    from stepwatch.github.job import ActionsJob

    return ActionsJob(config if isinstance(config, project.Config) else project.load_config(config))


@contextlib.contextmanager
def _step(config: "Path | project.Config | None") -> Iterator["ActionsJob"]:
    """Errors quote benchmarks too, so they are reported while workflow commands are off."""
    from stepwatch.cli.app import COULD_NOT_DO_THE_JOB

    job = _open(config)
    with job.commands_stopped(), job.reporting_errors():
        yield job
        return
    raise typer.Exit(COULD_NOT_DO_THE_JOB)


@steps.command()
def judge(
    script: script_options.Commands = None,
    link: script_options.Links = None,
    printed: script_options.Figures = None,
    step_line: script_options.StepLine = None,
    script_timeout: script_options.Timeout = None,
    config: Config = None,
) -> None:
    """Compare the test merge with its base, and give the verdict as the job's result."""
    from stepwatch.github.pull_request import measuring

    if script and len(script) > 1:
        raise UserError("both sides run one command here. Give each --script a step of its own.")
    chosen = script_options.chosen_config(config, script, link, printed, step_line, script_timeout)
    with _step(chosen) as job:
        status = measuring.judge(job)
    raise typer.Exit(status)


@steps.command("plan")
def plan_parts(config: Config = None) -> None:
    """List a pull request's measuring jobs, by the base's settings."""
    from stepwatch.github.pull_request import plan

    with _step(config) as job:
        plan.plan_jobs(job)


@steps.command()
def measure(
    out: Out, runner: Runner = "", shard: Shard = 1, only: Only = "", config: Config = None
) -> None:
    """Compare the test merge with its first parent, for one shard on one runner."""
    from stepwatch.github.pull_request import measuring

    with _step(config) as job:
        status = measuring.measure(job, runner, shard, out.resolve(), only)
    raise typer.Exit(status)


@steps.command()
def report(out: Out, config: Config = None) -> None:
    """Post the verdict of this run's measuring jobs, and exit with it."""
    from stepwatch.github.pull_request import reporting

    with _step(config) as job:
        status = reporting.report(job, out)
    raise typer.Exit(status)


@steps.command()
def watch(out: Out, config: Config = None) -> None:
    """Wait for self-hosted runners to take their jobs, and end the run if one never does."""
    from stepwatch.github.pull_request import reporting

    with _step(config) as job:
        reporting.watch(job, out)


@steps.command()
def relay(config: Config = None) -> None:
    """Post the verdict for a fork, a label or an ended run, under workflow_run."""
    from stepwatch.github.pull_request.relay import relay

    with _step(config) as job:
        status = relay(job)
    raise typer.Exit(status)


@steps.command()
def command(out: Out, config: Config = None) -> None:
    """Answer a `/stepwatch` comment."""
    from stepwatch.github.pull_request import commands

    with _step(config) as job:
        status = commands.answer(job, out)
    raise typer.Exit(status)


@steps.command()
def rerun(config: Config = None) -> None:
    """Start the attempt that a `/stepwatch run` comment asked for."""
    from stepwatch.github.pull_request import commands

    with _step(config) as job:
        status = commands.rerun(job)
    raise typer.Exit(status)


@steps.command()
def machines(config: Config = None) -> None:
    """List the runners whose turn it is, or the one that a dispatch asks for."""
    from stepwatch.github.main_branch.machines import history_jobs

    with _step(config) as job:
        job.set_output("result", history_jobs(job))


@steps.command()
def lfs(config: Config = None) -> None:
    """Fetch the Git LFS files of the other commits that this job may measure."""
    from stepwatch.github.runner.surroundings import fetch_large_files

    with _step(config) as job:
        fetch_large_files(job)


@steps.command()
def record(out: Out, runner: Runner = "", config: Config = None) -> None:
    """Measure the commits that lack results, and bisect new regressions."""
    from stepwatch.github.main_branch import recording

    with _step(config) as job:
        recording.record(job, runner, out.resolve())


@steps.command()
def store(config: Config = None) -> None:
    """Push the results that machines have uploaded to the results branch."""
    from stepwatch.github.main_branch import storing

    with _step(config) as job:
        storing.store(job)


@steps.command()
def deploy(runner: Runner = "", config: Config = None) -> None:
    """Deploy the site that this job has uploaded to GitHub Pages."""
    from stepwatch.github.main_branch import deployment

    with _step(config) as job:
        deployment.deploy(job, runner)


@steps.command()
def publish(out: Out, config: Config = None) -> None:
    """Say whether the site may be deployed, and otherwise build it."""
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
    """Open an issue for each confirmed regression or drift, and close those that are over."""
    from stepwatch.github.main_branch.issues import update_issues

    with _step(config) as job:
        update_issues(job)


@steps.command()
def find(runner: Runner = "", config: Config = None) -> None:
    """Bisect the range that a manual dispatch asks for."""
    from stepwatch.github import dispatch

    with _step(config) as job:
        status = dispatch.find(job, runner)
    raise typer.Exit(status)
