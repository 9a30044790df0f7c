"""The figures that a script prints, as metrics."""

import re
from collections.abc import Mapping, Sequence
from typing import get_args

from stepwatch.errors import UserError
from stepwatch.stats.direction import Better, default_better
from stepwatch.workloads.base import CheckFailed, Metric

Printed = Mapping[str, str | Sequence[str]]  # a pattern, or a pattern and a direction

_WORDS: dict[Better, set[str]] = {
    "higher": {"throughput", "speed", "speedup", "mfu", "tflops", "accuracy", "acc", "f1", "bleu"},
    "lower": {"time", "latency", "duration", "elapsed", "dt", "ttft", "memory", "mem", "error"},
}
_COSTS = {"ns", "us", "ms", "s", "sec", "seconds", "bytes", "kb", "mb", "gb", "kib", "mib", "gib"}


def patterns_of(printed: Printed) -> dict[str, str]:
    return {name: entry if isinstance(entry, str) else entry[0] for name, entry in printed.items()}


def printed_metrics(printed: Printed) -> list[Metric]:
    for name, pattern in patterns_of(printed).items():
        if not re.fullmatch(r"\w+", name, re.ASCII):
            raise UserError(f"{name!r} cannot name a printed figure. Use letters, digits and _.")
        if compile_pattern(pattern, f"the pattern for {name}").groups != 1:
            raise UserError(
                f"the pattern for {name} needs one group, around the number, as in "
                r"([\d,.]+) tok/s. Write any other as (?:...)."
            )
    return [_metric(name, entry) for name, entry in printed.items()]


def compile_pattern(pattern: str, what: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, TypeError, OverflowError, RecursionError) as error:
        raise UserError(f"{what} is not a regular expression: {error}. Correct it.") from None


def read_figure(text: str) -> float | CheckFailed:
    # The class [\d,.] also takes the comma or full stop that ends a clause.
    digits = re.sub(r",(?=\d{3}\b)", "", text.strip().rstrip(".,"))
    try:
        return float(digits)
    except ValueError:
        return CheckFailed(f"its pattern took {text!r:.60}, which is not a number")


def _metric(name: str, entry: str | Sequence[str]) -> Metric:
    unit = re.sub(r"_(per_s|per_sec|per_second)$", "/s", name)
    last = name.lower().rpartition("_")[2]
    unit = unit if unit != name else last if last in _COSTS else name
    if isinstance(entry, str):
        return Metric(name, unit, _direction(name))
    for better in get_args(Better):
        if list(entry[1:]) == [better]:
            return Metric(name, unit, better)
    raise UserError(f'the direction of {name} is unknown. Use "lower", "higher" or "same".')


def _direction(name: str) -> Better:
    """What the name says is better. Where it does not tell, any change is reported."""
    words = name.lower().split("_")
    if default_better(name) == "higher" or default_better(words[-1]) == "higher":
        return "higher"
    if words[-1] == "s" and words[0] in ("tok", "tokens", "it", "img", "images", "samples"):
        return "higher"
    said = [better for better, known in _WORDS.items() if known & set(words)]
    said += ["lower"] if _COSTS & set(words) else []
    return said[0] if len(set(said)) == 1 else "same"
