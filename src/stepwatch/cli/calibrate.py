"""`stepwatch calibrate`."""

from typing import Annotated

import typer

from stepwatch.cli import options
from stepwatch.config.project import load_config
from stepwatch.errors import UserError
from stepwatch.outputs import check_outputs


def register(app: typer.Typer) -> None:
    app.command()(calibrate)


def calibrate(
    commit: options.CommitOrWorkingTree = None,
    bench: options.Bench = None,
    threshold: options.Threshold = None,
    budget: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="The budget to try: 90, 90s or 1.5m. Default: the configured one."
        ),
    ] = None,
    trials: Annotated[
        int,
        typer.Option(min=1, metavar="N", help="How many real comparisons to count alarms in."),
    ] = 3,
    jobs: options.Jobs = None,
    json_file: options.JsonFile = None,
    python: options.Python = None,
    environment: options.Environment = None,
    launch_method: options.LaunchMethod = None,
    one_at_a_time: options.OneAtATime = False,
    config_file: options.ConfigFile = None,
) -> None:
    """Compare a commit with itself, to learn what a comparison can detect here.

    It shows each benchmark's noise and the smallest regression that the budget finds, counts false
    alarms, and suggests a budget and thresholds. It takes at most one budget for each trial, and
    one more, or two with --jobs.

    \b
    Examples:
      stepwatch calibrate                               the configured budget and thresholds
      stepwatch calibrate --threshold 0.5% --budget 5m  would five minutes do for 0.5%?
      stepwatch calibrate --jobs 8                      is it safe to run 8 pairs at once?
      stepwatch calibrate main --trials 30 --json calibration.json
    """
    config = options.configure(load_config(config_file), threshold=threshold, budget=budget)
    config = config.overriding(jobs=jobs, python=python)
    check_outputs(json_file)

    from stepwatch.calibrate.run import CalibrateRequest, run_calibration
    from stepwatch.measure.session import SessionOptions
    from stepwatch.measure.suite.selection import Selection
    from stepwatch.report.calibration import print_calibration, why_nothing_was_measured
    from stepwatch.report.progress import progress_on_stderr

    session = SessionOptions(environment, None, launch_method, one_at_a_time)
    request = CalibrateRequest(trials, commit, Selection(bench or ()), session)
    with progress_on_stderr(log_stages=False) as progress:
        calibration = run_calibration(config, request, progress)
    options.show(calibration, print_calibration, json_file)
    if calibration.suggestion is None:
        raise UserError(why_nothing_was_measured(calibration))
