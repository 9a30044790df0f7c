"""One run of a script, in a new interpreter that stops after each step."""

import contextlib
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

import stepwatch
from stepwatch.workloads.script.command import ScriptCommand
from stepwatch.workloads.script.protocol import SHOW_STACK, Ended, Launch, Order, Stepped
from stepwatch.workloads.script.working_copy import WorkingCopy

# It is not imported here, since it lies a layer above and belongs in the other process.
_BOOT = (
    "import sys; sys.path[0] = sys.argv[1]; import stepwatch; del sys.path[0]; "
    "from stepwatch.script_host.main import main; main(int(sys.argv[2]))"
)
_LIVENESS_CHECK_S = 0.25
_SHOWN_BYTES = 3000
_WHAT_A_STEP_IS = (
    "A step ends at a torch or MLX optimizer's step in the script's own process. For any other "
    "script, name the line that it prints after each step, with --step-line or `step_line`."
)


class ScriptError(Exception):
    """The script gives no steps to measure."""


class ScriptTimeout(ScriptError):
    """Unlike other failures, it is not tried again in another way."""


class ScriptRun:
    """It stays in the worker's process group, and so is frozen and killed with the worker."""

    def __init__(
        self,
        command: ScriptCommand,
        folder: str,
        printed: Mapping[str, str],
        step_line: str | None,
    ) -> None:
        self.steps = 0
        self._name = command.target
        self._awaits_lines = bool(printed or step_line)
        with contextlib.ExitStack() as closing:
            # Not the temporary folder, which may be in memory and too small for a checkpoint.
            home = "." if "ASV_ENV_DIR" in os.environ else None
            scratch = tempfile.TemporaryDirectory(dir=home, ignore_cleanup_errors=True)
            self._scratch = Path(closing.enter_context(scratch)).resolve()
            self.copy = copy = WorkingCopy(self._scratch / "project")
            target, *arguments = map(copy.relocate, (command.target, *command.arguments))
            cwd = copy.path / folder
            if not cwd.is_dir() or not (command.is_module or (cwd / target).exists()):
                missing = os.path.normpath(Path(folder, command.target))
                raise ScriptError(
                    f"the commit has no {missing}.{copy.advice_on_links(missing, True)}"
                )
            self._channel, theirs = multiprocessing.Pipe()
            closing.enter_context(self._channel)
            variables = {name: copy.relocate(value) for name, value in command.variables.items()}
            with theirs, (self._scratch / "output").open("ab") as output:
                self.began = time.perf_counter()
                ours = str(Path(stepwatch.__file__).parents[1])
                self._process = subprocess.Popen(
                    [sys.executable, "-u", "-c", _BOOT, ours, str(theirs.fileno())],
                    cwd=cwd,
                    env=os.environ | {"PWD": str(cwd)} | variables,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    pass_fds=[theirs.fileno()],
                )
            closing.callback(self._stop)
            stack = str(self._scratch / "stack")
            launch = Launch(target, command.is_module, tuple(arguments), printed, step_line, stack)
            self._channel.send(launch)
            self._closing = closing.pop_all()

    def begin(self, order: Order) -> None:
        with contextlib.suppress(ConnectionError):  # `wait` reports it
            self._channel.send(order)

    def wait(self, deadline: float, steps: int = 1) -> Stepped | Ended:
        """Raises ScriptError, unless it has stepped, or has ended well after a step."""
        reply = self._receive(deadline)
        if isinstance(reply, Stepped):
            self.steps += steps
        elif reply.error:
            raise self._showing_output(ScriptError(self._failure(reply.error)))
        elif not self.steps:
            said = f"{self._name} ended without a step. {self._why_no_step(reply.had_optimizer)}"
            raise self._showing_output(ScriptError(said))
        return reply

    def close(self) -> None:
        self._closing.close()

    def _receive(self, deadline: float) -> Stepped | Ended:
        # The script's children hold the channel open too, so its end does not always show there.
        while not self._channel.poll(_LIVENESS_CHECK_S):
            if self._process.poll() is not None and not self._channel.poll():
                return self._death()
            if time.monotonic() > deadline:
                raise self._showing_output(ScriptTimeout(self._stuck()))
        try:
            reply: Stepped | Ended = self._channel.recv()
        except (EOFError, ConnectionError):
            return self._death()
        return reply

    def _death(self) -> Ended:
        code = self._process.wait()
        if code == -signal.SIGKILL:
            return Ended(error="it was killed, most likely for running out of memory")
        if code < 0:
            return Ended(error=f"{signal.strsignal(-code)} (signal {-code})")
        return Ended(error=f"exit status {code}" if code else None)

    def _failure(self, error: str) -> str:
        when = f"after step {self.steps}" if self.steps else "before its first step"
        if error.startswith(("EOFError: EOF when reading", "BdbQuit")):
            return (
                f"{self._name} waits for input {when}, and nobody can type any. Give it an "
                "argument that answers the question."
            )
        if error.startswith("exit status"):  # argparse, for one, has printed why
            error += "".join(f" ({line})" for line in self._output().strip().splitlines()[-1:])
        error = self.copy.shorten(error)
        advice = self.copy.advice_on_links(error, started=bool(self.steps))
        return f"{self._name} failed {when}: {error[:220].rstrip('.')}.{advice}"

    def _why_no_step(self, had_optimizer: bool) -> str:
        if had_optimizer:
            return "It made an optimizer and never stepped it. Give it arguments that train."
        if self._awaits_lines:
            return "It has no optimizer, and no line that it printed matches. Check the pattern."
        return _WHAT_A_STEP_IS

    def _stuck(self) -> str:
        self._process.send_signal(SHOW_STACK)
        time.sleep(_LIVENESS_CHECK_S)
        place = ""
        with contextlib.suppress(OSError):
            stack = self.copy.shorten((self._scratch / "stack").read_text())
            if own := re.search(r'File "([^/<].*)", line (\d+) in (.*)', stack):
                place = f", at {own[1]}:{own[2]} in {own[3]}"
        return (
            f"{self._name} ran out of time after {self.steps} steps{place}. Give it less work, or "
            f"more time with --script-timeout or `timeout`. {'' if self.steps else _WHAT_A_STEP_IS}"
        )

    def _output(self) -> str:
        with (self._scratch / "output").open("rb") as output:
            output.seek(max(output.seek(0, os.SEEK_END) - _SHOWN_BYTES, 0))
            return self.copy.shorten(output.read().decode(errors="replace"))

    def _showing_output(self, error: ScriptError) -> ScriptError:
        print(self._output(), flush=True)
        return error

    def _stop(self) -> None:
        """Asked first, so that it ends its DataLoader's workers."""
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            self._channel.send(None)
            self._process.wait(timeout=1)
        self._process.kill()
        self._process.wait()
