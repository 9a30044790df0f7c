"""The two ways into a script's process: becoming the script, and the start-up hook."""

import atexit
import faulthandler
import functools
import json
import os
import runpy
import sys
import threading
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

from stepwatch.backends.patches import for_good
from stepwatch.guard import inside
from stepwatch.guard.import_hook import after_import
from stepwatch.measure.worker import entropy
from stepwatch.numerics.seeding import seed_libraries
from stepwatch.script_host import mlx_steps, torch_steps
from stepwatch.script_host.ending import Stopped
from stepwatch.script_host.launching import LaunchedJob, LauncherLink
from stepwatch.script_host.printing import hear_lines
from stepwatch.script_host.stepper import CallIn, Stepper
from stepwatch.workloads.ranks.peer import end_with_parent
from stepwatch.workloads.ranks.rendezvous import serve_store
from stepwatch.workloads.script.protocol import HOOK_VARIABLE, SHOW_STACK, Launch, StartsItsRanks
from stepwatch.workloads.script.surroundings import make_links

_stores: list[object] = []  # one serves for as long as it is kept


def main(descriptor: int) -> None:
    """Runs the script as `python SCRIPT` or `python -m MODULE` would, or else its launcher."""
    inside.start()
    os.set_inheritable(descriptor, False)
    channel: Connection = Connection(descriptor)
    launch: Launch = channel.recv()
    make_links(launch.links)
    if launch.is_program:
        LaunchedJob(channel, launch).run()
    if launch.probes is not None:
        _become_a_rank(launch.probes, launch.store_listener)
    stepper = _attach(launch, channel)
    if launch.world_size == 1:
        after_import("torch", lambda torch: _end_before_spawning(torch, stepper))
    stepper.script_ended(_run(launch))


@functools.cache  # `site` reads a virtual environment's .pth files twice
def start_up_hook() -> None:
    """Attach to an interpreter under a launcher. One that takes no step runs as it always does."""
    hook = json.loads(os.environ[HOOK_VARIABLE])
    try:
        line = LauncherLink(hook["port"], hook["key"])
    except (EOFError, OSError):  # the run is over
        os._exit(1)
    stepper = _attach(Launch(**hook["launch"]), line.call_in)

    def note_error(kind: object, error: BaseException, trace: object) -> None:
        _print_traceback(error)
        stepper.error = _summary(error)

    def note_exit(code: Any = None, /) -> NoReturn:
        """A shell may swallow the status, as in `python train.py | tee log`."""
        stepper.error = _why_exited(code)
        raise SystemExit(code)

    sys.excepthook, sys.exit = note_error, note_exit
    atexit.register(lambda: stepper.report_ending(otherwise=line.leave))


def _attach(launch: Launch, channel: Connection | CallIn) -> Stepper:
    faulthandler.register(SHOW_STACK, Path(launch.stack_file).open("a"), all_threads=False)  # noqa: SIM115
    entropy.age_allocator()
    entropy.shuffle_heap()
    entropy.reseed()
    if launch.is_seeded:
        seed_libraries()
    stepper = Stepper(channel, launch)
    after_import("torch", lambda torch: torch_steps.hook(torch, stepper))
    after_import("mlx.core", lambda core: mlx_steps.hook_transforms(core, stepper))
    after_import("mlx.optimizers", lambda module: mlx_steps.hook_optimizers(module, stepper))
    if launch.printed or launch.step_line is not None:
        hear_lines(stepper.line_printed)
    return stepper


def _end_before_spawning(torch: Any, stepper: Stepper) -> None:
    pid = os.getpid()

    def end(*_: object) -> None:
        if os.getpid() == pid and not (stepper.has_optimizer or stepper.has_stepped):
            stepper.script_ended(StartsItsRanks.__name__)

    for module in (torch.multiprocessing, sys.modules["torch.multiprocessing.spawn"]):
        for_good.before(module, "start_processes", end)


def _become_a_rank(probes: int, store_listener: int | None) -> None:
    os.set_inheritable(probes, False)
    end_with_parent(Connection(probes))
    if store_listener is not None:
        os.set_inheritable(store_listener, False)
        port = int(os.environ["MASTER_PORT"])
        after_import("torch", lambda _: _stores.append(serve_store(store_listener, port)))


def _run(launch: Launch) -> str | None:
    """Why it failed, if it did."""
    try:
        if not (why := _run_main_module(launch)):
            threading._shutdown()  # type: ignore[attr-defined]  # Python too waits for its threads
        return why
    except Stopped:
        return None
    except BaseException as error:
        _print_traceback(error)
        return _summary(error)


def _run_main_module(launch: Launch) -> str | None:
    sys.argv = [launch.target, *launch.arguments]
    try:
        if launch.is_module:
            sys.path.insert(0, str(Path.cwd()))
            runpy.run_module(launch.target, run_name="__main__", alter_sys=True)
        else:
            script = Path(launch.target).resolve()
            sys.path.insert(0, str(script.parent))
            runpy.run_path(str(script), run_name="__main__")
    except Stopped:
        raise
    except SystemExit as stop:
        return _why_exited(stop.code)
    return None


def _why_exited(code: object) -> str | None:
    if code in (None, 0):
        return None
    return f"exit status {code}" if isinstance(code, int) else str(code)


def _print_traceback(error: BaseException) -> None:
    """Print past the stream that we listen to, where a line might pass for a step."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not _is_ours(frame.filename)]
    print("".join(report.format()), file=sys.__stderr__)


def _summary(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")


def _is_ours(filename: str) -> bool:
    return filename.startswith(("<frozen", str(Path(__file__).parents[1]) + os.sep))
