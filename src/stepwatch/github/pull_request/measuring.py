"""The job that measures one shard of a pull request on one runner."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from stepwatch.config.project import Config, means_overlay
from stepwatch.errors import UserError
from stepwatch.files import check_writable_folder, write_atomically
from stepwatch.github import matrix
from stepwatch.github.job import ActionsJob
from stepwatch.github.pull_request import plan
from stepwatch.github.pull_request.part_file import FILE_NAME, PartFile, parse
from stepwatch.github.pull_request.profiles import pack_profiles
from stepwatch.github.runner.prepare import prepare_runner, venv_spec
from stepwatch.github.text import MOST_SUMMARY_BYTES, fitted_page
from stepwatch.measure.discovery import Cell
from stepwatch.measure.selection import Selection
from stepwatch.measure.side import Problem
from stepwatch.report import wording
from stepwatch.report.json_form import render_json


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


def measure(job: ActionsJob, runner_name: str, shard: int, out: Path, only: str = "") -> int:
    """Leaves a part file whatever happens. The verdict is the report's to give.

    A regression fails this job too, so that "Re-run failed jobs" measures it again.
    """
    change = plan.proposed_change(job)
    base_config = plan.config_at(job, change.base)
    part = matrix.Part(matrix.runner_named(base_config, runner_name), shard)
    path = out / FILE_NAME
    check_writable_folder(out, f"cannot write {path}")
    path.unlink(missing_ok=True)
    try:
        with prepare_runner(job, part.runner) as prepared:
            flags: list[object] = ["--runner", runner_name, "--shard", shard, "--out", out]
            flags += [f"--only={only}"] if only else []
            if _uses_overlay(job.config):
                try:
                    own = prepared.environments.python_for(
                        venv_spec(base_config, part.runner, change.base)
                    )
                except UserError as error:
                    # Its install command may be what this pull request repairs.
                    job.warn(f"base is measured with its own pins over head's packages: {error}")
                    own = prepared.python
                flags += ["--base-python", own] if own != prepared.python else []
            status = prepared.run("stepwatch", "github", "compare", *flags)
        if not path.exists():
            raise UserError(f"the comparison ended with {status}. The job's log says why.")
    except UserError as error:
        _write(path, PartFile(part=part.name, head=change.head, error=str(error)))
    write_atomically(path, job.without_secrets(path.read_text(encoding="utf-8")))
    written = parse(path.read_bytes())
    if written.error:
        raise UserError(written.error)
    if not written.comparison:
        return 0
    job.summarize(fitted_page(wording.page(written.comparison), MOST_SUMMARY_BYTES))
    status = written.comparison.exit_code
    # A shard or a pattern may hold only skipped benchmarks, while others measure.
    is_a_part = (only or part.runner.shards > 1) and not written.comparison.incomplete
    return 0 if status == 2 and is_a_part else status


def compare(
    job: ActionsJob, runner_name: str, shard: int, out: Path, base_python: str | None, only: str
) -> None:
    """The half of `measure` that has the runner's variables, and no token."""
    # Imported here, since they take a second and the other half has no use for them.
    from stepwatch.comparing.run import CompareRequest, run_comparison
    from stepwatch.measure.session import SessionOptions
    from stepwatch.report.forms import show
    from stepwatch.report.progress import progress_on_stderr

    change = plan.proposed_change(job)
    config = plan.gated(job.config, plan.config_at(job, change.base))
    if only:  # someone has asked for these by name
        config = config.overriding(affected=False)
    part = matrix.Part(matrix.runner_named(config, runner_name), shard)
    request = CompareRequest(
        base=change.base,
        head=change.merge,
        selection=Shard(shard, part.runner.shards, only),
        session=SessionOptions(base_python=base_python),
        parts=len(matrix.parts(config)),
    )
    comparison, problem = None, None
    try:
        with progress_on_stderr() as progress:
            comparison = run_comparison(config, request, progress)
    except EmptyShard:
        print("The suite has no benchmark left for this shard.")
    except UserError as error:
        problem = str(error)
    _write(
        out / FILE_NAME,
        PartFile(
            part=part.name,
            head=change.head,
            comparison=comparison,
            error=problem,
            only=only or None,
        ),
    )
    if comparison:
        pack_profiles(comparison, out)
        show(comparison, wording.page(comparison))


def _uses_overlay(config: Config) -> bool:
    return means_overlay(config.asv.environment_type, config.settings.environment)


def _write(path: Path, part: PartFile) -> None:
    write_atomically(path, render_json(part))
