"""`stepwatch compare`."""

from pathlib import Path
from typing import Annotated

import typer

from stepwatch.cli import options, script_options
from stepwatch.errors import UserError
from stepwatch.files import check_writable_folder
from stepwatch.outputs import check_outputs


def register(app: typer.Typer) -> None:
    app.command()(compare)


def compare(
    context: typer.Context,
    base: Annotated[
        str | None, typer.Argument(help="Default: the merge base with the main branch.")
    ] = None,
    head: options.CommitOrWorkingTree = None,
    script: script_options.Commands = None,
    link: script_options.Links = None,
    writable: script_options.Writable = None,
    printed: script_options.Figures = None,
    step_line: script_options.StepLine = None,
    script_timeout: script_options.Timeout = None,
    bench: options.Bench = None,
    affected: Annotated[
        bool | None,
        typer.Option(
            "--affected/--no-affected",
            help="Measure only the benchmarks that the change can reach.",
            show_default=False,
        ),
    ] = None,
    jobs: options.Jobs = None,
    threshold: options.Threshold = None,
    rule_out: Annotated[
        str | None,
        typer.Option(
            metavar="FRACTION", help="The regression that a pass must exclude, as 10%, or `none`."
        ),
    ] = None,
    budget: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="The most time to take, builds aside: 90, 90s or 1.5m."),
    ] = None,
    overtime: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="More time beside --budget, for what looks worse or cannot pass yet.",
        ),
    ] = None,
    explain: options.Explain = True,
    json_file: options.JsonFile = None,
    markdown: options.MarkdownFile = None,
    html: options.HtmlFile = None,
    profiles: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Keep both sides' profiles here, for Perfetto."),
    ] = None,
    base_python: Annotated[
        str | None,
        typer.Option(metavar="PYTHON", help="Give base the packages of another Python."),
    ] = None,
    base_env: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="A variable for base alone.")
    ] = None,
    head_env: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="A variable for head alone.")
    ] = None,
    base_with: Annotated[
        list[str] | None, typer.Option(metavar="REQUIREMENT", help="A package for base alone.")
    ] = None,
    head_with: Annotated[
        list[str] | None, typer.Option(metavar="REQUIREMENT", help="A package for head alone.")
    ] = None,
    python: options.Python = None,
    environment: options.Environment = None,
    launch_method: options.LaunchMethod = None,
    one_at_a_time: options.OneAtATime = False,
    config_file: options.ConfigFile = None,
) -> None:
    """Measure two commits together, and give a verdict on each benchmark.

    \b
    Examples:
      stepwatch compare                  your work against the main branch
      stepwatch compare HEAD             only what is uncommitted
      stepwatch compare --affected       only the benchmarks that run changed code
      stepwatch compare --script "train.py --device=cpu" --link data
      stepwatch compare --script "train.py --compile=False" --script "train.py --compile=True"
      stepwatch compare --head-with transformers==4.57.1
      stepwatch compare v1.2 v1.3 --bench train --budget 5m --html report.html
    """
    config = script_options.chosen_config(
        config_file, script, link, printed, step_line, script_timeout
    )
    config = options.configure(
        config, threshold=threshold, rule_out=rule_out, budget=budget, overtime=overtime
    ).overriding(writable=writable or (), affected=affected, jobs=jobs, python=python)
    check_outputs(json_file, markdown, html)
    if profiles:
        check_writable_folder(profiles, f"cannot keep profiles in {profiles}")

    from stepwatch.comparing.run import CompareRequest, Interrupted, run_comparison
    from stepwatch.measure.session import SessionOptions
    from stepwatch.measure.side import variants_of
    from stepwatch.measure.suite.selection import Selection
    from stepwatch.report.forms import show
    from stepwatch.report.progress import progress_on_stderr
    from stepwatch.report.wording import page, why_no_verdict

    variables, requirements = (base_env or (), head_env or ()), (base_with or (), head_with or ())
    variants = variants_of(script or (), variables, requirements)
    session = SessionOptions(environment, base_python, launch_method, one_at_a_time, *variants)
    request = CompareRequest(
        base, head, Selection(bench or ()), explain, session, profiles=profiles
    )
    interruption = None
    try:
        with progress_on_stderr() as progress:
            comparison = run_comparison(config, request, progress)
    except Interrupted as error:
        comparison, interruption = error.comparison, error
    commits = [] if comparison.base_uncommitted else [comparison.base[:12]]
    if commits and not comparison.uncommitted:
        commits.append(comparison.head[:12])
    report = page(comparison, options.command_line(context, commits))
    show(comparison, report, json_file=json_file, markdown_file=markdown, html_file=html)
    if interruption:
        raise interruption
    if comparison.exit_code == 2:
        raise UserError(why_no_verdict(comparison))
    raise typer.Exit(comparison.exit_code)
