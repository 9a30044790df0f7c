"""Whether pairs may run at once on this machine."""

import statistics
from collections.abc import Iterator

from stepwatch.calibrate.trials import Observed, SelfComparisons
from stepwatch.measure.sampling.lanes import own_cores
from stepwatch.results.calibration import Sharing
from stepwatch.stats.power.simulation import FEWEST_PAIRS_FOR_NOISE, describe_noise
from stepwatch.text import count, some_of

_MOST_NOISE_RATIO = 2.0  # it then takes four times the pairs


def judge_sharing(asked: int, together: SelfComparisons, alone: SelfComparisons) -> Sharing:
    jobs = min(asked, max(len(own_cores()), 1))
    (reference,) = alone.trials
    called = (name for t in together.trials for name in (*t.regressed, *t.improved, *t.broken))
    wrong = sorted(set(called) - {*reference.regressed, *reference.improved, *reference.broken})
    shared = {
        name: observed
        for name, observed in together.observations.items()
        if observed.pairs and observed.cell.group not in together.run_alone
    }
    spreads = [(_spread(o), _spread(alone.observations.get(name))) for name, o in shared.items()]
    ratios = [first / second for first, second in spreads if first and second]
    noise_ratio = round(statistics.median(ratios), 2) if ratios else None
    problem = None
    if jobs < 2:
        problem = "that takes Linux, and two cores or more"
    elif len({observed.cell.group for observed in shared.values()}) < 2:
        problem = "fewer than two benchmarks can run beside another"
    elif wrong:
        problem = f"equal code was called changed or broken in {some_of(wrong)}"
    elif noise_ratio and noise_ratio > _MOST_NOISE_RATIO:
        problem = f"the benchmarks disturb each other, and are {noise_ratio:.1f} times as noisy"
    return Sharing(
        jobs=jobs,
        safe=problem is None,
        reason=problem or f"no verdict was wrong in {count(len(together.trials), 'trial')}",
        noise_ratio=noise_ratio,
        alone_s=reference.elapsed_s,
        together_s=round(statistics.median(trial.elapsed_s for trial in together.trials), 1),
        run_alone=together.run_alone,
    )


def describe_sharing(sharing: Sharing | None) -> Iterator[str]:
    if sharing is None:
        return
    if sharing.safe:
        yield (
            f"--jobs {sharing.jobs} looks safe here: {sharing.reason}. A comparison took "
            f"{sharing.together_s:.0f} s with it, and {sharing.alone_s:.0f} s without."
        )
    else:
        yield f"Do not use --jobs here: {sharing.reason}."
    for why in dict.fromkeys(sharing.run_alone.values()):
        names = [name for name, own in sharing.run_alone.items() if own == why]
        yield f"Always run alone, because {why}: {some_of(names)}."


def _spread(observed: Observed | None) -> float:
    if observed is None or len(observed.pairs) < FEWEST_PAIRS_FOR_NOISE:
        return 0.0
    return describe_noise(observed.pairs, observed.criteria, 1).spread
