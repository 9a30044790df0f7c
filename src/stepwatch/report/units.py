"""Numbers in a metric's own units, trimmed to what a reader can use."""

import math

_SCALES = {
    "seconds": ((1.0, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")),
    "FLOPs": tuple((1e3**power, f"{' kMGTP'[power].strip()}FLOP") for power in range(5, -1, -1)),
    "bytes": ((2.0**30, "GiB"), (2.0**20, "MiB"), (2.0**10, "KiB"), (1.0, "B")),
}
_UNNAMED = ("", "unit", "loss", "relative", "fingerprint")  # "unit" is asv's word for none


def format_value(value: float | None, unit: str, digits: int = 3) -> str:
    """`0.01234, "seconds"` reads `12.3 ms`. An unknown value is a dash, never 0."""
    if value is None:
        return "–"
    if scales := _SCALES.get(unit):
        size, unit = next((s for s in scales if abs(value) >= s[0] * 0.9995), scales[-1])
        value /= size
    if abs(value) < 1e15 and (value == round(value) or abs(value) >= 10 ** (digits - 1)):
        number = f"{value:,.0f}"
    else:
        number = f"{value:#.{digits}g}".removesuffix(".")
    return number if unit in _UNNAMED else f"{number} {unit}"


def format_apart(first: float | None, second: float | None, unit: str) -> tuple[str, str]:
    """Format two values with as many digits as it takes to tell them apart."""
    for digits in range(3, 10):
        texts = format_value(first, unit, digits), format_value(second, unit, digits)
        if texts[0] != texts[1]:
            break
    return texts


def format_change(ratio: float) -> str:
    """`1.052` reads `+5.2%`, and a large ratio reads `×12`."""
    if ratio == 1:
        return "0%"
    if ratio >= 3 or ratio < 0:
        return f"×{format_value(ratio, '')}"
    percent = (ratio - 1) * 100
    decimals = max(1, -math.floor(math.log10(abs(percent) / 0.95)))
    return f"{percent:+.{decimals}f}%" if decimals <= 6 else f"{percent:+.0e}%"
