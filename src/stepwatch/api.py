"""The functions that `import stepwatch` offers. docs/reference/python-api.md describes them."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from stepwatch.config.project import FILE_NAMES, load_config
from stepwatch.config.quantities import (
    parse_duration_or_zero_s,
    parse_duration_s,
    parse_fraction,
    parse_fraction_or_none,
    read_option,
)
from stepwatch.errors import UserError
from stepwatch.results.comparison import Cause, Comparison, Result
from stepwatch.stats.paired.verdict import Verdict

__all__ = ["Cause", "Comparison", "Result", "Verdict", "compare", "load_history"]


def compare(
    base: str | None = None,
    head: str | None = None,
    *,
    bench: str | Iterable[str] = (),
    threshold: float | str | None = None,
    budget: float | str | None = None,
    explain: bool = True,
    environment: str | None = None,
    base_python: str | PathLike[str] | None = None,
    config: str | PathLike[str] | None = None,
    overtime: float | str | None = None,
    script: str | Sequence[str] | None = None,
    link: str | Iterable[str] = (),
    affected: bool | None = None,
    jobs: int | None = None,
    writable: str | Iterable[str] = (),
    rule_out: float | str | None = None,
    python: str | PathLike[str] | None = None,
    base_env: Mapping[str, str] | None = None,
    head_env: Mapping[str, str] | None = None,
    base_with: str | Iterable[str] = (),
    head_with: str | Iterable[str] = (),
) -> Comparison:
    """`stepwatch compare`, printing nothing. Raises `UserError` if nothing could be measured."""
    from stepwatch.comparing.run import CompareRequest, run_comparison
    from stepwatch.environments.script_suite import ScriptRequest, script_config
    from stepwatch.measure.session import SessionOptions
    from stepwatch.measure.side import variants_of
    from stepwatch.measure.suite.selection import Selection
    from stepwatch.progress import Progress
    from stepwatch.report.wording import why_no_verdict

    place = None if config is None else Path(config)
    commands = _listed(() if script is None else script)
    if commands:
        project = script_config(ScriptRequest("").running(commands), place)
    else:
        project = load_config(place)
    project = project.overriding(
        link=_listed(link),
        threshold=read_option("threshold", threshold, parse_fraction),
        rule_out=read_option("rule_out", rule_out, parse_fraction_or_none),
        budget_s=read_option("budget", budget, parse_duration_s),
        overtime_s=read_option("overtime", overtime, parse_duration_or_zero_s),
        affected=affected,
        jobs=jobs,
        python=None if python is None else fspath(python),
        writable=_listed(writable),
    )
    requirements = (_listed(base_with), _listed(head_with))
    older, newer = variants_of(commands, (base_env or {}, head_env or {}), requirements)
    other_python = None if base_python is None else fspath(base_python)
    session = SessionOptions(environment, other_python, base=older, head=newer)
    request = CompareRequest(base, head, Selection(bench), explain, session)
    comparison = run_comparison(project, request, Progress())
    if comparison.measured_nothing:
        raise UserError(why_no_verdict(comparison))
    return comparison


def load_history(
    results_dir: str | PathLike[str] | None = None, repo: str | PathLike[str] | None = None
) -> list[dict[str, Any]]:
    """One plain record for each result, oldest first in each series, for `pandas.DataFrame`.

    With no `results_dir`, it is that of the configuration in `repo`, or of the nearest one.
    """
    from stepwatch.history import table

    if results_dir is None:
        project = load_config(None if repo is None else Path(repo))
        return table.load_history(project.results_dir, config=project)
    is_configured = repo is not None and any(Path(repo, name).is_file() for name in FILE_NAMES)
    config = load_config(Path(repo)) if repo is not None and is_configured else None
    return table.load_history(results_dir, repo, config)


def _listed(given: str | Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)
