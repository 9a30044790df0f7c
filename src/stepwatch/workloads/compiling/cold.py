"""An empty cache for a compilation that is timed. Later processes get what it has built."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from stepwatch.backends.patches import Patches
from stepwatch.process import with_variables
from stepwatch.workloads.compiling.tuning import GRAPH_CACHES, adopt_tuning

_INDUCTOR, _TRITON = "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"


class ColdCache:
    def __init__(self) -> None:
        from torch._inductor import cpu_vec_isa
        from torch._inductor.runtime.runtime_utils import cache_dir  # type: ignore[attr-defined]

        self._kept = Path(cache_dir())
        _remove_abandoned(self._kept)
        self._fresh = Path(tempfile.mkdtemp(prefix=f"cold-{os.getpid()}-", dir=self._kept))
        self._in_force = Patches()
        fresh = {_INDUCTOR: str(self._fresh), _TRITON: str(self._fresh / "triton")}
        self._in_force.enter_context(with_variables(fresh))
        _clear_caches()
        self._in_force.wrap(cpu_vec_isa.VecISA, "check_build", self._in_the_kept_cache)

    def merge_back(self, finished: bool = True) -> None:
        """Adds what was compiled to the usual cache, and goes back to that one if `finished`."""
        if finished:
            self._in_force.close()
        outdated = adopt_tuning(self._kept, self._fresh)
        adopt_tuning(self._fresh, self._kept)
        # Triton's files name their own folder. A cached graph brings them along by itself.
        left_out = {"locks", "triton", *(GRAPH_CACHES if outdated else ())}
        for path in self._fresh.rglob("*"):
            place = path.relative_to(self._fresh)
            if path.is_file() and place.parts[0] not in left_out:
                (self._kept / place).parent.mkdir(parents=True, exist_ok=True)
                with contextlib.suppress(OSError):  # it is there already, or links are refused
                    (self._kept / place).hardlink_to(path)

    def close(self) -> None:
        self._in_force.close()
        _clear_caches()
        shutil.rmtree(self._fresh, ignore_errors=True)

    def _in_the_kept_cache(self, probe: Any, *arguments: Any) -> Any:
        with with_variables({_INDUCTOR: str(self._kept)}):
            return probe(*arguments)


def _clear_caches() -> None:
    from torch._inductor import utils

    (getattr(utils, "clear_caches", None) or utils.clear_inductor_caches)()  # before torch 2.8


def _remove_abandoned(cache: Path) -> None:
    """Removes the cold caches of processes that were killed, as a script always is."""
    for folder in cache.glob("cold-[0-9]*-*"):
        if not _is_alive(int(folder.name.split("-")[1])):
            shutil.rmtree(folder, ignore_errors=True)


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
