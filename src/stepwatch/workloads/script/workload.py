"""A training or benchmark script as it is: each sample is one step of its own loop."""

import contextlib
import dataclasses
import itertools
import os
import re
import statistics
import time
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

from stepwatch.backends import Unknown
from stepwatch.errors import UserError
from stepwatch.numerics.records import Trace, TracedStep, TracePlan
from stepwatch.workloads.base import CheckFailed, Metric, Sample, drop_other_metrics
from stepwatch.workloads.compiling.meter import COMPILE_METRICS, COMPILE_NAMES
from stepwatch.workloads.growth import MEMORY_GROWTH
from stepwatch.workloads.hashed_setups import keeps_versions
from stepwatch.workloads.ranks.figures import COLLECTIVE_METRICS, COLLECTIVE_NAMES, ON_ONE_RANK
from stepwatch.workloads.ranks.profiles import Profile
from stepwatch.workloads.ranks.rendezvous import check_world_size
from stepwatch.workloads.script.command import ScriptCommand, parse_command
from stepwatch.workloads.script.printed import (
    Printed,
    compile_pattern,
    patterns_of,
    printed_metrics,
    read_figure,
)
from stepwatch.workloads.script.process import WHAT_A_STEP_IS, ScriptRun
from stepwatch.workloads.script.protocol import (
    COMMAND_VARIABLE,
    Ended,
    Launch,
    Order,
    ScriptError,
    StartsItsRanks,
    Stepped,
)
from stepwatch.workloads.script.ranks import highest
from stepwatch.workloads.script.working_copy import project_mentions
from stepwatch.workloads.sites import Counted
from stepwatch.workloads.tracing import FLOAT64_UPDATE, LOSS, ROUNDING_ERROR, TracedWorkload

_SMALLEST_GROWTH_BYTES = 16 * 1024  # a script's own logs and caches stay under this
_OWN_METRICS = (
    Metric("step_time", "seconds"),
    Metric("run_time", "seconds"),
    Metric("startup_time", "seconds", threshold=0.2, tolerance=0.5),
    Metric("peak_memory", "bytes", threshold=0.05, deterministic=True, running=True),
    dataclasses.replace(MEMORY_GROWTH, tolerance=_SMALLEST_GROWTH_BYTES, running=True),
    FLOAT64_UPDATE,
    ROUNDING_ERROR,
    LOSS,
    *COMPILE_METRICS,
    *COLLECTIVE_METRICS,
)
_COMPILES = r"torch[._]compile|(model|module|net|block)\w*\.compile\(|import compile"
# Those that cannot be paused. A date that only names a run times nothing.
_OTHER_CLOCKS = r"datetime\.(utc)?now\([^)]*\)($|[^.:]|\.timestamp)|\.elapsed_time\(|clock_gettime"
_PROFILES_ITSELF = Unknown("the script uses torch's profiler, which is needed to count its tensors")
_TAKES_STEPS = Unknown("the command takes steps, so those are timed")
_TAKES_NO_STEPS = Unknown(
    f"the command takes no steps, so only run_time is measured. {WHAT_A_STEP_IS.rstrip('.')}"
)
_UNSTEADY = "the command takes steps in some runs only. Make its runs alike."
_ONLY_OUTPUT = Unknown("its steps are known only from its output")
_MEMORY = ("peak_memory", "memory_growth")
_NEED_THE_HOOK = (*_MEMORY, "loss", *COMPILE_NAMES)
_TOO_FEW_STEPS = Unknown("the script took too few steps to tell")
_TIMEOUT_S, _OWN_SHARE = 300.0, 0.9  # we end first, because we can say where the script is
_COLD_STEPS = 3  # after a restart
_STALL = 1.5  # usual steps: any less may be noise
_LOSSES_AVERAGED = 5
_WEIGHINGS, _STEPS_BETWEEN_WEIGHINGS = 4, 2
_LATER_STEPS, _LATER_SHARE = 24, 0.15  # between weighings after the warm-up, and of all so far
_LONG_RUN_STEPS = 100  # a shorter one's second half has so few stretches that caches may fill all
_MOST_STEPS_FOR_A_FIGURE, _FIGURE_SHARE = 500, 0.3  # the latter, of the time-out
_USUAL_PERIOD, _SLOW_STEP_S = 20, 1.0
# Waiting for a GPU after every step would hide a change in how well the host works ahead of it.
_STEPS_ON_A_DEVICE = 4
# The most that it runs without answering, and of its time-out. Any pause lets a loader catch up.
_AHEAD_S, _AHEAD_SHARE = 15.0, 0.125


class Script(TracedWorkload):
    """Set `command`. A step ends at an optimizer's step, or at a line that the script prints."""

    metrics: ClassVar[tuple[Metric, ...]] = _OWN_METRICS

    command: str | Sequence[str] = ""
    working_directory = "."  # from the repository's root
    printed: ClassVar[Printed] = {}
    step_line: str | None = None
    world_size = 1  # for a script that is written for torchrun
    compiles_itself = False  # it is also found out, where the project's text shows it
    warmup_steps = 10
    iterations = 3

    _run: ScriptRun | None = None
    _usual_period = 1
    _sampled_ending_s = 0.0  # the part of the last sample's step time that came after a last step
    _is_whole = False  # it takes no steps
    _begins_late = _steps_by_output = _is_a_launcher = False
    _may_fork = False  # set by a worker that is a fork itself, and holds nothing of the project

    def __init_subclass__(cls) -> None:
        metrics = {m.name: m for m in (*_OWN_METRICS, *printed_metrics(cls.printed))}
        cls.metrics = tuple(metrics.values())
        drop_other_metrics(cls)
        super().__init_subclass__()
        for track in vars(cls).values():
            if getattr(track, "workload_metric", None):
                track.script = True

    def _default_timeout_s(self) -> float:
        return _TIMEOUT_S

    @keeps_versions
    def setup(self, *params: Any) -> None:
        """Opens no backend, since the script chooses its own device, in its own process."""
        self._enter_cell(params)
        self._require_positive("iterations", "warmup_steps")
        self.build()

    def build(self) -> None:
        if not self.command:
            raise UserError(f'{type(self).__name__} needs a command, such as "train.py --small".')
        if self.step_line is not None:
            compile_pattern(self.step_line, "step_line")
        check_world_size(self.world_size)
        # Where only a whole run is wanted, one made here would be wasted. The first sample begins.
        self._begins_late = self._expected_metrics == {"run_time"}
        if not (self._is_only_traced or self._begins_late):
            self._begin("compile_time" in self._expected_metrics)

    def _begin(self, compiles_cold: bool, trace: TracePlan | None = None) -> None:
        self._allow_time()
        self._counts: dict[str, Any] = {}
        self._counting, self._steps_to_count = True, 0
        self._compiles_cold = compiles_cold
        self._figures: dict[str, str] = {}
        self._figure_steps: dict[str, int] = {}  # when each was last printed
        self._peak_bytes: int | None = 0
        self._early_growth: int | None = None
        self._late_growth = (0, 0)  # with the steps of the run that it comes from, first
        self._length: int | None = None  # in steps, once the script has ended by itself
        self._ahead: deque[Stepped] = deque()  # steps that no sample has counted yet
        self._usual_s = _AHEAD_S
        self._unreported: list[Stepped] = []
        self._ending_s = 0.0  # what came after its last step, until a sample has counted that
        self._is_whole, self._begins_late = self._begins_late, False
        self._first = self._start(trace)
        self._is_whole = self._run is None
        self._startup_s = time.perf_counter() - self._run.began if self._run else 0.0

    def warm_up(self) -> None:
        self._warm_up_for({metric.name for metric in self.metrics if self._offers(metric)})

    def _sample_untraced(self, wanted: frozenset[str]) -> Sample:
        if self._begins_late:
            self._begin(compiles_cold=False)
            if self._is_whole:
                return self._figures_of_whole() | {"run_time": self._first.step_s}
            self._warm_up_untraced(wanted)
        return self._sample(wanted, 1 if self._first.device == "cpu" else _STEPS_ON_A_DEVICE)

    @classmethod
    def _offers(cls, metric: Metric) -> bool:
        if cls.__module__ == __name__:  # asv would run this class too, where a suite imports it
            return False
        if metric in COMPILE_METRICS:
            named = re.search(r"compile(?!\W(False|false|0)\b)", str(cls.command))
            return cls._may_set("compiles_itself") or bool(named) or project_mentions(_COMPILES)
        if metric in COLLECTIVE_METRICS:
            with contextlib.suppress(UserError, TypeError):  # reported when it runs
                varied = cls._may_vary("world_size") or cls._may_vary("command")
                return varied or cls.world_size > 1 or parse_command(cls.command).world_size > 1
            return False
        return True

    def _sample_for_asv(self, metric: Metric) -> Sample:
        if metric.traced:
            return self.sample({metric.name})
        # asv takes the median of its samples, so each has to hold the periodic costs.
        return self._sample({metric.name}, self._longest_period or self._usual_period)

    def _record_profile(self, request: Mapping[str, Any], recording: Any) -> Profile:
        self._allow_time()
        step = None if self._is_whole else self._warm_steps(1, request)
        return (isinstance(step, Stepped) and step.profile) or {"costs": []}

    def _whereabouts(self) -> dict[str, Any]:
        if not (first := vars(self).get("_first")):  # a trace has failed at once
            return {"gpus": []}
        observed = {"observed": first.observed} if first.observed else {}  # or it is no Python
        return {"device": first.device, "gpus": first.gpus, **observed}

    def _why_apart(self) -> str:
        """Why the script must not wait for the other side between its steps."""
        printed = (m for m in self.metrics if m.name in self._expected_metrics & {*self.printed})
        if self._is_whole or all(metric.better == "same" for metric in printed):
            return ""
        if self._steps_by_output or project_mentions(_OTHER_CLOCKS):
            return "what it prints may come from a clock that would run on while it waits"
        return ""

    def _run_ahead(self, samples: int) -> None:
        """Take steps for later samples with no pause, in which a data loader would catch up."""
        if not self._run or self._ahead or self._first.device != "cpu":
            return
        self._allow_time()
        count = min(samples, int(min(_AHEAD_S, _AHEAD_SHARE * self.timeout) / self._usual_s))
        if count > 1:
            self._running.begin(Order(count))
            reply = self._receive(count)
            like = reply if isinstance(reply, Stepped) else self._first
            self._ahead += (
                dataclasses.replace(
                    like, step_s=step_s, processor_s=(busy_s, 0.0), laps_s=[(step_s, busy_s)]
                )
                for step_s, busy_s in reply.laps_s
            )

    def _usage(self, wall_s: float) -> dict[str, Any]:
        """What the script's own process has used since this was last asked."""
        taken, self._unreported = self._unreported, []
        usage = [
            sum(step.step_s * len(step.laps_s) for step in taken) or wall_s,
            sum(step.processor_s[0] for step in taken),
            sum(step.processor_s[1] for step in taken),
            0,
            0.0,
            max((step.helpers for step in taken), default=0),
        ]
        steps = max(self._length or 0, self._run.steps if self._run else 0) - len(self._ahead)
        has_ended = self._length is not None and not (self._ahead or self._ending_s)
        queued = taken[-1].queued if taken else 0
        ending = {"has_ended": has_ended, "ending_s": self._sampled_ending_s}
        return {"usage": usage, "steps": steps, "queued": queued, **ending}

    def _discard(self) -> None:
        run, self._run = self._run, None
        if run:
            run.close()

    @property
    def _running(self) -> ScriptRun:
        assert self._run
        return self._run

    def _allow_time(self) -> None:
        self._deadline = time.monotonic() + _OWN_SHARE * self.timeout

    def _trace(self, plan: TracePlan) -> Trace:
        trace, steps = Trace(), list[TracedStep]()
        try:
            self._begin(compiles_cold=False, trace=plan)
            step = None if self._is_whole else self._first
            began = time.monotonic()
            while step:
                if step.trace:
                    trace = step.trace._replace(weights=step.trace.weights or trace.weights)
                    steps += step.trace.steps
                self._allow_time()
                if plan.is_done(self._running.steps, began, self.warmup_steps):
                    break
                step = self._take(Order())
        except ScriptError as error:
            if plan.arithmetic == "untouched":
                raise
            trace = trace._replace(error=str(error))
        self._discard()
        return trace._replace(steps=steps)

    def _start(self, trace: TracePlan | None = None) -> Stepped:
        self._discard()
        self._weighings: list[tuple[int, int]] = []  # this run's steps, and the bytes that it held
        wanted = self._expected_metrics or {"peak_memory", "loss"}
        command = self._command()
        launch = Launch(
            command.target,
            command.is_module,
            command.arguments,
            patterns_of(self.printed),
            self.step_line,
            compile_window=(self.warmup_steps, self._longest_period),
            compiles_cold=self._compiles_cold and self._counting,
            world_size=command.world_size,
            is_forked=self._may_fork and not self._is_whole,  # its imports are part of a whole run
            follows_peak="peak_memory" in wanted and not (trace or self._is_whole),
            # Other pairs keep their chance, which averages out a time that depends on the data.
            is_seeded=bool(trace or {"loss", *_MEMORY} & wanted),
            trace=trace,
        )
        run = self._run = ScriptRun(command, self.working_directory, launch)
        try:
            reply = self._receive(steps=1)
        except StartsItsRanks:
            self._is_a_launcher = True
            return self._start(trace)
        self._steps_by_output = run.steps_by_output
        if isinstance(reply, Stepped):
            self._unreported.append(reply)
            return reply
        self._is_whole, self._ending_s = True, 0.0
        where = {"device": "cpu", **reply.whereabouts}
        return Stepped(reply.took_s, False, reply.figures, None, None, None, **where)

    def _command(self) -> ScriptCommand:
        command = parse_command(os.environ.get(COMMAND_VARIABLE, self.command))
        if self._is_a_launcher:
            return command.as_launcher()
        if 1 != self.world_size != command.world_size != 1:
            raise UserError("world_size and the command's --nproc-per-node differ. Keep one.")
        return dataclasses.replace(command, world_size=max(self.world_size, command.world_size))

    def _take(self, order: Order) -> Stepped | None:
        """Has the script carry out the order. Gives None if it has ended instead."""
        self._running.begin(order)
        if isinstance(reply := self._receive(order.steps), Stepped):
            self._unreported.append(reply)
            if reply.held_bytes is not None:
                self._note_weighing(reply.held_bytes, order.warming_up)
            return reply
        return None

    def _receive(self, steps: int) -> Stepped | Ended:
        run = self._running
        try:
            reply = run.wait(self._deadline, steps)
        except BaseException:
            self._discard()  # asv tears nothing down after a failed set-up
            raise
        self._figures |= reply.figures
        self._peak_bytes = highest([self._peak_bytes, reply.peak_bytes])
        self._figure_steps |= dict.fromkeys(reply.figures, run.steps)
        if isinstance(reply, Stepped):
            self._steps_to_count = reply.steps_to_count
            for name, value in reply.counts.items() if self._counting else ():
                is_count = isinstance(value, Counted)
                self._counts[name] = value.with_files(run.copy.original) if is_count else value
            return reply
        self._counting = False
        self._length = run.steps + reply.steps
        self._ending_s = reply.took_s
        self._discard()
        return reply

    def _warm_up_untraced(self, wanted: frozenset[str]) -> None:
        if self._is_whole or self._begins_late:
            return
        if "compile_time" in wanted and not self._compiles_cold:
            self._begin(compiles_cold=True)
        steps = self._early = [self._first]
        while len(steps) < self.warmup_steps and self._run:
            to_come = self.warmup_steps - len(steps) - 1
            weighing, between = divmod(to_come, _STEPS_BETWEEN_WEIGHINGS)
            weigh = "memory_growth" in wanted and weighing < _WEIGHINGS and not between
            if not (step := self._take(Order(warming_up=True, weigh=weigh))):
                break
            if step.by_optimizer and not steps[-1].by_optimizer:  # those lines were no steps
                steps.clear()
                self._startup_s = time.perf_counter() - self._running.began
            steps.append(step)
        self._count_for(wanted)
        later_s = [step.step_s for step in steps[1:] or steps]
        # No timed step would show an evaluation or a compilation that comes this early.
        stall_s = _STALL * statistics.median(later_s)
        self._startup_s += sum(max(step_s - stall_s, 0.0) for step_s in later_s)
        self._usual_s = usual_s = min(later_s)
        self._usual_period = _USUAL_PERIOD if usual_s < _SLOW_STEP_S else 1
        self._await_figures()

    def _count_for(self, wanted: frozenset[str]) -> None:
        """Takes the steps that are counted. They are always the same, so that counts repeat."""
        if self._run and COLLECTIVE_NAMES & wanted and self._command().world_size > 1:
            self._take(Order(self._longest_period or 1, counts_collectives=True))
        while self._run and COMPILE_NAMES & wanted and self._steps_to_count:
            self._take(Order())
        self._counting = False

    def _await_figures(self) -> None:
        """Steps until a warm step has printed each figure, as far as that can be afforded."""
        give_up = min(time.monotonic() + _FIGURE_SHARE * self.timeout, self._deadline - 1)
        while self._run and self._run.steps < _MOST_STEPS_FOR_A_FIGURE:
            warm = all(self._figure_steps.get(name, 0) > _COLD_STEPS for name in self.printed)
            if warm or time.monotonic() > give_up:
                return
            self._take(Order())

    def _sample(self, wanted: Collection[str], steps: int) -> dict[str, Any]:
        self._allow_time()
        if self._is_whole:
            return self._sample_whole(wanted)
        fresh = not wanted or {"step_time", *_MEMORY, *self.printed} & set(wanted)
        step: Stepped | Unknown | CheckFailed | None
        if self._ahead:
            self._unreported.append(step := self._ahead.popleft())
            ending_s = 0.0
        else:
            step = self._warm_steps(steps) if fresh else None
            ending_s, self._ending_s = self._ending_s, 0.0
        self._sampled_ending_s = ending_s / steps
        own = {
            "step_time": step.step_s + ending_s / steps if isinstance(step, Stepped) else step,
            "run_time": _TAKES_STEPS,
            "startup_time": self._startup_s,
            "peak_memory": _PROFILES_ITSELF if self._peak_bytes is None else self._peak_bytes,
            "memory_growth": self._memory_growth(),
            "loss": self._loss(),
        }
        uncounted = ON_ONE_RANK if self._command().world_size == 1 else _TOO_FEW_STEPS
        own |= dict.fromkeys(COLLECTIVE_NAMES, uncounted) | self._counts
        if self._steps_by_output:
            own |= dict.fromkeys(_NEED_THE_HOOK, _ONLY_OUTPUT)
        return own | {name: self._figure(name) for name in self.printed}

    def _sample_whole(self, wanted: Collection[str]) -> dict[str, Any]:
        """Times one more whole run. The one that found no steps was the warm-up."""
        if wanted and not {"run_time", *self.printed} & set(wanted):
            return self._figures_of_whole()
        run_s = self._start().step_s
        if self._run:
            raise ScriptError(_UNSTEADY)
        return self._figures_of_whole() | {"run_time": run_s}

    def _figures_of_whole(self) -> dict[str, Any]:
        own: dict[str, Any] = {metric.name: _TAKES_NO_STEPS for metric in self.metrics}
        return own | {name: self._figure(name) for name in self.printed}

    def _warm_steps(
        self, count: int, profile: Mapping[str, Any] | None = None
    ) -> Stepped | Unknown | CheckFailed:
        """Takes warm steps. A script that ends is started again, and its start is not timed."""
        for _ in range(2):
            if self._length == 1:
                if self.printed:  # a benchmark that prints its result once
                    return Unknown("the script takes only one step")
                return CheckFailed("the script ends after one step. Give it more steps to take")
            if not (run := self._run or self._restart()):
                break
            left = (self._length or 0) - run.steps
            order = Order(min(count, left) if left > 0 else count, weigh=self._is_due_for_weighing)
            if profile:
                roots = [(str(run.copy.path), "."), *profile["roots"]]
                order = Order(profile={**profile, "roots": roots})
            if step := self._take(order):
                return step
        raise ScriptError("started again, the script ended sooner. Give it more steps to take.")

    def _restart(self) -> ScriptRun | None:
        self._start()
        if self._is_whole:
            raise ScriptError(_UNSTEADY)
        length = self._length or 0
        if (cold := min(_COLD_STEPS, length // 2) - 1) > 0:
            self._take(Order(cold))
        return self._run

    def _figure(self, name: str) -> float | CheckFailed:
        if name in self._figures:
            return read_figure(self._figures[name])
        steps = self._length or (self._run.steps if self._run else 0)
        pattern = patterns_of(self.printed)[name]
        return CheckFailed(f"no line in {steps} steps matched {pattern}. Check the pattern")

    def _loss(self) -> float | Unknown:
        losses = [step.loss for step in self._early[-_LOSSES_AVERAGED:] if step.loss is not None]
        return statistics.fmean(losses) if losses else Unknown("the script differentiates no loss")

    @property
    def _is_due_for_weighing(self) -> bool:
        steps, last = self._running.steps, self._weighings[-1][0] if self._weighings else 0
        is_due = steps - last >= max(_LATER_STEPS, _LATER_SHARE * steps)
        return is_due and "memory_growth" in self._expected_metrics

    def _note_weighing(self, held_bytes: int, is_early: bool) -> None:
        """Growth is the least in several stretches, since a cache grows in only some of them."""
        steps = self._running.steps
        self._weighings.append((steps, held_bytes))
        stretches = itertools.pairwise(self._weighings)
        growths = {end: (b - a) // (end - start) for (start, a), (end, b) in stretches}
        late = [growth for end, growth in growths.items() if end > steps / 2]
        if is_early and len(self._weighings) >= _WEIGHINGS:
            self._early_growth = min([*growths.values()][1 - _WEIGHINGS :])
        elif not is_early and steps >= _LONG_RUN_STEPS and len(late) > 1:
            # A run that was started again may not be as far yet.
            self._late_growth = max(self._late_growth, (steps, min(late)))

    def _memory_growth(self) -> int | Unknown:
        if self._early_growth is None:
            return _TOO_FEW_STEPS
        growth = max(self._early_growth, self._late_growth[1])
        return growth if growth > _SMALLEST_GROWTH_BYTES else 0
