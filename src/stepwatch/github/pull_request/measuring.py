"""The jobs that measure a pull request: one shard on one runner, or all of it."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from stepwatch.comparing.run import CompareRequest, run_comparison
from stepwatch.config.project import Config, means_overlay
from stepwatch.errors import UserError
from stepwatch.files import check_writable_folder, write_atomically
from stepwatch.github import matrix
from stepwatch.github.job import ActionsJob
from stepwatch.github.pull_request import plan
from stepwatch.github.pull_request.annotations import TITLE, blamed_lines
from stepwatch.github.pull_request.part_file import FILE_NAME, PartFile
from stepwatch.github.pull_request.profiles import pack_profiles
from stepwatch.github.runner.prepare import prepare_runner, venv_spec
from stepwatch.github.text import MOST_SUMMARY_BYTES, fitted_page
from stepwatch.measure.session import SessionOptions
from stepwatch.measure.side import Problem
from stepwatch.measure.suite.discovery import Cell
from stepwatch.measure.suite.selection import Selection
from stepwatch.report import wording
from stepwatch.report.forms import show
from stepwatch.report.json_form import render_json
from stepwatch.report.progress import progress_on_stderr
from stepwatch.results.comparison import Comparison


class EmptyShard(UserError):
    """The suite has fewer benchmarks than the runner has shards."""


class Shard(Selection):
    """A workload, and whatever one metric restates, stays in one shard."""

    def __init__(self, number: int, count: int, only: str = "") -> None:
        super().__init__([only] if only else [])
        self._number, self._count = number, count

    def may_match_in(self, module: str) -> bool:
        """The whole suite is dealt out, so that a pattern moves no benchmark to another shard."""
        return self._count > 1 or super().may_match_in(module)

    def choose(self, cells: Mapping[str, Cell]) -> list[Cell]:
        def family(cell: Cell) -> str:
            source = next((cells[name] for name in cell.source_names if name in cells), cell)
            return source.owner

        # Dealt in the suite's order, every cell of one backend could fall to the same shard.
        families = sorted(
            {family(cell) for cell in cells.values()},
            key=lambda name: hashlib.sha256(name.encode(errors="surrogatepass")).digest(),
        )
        own = set(families[self._number - 1 :: self._count])
        return [cell for cell in super().choose(cells) if family(cell) in own]

    def nothing_matches(self, names: Sequence[str], failed: Mapping[str, Problem]) -> UserError:
        return EmptyShard() if names or self.narrows else super().nothing_matches(names, failed)


def judge(job: ActionsJob) -> int:
    """The minimal workflow's only step. It has no token, so the job's result is the verdict."""
    change, repository = plan.proposed_change(job), job.repository
    base = change.base
    if job.event.merge_group:  # the entry ahead may have failed, and be merged with this one
        base = repository.merge_base(f"origin/{change.base_branch}", change.merge)
    config = plan.gated(job.config, plan.config_at(job, base))
    comparison = _compare(config, CompareRequest(base, change.merge))
    job.summarize(fitted_page(wording.page(comparison), MOST_SUMMARY_BYTES))

    def patch_of(path: str) -> str:
        return repository.run("--literal-pathspecs", "diff", f"{base}...{change.head}", "--", path)

    for each in blamed_lines((("this runner", row) for row in comparison.findings), patch_of):
        job.annotate("warning", each.message, title=TITLE, file=each.path, line=each.line)
    if comparison.exit_code == 2:
        job.annotate("error", wording.why_no_verdict(comparison))
    return comparison.exit_code


def measure(job: ActionsJob, runner_name: str, shard: int, out: Path, only: str = "") -> int:
    """Leaves a part file whatever happens. The verdict is the report's to give.

    A regression fails this job too, so that "Re-run failed jobs" measures it again.
    """
    change = plan.proposed_change(job)
    gate = plan.config_at(job, change.base)
    part = matrix.Part(matrix.runner_named(gate, runner_name), shard)
    path = out / FILE_NAME
    check_writable_folder(out, f"cannot write {path}")
    path.unlink(missing_ok=True)

    def write(**found: Any) -> None:
        file = PartFile(part=part.name, head=change.head, only=only or None, **found)
        write_atomically(path, job.without_secrets(render_json(file)))

    try:
        comparison = _compare_part(job, change, gate, part, only)
    except EmptyShard:
        print("The suite has no benchmark left for this shard.")
        write()
        return 0
    except UserError as error:
        write(error=str(error))
        raise
    write(comparison=comparison)
    pack_profiles(comparison, out)
    job.summarize(fitted_page(wording.page(comparison), MOST_SUMMARY_BYTES))
    # A shard or a pattern may hold only skipped benchmarks, while others measure.
    is_a_part = (only or part.runner.shards > 1) and not comparison.incomplete
    return 0 if comparison.exit_code == 2 and is_a_part else comparison.exit_code


def _compare_part(
    job: ActionsJob, change: plan.ProposedChange, gate: Config, part: matrix.Part, only: str
) -> Comparison:
    config = plan.gated(job.config, gate)
    if only:  # someone has asked for these by name
        config = config.overriding(affected=False)
    with prepare_runner(job, part.runner) as prepared:
        python = prepared.python
        if _uses_overlay(config):
            try:
                python = prepared.environments.python_for(venv_spec(gate, part.runner, change.base))
            except UserError as error:
                # Its install command may be what this pull request repairs.
                job.warn(f"base is measured with its own pins over head's packages: {error}")
        request = CompareRequest(
            base=change.base,
            head=change.merge,
            selection=Shard(part.shard, part.runner.shards, only),
            session=SessionOptions(base_python=None if python == prepared.python else str(python)),
            parts=len(matrix.parts(config)),
        )
        with prepared.activated():
            return _compare(config, request)


def _compare(config: Config, request: CompareRequest) -> Comparison:
    with progress_on_stderr() as progress:
        comparison = run_comparison(config, request, progress)
    show(comparison, wording.page(comparison))
    return comparison


def _uses_overlay(config: Config) -> bool:
    return means_overlay(config.asv.environment_type, config.settings.environment)
