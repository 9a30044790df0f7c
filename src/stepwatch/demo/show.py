"""The demo's steps, which are the ones that a user would take."""

from pathlib import Path

from stepwatch.comparing.run import CompareRequest, run_comparison
from stepwatch.config.project import Config, load_config
from stepwatch.demo.story import SLOW_COMMIT, WRONG_COMMIT, make_repository
from stepwatch.environments.cleanup import remove_tree
from stepwatch.errors import UserError
from stepwatch.measure.suite.selection import Selection
from stepwatch.record.run import RunRequest, record_history
from stepwatch.record.summary import print_summary
from stepwatch.report import forms, wording
from stepwatch.report.progress import progress_on_stderr
from stepwatch.report.terminal import make_console
from stepwatch.site.publish import publish

_MARKER = ".stepwatch-demo"
_PARTS = ("repository", "site", "report.html", "report.json")
_METRICS = "step_time|tokens_per_s|loss|float64|FullSize.*(peak_memory|fits)"
_HISTORY_METRICS = "step_time|tokens_per_s|Train.track_peak_memory"
_COMPARE_BUDGET_S = 60
_COMMIT_BUDGET_S = 3


def run_demo(out: Path) -> None:
    _clear(out)
    repository, site, report, report_json = (out / name for name in _PARTS)
    make_repository(repository)
    config = load_config(repository / "asv.conf.json")
    console = make_console()

    console.print("One commit in a throw-away repository keeps a GPT's attention weights.")
    console.print("Train times a tiny GPT. FullSize counts GPT-2's step, with no GPU.\n")
    _compare(config, SLOW_COMMIT, _METRICS, html_file=report, json_file=report_json)
    console.print("\nThat rewrite only rounds differently. Another scales by the wrong width.\n")
    _compare(config, WRONG_COMMIT, "float64")

    console.print(
        f"\n$ stepwatch run --bench '{_HISTORY_METRICS}' && stepwatch publish", style="bold"
    )
    history = RunRequest(selection=Selection([_HISTORY_METRICS]), most_refined=0)
    with progress_on_stderr(log_stages=False) as progress:
        summary = record_history(config.overriding(budget_s=_COMMIT_BUDGET_S), history, progress)
    print_summary(config, summary)
    publish(config.results_dir, site, config=config)

    console.print(f"\nReport   {report.as_uri()}\nHistory  {(site / 'index.html').as_uri()}")


def _compare(
    config: Config,
    commit: str,
    metrics: str,
    html_file: Path | None = None,
    json_file: Path | None = None,
) -> None:
    command = f"$ stepwatch compare {commit}~1 {commit} --bench '{metrics}'"
    make_console().print(command, style="bold")
    request = CompareRequest(f"{commit}~1", commit, Selection([metrics]))
    with progress_on_stderr(log_stages=False) as progress:
        comparison = run_comparison(
            config.overriding(budget_s=_COMPARE_BUDGET_S), request, progress
        )
    forms.show(comparison, wording.page(comparison), html_file=html_file, json_file=json_file)
    if comparison.exit_code == 2:
        raise UserError(wording.why_no_verdict(comparison))


def _clear(out: Path) -> None:
    present = [out / name for name in _PARTS if (out / name).exists()]
    if present and not (out / _MARKER).exists():
        raise UserError(f"{present[0]} exists, and the demo did not make it. Pass another --out.")
    for path in present:
        remove_tree(path)
    out.mkdir(parents=True, exist_ok=True)
    (out / _MARKER).touch()
