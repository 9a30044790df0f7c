"""One command at a time on each device, across the repositories and users of a machine."""

import contextlib
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import filelock

from stepwatch.backends import BACKENDS
from stepwatch.backends.gpus import Gpu, installed_gpus, visible_gpus
from stepwatch.errors import UserError
from stepwatch.process import with_variables

CPU = "cpu"  # and Apple's GPU, which shares its memory and its cooling
HELD = "STEPWATCH_HELD_LOCKS"  # the holder's process, then the devices
_ROCM_DRIVER = Path("/dev/kfd")


def gpus_for(backends: Sequence[str], variables: Mapping[str, str]) -> tuple[Gpu, ...]:
    """The visible cards that these backends would use. No `backends` means any."""
    return visible_gpus(variables) if "cuda" in (backends or BACKENDS) else ()


def accelerators(backends: Sequence[str], variables: Mapping[str, str]) -> set[str]:
    wanted = set(backends or BACKENDS)
    if sys.platform == "darwin":
        return {CPU} if wanted & {"mps", "mlx"} else set()
    if "cuda" in wanted and not installed_gpus() and _ROCM_DRIVER.exists():
        names = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
        listed = next((variables[name] for name in names if name in variables), "0")
        return {f"rocm-{index}" for index in re.findall(r"[\w-]+", listed)}
    return {gpu.uuid for gpu in gpus_for(backends, variables)}


def job_devices(backends: Sequence[str], variables: Mapping[str, str]) -> set[str]:
    """The devices that a runner's job locks. Its machine is there to measure, so the CPU too."""
    return accelerators(backends, variables) | (set() if set(backends) == {"cuda"} else {CPU})


@contextlib.contextmanager
def holding(names: set[str], say: Callable[[str], None]) -> Iterator[None]:
    """Lock these devices. The kernel holds the locks, so they end with a process that is killed.

    A command that the holder starts inherits them through `HELD`, or it would wait for ever.
    """
    holder, *inherited = os.environ.get(HELD, "").split(" ")
    own = names - set(inherited if holder != str(os.getpid()) else ())
    with contextlib.ExitStack() as held:
        for name in sorted(own):  # so that two never each hold what the other waits for
            held.enter_context(_locked(name, say))
        if own:
            said = " ".join([str(os.getpid()), *sorted({*names, *inherited})])
            held.enter_context(with_variables({HELD: said}))
        yield


def _locked(name: str, say: Callable[[str], None]) -> contextlib.AbstractContextManager[object]:
    # Not TMPDIR, which differs from one user or runner to the next.
    folder = Path(os.environ.get("STEPWATCH_LOCK_DIR") or "/tmp/stepwatch-locks")
    try:
        with contextlib.suppress(FileExistsError):
            folder.mkdir(parents=True)
            folder.chmod(0o777)
        lock = filelock.FileLock(folder / f"{name.replace('/', '-')}.lock", mode=0o666)
        try:
            return lock.acquire(blocking=False)
        except filelock.Timeout:
            say(f"Waiting for another stepwatch command that is measuring on {name}")
            return lock.acquire(poll_interval=0.2)
    except OSError as error:
        raise UserError(
            f"cannot lock the device in {folder}: {error.strerror}. Set STEPWATCH_LOCK_DIR to a "
            "folder that everyone who measures on this machine may write to."
        ) from None
