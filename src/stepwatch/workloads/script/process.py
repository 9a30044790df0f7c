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
from stepwatch.workloads.ranks import stalls
from stepwatch.workloads.ranks.launch import may_fork
from stepwatch.workloads.ranks.rendezvous import Rendezvous, require_cores
from stepwatch.workloads.script.command import ScriptCommand
from stepwatch.workloads.script.host import Host
from stepwatch.workloads.script.launchers import (
    MeasuredEnvironment,
    another_python_under,
    find_program,
    hook_launchers,
    refuse_another_python,
)
from stepwatch.workloads.script.output import ScriptOutput
from stepwatch.workloads.script.protocol import (
    GRACE_S,
    SHOW_STACK,
    Ended,
    Launch,
    Order,
    ScriptError,
    ScriptTimeout,
    StartsItsRanks,
    Stepped,
)
from stepwatch.workloads.script.ranks import (
    first_to_fail,
    lacks_a_gpu,
    lost_a_peer,
    reply_of_the_job,
)
from stepwatch.workloads.script.working_copy import WorkingCopy, fresh_view

_LIVENESS_CHECK_S, _AWAITING_ERRORS_S = 0.25, 2.0
WHAT_A_STEP_IS = (
    "A step ends at a torch or MLX optimizer's step in the script's own process. For any other "
    "script, name the line that it prints after each step, with --step-line or `step_line`."
)


class ScriptRun:
    """A running script. It stays in the worker's process group, to be frozen and killed with it."""

    def __init__(self, command: ScriptCommand, folder: str, launch: Launch) -> None:
        """Starts the command in that folder of the commit. `launch` says how to watch it."""
        self.steps = 0
        self.steps_by_output = False  # its steps are known only from the lines at its descriptor
        self._name = command.name
        self._suspended_s = self._next_look = 0.0
        self._awaited_lines = 1  # or 0, once a Python has said that it reads them itself
        self._own_figures: set[str] = set()  # those that it has told us of
        self._foreign_python: str | None = None  # one under its launcher that has no hook
        self._hosts: list[Host] = []
        with contextlib.ExitStack() as closing:
            # Not the temporary folder, which may be in memory and too small for a checkpoint.
            home = "." if "ASV_ENV_DIR" in os.environ else None
            made = tempfile.TemporaryDirectory(dir=home, ignore_cleanup_errors=True)
            scratch = Path(closing.enter_context(made)).resolve()
            view = closing.enter_context(fresh_view(scratch / "view"))
            self.copy = copy = WorkingCopy(scratch, folder, bool(view))
            environment = MeasuredEnvironment.current()
            self._launch = launch = replace(
                self._with_target(launch, command, folder, bool(view)),
                stack_file=str(scratch / "stack"),
                links=copy.links(environment),
            )
            own = {name: copy.relocate(value) for name, value in command.variables.items()}
            variables = {"PWD": str(copy.cwd)} | environment.variables | own | view
            if launch.is_seeded:  # for the order of its sets
                variables.setdefault("PYTHONHASHSEED", os.environ.get("PYTHONHASHSEED", "0"))
            # Of several ranks, only the first one's lines count, which the descriptor cannot tell.
            patterns = (launch.printed, launch.step_line) if launch.world_size == 1 else ({}, None)
            output = ScriptOutput(*patterns, is_live=launch.is_program and bool(launch.step_line))
            self._printed = closing.enter_context(contextlib.closing(output))
            closing.callback(self._stop)
            self.began = time.perf_counter()
            self._start(variables)
            self._closing = closing.pop_all()

    def begin(self, order: Order) -> None:
        if self.steps_by_output:  # it may have been frozen in the step that it is in
            self._printed.read()
            self._printed.step_ends_s.clear()
            self._awaited_lines = order.steps + 1
        for host in self._hosts:
            if not host.is_running:
                host.send(order)

    def wait(self, deadline: float, steps: int = 1) -> Stepped | Ended:
        """Waits until it has stepped, or has ended well. Raises ScriptError otherwise."""
        replies = self._receive(deadline)
        reply = self._with_all_output(reply_of_the_job(replies))
        is_unhooked = self.steps_by_output or isinstance(reply, Ended)
        if self._foreign_python and is_unhooked and not self.steps:
            raise ScriptError(
                f"{self._name} starts {self._foreign_python}, which does not hold the commit. "
                "Name that Python with --python, or have it start `python`."
            )
        if isinstance(reply, Stepped):
            self.steps += steps
            if reply.fault:
                raise self._showing_output(ScriptError(self._failure(reply.fault)))
        elif reply.error == StartsItsRanks.__name__:
            raise StartsItsRanks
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

    def _with_target(
        self, launch: Launch, command: ScriptCommand, folder: str, has_view: bool
    ) -> Launch:
        """Finds the script or its launcher in the working copy."""
        copy = self.copy
        refuse_another_python(command, copy.typed_in)
        target, *arguments = map(copy.relocate, (command.target, *command.arguments))
        program = None if command.is_python else find_program(target, copy.cwd, copy.typed_in)
        if program and command.world_size > 1:
            raise ScriptError(
                f"{program.name} has to start its own ranks. Take out `world_size` or torchrun."
            )
        if program:
            hook_launchers(program, has_view)
        exists = command.is_module or program or (copy.cwd / target).exists()
        if not (copy.cwd.is_dir() and exists):
            missing = os.path.normpath(Path(folder, command.target))
            raise ScriptError(f"the commit has no {missing}.{copy.advice_on_links(missing, True)}")
        is_plain = command.world_size == 1 and not command.variables  # libraries read them early
        return replace(
            launch,
            target=str(program or target),
            arguments=tuple(arguments),
            is_program=bool(program),
            is_forked=launch.is_forked and is_plain and may_fork(),
        )

    def _start(self, variables: Mapping[str, str]) -> None:
        launch, cwd, output = self._launch, self.copy.cwd, self._printed.sink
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
        """The replies by rank. Where a printed line ends the step, the other ranks just run on."""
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
            if self._launch.is_program and not self.steps and time.monotonic() > self._next_look:
                self._next_look = time.monotonic() + _LIVENESS_CHECK_S / 2
                self._foreign_python = self._foreign_python or another_python_under(os.getpid())
            has_lines = 0 < self._awaited_lines <= len(self._printed.step_ends_s)
            if has_lines and not failure and not isinstance(first, Stepped):
                self._hosts[0].put_back(first)
                return {0: self._steps_from_output()}
            if not any(host.is_running for host in self._hosts):
                return replies
            if failure:  # the rank that caused it may not have been heard yet
                failed_at = failed_at or time.monotonic()
                if not lost_a_peer(failure[1]) or time.monotonic() > failed_at + _AWAITING_ERRORS_S:
                    return replies
            elif isinstance(first, Stepped) and not first.by_optimizer:
                return {0: first}
            elif time.monotonic() > deadline + self._suspended_s:
                raise self._showing_output(ScriptTimeout(self._stuck()))

    def _steps_from_output(self) -> Stepped:
        self.steps_by_output = True
        ends_s = self._printed.step_ends_s[: self._awaited_lines]
        laps_s = [b - a for a, b in itertools.pairwise(ends_s)] or [ends_s[0] - self.began]
        step_s, laps = sum(laps_s) / len(laps_s), [(lap_s, 0.0) for lap_s in laps_s]
        return Stepped(step_s, False, {}, None, 0, None, "cpu", laps_s=laps, helpers=1)

    def _with_all_output(self, reply: Stepped | Ended) -> Stepped | Ended:
        """Adds the figures that have reached the descriptor without passing through Python."""
        self._own_figures.update(reply.figures)
        heard = self._printed.take_figures()
        figures = {name: text for name, text in heard.items() if name not in self._own_figures}
        if not self.steps_by_output:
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
        """Why it should have stepped, or None for a command that is not meant to."""
        if ended.had_optimizer:
            return "It made an optimizer and never stepped it. Give it arguments that train."
        if self._launch.step_line is not None or (self._launch.printed and not ended.figures):
            return "It has no optimizer, and no line that it printed matches. Check the pattern."
        return None

    def _stuck(self) -> str:
        return (
            f"{self._name} ran out of time after {self.steps} steps{self._place()}. Give it less "
            "work, or more time with --script-timeout or `timeout`. "
            f"{'' if self.steps else WHAT_A_STEP_IS}"
        )

    def _place(self) -> str:
        if self._foreign_python:
            return f", under {self._foreign_python}, which does not hold the commit"
        if len(self._hosts) > 1:
            return f": {stalls.blame([stalls.probe(host.probes) for host in self._hosts])}"
        self._hosts[0].process.send_signal(SHOW_STACK)
        time.sleep(_LIVENESS_CHECK_S)
        with contextlib.suppress(OSError):
            stack = self.copy.shorten(Path(self._launch.stack_file).read_text())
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
