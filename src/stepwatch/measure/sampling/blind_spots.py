"""Ways in which a pair that ran well may still have hidden a change."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from stepwatch.measure.processes.replies import Finished, Sampled
from stepwatch.measure.sampling.jobs import Job
from stepwatch.measure.sampling.outcomes import Failed, NeedsRoom, NeedsSpawn, Unfinished
from stepwatch.measure.sampling.setup_caches import FilledCache
from stepwatch.measure.shared_files import SharedFiles
from stepwatch.measure.side import BASE, HEAD, Problem, Side
from stepwatch.measure.worker.observer import MANY_MODULES
from stepwatch.text import some_of

_FEWEST_DRAINED, _DRAINED_SHARE = 3, 0.05  # items, and of the steps that drained them


@dataclass
class Seen:
    """What the workers of one pair were seen to do."""

    finished: dict[Side, Finished] = field(default_factory=dict)
    caches: dict[Side, FilledCache] = field(default_factory=dict)
    samples: dict[str, Sequence[Sampled]] = field(default_factory=dict)


def find(
    job: Job, seen: Seen, files: SharedFiles, forked: bool, unpaired: slice | None
) -> Unfinished | str | None:
    """A better way to run the job or, where there is none, why it cannot pass."""
    return (
        (_hidden_by_fork(job, seen) if forked else None)
        or _different_devices(job, seen)
        or _shared_between(job, seen, files)
        or draining_queue(seen, unpaired)
    )


def _hidden_by_fork(job: Job, seen: Seen) -> NeedsSpawn | None:
    observed = [reply.observed for reply in seen.finished.values()]
    if late := [name for each in observed for name in each.late_settings]:
        return NeedsSpawn.for_setting(late[0])
    if len(observed) < 2:
        return None
    fewer, more = sorted(observed, key=lambda each: each.preloaded)
    if more.preloaded - fewer.preloaded >= MANY_MODULES:
        extra = [name for name in more.imports if name not in fewer.imports]
        return NeedsSpawn(f"only one side imports {extra[0] if extra else 'some libraries'}")
    late_import = fewer.late_import or more.late_import
    values_differ = seen.samples[BASE][0].readings != seen.samples[HEAD][0].readings
    if late_import and job.cell.description.kind == "value" and values_differ:
        return NeedsSpawn(f"it imports {late_import} while it is measured")  # and may time that
    return None


def _different_devices(job: Job, seen: Seen) -> Unfinished | str | None:
    devices = {side.label: reply.device for side, reply in seen.finished.items()}
    if len(set(devices.values())) < 2:
        return None
    said = f"base ran on {devices[BASE]}, and head on {devices[HEAD]}"
    if not job.strategy.one_at_a_time:
        return NeedsRoom(f"together, {said}")  # one may have found the card taken
    return Failed(HEAD, Problem(said)) if job.cell.description.kind == "workload" else said


def _shared_between(job: Job, seen: Seen, files: SharedFiles) -> Unfinished | str | None:
    if len(seen.finished) < 2:
        return None
    observed = {side: reply.observed for side, reply in seen.finished.items()}
    if said := files.unmeasured_package(observed):
        return f"{said}. Uninstall that copy, or install the package in `install_command`"
    caches = list(seen.caches.values())
    read = files.read_by_both(observed)
    if len(caches) == 2:
        read += files.read_by_both({side: c.observed for side, c in seen.caches.items()})
        # What both caches wrote is either the same for both, or has been written again in time.
        read = [path for path in read if not all(path in c.elsewhere for c in caches)]
    if not read:
        return None
    names = some_of([files.label(path) for path in dict.fromkeys(read)])
    written_by_both = set(read).intersection(*map(files.written, observed.values()))
    if written_by_both and not job.strategy.one_at_a_time:
        return NeedsRoom(f"both write {names}")
    return (
        f"both sides read the same {names}, which could hide a change. Give each its own, or "
        'list it under "shared" if the commit cannot affect it'
    )


def draining_queue(seen: Seen, unpaired: slice | None) -> str | None:
    """A loader that falls behind costs nothing until its queue is empty, which may take long."""
    if unpaired is None or len(seen.samples) < 2:
        return None
    runs = [seen.samples[side][unpaired.start - 1 : unpaired.stop] for side in (BASE, HEAD)]
    if min(map(len, runs)) < 2 or runs[1][-1].has_ended:
        return None
    base, head = (run[0].queued - run[-1].queued for run in runs)
    steps = len(runs[1]) - 1
    if head - 2 * max(base, 0) < max(_FEWEST_DRAINED, _DRAINED_SHARE * steps):
        return None
    return (
        f"in {steps} steps head used up {head} of the items that it had queued, so its data loader "
        "is falling behind. A larger --budget would show by how much"
    )
