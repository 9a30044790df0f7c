"""Ways in which a pair that ran well may still have hidden a change."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from stepwatch.measure.jobs import Job
from stepwatch.measure.outcomes import Doubt, Failed, NeedsRoom, NeedsSpawn, Setback
from stepwatch.measure.replies import Finished, Observations, Sampled
from stepwatch.measure.setup_caches import FilledCache
from stepwatch.measure.shared_files import SharedFiles
from stepwatch.measure.side import BASE, HEAD, Problem, Side
from stepwatch.measure.worker.observer import MANY_MODULES
from stepwatch.text import some_of

_FEWEST_DRAINED, _DRAINED_SHARE = 3, 0.05  # items, and of the steps that drained them


@dataclass
class Evidence:
    """What the workers of one pair were seen to do."""

    finished: dict[Side, Finished] = field(default_factory=dict)
    caches: dict[Side, FilledCache] = field(default_factory=dict)
    samples: dict[str, Sequence[Sampled]] = field(default_factory=dict)


def hidden_by_fork(job: Job, evidence: Evidence) -> NeedsSpawn | None:
    observed = [reply.observed for reply in evidence.finished.values()]
    if late := [name for each in observed for name in each.late_settings]:
        return NeedsSpawn.for_setting(late[0])
    if len(observed) < 2:
        return None
    fewer, more = sorted(observed, key=lambda each: each.preloaded)
    if more.preloaded - fewer.preloaded >= MANY_MODULES:
        extra = [name for name in more.imports if name not in fewer.imports]
        return NeedsSpawn(f"only one side imports {extra[0] if extra else 'some libraries'}")
    late_import = fewer.late_import or more.late_import
    if late_import and job.cell.description.kind == "value" and _values_differ(evidence.samples):
        return NeedsSpawn(f"it imports {late_import} while it is measured")  # and may time that
    return None


def different_devices(job: Job, evidence: Evidence) -> Setback | Doubt | None:
    devices = {side.label: reply.device for side, reply in evidence.finished.items()}
    if len(set(devices.values())) < 2:
        return None
    said = f"base ran on {devices[BASE]}, and head on {devices[HEAD]}"
    if not job.strategy.one_at_a_time:
        return NeedsRoom(f"together, {said}")  # one may have found the card taken
    return Failed(HEAD, Problem(said)) if job.cell.description.kind == "workload" else Doubt(said)


def shared_between(job: Job, evidence: Evidence, files: SharedFiles) -> Setback | Doubt | None:
    if len(evidence.finished) < 2:
        return None
    observed = {side: reply.observed for side, reply in evidence.finished.items()}
    if said := files.unmeasured_package(observed):
        return Doubt(f"{said}. Uninstall that copy, or install the package in `install_command`")
    caches = list(evidence.caches.values())
    read = files.read_by_both(observed)
    if len(caches) == 2:
        read += files.read_by_both({side: c.observed for side, c in evidence.caches.items()})
        # What both caches wrote is either the same for both, or has been written again in time.
        read = [path for path in read if not all(path in c.elsewhere for c in caches)]
    if not read:
        return None
    names = some_of([files.label(path) for path in dict.fromkeys(read)])
    if not job.strategy.one_at_a_time and _both_write(read, observed, files):
        return NeedsRoom(f"both write {names}")
    return Doubt(
        f"both sides read the same {names}, which could hide a change. Give each its own, or "
        'list it under "shared" if the commit cannot affect it'
    )


def living_on_its_queue(evidence: Evidence, unpaired: slice | None) -> Doubt | None:
    """A loader that falls behind costs nothing until its queue is empty, which may take long."""
    if unpaired is None or len(evidence.samples) < 2:
        return None
    runs = [evidence.samples[side][unpaired.start - 1 : unpaired.stop] for side in (BASE, HEAD)]
    if min(map(len, runs)) < 2 or runs[1][-1].has_ended:
        return None
    base, head = (run[0].queued - run[-1].queued for run in runs)
    steps = len(runs[1]) - 1
    if head - 2 * max(base, 0) < max(_FEWEST_DRAINED, _DRAINED_SHARE * steps):
        return None
    return Doubt(
        f"in {steps} steps head used up {head} of the items that it had queued, so its data loader "
        "is falling behind. A larger --budget would show by how much"
    )


def _values_differ(samples: Mapping[str, Sequence[Sampled]]) -> bool:
    return samples[BASE][0].readings != samples[HEAD][0].readings


def _both_write(
    paths: Sequence[Path], observed: Mapping[Side, Observations], files: SharedFiles
) -> bool:
    return bool(set(paths).intersection(*map(files.written, observed.values())))
