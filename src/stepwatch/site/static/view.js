// A benchmark's data, and the view of it that the page's address describes.
"use strict";
const benchmark = JSON.parse(document.getElementById("data").textContent);
const commits = window.stepwatchCommits.map(([hash, time, subject]) => ({
  hash,
  short: hash.slice(0, 8),
  time,
  subject,
}));

// Each facet is the machine or a parameter, with the values that some line has.
const facets = new Map();
benchmark.lines.forEach((line, number) => {
  line.number = number;
  line.entryAt = new Map(line.at.map((position, entry) => [position, entry]));
  line.failed = new Set(line.failed);
  line.facets = new Map([["machine", line.machine], ...line.params.map(([k, v]) => [`p.${k}`, v])]);
  if (line.environment) line.facets.set("environment", line.environment);
  for (const [key, value] of line.facets)
    facets.set(key, (facets.get(key) ?? new Set()).add(value));
});

function extentOf(numbers) {
  const widen = ([least, most], number) => [Math.min(least, number), Math.max(most, number)];
  return numbers.filter(Number.isFinite).reduce(widen, [Infinity, -Infinity]);
}

function linesFor(chosen) {
  return benchmark.lines.filter((line) =>
    [...line.facets].every(([key, value]) => chosen.get(key).includes(value)),
  );
}

// Everything, narrowed one parameter at a time until the chart can be read.
function defaultChoice() {
  const MOST_LINES = 8;
  const chosen = new Map([...facets].map(([key, values]) => [key, [...values]]));
  const example = benchmark.lines.find((line) => line.isWorse) ?? benchmark.lines[0];
  for (const [key, value] of [...example.facets].slice(1).reverse()) {
    if (linesFor(chosen).length > MOST_LINES) chosen.set(key, [value]);
  }
  return chosen;
}

function readView(state) {
  const isChosen = [...facets.keys()].some((key) => state.has(key));
  const chosen = defaultChoice();
  for (const [key, values] of isChosen ? facets : []) {
    chosen.set(
      key,
      [...values].filter((value) => !state.has(key) || state.has(key, value)),
    );
  }
  const lines = linesFor(chosen);
  const position = (key) => {
    const found = state.get(key) ? commits.findIndex((c) => c.hash.startsWith(state.get(key))) : -1;
    return found < 0 ? null : found;
  };
  const positions = [...new Set(lines.flatMap((line) => line.at))].sort((a, b) => a - b);
  const ends = [position("from") ?? positions[0] ?? 0, position("to") ?? positions.at(-1) ?? 0];
  const [from, to] = ends.sort((a, b) => a - b);
  const option = (key, ...allowed) => allowed.find((each) => each === state.get(key));
  const [least, most] = extentOf(lines.flatMap((line) => line.value));
  const isPositive = least > 0;
  const isWide = most > 15 * least;
  return {
    chosen,
    lines,
    from,
    to,
    isPositive,
    positions: positions.filter((at) => from <= at && at <= to),
    allPositions: positions,
    isZoomed: state.has("from") || state.has("to"),
    marked: position("at"),
    values: option("values", "raw") ?? "anchored",
    axis: option("axis", "date") ?? "commit",
    scale: isPositive
      ? (option("scale", "linear", "log", "relative") ?? (isWide ? "log" : "linear"))
      : "linear",
  };
}

// One result as the view shows it. `isStray` is a raw value on a line that is otherwise anchored.
function pointOf(line, entry, view) {
  const Z_99 = 2.576;
  const isAnchored = view.values === "anchored" && Boolean(line.anchored);
  const value = isAnchored ? line.anchored[entry] : null;
  if (value === null) {
    const [low, high] = [line.low?.[entry] ?? null, line.high?.[entry] ?? null];
    return { value: line.value[entry], low, high, isStray: isAnchored };
  }
  const error = line.error?.[entry];
  const factor = error ? Math.exp(Z_99 * error) : null;
  return { value, low: factor && value / factor, high: factor && value * factor, isStray: false };
}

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

// The size and name of the unit in which `value` reads best.
function unitFor(value) {
  const scales = UNIT_SCALES.get(benchmark.unit);
  if (!scales) return [1, benchmark.unit === "unit" ? "" : benchmark.unit];
  return scales.find(([size]) => Math.abs(value) >= size) ?? scales.at(-1);
}

function formatNumber(value) {
  const size = Math.abs(value);
  if (size && size < 1e-4) return value.toExponential(2);
  return value.toLocaleString(
    "en",
    size < 1e4 ? { maximumSignificantDigits: 4 } : { maximumFractionDigits: 0 },
  );
}
