"""`stepwatch publish`."""

from pathlib import Path
from typing import Annotated

import typer

from stepwatch.cli import options


def register(app: typer.Typer) -> None:
    app.command()(publish)


def publish(
    results: options.ResultsFolder = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where the site goes. Default: html_dir, or ./html."),
    ] = None,
    repo: options.RepoFolder = None,
    branch: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The branch to show. Default: the main branch."),
    ] = None,
    config: options.ConfigFile = None,
) -> None:
    """Turn the recorded results into a static site.

    It shows what is worse now and since when, and the history of every benchmark. Any asv
    results folder will do, with or without its repository.

    \b
    Examples:
      stepwatch publish
      stepwatch publish --results other/.asv/results --repo other --out site
    """
    from stepwatch.site import publish as site_builder
    from stepwatch.text import count

    project, results = options.find_results(config, repo, results)
    out = (out or (project.html_dir if project else Path("html"))).resolve()
    site = site_builder.publish(results, out, config=project, repo=repo, branch=branch)
    commits = count(len(site.history.timeline.measured), "commit")
    print(
        f"Published {count(len(site.groups), 'benchmark')} over {commits}: "
        f"{count(len(site.findings), 'finding')}, {len(site.worse_now)} still worse."
    )
    print((out / "index.html").as_uri())
