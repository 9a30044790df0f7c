"""One job at a time on each device, across the repositories and users of a machine."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import filelock

from stepwatch.errors import UserError


def devices(backends: Sequence[str]) -> list[str]:
    """Sorted, so that two jobs never each hold what the other waits for."""
    visible = re.findall(r"[\w-]+", os.environ.get("CUDA_VISIBLE_DEVICES", "0"))
    gpus = [f"cuda-{name}" for name in visible]
    # Apple's GPU shares its memory and its cooling with the CPU.
    found = {
        d for name in backends or ("cpu", "cuda") for d in (gpus if name == "cuda" else ["cpu"])
    }
    return sorted(found)


@contextlib.contextmanager
def holding(names: Sequence[str]) -> Iterator[None]:
    """The kernel holds the locks, so they end with a job that is killed."""
    # Not TMPDIR, which differs from one user or runner to the next.
    folder = Path(os.environ.get("STEPWATCH_LOCK_DIR") or "/tmp/stepwatch-locks")
    with contextlib.ExitStack() as held:
        try:
            with contextlib.suppress(FileExistsError):
                folder.mkdir(parents=True)
                folder.chmod(0o777)
            for name in names:
                lock = filelock.FileLock(folder / f"{name}.lock", mode=0o666)
                try:
                    held.enter_context(lock.acquire(blocking=False))
                except filelock.Timeout:
                    print(f"Waiting for another job that is measuring on {name}", flush=True)
                    held.enter_context(lock.acquire(poll_interval=1))
        except OSError as error:
            raise UserError(
                f"cannot lock the device in {folder}: {error.strerror}. Set STEPWATCH_LOCK_DIR to "
                "a folder that every runner on this machine may write to."
            ) from None
        yield
