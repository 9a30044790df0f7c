"""How noisy a suite is on this machine, what a budget can detect, and its false alarms."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace
from scipy.special import betaincinv

from stepwatch.calibrate.costs import Cost, affordable_pairs, measured_costs
from stepwatch.calibrate.sharing import describe_sharing, judge_sharing
from stepwatch.calibrate.suggestion import suggest
from stepwatch.calibrate.trials import Observed, SelfComparisons
from stepwatch.config.project import Config
from stepwatch.environments.asv_env import open_repository
from stepwatch.environments.revisions import Revision, working_tree
from stepwatch.measure.session import SessionOptions
from stepwatch.measure.side import Problem
from stepwatch.measure.suite.selection import Selection
from stepwatch.progress import Progress
from stepwatch.results.calibration import (
    CONFIDENCE,
    Calibration,
    FalseAlarms,
    Sensitivity,
    Suggestion,
    Trial,
)
from stepwatch.results.machine import gpu_warnings, this_machine
from stepwatch.stats.power.forecast import ROUGH_BELOW_PAIRS, Case, Forecast, forecast
from stepwatch.stats.power.simulation import FEWEST_PAIRS_FOR_NOISE, POWER, Noise, describe_noise
from stepwatch.text import count


@dataclass(frozen=True)
class CalibrateRequest:
    trials: int
    commit: str | None = None
    selection: Selection = field(default_factory=Selection)
    session: SessionOptions = field(default_factory=SessionOptions)


def run_calibration(config: Config, request: CalibrateRequest, progress: Progress) -> Calibration:
    began, budget_s = time.monotonic(), config.settings.budget_s
    repository = open_repository(config)
    if request.commit is None:
        revision = working_tree(repository, config)
    else:
        revision = Revision(repository.resolve(request.commit))
    means = (repository, revision, request.selection, request.session, progress)
    seen = SelfComparisons(config, *means)
    # One more comparison measures the noise, and another shows what `jobs` does.
    jobs = config.settings.jobs or 1  # the default is not put to the test
    most_s = (request.trials + (2 if jobs > 1 else 1)) * budget_s
    progress.say(
        f"This may take {f'{most_s:g} s' if most_s < 120 else f'{most_s / 60:.0f} min'}, builds "
        f"aside ({budget_s:g} s for each trial, and once more for the noise), and then some "
        "seconds to simulate."
    )
    while len(seen.trials) < request.trials and seen.can_go_on:
        trial = seen.run_trial()
        progress.say(
            f"Trial {len(seen.trials)} of {request.trials}: {trial.compared} compared, "
            f"{len(trial.regressed)} regressed, {len(trial.inconclusive)} inconclusive, "
            f"in {trial.elapsed_s:.0f} s"
        )
    if not seen.knows_the_noise:
        progress.say("Measuring the noise")
        seen.top_up()
    sharing = None
    if jobs > 1:
        progress.say("Comparing once more, one pair at a time")
        alone = SelfComparisons(config.overriding(jobs=1), *means)
        alone.run_trial()
        sharing = judge_sharing(jobs, seen, alone)
    progress.stage("Simulating comparisons")
    results, suggestion = analyse(config, seen)
    return Calibration(
        commit=revision.commit,
        subject=repository.subject(revision.commit),
        uncommitted=bool(revision.uncommitted),
        machine=this_machine(list(seen.gpus.values())),
        environment=seen.environment,
        launch_method="fork" if seen.forks else "spawn",
        budget_s=budget_s,
        startup_s=round(seen.startup_s, 2),
        elapsed_s=round(time.monotonic() - began, 1),
        power=POWER,
        results=tuple(results),
        trials=tuple(seen.trials),
        false_alarms=count_false_alarms(seen.trials),
        suggestion=suggestion,
        sharing=sharing,
        notes=(
            *describe_sharing(sharing),
            *_notes(request, results),
            *gpu_warnings(seen.gpus.values()),
        ),
    )


def count_false_alarms(trials: Sequence[Trial]) -> FalseAlarms:
    """The rate and its Clopper-Pearson bound. A trial that compared nothing is no evidence."""
    compared = sum(trial.compared > 0 for trial in trials)
    alarms = sum(bool(trial.regressed) for trial in trials)
    if not compared:
        return FalseAlarms(trials=0, alarms=0, rate=None, upper_bound=None)
    bound = (
        float(betaincinv(alarms + 1, compared - alarms, CONFIDENCE)) if alarms < compared else 1.0
    )
    return FalseAlarms(trials=compared, alarms=alarms, rate=alarms / compared, upper_bound=bound)


def analyse(config: Config, seen: SelfComparisons) -> tuple[list[Sensitivity], Suggestion | None]:
    costs = measured_costs(seen)
    usual_s = {job: cost.usual_s for job, cost in costs.items()}
    pairs = affordable_pairs(costs, usual_s, config.settings.budget_s - seen.startup_s)
    # As many as share the false-alarm rate in a real comparison.
    benchmarks = sum(bool(m.pairs) or not m.problem for m in seen.observations.values())
    noises = {
        name: describe_noise(observed.pairs, observed.criteria, benchmarks)
        for name, observed in seen.observations.items()
        if len(observed.pairs) >= (2 if len(set(observed.pairs)) == 1 else FEWEST_PAIRS_FOR_NOISE)
    }
    cases = {
        name: Case(noise, pairs[seen.observations[name].cell.group])
        for name, noise in noises.items()
        if not seen.observations[name].derived_from
    }
    forecasts = forecast(cases, benchmarks)
    results = []
    for name, observed in seen.observations.items():
        result = _measured(observed, noises.get(name), costs.get(observed.cell.group))
        results.append(_foreseen(result, cases[name], forecasts[name]) if name in cases else result)
    for module, problem in seen.failed_modules.items():
        results.append(_failed(Sensitivity(name=module, state="unknown"), problem, "on import: "))
    return results, suggest(config, seen, costs, cases, forecasts, benchmarks) if costs else None


def _measured(observed: Observed, noise: Noise | None, cost: Cost | None) -> Sensitivity:
    pairs = len(observed.pairs)
    result = Sensitivity(
        name=observed.cell.name,
        state="unknown",
        unit=observed.cell.description.unit,
        derived_from=observed.derived_from,
        pairs=pairs,
        pair_s=cost.pair_s if cost and pairs else None,
    )
    if noise:
        result = replace(
            result,
            state="noisy" if noise.spread else "exact",
            value=noise.level,
            relative=noise.relative,
            noise=_size(noise, noise.spread),
            offset=_size(noise, noise.offset),
        )
    if observed.problem:
        return _failed(result, observed.problem, "only at times: " if pairs else "")
    if noise is None:
        got = f"after {count(pairs, 'pair')}" if pairs else "before it was measured"
        return replace(result, reason=f"the budget ran out {got}")
    if observed.derived_from:
        return replace(result, state="derived", reason=f"it restates {observed.derived_from}")
    if noise.spread and pairs < ROUGH_BELOW_PAIRS:
        return replace(result, reason=f"rough: its noise rests on only {pairs} pairs")
    return result


def _failed(result: Sensitivity, problem: Problem, when: str) -> Sensitivity:
    state = "skipped" if problem.skipped and not result.pairs else "broken"
    return replace(result, state=state, reason=when + problem.reason)


def _foreseen(result: Sensitivity, case: Case, found: Forecast) -> Sensitivity:
    reason = result.reason
    if found.smallest_regression is None and result.state != "broken":
        reason = f"the budget pays for {count(case.pairs, 'pair')}, too few to call any change"
    return replace(
        result,
        reason=reason,
        budget_pairs=case.pairs,
        threshold=_size(case.noise, case.noise.margin),
        detectable=_size(case.noise, found.smallest_regression),
        finest_threshold=_size(case.noise, found.finest_margin),
        simulated_as=found.simulated_as,
    )


def _size(noise: Noise, change: float | None) -> float | None:
    if change is None:
        return None
    return float(f"{math.expm1(change) if noise.relative else change:.6g}")


def _notes(request: CalibrateRequest, results: Sequence[Sensitivity]) -> Iterator[str]:
    if request.selection.narrows:
        yield "These figures hold for this --bench. The whole suite has to share its budget."
    if any(result.state == "unknown" for result in results):
        yield (
            "The budget was too short to learn the noise of every benchmark, so the suggestion is "
            "a first guess. Calibrate again with it."
        )
    if any(result.simulated_as for result in results):
        yield "Benchmarks that are alike share one simulation, that of the noisiest."
