"""The figures of a job, from those of its ranks."""

import statistics
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from stepwatch.backends import Unknown
from stepwatch.workloads.base import Metric, Sample
from stepwatch.workloads.sites import Counted, CountSite, frames_of

if TYPE_CHECKING:
    from stepwatch.counting import Collective

COLLECTIVE_METRICS = (
    Metric("collective_calls", "calls", threshold=0, deterministic=True),
    Metric("collective_bytes", "bytes", threshold=0, deterministic=True),
)
COLLECTIVE_NAMES = frozenset(metric.name for metric in COLLECTIVE_METRICS)
ON_ONE_RANK = Unknown("it runs on one rank")


def collective_figures(seen: Sequence["Collective"]) -> Sample:
    sites = [CountSite(f"collective: {each.name}", frames_of(each.stack)) for each in seen]
    total_bytes = sum(each.size_bytes for each in seen)
    return {
        "collective_calls": Counted.of(sites),
        "collective_bytes": Counted.of(sites, total_bytes),
    }


def of_the_job(samples: Sequence[Sample], parts: Sequence[str] = ()) -> Sample:
    """The largest of each figure, but the mean loss, and the `parts` of the slowest rank's step."""
    if len(samples) == 1:
        return samples[0]
    job: Sample = {}
    for name in dict.fromkeys(name for sample in samples for name in sample):
        values: list[Any] = [sample[name] for sample in samples if name in sample]
        if known := [value for value in values if not isinstance(value, Unknown)]:
            job[name] = statistics.fmean(known) if name.endswith("loss") else max(known)
        else:
            job[name] = values[0]
    slowest = next((each for each in samples if each.get("step_time") == job.get("step_time")), {})
    return job | {name: slowest[name] for name in parts if name in slowest}
