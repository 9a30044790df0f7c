"""Reading a results folder, our records beside it and its repository into a `History`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from stepwatch.config.project import Config
from stepwatch.config.settings import MetricRule, Settings
from stepwatch.errors import UserError
from stepwatch.git import GitError, Repository
from stepwatch.history.acceptances import read_acceptances
from stepwatch.history.anchors import anchored_lines, read_anchor_records
from stepwatch.history.commits import order_commits
from stepwatch.history.failures import read_failure_reasons
from stepwatch.history.series import History
from stepwatch.history.setups import with_installed_versions
from stepwatch.history.splitting import split_into_series
from stepwatch.history.storage.benchmarks import Benchmark, full_name, read_benchmarks
from stepwatch.history.storage.columns import Case, read_columns
from stepwatch.history.storage.records import Warn, warn_on_stderr


def read_history(
    results_dir: Path,
    repo: Path | None = None,
    *,
    config: Config | None = None,
    branch: str | None = None,
    machine: str | None = None,
    by_date: bool = False,
    warn: Warn = warn_on_stderr,
    through: str | None = None,
) -> History:
    """Read without changing anything. A damaged file is skipped, and named to `warn`.

    `config` gives the benchmarks' rules, and the repository and branch unless they are passed.
    With `through`, a full hash, the commits are those of a line that holds it, on any branch.
    With `machine`, only the results in that machine's folder are read.
    `by_date` does without the repository, and so keeps the commits of every branch.
    """
    if not results_dir.is_dir():
        raise UserError(
            f"there is no results folder at {results_dir}. Record some with `stepwatch run`, or "
            "name the folder with --results."
        )
    repo = None if by_date else repo or (project_repo(config) if config else None)
    repository = None if repo is None else _open(repo, config.settings.remote if config else None)
    if repository and branch:
        repository.main_branch(branch)  # One that was asked for must exist.
    branch = branch or (config.asv.branches[0] if config else None)
    benchmarks = read_benchmarks(results_dir, warn)
    table = read_columns(results_dir, benchmarks, warn, machine)
    dates = {file.commit: file.date for file in table.files}
    records = read_anchor_records(results_dir, warn)
    parents = {record.commit: record.parent for record in records if record.parent}
    timeline = order_commits(dates, parents, repository, branch, warn, through)
    position_of = timeline.position_of

    # Of two files for one commit, machine and environment, the later name wins.
    unique = {(f.commit, f.machine, f.environment): i for i, f in enumerate(table.files)}
    placed = {i: position_of[key[0]] for key, i in unique.items() if key[0] in position_of}
    table = with_installed_versions(table.only(sorted(placed, key=placed.__getitem__)), records)

    has_suite = bool(benchmarks)
    for name, _ in table.cases:
        benchmarks.setdefault(name, Benchmark(name, {}, removed=has_suite))
    rules = _rules(table.cases, benchmarks, config.settings if config else Settings(), warn)
    lines = anchored_lines(record for record in records if machine in (None, record.machine))
    reasons = read_failure_reasons(results_dir, warn)
    has_matrix = bool(config and _has_matrix(config))
    series = split_into_series(table, timeline, benchmarks, rules, lines, reasons, has_matrix)
    acceptances = read_acceptances(results_dir, warn)
    return History(timeline, tuple(table.files), tuple(series), tuple(acceptances))


def project_repo(config: Config) -> Path | None:
    """The configured repository.

    For a URL that is its mirror, unless the configuration lies in a clone that has got as far.
    """
    own, mirror, around = (
        _repository_at(folder)
        for folder in (config.locate(config.asv.repo), config.mirror_dir, config.path.parent)
    )
    if own is None and mirror and mirror.is_bare():
        tip = mirror.find(config.asv.branches[0] or "HEAD")
        own = None if around and tip and around.has(tip) else mirror
    return found.path if (found := own or around) else None


def _repository_at(folder: Path) -> Repository | None:
    try:
        return _open(folder)
    except UserError:
        return None


def _open(repo: Path, remote: str | None = None) -> Repository:
    repository = Repository(repo, remote)
    try:
        repository.is_bare()
    except GitError:
        raise UserError(
            f"{repo} is not a git repository. Correct --repo, or leave it out to order the "
            "commits by date."
        ) from None
    return repository


def _has_matrix(config: Config) -> bool:
    """Whether asv's keys describe more than one environment."""
    parts = (
        each.values() if isinstance(each, dict) else [each] for each in config.asv.matrix.values()
    )
    choices = [config.asv.pythons, *(choice for part in parts for choice in part)]
    several = any(isinstance(each, list | tuple) and len(each) > 1 for each in choices)
    return several or bool(config.document.get("include"))


def _rules(
    cases: Sequence[Case], benchmarks: Mapping[str, Benchmark], settings: Settings, warn: Warn
) -> list[MetricRule]:
    rules = []
    for name, params in cases:
        benchmark = benchmarks[name]
        settings.rules_matching(full_name(name, params))  # a fault of a rule is no benchmark's
        try:
            rules.append(settings.rule_for(full_name(name, params), benchmark.attributes))
        except UserError as error:
            warn(f"{error} The defaults were used.")
            rules.append(settings.rule_for(full_name(name, params), {"unit": benchmark.unit}))
    return rules
