"""One run of a script, in a new process for each rank, which stops after each step."""

import contextlib
import itertools
import os
import re
import tempfile
import time
from collections.abc import Mapping
from dataclasses import replace
from multiprocessing.connection import wait
from pathlib import Path

from stepwatch.backends import Absent
from stepwatch.numerics.records import TracePlan
from stepwatch.workloads.ranks import stalls
from stepwatch.workloads.ranks.launch import may_fork as is_single_threaded
from stepwatch.workloads.ranks.rendezvous import Rendezvous, require_cores
from stepwatch.workloads.script.command import ScriptCommand
from stepwatch.workloads.script.errors import ScriptError, ScriptTimeout
from stepwatch.workloads.script.host import Host
from stepwatch.workloads.script.launchers import (
    MeasuredEnvironment,
    another_python_under,
    find_program,
    hook_launchers,
    refuse_another_python,
)
from stepwatch.workloads.script.output import ScriptOutput
from stepwatch.workloads.script.protocol import GRACE_S, SHOW_STACK, Ended, Launch, Order, Stepped
from stepwatch.workloads.script.ranks import (
    first_to_fail,
    lacks_a_gpu,
    lost_a_peer,
    reply_of_the_job,
)
from stepwatch.workloads.script.working_copy import WorkingCopy, fresh_view

_LIVENESS_CHECK_S, _LAST_WORDS_S = 0.25, 2.0
WHAT_A_STEP_IS = (
    "A step ends at a torch or MLX optimizer's step in the script's own process. For any other "
    "script, name the line that it prints after each step, with --step-line or `step_line`."
)


class ScriptRun:
    """It stays in the worker's process group, and so is frozen and killed with the worker."""

    def __init__(
        self,
        command: ScriptCommand,
        folder: str,
        printed: Mapping[str, str],
        step_line: str | None,
        compile_window: tuple[int, int] = (0, 0),
        compiles_cold: bool = False,
        may_fork: bool = False,
        follows_peak: bool = True,
        is_seeded: bool = False,
        trace: TracePlan | None = None,
    ) -> None:
        self.steps = 0
        self._suspended_s = self._next_look = 0.0
        self._name = command.name
        self._has_step_line, self._has_figures = step_line is not None, bool(printed)
        self.is_overheard = False  # its steps are known only from the lines at its descriptor
        self._awaited_lines = 1  # or 0, once a Python has said that it hears them itself
        self._own_figures: set[str] = set()  # those that it has told us of
        self._stranger: str | None = None  # a Python under its launcher that has no hook
        with contextlib.ExitStack() as closing:
            # Not the temporary folder, which may be in memory and too small for a checkpoint.
            home = "." if "ASV_ENV_DIR" in os.environ else None
            scratch = tempfile.TemporaryDirectory(dir=home, ignore_cleanup_errors=True)
            self._scratch = Path(closing.enter_context(scratch)).resolve()
            view = closing.enter_context(fresh_view(self._scratch / "view"))
            self.copy = copy = WorkingCopy(self._scratch, folder, bool(view))
            refuse_another_python(command, copy.typed_in)
            target, *arguments = map(copy.relocate, (command.target, *command.arguments))
            cwd = copy.cwd
            variables = {name: copy.relocate(value) for name, value in command.variables.items()}
            program = None if command.is_python else find_program(target, cwd, copy.typed_in)
            if program and command.world_size > 1:
                raise ScriptError(
                    f"{program.name} has to start its own ranks. Take out `world_size` or torchrun."
                )
            if program:
                hook_launchers(program, bool(view))
                target = str(program)
            if not cwd.is_dir() or not (command.is_module or program or (cwd / target).exists()):
                missing = os.path.normpath(Path(folder, command.target))
                raise ScriptError(
                    f"the commit has no {missing}.{copy.advice_on_links(missing, True)}"
                )
            environment = MeasuredEnvironment.current()
            launch = Launch(
                target,
                command.is_module,
                tuple(arguments),
                printed,
                step_line,
                str(self._scratch / "stack"),
                compile_window,
                compiles_cold,
                command.world_size,
                # A library reads its variables as it is imported.
                may_fork and command.world_size == 1 and not variables and is_single_threaded(),
                follows_peak,
                is_seeded,
                trace,
                bool(program),
                copy.links(environment),
            )
            variables = environment.variables | variables | view
            if is_seeded:  # for the order of its sets
                variables.setdefault("PYTHONHASHSEED", os.environ.get("PYTHONHASHSEED", "0"))
            # Of several ranks, only the first one's lines count, which the descriptor cannot tell.
            heard = (printed, step_line) if command.world_size == 1 else ({}, None)
            output = ScriptOutput(*heard, is_live=bool(program and step_line))
            self._printed = closing.enter_context(contextlib.closing(output))
            self._is_launched = bool(program)
            self._hosts: list[Host] = []
            closing.callback(self._stop)
            self.began = time.perf_counter()
            self._start(launch, cwd, {"PWD": str(cwd)} | variables)
            self._closing = closing.pop_all()

    def begin(self, order: Order) -> None:
        if self.is_overheard:  # it may have been frozen in the step that it is in
            self._printed.read()
            self._printed.step_ends_s.clear()
            self._awaited_lines = order.steps + 1
        for host in self._hosts:
            if not host.is_running:
                host.send(order)

    def wait(self, deadline: float, steps: int = 1) -> Stepped | Ended:
        """Raises ScriptError, unless it has stepped, or has ended well."""
        replies = self._receive(deadline)
        reply = self._with_all_output(reply_of_the_job(replies))
        if self._stranger and (self.is_overheard or isinstance(reply, Ended)) and not self.steps:
            raise ScriptError(
                f"{self._name} starts {self._stranger}, which does not hold the commit. Name that "
                "Python with --python, or have it start `python`."
            )
        if isinstance(reply, Stepped):
            self.steps += steps
            if reply.fault:
                raise self._showing_output(ScriptError(self._failure(reply.fault)))
        elif failure := first_to_fail(replies):
            rank, error = failure
            self.steps += reply.steps
            if len(self._hosts) > 1 and lacks_a_gpu(error):
                raise Absent(f"{len(self._hosts)} ranks need a GPU each, and rank {rank} has none")
            who = f"rank {rank} of " if len(self._hosts) > 1 else ""
            raise self._showing_output(ScriptError(who + self._failure(error)))
        elif not self.steps and (why := self._why_a_step_is_missing(reply)):
            said = f"{self._name} ended without a step. {why}"
            raise self._showing_output(ScriptError(said))
        return reply

    def output(self) -> str:
        """The end of what it has printed."""
        return self.copy.shorten(self._printed.text())

    def close(self) -> None:
        self._closing.close()

    def _start(self, launch: Launch, cwd: Path, variables: Mapping[str, str]) -> None:
        output = self._printed.sink
        if launch.world_size == 1:
            self._hosts.append(Host(launch, cwd, {**os.environ, **variables}, output))
            return
        require_cores(launch.world_size)
        # Only rank 0's lines count, since most scripts print on that one alone.
        silent = replace(launch, printed={}, step_line=None if launch.step_line is None else "(?!)")
        with contextlib.closing(Rendezvous(launch.world_size)) as meeting:
            for rank in range(launch.world_size):
                own = silent if rank else replace(launch, store_listener=meeting.listener())
                placed = {**os.environ, **meeting.variables(rank, variables)}
                self._hosts.append(Host(own, cwd, placed, output))

    def _receive(self, deadline: float) -> dict[int, Stepped | Ended]:
        """By rank. Where a printed line ends the step, the other ranks just run on."""
        replies: dict[int, Stepped | Ended] = {}
        failed_at: float | None = None
        while True:
            running = {rank: host for rank, host in enumerate(self._hosts) if host.is_running}
            before = time.monotonic()
            wait([self._printed.source, *(h.channel for h in running.values())], _LIVENESS_CHECK_S)
            # A wait that took much longer than it may was suspended, and so was the script.
            self._suspended_s += max(time.monotonic() - before - 4 * _LIVENESS_CHECK_S, 0)
            self._printed.read()
            replies |= {rank: reply for rank, host in running.items() if (reply := host.reply())}
            first, failure = replies.get(0), first_to_fail(replies)
            if isinstance(first, Ended):
                self._printed.read()
            if self._is_launched and not self.steps:
                self._look_for_strangers()
            has_lines = 0 < self._awaited_lines <= len(self._printed.step_ends_s)
            if has_lines and not failure and not isinstance(first, Stepped):
                self._hosts[0].put_back(first)
                return {0: self._overheard_steps()}
            if not any(host.is_running for host in self._hosts):
                return replies
            if failure:  # the rank that caused it may not have been heard yet
                failed_at = failed_at or time.monotonic()
                if not lost_a_peer(failure[1]) or time.monotonic() > failed_at + _LAST_WORDS_S:
                    return replies
            elif isinstance(first, Stepped) and not first.by_optimizer:
                return {0: first}
            elif time.monotonic() > deadline + self._suspended_s:
                raise self._showing_output(ScriptTimeout(self._stuck()))

    def _look_for_strangers(self) -> None:
        if not self._stranger and time.monotonic() > self._next_look:
            self._next_look = time.monotonic() + _LIVENESS_CHECK_S / 2
            self._stranger = another_python_under(os.getpid())

    def _overheard_steps(self) -> Stepped:
        self.is_overheard = True
        ends_s = self._printed.step_ends_s[: self._awaited_lines]
        laps_s = [b - a for a, b in itertools.pairwise(ends_s)] or [ends_s[0] - self.began]
        step_s, laps = sum(laps_s) / len(laps_s), [(lap_s, 0.0) for lap_s in laps_s]
        return Stepped(step_s, False, {}, None, 0, None, "cpu", laps_s=laps, helpers=1)

    def _with_all_output(self, reply: Stepped | Ended) -> Stepped | Ended:
        """With the figures that have reached the descriptor without passing through Python."""
        self._own_figures.update(reply.figures)
        heard = self._printed.take_figures()
        figures = {name: text for name, text in heard.items() if name not in self._own_figures}
        if not self.is_overheard:
            self._awaited_lines = 0
            self._printed.step_ends_s.clear()
        elif isinstance(reply, Ended):
            reply = Ended(error=reply.error)  # its times are those of the whole run
        return replace(reply, figures={**figures, **reply.figures})

    def _failure(self, error: str) -> str:
        when = f"after step {self.steps}" if self.steps else "before its first step"
        if error.startswith(("EOFError: EOF when reading", "BdbQuit")):
            return (
                f"{self._name} waits for input {when}, and nobody can type any. Give it an "
                "argument that answers the question."
            )
        if error.startswith("exit status"):  # argparse, for one, has printed why
            error += "".join(f" ({line})" for line in self.output().strip().splitlines()[-1:])
        error = self.copy.shorten(error)
        advice = self.copy.advice_on_links(error, started=bool(self.steps))
        return f"{self._name} failed {when}: {error[:220].rstrip('.')}.{advice}"

    def _why_a_step_is_missing(self, ended: Ended) -> str | None:
        """None for a command that is not meant to take any."""
        if ended.had_optimizer:
            return "It made an optimizer and never stepped it. Give it arguments that train."
        if self._has_step_line or (self._has_figures and not ended.figures):
            return "It has no optimizer, and no line that it printed matches. Check the pattern."
        return None

    def _stuck(self) -> str:
        place = (
            f", under {self._stranger}, which does not hold the commit"
            if self._stranger
            else self._place()
        )
        return (
            f"{self._name} ran out of time after {self.steps} steps{place}. Give it less work, or "
            f"more time with --script-timeout or `timeout`. {'' if self.steps else WHAT_A_STEP_IS}"
        )

    def _place(self) -> str:
        if len(self._hosts) > 1:
            return f": {stalls.blame([stalls.probe(host.probes) for host in self._hosts])}"
        self._hosts[0].process.send_signal(SHOW_STACK)
        time.sleep(_LIVENESS_CHECK_S)
        with contextlib.suppress(OSError):
            stack = self.copy.shorten((self._scratch / "stack").read_text())
            if own := re.search(r'File "([^/<].*)", line (\d+) in (.*)', stack):
                return f", at {own[1]}:{own[2]} in {own[3]}"
        return ""

    def _showing_output(self, error: ScriptError) -> ScriptError:
        print(self.output(), flush=True)
        return error

    def _stop(self) -> None:
        for host in self._hosts:
            host.stop()
        deadline = time.monotonic() + GRACE_S
        for host in self._hosts:
            host.close(deadline)
