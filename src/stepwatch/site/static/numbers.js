// Values in a metric's own units, as report/units.py writes them.
"use strict";
const UNIT_SCALES = new Map([
  [
    "seconds",
    [
      [1, "s"],
      [1e-3, "ms"],
      [1e-6, "µs"],
      [1e-9, "ns"],
    ],
  ],
  [
    "bytes",
    [
      [2 ** 30, "GiB"],
      [2 ** 20, "MiB"],
      [2 ** 10, "KiB"],
      [1, "B"],
    ],
  ],
]);
const MOST_DIGITS = 10;

// The size and name of the unit in which `value` reads best.
function unitFor(value, unit) {
  const scales = UNIT_SCALES.get(unit);
  if (!scales) return [1, ["unit", "loss", "relative"].includes(unit) ? "" : unit];
  return scales.find(([size]) => Math.abs(value) >= size * 0.9995) ?? scales.at(-1);
}

function formatNumber(value, digits) {
  const size = Math.abs(value);
  if (size && (size < 1e-4 || size >= 1e15)) return value.toExponential(digits - 1);
  if (Number.isInteger(value) || size >= 10 ** (digits - 1))
    return value.toLocaleString("en", { maximumFractionDigits: 0 });
  const options = { minimumSignificantDigits: digits, maximumSignificantDigits: digits };
  return value.toLocaleString("en", options);
}

function formatValue(value, unit, digits = 3) {
  const [size, name] = unitFor(value, unit);
  return `${formatNumber(value / size, digits)} ${name}`.trim();
}

// How many digits show a move of `step` in `value`.
function digitsToShow(step, value, least) {
  const needed = Math.ceil(Math.log10(Math.abs(value / step))) + 1;
  return Number.isFinite(needed) ? Math.max(least, Math.min(MOST_DIGITS, needed)) : least;
}

function formatRatio(ratio) {
  if (ratio === 1) return "0%";
  if (ratio >= 3) return `×${formatNumber(ratio, 3)}`;
  if (ratio < 0.1) return `×${Number(ratio.toPrecision(2))}`;
  const percent = Math.abs(ratio - 1) * 100;
  const decimals = Math.max(1, -Math.floor(Math.log10(percent / 0.95)));
  return `${ratio > 1 ? "+" : "−"}${decimals > 6 ? percent.toExponential(0) : percent.toFixed(decimals)}%`;
}

function formatDifference(difference, unit) {
  return `${difference ? (difference > 0 ? "+" : "−") : ""}${formatValue(Math.abs(difference), unit)}`;
}
