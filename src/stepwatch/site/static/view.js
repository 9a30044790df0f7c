// A benchmark's data, and the view of it that the page's address describes.
"use strict";
const benchmark = JSON.parse(byId("data").textContent);
// What was always skipped is not drawn, but the CSV has it.
const everyLine = benchmark.lines;
benchmark.lines = everyLine.filter((line) => line.state !== "skipped");

// Each facet is the machine, the environment or a parameter, with the values that some line has.
const facets = new Map();
for (const line of benchmark.lines) {
  line.facets = new Map([["machine", line.machine]]);
  if (line.environment) line.facets.set("environment", line.environment);
  for (const [key, value] of line.params) line.facets.set(`p.${key}`, value);
  for (const [key, value] of line.facets)
    facets.set(key, (facets.get(key) ?? new Set()).add(value));
}

// Gives `lines` their results. A small benchmark's are in its page, and a large one's in parts.
async function loadLines(lines) {
  const parts = new Set(lines.filter((line) => !line.at).map((line) => line.part));
  const load = async (part) => {
    const stored = benchmark.only ?? (await loadData(benchmark.parts[part]));
    const changes = readChanges(stored.changes);
    const members = everyLine.filter((line) => line.part === part);
    stored.lines.forEach((results, place) =>
      Object.assign(members[place], results, {
        entryAt: new Map(results.at.map((position, entry) => [position, entry])),
        failed: new Set(results.failed),
        changes: changes[place],
      }),
    );
  };
  await Promise.all([...parts].map(load));
}

function extentOf(numbers) {
  const widen = ([least, most], number) => [Math.min(least, number), Math.max(most, number)];
  return numbers.filter(Number.isFinite).reduce(widen, [Infinity, -Infinity]);
}

function linesFor(chosen) {
  return benchmark.lines.filter((line) =>
    [...line.facets].every(([key, value]) => chosen.get(key).includes(value)),
  );
}

// What is still measured, narrowed one facet at a time until the chart can be read.
function defaultChoice() {
  const MOST_LINES = 8;
  const live = benchmark.lines.filter((line) => line.state !== "retired");
  const candidates = live.length ? live : benchmark.lines;
  const inUse = (key) => (value) => candidates.some((line) => line.facets.get(key) === value);
  const chosen = new Map([...facets].map(([key, all]) => [key, [...all].filter(inUse(key))]));
  const example = candidates.find((line) => line.state === "worse") ?? candidates[0];
  for (const [key, value] of [...example.facets].slice(1).reverse()) {
    if (linesFor(chosen).length > MOST_LINES) chosen.set(key, [value]);
  }
  return chosen;
}

function readChoice(state) {
  if (![...facets.keys()].some((key) => state.has(key))) return defaultChoice();
  // An upgrade renames an environment, which must not empty the chart behind an older link.
  const isRenamed = (key, values) =>
    key === "environment" && state.getAll(key).every((name) => name && !values.has(name));
  const kept = (key, values) =>
    [...values].filter((value) => !state.has(key) || state.has(key, value) || isRenamed(key, values));
  return new Map([...facets].map(([key, values]) => [key, kept(key, values)]));
}

async function readView(state) {
  const chosen = readChoice(state);
  const lines = linesFor(chosen);
  await loadLines(lines);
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
  return { value, low: factor && value / factor, high: factor && value * factor, isAnchored };
}

// Enough digits to show a line's moves: its usual one or, where it mostly repeats, its smallest.
function digitsOf(line) {
  const values = line.value.filter((value) => value !== null);
  const moves = values.slice(1).map((value, i) => Math.abs(value / values[i] - 1));
  const sorted = moves.filter((move) => move > 0).sort((a, b) => a - b);
  return digitsToShow(sorted[sorted.length > moves.length / 2 ? sorted.length >> 1 : 0], 1, 4);
}
