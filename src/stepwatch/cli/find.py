"""`stepwatch find`."""

from typing import Annotated

import typer

from stepwatch.cli import options, script_options
from stepwatch.errors import UserError
from stepwatch.outputs import check_outputs


def register(app: typer.Typer) -> None:
    app.command()(find)


def find(
    context: typer.Context,
    span: Annotated[
        str, typer.Argument(metavar="GOOD..BAD", help="The older commit, then the newer one.")
    ],
    script: script_options.Commands = None,
    package: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Search this package's releases, on the working tree."),
    ] = None,
    link: script_options.Links = None,
    writable: script_options.Writable = None,
    printed: script_options.Figures = None,
    step_line: script_options.StepLine = None,
    script_timeout: script_options.Timeout = None,
    bench: options.Bench = None,
    threshold: options.Threshold = None,
    budget: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="The most time to take, builds aside. Default: 15m."),
    ] = None,
    explain: options.Explain = True,
    json_file: options.JsonFile = None,
    markdown: options.MarkdownFile = None,
    html: options.HtmlFile = None,
    python: options.Python = None,
    environment: options.Environment = None,
    launch_method: options.LaunchMethod = None,
    one_at_a_time: options.OneAtATime = False,
    config_file: options.ConfigFile = None,
) -> None:
    """Name the commit that changed a benchmark. Exits 0 if it names one, and 1 if not.

    Interrupt it at any time: the same command goes on from there.

    \b
    Examples:
      stepwatch find v1.2..main --bench step_time
      stepwatch find v1.2..main --script "train.py --device=cpu"
      stepwatch find --package transformers 4.51.0..4.57.1
      stepwatch find HEAD~50..HEAD --bench 'track_loss.*gpt' --budget 1h --json found.json
    """
    if len(script or ()) > 1:
        raise UserError("`find` follows one command. Give --script once.")
    config = script_options.chosen_config(
        config_file, script, link, printed, step_line, script_timeout
    )
    config = options.configure(config, threshold=threshold)
    config = config.overriding(writable=writable or (), python=python)
    budget_s = options.seconds("--budget", budget)
    check_outputs(json_file, markdown, html)

    from stepwatch.find.run import DEFAULT_BUDGET_S, FindRequest, run_find
    from stepwatch.measure.session import SessionOptions
    from stepwatch.measure.suite.selection import Selection
    from stepwatch.report.forms import show
    from stepwatch.report.progress import progress_on_stderr
    from stepwatch.report.search import search_page

    session = SessionOptions(environment, None, launch_method, one_at_a_time)
    request = FindRequest(
        span, Selection(bench or ()), explain, budget_s or DEFAULT_BUDGET_S, session, package
    )
    with progress_on_stderr(log_stages=False) as progress:
        search = run_find(config, request, progress)
    pinned = span if package else f"{search.good[:12]}..{search.bad[:12]}"
    report = search_page(search, options.command_line(context, [pinned]))
    show(search, report, json_file=json_file, markdown_file=markdown, html_file=html)
    raise typer.Exit(search.exit_code)
