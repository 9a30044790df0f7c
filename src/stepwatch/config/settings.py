"""The settings under the "stepwatch" key of `asv.conf.json`."""

import difflib
import functools
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin

import msgspec

from stepwatch.config.pytest_paths import PytestPaths
from stepwatch.config.quantities import (
    Fraction,
    Seconds,
    SecondsOrZero,
    parse_duration_or_zero_s,
    parse_duration_s,
    parse_fraction,
)
from stepwatch.config.service import Runner, Service, check_runners
from stepwatch.errors import UserError
from stepwatch.patterns import NOT_A_PATTERN, Patterns
from stepwatch.stats.direction import Better, default_better

DEFAULT_RESULTS_BRANCH = "stepwatch-results"
DEFAULT_OVERTIME_S = 780.0

Record = TypeVar("Record")


class _DefaultSeconds(Seconds):
    """A duration that the user did not choose."""


class _DefaultFraction(Fraction):
    """A fraction that the user did not choose."""


@dataclass(frozen=True)
class MetricRule:
    """How one benchmark is judged."""

    better: Better
    threshold: float
    tolerance: float
    report_only: bool
    rule_out: float  # the regression that a pass must exclude; infinite where it need exclude none

    def stricter(self, other: "MetricRule") -> "MetricRule":
        return MetricRule(
            self.better if self.better == other.better else "same",
            min(self.threshold, other.threshold),
            min(self.tolerance, other.tolerance),
            self.report_only and other.report_only,
            min(self.rule_out, other.rule_out),
        )


class Override(msgspec.Struct, frozen=True):
    """What to change for the benchmarks whose name, with its parameters, `match` is found in."""

    match: str
    better: Better | None = None
    threshold: Fraction | None = None
    tolerance: float | None = None
    report_only: bool | None = None

    def __post_init__(self) -> None:
        try:
            re.compile(self.match)
        except NOT_A_PATTERN as error:
            raise ValueError(f'"match" is not a regular expression: {error}') from None
        if self.tolerance is not None and not 0 <= self.tolerance < math.inf:
            raise ValueError('"tolerance" is an absolute change; give a number of 0 or more')


class Settings(msgspec.Struct, frozen=True):
    threshold: Fraction = Fraction(0.02)
    rule_out: Fraction | None = _DefaultFraction(0.1)
    budget: Seconds = _DefaultSeconds(120)
    overtime: SecondsOrZero | None = None
    fail_on_inconclusive: bool = False
    fail_on_looks_worse: bool = False
    fail_on_broken: bool = False  # even where base is broken too
    one_at_a_time: bool = False
    affected: bool = False
    jobs: int | None = None
    environment: str | None = None
    python: str | None = None
    link: tuple[str, ...] = ()
    writable: tuple[str, ...] = ()
    shared: tuple[str, ...] = ()
    build: bool | None = None
    pins: bool = True
    pytest: tuple[str, ...] = ()
    rules: tuple[Override, ...] = ()
    machine: str | None = None
    start: str | None = None
    anchor: bool | str = True
    precision: Fraction = Fraction(0.01)
    results_branch: str = DEFAULT_RESULTS_BRANCH
    remote: str | None = None
    runners: tuple[Runner, ...] = ()
    github: Service = Service()

    def __post_init__(self) -> None:
        if self.jobs is not None and self.jobs < 1:
            raise ValueError('"jobs" is how many pairs may run at once; give 1 or more')
        check_runners(self.runners)
        PytestPaths.read(self.pytest)
        if not all(entry.strip() and "\0" not in entry for entry in self.writable):
            raise ValueError('"writable" takes paths, such as "data/cache" or "~/runs"')
        if self.python is not None and (not self.python.strip() or "\0" in self.python):
            raise ValueError('"python" takes the path of a Python, such as ".venv/bin/python"')
        for entry in self.link:
            path = PurePosixPath(entry)
            if path.is_absolute() or not path.parts or {"..", ".git"} & set(path.parts):
                raise ValueError(f'"link" takes paths inside the repository, not {entry!r}')

    @property
    def pairs_at_once(self) -> int:
        """Two threads take little of each other's memory bandwidth. For more, ask `calibrate`."""
        return self.jobs or 2

    @property
    def budget_s(self) -> float:
        return float(self.budget)

    @property
    def states_budget(self) -> bool:
        return not isinstance(self.budget, _DefaultSeconds)

    @property
    def overtime_s(self) -> float:
        """A budget that the user has set is a hard limit, unless they grant overtime as well."""
        if self.overtime is not None:
            return float(self.overtime)
        return 0.0 if self.states_budget else DEFAULT_OVERTIME_S

    def rules_matching(self, name: str) -> set[str]:
        """The `match` of each rule that applies."""
        return _rule_patterns(tuple(rule.match for rule in self.rules)).found_in(name)

    def sets_threshold_of(self, name: str) -> bool:
        matching = self.rules_matching(name)
        return any(rule.match in matching and rule.threshold is not None for rule in self.rules)

    def rule_for(self, name: str, attributes: Mapping[str, Any]) -> MetricRule:
        """Later rules beat earlier ones, then the function's attributes, then the defaults."""
        chosen = {
            "better": default_better(str(attributes.get("unit", ""))),
            "threshold": self.threshold,
            "tolerance": 0.0,
            "report_only": False,
        }
        chosen |= {key: attributes[key] for key in chosen if attributes.get(key) is not None}
        matching = self.rules_matching(name)
        for rule in self.rules:
            # A limit that was meant for a whole class's timings would make no sense for these.
            is_aside = attributes.get("traced") and not re.search("float64|rounding", rule.match)
            keys = ["report_only"] if is_aside else list(chosen)
            if rule.match in matching:
                chosen |= {k: v for k in keys if (v := getattr(rule, k)) is not None}
        try:
            rule = _convert({"match": "", **chosen}, Override)
        except ValueError as error:
            raise UserError(
                f"benchmark {name}{error}. Correct that attribute, or override it under "
                '"rules" in asv.conf.json.'
            ) from None
        assert rule.better and rule.threshold is not None and rule.tolerance is not None
        limits = (float(rule.threshold), rule.tolerance)
        return MetricRule(rule.better, *limits, bool(rule.report_only), self._rule_out(limits[0]))

    def _rule_out(self, threshold: float) -> float:
        """What the user has asked for stands, except where a benchmark has a wider threshold."""
        if self.rule_out is None:
            return math.inf
        stands = not isinstance(self.rule_out, _DefaultFraction) and threshold <= self.threshold
        return float(self.rule_out) if stands else max(float(self.rule_out), 2 * threshold)


@functools.lru_cache(maxsize=4)
def _rule_patterns(texts: tuple[str, ...]) -> Patterns:
    return Patterns(texts, "in asv.conf.json, the rule for")


def read_settings(section: object) -> Settings:
    _refuse_unknown_keys(section, Settings, "stepwatch")
    try:
        return _convert(section, Settings)
    except ValueError as error:
        raise UserError(f"stepwatch{error}") from None


def _convert(value: object, kind: type[Record]) -> Record:
    """Raises ValueError with ".key: problem"."""
    try:
        return msgspec.convert(value, kind, dec_hook=_read_quantity)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$")
        if place.endswith(".better`"):
            problem += '; write "lower", "higher" or "same"'
        raise ValueError(f"{place.rstrip('`')}: {problem}") from None


def _read_quantity(kind: type, value: object) -> float:
    if isinstance(value, kind):
        assert isinstance(value, float)
        return value
    if kind is Fraction:
        return Fraction(parse_fraction(value))
    if kind is SecondsOrZero:
        return SecondsOrZero(parse_duration_or_zero_s(value))
    return Seconds(parse_duration_s(value))


def _refuse_unknown_keys(value: object, kind: Any, place: str) -> None:
    """msgspec can refuse them too, but cannot suggest the key that was meant."""
    if isinstance(kind, UnionType):
        for member in get_args(kind):
            _refuse_unknown_keys(value, member, place)
    elif isinstance(value, list) and get_origin(kind) is tuple:
        for index, item in enumerate(value):
            _refuse_unknown_keys(item, get_args(kind)[0], f"{place}[{index}]")
    elif isinstance(value, dict) and isinstance(kind, type) and issubclass(kind, msgspec.Struct):
        known = {field.encode_name: field.type for field in msgspec.structs.fields(kind)}
        for key, item in value.items():
            if key not in known:
                close = difflib.get_close_matches(key.lower(), known, n=1)
                fix = f'Did you mean "{close[0]}"?' if close else f"Use one of {', '.join(known)}."
                raise UserError(f'{place} has no setting "{key}". {fix}')
            _refuse_unknown_keys(item, known[key], f"{place}.{key}")
