"""`stepwatch publish`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stepwatch.cli import options
from stepwatch.errors import UserError

if TYPE_CHECKING:
    from stepwatch.config.project import Config

ResultsFolder = Annotated[
    Path | None,
    typer.Option("--results", metavar="DIR", help="An asv results folder. Default: results_dir."),
]
RepoFolder = Annotated[
    Path | None,
    typer.Option("--repo", metavar="DIR", help="The repository, for commit order and subjects."),
]


def register(app: typer.Typer) -> None:
    app.command()(publish)


def publish(
    results: ResultsFolder = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where the site goes. Default: html_dir, or ./html."),
    ] = None,
    repo: RepoFolder = None,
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
    from stepwatch.config.quantities import count
    from stepwatch.site import publish as site_builder

    project, results = find_results(config, repo, results)
    out = (out or (project.html_dir if project else Path("html"))).resolve()
    site = site_builder.publish(results, out, config=project, repo=repo, branch=branch)
    commits = count(len(site.history.timeline.measured), "commit")
    print(
        f"Published {count(len(site.groups), 'benchmark')} over {commits}: "
        f"{count(len(site.findings), 'finding')}, {len(site.worse_now)} still worse."
    )
    print((out / "index.html").as_uri())


def find_results(
    config: Path | None, repo: Path | None, results: Path | None
) -> tuple["Config | None", Path]:
    """The configuration, if there is one, and the results folder."""
    from stepwatch.config.project import find_config, load_config

    path = config or find_config((repo or Path.cwd()).resolve())
    project = load_config(path) if path else None
    results = results or (project.results_dir if project else None)
    if results is None:
        raise UserError(
            "found no asv.conf.json to say where the results are. Pass --results DIR, or "
            "--config FILE."
        )
    return project, results
