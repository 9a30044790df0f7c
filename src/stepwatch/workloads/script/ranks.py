"""A script that is written for torchrun: its command line, and one answer from all its ranks."""

import re
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace

from stepwatch.errors import UserError
from stepwatch.numerics.watching import DRIFT, have_drifted
from stepwatch.workloads.ranks.figures import of_the_job
from stepwatch.workloads.ranks.profiles import profile_of_the_job
from stepwatch.workloads.script.protocol import Ended, Stepped

_SWITCHES = ("--standalone",)
# We choose the rendezvous ourselves, and never restart a rank.
_IGNORED = re.compile(r"--(master-(addr|port)|rdzv-\w+|max-restarts|monitor-interval|role|tee)")
_ONE_MACHINE = {"--nnodes": ("1", "1:1"), "--node-rank": ("0",)}
_LOST_A_PEER = re.compile(r"gloo|NCCL|Connection (closed|reset)|Dist\w+Error")
_TOO_FEW_GPUS = re.compile(r"invalid device ordinal|Duplicate GPU detected")


def take_torchrun_options(words: list[str]) -> int:
    """Removes them from the start of `words`, and returns the number of ranks."""
    count = "1"
    while words and words[0].startswith("--"):
        name, equals, value = words.pop(0).partition("=")
        name = name.replace("_", "-")
        if name == "--module":
            words.insert(0, "-m")
        elif name not in _SWITCHES:
            value = value if equals or not words else words.pop(0)
            if name == "--nproc-per-node":
                count = value
            elif name in _ONE_MACHINE and value not in _ONE_MACHINE[name]:
                raise UserError(f"all ranks run on this machine. Take {name} {value} out.")
            elif name not in _ONE_MACHINE and not _IGNORED.fullmatch(name):
                raise UserError(f"stepwatch starts the ranks itself. Take torchrun's {name} out.")
    if not re.fullmatch(r"[1-9][0-9]{0,5}", count):
        raise UserError(f"--nproc-per-node cannot be {count!r}. Give the number of ranks.")
    return int(count)


def first_to_fail(replies: Mapping[int, Stepped | Ended]) -> tuple[int, str] | None:
    """The rank and the error that made the collectives of the others fail."""
    errors = [(r, e.error) for r, e in sorted(replies.items()) if isinstance(e, Ended) and e.error]
    return min(errors, key=lambda each: lost_a_peer(each[1]), default=None)


def lost_a_peer(error: str) -> bool:
    return bool(_LOST_A_PEER.search(error))


def lacks_a_gpu(error: str) -> bool:
    return bool(_TOO_FEW_GPUS.search(error))


def reply_of_the_job(replies: Mapping[int, Stepped | Ended]) -> Stepped | Ended:
    """One reply from those of all ranks. The job is over as soon as one rank is."""
    if failure := first_to_fail(replies):
        return replies[failure[0]]
    ordered = [reply for _, reply in sorted(replies.items())]
    ended = next((reply for reply in ordered if isinstance(reply, Ended)), None)
    return ended or _step_of_the_job([each for each in ordered if isinstance(each, Stepped)])


def _step_of_the_job(steps: Sequence[Stepped]) -> Stepped:
    """One step from those of all ranks, of which rank 0's comes first."""
    losses = [step.loss for step in steps if step.loss is not None]
    held = [step.held_bytes for step in steps if step.held_bytes is not None]
    of_other_ranks_s = sum(sum(step.processor_s) for step in steps[1:])
    profiles = [step.profile for step in steps if step.profile]
    drift = DRIFT if have_drifted([step.replicated for step in steps]) else None
    return replace(
        steps[0],
        fault=next(filter(None, (step.fault for step in steps)), drift),
        step_s=max(step.step_s for step in steps),
        loss=statistics.fmean(losses) if losses else None,
        peak_bytes=highest([step.peak_bytes for step in steps]),
        held_bytes=sum(held) if held else None,  # the largest would hide a leak on another rank
        counts=of_the_job([dict(step.counts) for step in steps]),
        gpus=tuple(sorted({uuid for step in steps for uuid in step.gpus})),
        processor_s=(steps[0].processor_s[0], steps[0].processor_s[1] + of_other_ranks_s),
        helpers=max(step.helpers for step in steps) + len(steps) - 1,
        profile=profile_of_the_job(profiles) if profiles else None,
    )


def highest(peaks: Sequence[int | None]) -> int | None:
    return None if None in peaks else max(peak or 0 for peak in peaks)
