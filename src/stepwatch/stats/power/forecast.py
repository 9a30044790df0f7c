"""Simulating a whole suite, in a time that hardly grows with its size."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from stepwatch.stats.power.simulation import Noise, Simulation

ROUGH_BELOW_PAIRS = 10
_MOST_SIMULATIONS = 40
_FEW_PAIRS = 8  # up to here, one pair more or less may decide whether anything can be called
_LIKENESSES = (1.1, 1.2, 1.4, 1.7, 2.0)  # factors within which benchmarks count as alike
_EASY = 0.2  # noise this far under the margin hardly matters


@dataclass(frozen=True)
class Case:
    noise: Noise
    pairs: int  # how many the budget pays for

    @property
    def difficulty(self) -> float:
        return self.noise.spread / self.noise.margin if self.noise.margin else math.inf


@dataclass(frozen=True)
class Forecast:
    smallest_regression: float | None
    finest_margin: float | None
    pairs_needed: int | None
    simulated_as: str | None = None  # the benchmark whose simulation it borrows


def forecast(cases: Mapping[str, Case], benchmarks: int) -> dict[str, Forecast]:
    """In a large suite, benchmarks that are alike borrow from the hardest among them."""
    found = {}
    for names in _groups(cases):
        hardest = max(names, key=lambda name: cases[name].difficulty)
        pairs = min(cases[name].pairs for name in names)
        simulation = Simulation(cases[hardest].noise, benchmarks)
        own = Forecast(
            simulation.smallest_regression(pairs),
            simulation.finest_margin(pairs),
            simulation.pairs_needed(),
        )
        for name in names:
            found[name] = own if name == hardest else _borrow(own, hardest, cases, name)
    return found


def _borrow(lent: Forecast, lender: str, cases: Mapping[str, Case], name: str) -> Forecast:
    """Between no noise and the lender's, each figure lies on or under the straight line."""
    theirs, ours = cases[lender], cases[name]
    scale = ours.noise.spread / theirs.noise.spread
    smallest, finest, needed = lent.smallest_regression, lent.finest_margin, lent.pairs_needed
    if smallest is not None:
        smallest = ours.noise.margin + (smallest - theirs.noise.margin) * scale
    if needed is not None and needed > _FEW_PAIRS:
        needed = _FEW_PAIRS + math.ceil((needed - _FEW_PAIRS) * ours.difficulty / theirs.difficulty)
    return Forecast(smallest, None if finest is None else finest * scale, needed, lender)


def _groups(cases: Mapping[str, Case]) -> list[list[str]]:
    exact = [[name] for name, case in cases.items() if not case.noise.spread]  # they cost little
    noisy = [name for name, case in cases.items() if case.noise.spread]
    groups: dict[Hashable, list[str]] = {name: [name] for name in noisy}
    for likeness in _LIKENESSES:
        if len(groups) <= _MOST_SIMULATIONS:
            break
        groups = {}
        for name in noisy:
            groups.setdefault(_kind(cases[name], likeness), []).append(name)
    return [*exact, *groups.values()]


def _kind(case: Case, likeness: float) -> Hashable:
    noise = case.noise
    return (
        noise.relative,
        noise.criteria.better == "same",
        len(noise.pairs) < ROUGH_BELOW_PAIRS,
        math.floor(math.log(max(case.difficulty, _EASY), likeness)) if noise.margin else None,
        min(case.pairs, _FEW_PAIRS + 1),
        math.floor(math.log(max(case.pairs, 1), likeness)),
    )
