"""Which of the packages that moved is responsible for a regression."""

import contextlib
import math
from collections.abc import Mapping, Sequence

import msgspec

from stepwatch.comparing.gate import Gate
from stepwatch.comparing.judging import Judge
from stepwatch.environments.dependencies import dependency_files
from stepwatch.measure.budget import Budget
from stepwatch.measure.pairing import Pairing
from stepwatch.measure.sampling import policy
from stepwatch.measure.sampling.metric import MeasuredMetric
from stepwatch.measure.sampling.scheduler import Goal
from stepwatch.measure.side import BASE, HEAD
from stepwatch.results.comparison import Cause, Result, size_of
from stepwatch.stats.paired.verdict import Verdict
from stepwatch.text import some_of

_CODE = ""  # among the names of packages: everything else that the commit changed
_DOCUMENTS = (".md", ".rst")
_MOST_NARROWED = 4


class _Undecided(Exception):
    pass


def package_cause(name: str, old: str | None, new: str | None) -> Cause:
    said = f"{name} {old or 'absent'} → {new or 'absent'}"
    return Cause(said, 0, 0, 0.0, 0.0, package=name, base_version=old, head_version=new)


class UpgradeBisection:
    """Bisects the way from base to head, whose steps are first the code, and then each package.

    It installs other sides, so the pairing that it was given can measure nothing afterwards.
    """

    def __init__(
        self, pairing: Pairing, gate: Gate, budget: Budget, window_calls: Mapping[str, int | None]
    ) -> None:
        """`window_calls` has the window that shows each benchmark's change, as for a Job."""
        self._pairing = pairing
        self._gate = gate
        self._budget = budget
        self._moved = pairing.moved_packages
        changed = {name for name in pairing.changed_files() if not name.endswith(_DOCUMENTS)}
        has_code = changed - {*dependency_files(changed)}
        self._steps = [*([_CODE] if has_code else []), *sorted(self._moved)]
        self._blamed: list[str] = []
        self._window_calls = window_calls

    def with_packages(self, results: Sequence[Result]) -> list[Result]:
        """`results` come worst first."""
        options = self._pairing.session.options
        if not self._moved or options.base.is_run_unlike(options.head):
            return list(results)
        regressed = [r for r in results if r.verdict is Verdict.REGRESSED and not r.derived_from]
        most = _MOST_NARROWED if len(self._steps) > 1 else None
        explained = {row.name: self._explained(row) for row in regressed[:most]}
        return [explained.get(row.name, row) for row in results]

    def _explained(self, row: Result) -> Result:
        suspects = self._suspects(row)
        if suspects == [_CODE]:
            said = "the code is responsible, and not the packages that moved"
        elif len(suspects) > 1:
            names = some_of([name or "the code" for name in suspects], 6)
            said = f"it was not narrowed further than to {names}"
        else:
            cause = package_cause(suspects[0], *self._moved[suspects[0]])
            if numbers := next((each for each in row.causes if each.phase), None):
                cause = msgspec.structs.replace(cause, step=numbers.step, phase=numbers.phase)
            return msgspec.structs.replace(row, causes=(cause, *row.causes))
        return msgspec.structs.replace(row, reason="; ".join(filter(None, (row.reason, said))))

    def _suspects(self, row: Result) -> list[str]:
        low, high = 0, len(self._steps)
        confirmed = (low, high)
        if not self._pairing.session.shares_packages:  # two environments cannot be mixed
            return self._steps
        with contextlib.suppress(_Undecided):
            while high - low > 1:
                middle, is_worse = self._probe(row, low, high)
                low, high = (low, middle) if is_worse else (middle, high)
                confirmed = (low, high) if is_worse else confirmed
            if confirmed != (low, high) and self._regresses(row, low, high):
                confirmed = (low, high)  # or else several have added up to it
        self._blamed += (suspects := self._steps[slice(*confirmed)])
        return suspects

    def _probe(self, row: Result, low: int, high: int) -> tuple[int, bool]:
        """Some packages run only at each other's versions, so a step that fails is passed over."""
        beside_blamed = {at + 1 for at, name in enumerate(self._steps) if name in self._blamed}
        beside_blamed |= {at - 1 for at in beside_blamed}
        between = range(low + 1, high)
        for middle in sorted(
            between, key=lambda at: (at not in beside_blamed, abs(2 * at - low - high))
        ):
            with contextlib.suppress(_Undecided):
                return middle, self._regresses(row, low, middle)
        raise _Undecided

    def _regresses(self, row: Result, old: int, new: int) -> bool:
        if self._budget.is_spent:
            raise _Undecided
        session, ends = self._pairing.session, self._pairing.sides
        names = some_of([name or "the code" for name in self._steps[old:new]], 3)
        session.progress.say(f"Measuring {row.name} with and without the change of {names}")
        taken = {BASE: self._steps[:old], HEAD: self._steps[:new]}
        base, head = (ends[HEAD if _CODE in own else BASE].revision for own in taken.values())
        packages = {
            label: [
                package
                for side, is_new in ((ends[BASE], False), (ends[HEAD], True))
                for package in side.packages
                if (package.name in own) == is_new
            ]
            for label, own in taken.items()
        }
        pairing = Pairing(session, base, head, packages)
        (job,) = pairing.jobs([self._pairing.cells[row.name]], one_suite=True)
        job.window_calls = self._window_calls[row.name]
        judge = Judge([job], self._gate)
        half = size / 2 if (size := size_of(row.ratio)) < math.inf else 0.0

        def has_too_little(metric: MeasuredMetric) -> bool:
            """Whether these steps cannot hold most of the regression, whatever else they do."""
            part = judge.result(metric)
            is_bounded = part.pairs >= policy.FEW_PAIRS and part.ruled_out is not None
            return is_bounded and math.log1p(part.ruled_out or 0.0) < half

        def need(metric: MeasuredMetric) -> float:
            is_open = judge.judgement(metric).verdict is Verdict.INCONCLUSIVE
            return 1.0 if is_open and not has_too_little(metric) else 0.0

        share = self._budget.part(self._budget.left_s / 2)
        pairing.sample([job], Goal(need, tolerance=judge.tolerance), share)
        verdict = judge.result(job.metrics[0]).verdict
        if verdict is Verdict.INCONCLUSIVE and has_too_little(job.metrics[0]):
            return False
        if verdict not in (Verdict.REGRESSED, Verdict.UNCHANGED, Verdict.IMPROVED):
            raise _Undecided
        return verdict is Verdict.REGRESSED


def describe_moves(moved: Mapping[str, tuple[str | None, str | None]]) -> list[str]:
    return [package_cause(name, *versions).name for name, versions in sorted(moved.items())]
