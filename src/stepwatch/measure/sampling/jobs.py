"""The metrics that one pair of processes measures together, and what is known about doing so."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from stepwatch.measure.processes.replies import Prepared, Usage
from stepwatch.measure.processes.timeouts import Delay
from stepwatch.measure.sampling import policy
from stepwatch.measure.sampling.metric import MeasuredMetric
from stepwatch.measure.sampling.outcomes import (
    Abandoned,
    Compared,
    Completed,
    Declined,
    Failed,
    PairOutcome,
    Unfinished,
)
from stepwatch.measure.sampling.pace import Pace
from stepwatch.measure.sampling.strategy import Strategy, is_explained
from stepwatch.measure.side import BASE, HEAD, Problem
from stepwatch.measure.suite.discovery import Catalog, Cell


@dataclass
class _Unexplained:
    """A failure of head's that may have come from the way in which it was run."""

    failed: Failed
    strategy: Strategy  # that way
    safer: Strategy | None = None  # one in which it has worked, while that way is tried again
    has_recurred: bool = False
    clean_pairs: int = 0


class Job:
    """The metrics of one benchmark or workload. Only the outcome of a pair changes a job."""

    def __init__(
        self, metrics: Sequence[MeasuredMetric], strategy: Strategy, has_siblings: bool = False
    ) -> None:
        self.metrics = metrics
        self.strategy = strategy
        self.has_siblings = has_siblings  # other jobs of its suite module
        self.writes_files = False  # where the other side can see them
        self.reaches_out = False  # see Observations
        self.written_bytes = 0  # anywhere, in its last pair
        self.pace: Pace | None = None
        self.usage: Mapping[str, Usage] = {BASE: Usage(), HEAD: Usage()}
        self.durations_s: list[float] = []  # of each completed pair
        self.spent_s = 0.0  # in those, and in pairs that were given up
        self.prepared: Mapping[str, Prepared] = {}
        self.delay = Delay()
        self.doubt: str | None = None  # see Completed
        self.devices = frozenset[str]()
        self.calls_seen = 0  # in a row, on both sides
        self.lone_ends: dict[str, int] = {}  # the step after which only that side's script ends
        self.window_calls: int | None = None  # None until it is chosen, and 0 for no window
        self.has_had_window = False
        self.calls_to_failure = 0  # that a pair has to make in order to meet it again
        self._unexplained: _Unexplained | None = None

    @property
    def cell(self) -> Cell:
        return self.metrics[0].cell

    @property
    def pairs(self) -> int:
        return len(self.durations_s)

    @property
    def is_costly(self) -> bool:
        return self.delay.seconds >= policy.COSTLY_S

    @property
    def next_pair_s(self) -> float:
        """The first pair is no guide: it also pays for `setup_cache`, compilation and the pace."""
        if self.is_costly:  # it is worth beginning, since an unfinished pair keeps its samples
            return self.delay.seconds * (2 if self.strategy.one_at_a_time or not self.pairs else 1)
        return self.durations_s[-1] if self.pairs > 1 else 0.0

    @property
    def may_overlap(self) -> bool:
        """Whether both sides may be set up at once, and other pairs may run beside it."""
        return self.strategy.shares and not self.writes_files

    @property
    def may_run_twice(self) -> bool:
        """Whether two runs of one side are known not to meet, in a file or on a port."""
        shares_a_folder = self.cell.description.cache_key is not None
        return bool(self.pairs) and not (self.reaches_out or shares_a_folder)

    @property
    def must_spawn(self) -> bool:
        # A fork counts the parent's libraries in its peak memory, and its first call finds them.
        cell = self.cell
        return bool(self.strategy.why_spawned) or cell.description.kind == "peak" or cell.cold

    @property
    def unexplained_failure(self) -> Problem | None:
        return self._unexplained.failed.problem if self._unexplained else None

    @property
    def lacks_window(self) -> bool:
        is_wanted = self.window_calls != 0 and not self.has_had_window
        return is_wanted and any(m.has_window and not m.problems for m in self.metrics)

    def window_for(self, metrics: Sequence[MeasuredMetric]) -> int:
        """The calls that the next pair has to make for these, or 0 if a short one will do."""
        if not (self.window_calls and self.pace):
            return 0
        if self.lacks_window:
            return self.window_calls
        wanted = (metric.windows.turns for metric in metrics if metric.wants_window)
        return max(wanted, default=0) * self.pace.calls

    def calls_to_show(self, metric: MeasuredMetric) -> int:
        """The window that other commits need to show the same change: 0 if any call shows it."""
        return metric.windows.turns * self.pace.calls if metric.is_in_the_sums and self.pace else 0

    def learn_from(
        self, outcomes: Sequence[PairOutcome], metrics: Sequence[MeasuredMetric]
    ) -> None:
        """These pairs ran at once. Their samples go first, since a failure may void them."""
        strategy = self.strategy
        for outcome in sorted(outcomes, key=lambda each: not isinstance(each, Completed)):
            match outcome:
                case Completed():
                    if self.strategy is strategy:
                        self.complete(outcome, [m for m in metrics if outcome.has(m.cell)])
                case Compared():
                    self.settle(outcome)
                case Abandoned():
                    self.interrupt(outcome)
                case _:
                    self.note_unfinished(outcome)
        if self._is_skipped_on_both_sides and (own := self.strategy.on_base_suite()):
            self._adopt(own)  # both ran head's suite, so the skip may be one that head adds

    def complete(self, pair: Completed, metrics: Sequence[MeasuredMetric]) -> None:
        self.pace, self.usage, self.prepared = pair.pace, pair.usage, pair.prepared
        self.delay, self.doubt = pair.delay, self.doubt or pair.doubt
        self.devices |= pair.devices
        self.writes_files |= pair.writes_files
        self.reaches_out |= pair.reaches_out
        self.written_bytes = pair.written_bytes
        self.durations_s.append(pair.took_s)
        self.spent_s += pair.took_s
        if pair.window_calls and not self.has_had_window:
            own = self.durations_s  # the first stands for what is paid only once
            own[-1], own[0] = sorted((own[0], own[-1]))
        if pair.window_calls:
            self.window_calls, self.has_had_window = self.window_calls or pair.window_calls, True
        if len(pair.samples) == 2:
            self.calls_seen = max(self.calls_seen, pair.calls)
            ended = (label for label in pair.samples if any(pair.lone_endings_s(label)))
            self.lone_ends |= {label: pair.samples[label][-1].steps for label in ended}
        for metric in sorted(metrics, key=lambda metric: metric.source is not None):
            metric.add(pair)
        self._follow_up()
        problems = (metric.problems.get(BASE) for metric in metrics)
        failed = BASE in pair.samples and any(p and not p.skipped for p in problems)
        if failed and (strategy := self.strategy.on_base_suite()):
            self._adopt(strategy)

    def settle(self, compared: Compared) -> None:
        self.durations_s.append(compared.took_s)
        self.spent_s += compared.took_s
        for metric in self.metrics:
            metric.settle(compared)
        self._follow_up()

    def interrupt(self, pair: Abandoned) -> None:
        self.spent_s += pair.took_s
        self.delay = max(self.delay, pair.delay, key=lambda delay: delay.seconds)

    def note_unfinished(self, unfinished: Unfinished) -> None:
        open_case, good_pairs = self._unexplained, self.pairs
        if isinstance(unfinished, Failed):
            self.calls_to_failure = max(self.calls_to_failure, unfinished.calls)
            if self.lacks_window and unfinished.calls > self.calls_seen:
                good_pairs = 0  # none has come as far
        if open_case and open_case.safer:  # it fails in that way again
            self._adopt(open_case.safer)
            is_heads = isinstance(unfinished, Failed) and unfinished.label == HEAD
            may_be_chance = is_heads and not open_case.has_recurred
            once_more = replace(open_case, safer=None, has_recurred=True)
            self._unexplained = once_more if may_be_chance else None
        elif strategy := self.strategy.after(unfinished, good_pairs):
            if (
                isinstance(unfinished, Failed)
                and unfinished.label == HEAD
                and not is_explained(unfinished)
            ):
                self._unexplained = _Unexplained(unfinished, self.strategy)
            self._adopt(strategy)
        elif isinstance(unfinished, Failed):
            self._blame_for(unfinished)
        elif isinstance(unfinished, Declined):
            for label, problem in unfinished.problems.items():
                self.blame(label, problem)

    @property
    def _is_skipped_on_both_sides(self) -> bool:
        skips = (sum(p.skipped for p in metric.problems.values()) for metric in self.metrics)
        return not self.cell.description.is_traced and all(count == 2 for count in skips)

    def blame(self, label: str, problem: Problem) -> None:
        self._adopt(self.strategy.without(label))
        for metric in self.metrics:
            metric.problems.setdefault(label, problem)

    def _blame_for(self, failed: Failed) -> None:
        """The other side then gets as good a chance to fail in the same way."""
        is_late = failed.calls > 1 or self.pairs > 0
        self.blame(failed.label, replace(failed.problem, is_late=is_late))
        if failed.label == HEAD:
            self._unexplained = None
        for metric in self.metrics:
            if failed.calls > max(self.calls_seen, 1):
                metric.values[BASE if failed.label == HEAD else HEAD].clear()
            elif failed.label == HEAD and self.pairs:
                runs = policy.BASE_RUNS_FOR_EACH_OF_HEADS * self.pairs
                metric.runs_wanted[BASE] = self.pairs + max(runs, policy.BASE_RUNS)

    def _follow_up(self) -> None:
        """Head is excused only if it works in a safer way, and keeps failing in the first."""
        if (case := self._unexplained) is None:
            if not any(metric.lacks(BASE) for metric in self.metrics):
                self.calls_to_failure = 0
        elif not case.failed.is_repeatable or len(self.strategy.cells) < 2:
            case.clean_pairs += 1  # what ran before or beside it then will not do so again
            if case.clean_pairs >= policy.CLEAN_PAIRS:
                self._unexplained = None
                if case.failed.in_a_lane:  # lanes share so little that it may well be head's own
                    self.doubt = (
                        f"head failed once beside another benchmark ({case.failed.problem.reason})"
                        ", and never alone. Pass --jobs 1 if two cannot run at once"
                    )
        elif case.safer is None:
            case.safer = self.strategy
            self._adopt(replace(case.strategy, cells=self.strategy.cells))
        else:
            problem = case.failed.problem
            seldom = replace(problem, reason=f"{problem.reason} (not in every run)")
            self._blame_for(replace(case.failed, problem=seldom))

    def _adopt(self, strategy: Strategy) -> None:
        if strategy.may_keep_set_up != self.strategy.may_keep_set_up:
            self.pace = None
        # What was measured in a way that could hide a change must not dilute what follows.
        respawned = bool(strategy.why_spawned) != bool(self.strategy.why_spawned)
        if strategy.base_suite != self.strategy.base_suite or respawned:
            self.pace, self.has_had_window = None, False
            for metric in self.metrics:
                if BASE in strategy.cells:
                    metric.forget_base()
                if respawned:
                    metric.values[HEAD].clear()
        self.strategy = strategy


def plan_jobs(
    cells: Sequence[Cell],
    catalogs: Mapping[str, Catalog],
    base_own: Catalog,
    one_at_a_time: bool,
    is_first_suite: bool = False,
) -> list[Job]:
    known = base_own.cells
    metrics = {
        cell.name: MeasuredMetric(cell, new=cell.name not in known if known else is_first_suite)
        for cell in cells
    }
    groups: dict[str, list[MeasuredMetric]] = {}
    for metric in metrics.values():
        sources = (metrics[name] for name in metric.cell.source_names if name in metrics)
        metric.source = next((source for source in sources if source is not metric), None)
        groups.setdefault(metric.cell.group, []).append(metric)
    firsts = (members[0].cell for members in groups.values())
    sizes = Counter(cell.module for cell in firsts if not cell.description.is_traced)
    jobs = []
    for members in groups.values():
        first = members[0].cell
        strategy = Strategy(
            {side: c.cells[first.name] for side, c in catalogs.items() if first.name in c.cells},
            base_fallback=known.get(first.name),
            always_one_at_a_time=one_at_a_time or first.one_at_a_time,
        )
        if BASE not in strategy.cells:
            strategy = strategy.on_base_suite() or strategy
        has_siblings = sizes[first.module] > 1 and not first.description.is_traced
        jobs.append(job := Job(members, strategy, has_siblings))
        for label in catalogs.keys() - strategy.cells.keys():
            job.blame(label, catalogs[label].why_absent(first.module))
    return jobs
