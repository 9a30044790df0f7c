// How far apart two results of a series are. What that means is looked up in a table from Python.
"use strict";

// One commit's results by the number of their series. site/diff_data.py has the layout.
function readResults(stored) {
  const bytes = (text) => Uint8Array.from(atob(text ?? ""), (letter) => letter.charCodeAt(0));
  const has = bytes(stored.has);
  const [values, anchored] = [stored.values, stored.anchored].map(
    (text) => new Float64Array(bytes(text).buffer),
  );
  const [errors, anchoredErrors] = [stored.errors, stored.anchoredErrors].map(
    (text) => new Float32Array(bytes(text).buffer),
  );
  const results = new Map();
  for (let number = 0; number < has.length * 8; number++) {
    if (!((has[number >> 3] >> (number & 7)) & 1)) continue;
    const entry = results.size;
    const value = values[entry];
    results.set(number, {
      status: Number.isFinite(value) ? "value" : Number.isNaN(value) ? "skipped" : "failed",
      raw: { value, error: errors[entry] },
      anchored: { value: anchored[entry], error: anchoredErrors[entry] },
    });
  }
  return results;
}

// A side is a position and the series' result there, if it has one.
function compareSeries({ rule, versions, pieces, setups }, sides, line, decisions) {
  const [base, head] = sides;
  const labels = (runs) =>
    sides.map(({ position }) => runs.findLast(([start]) => start <= position)[1]);
  const found = sides.map(({ result }) => result?.status ?? "none");
  const shown = ({ result }) => (result?.status === "value" ? result.raw.value : null);
  const row = { base: shown(base), head: shown(head), move: null };
  if (found.every((each) => each === "value")) {
    const [[oldVersion, newVersion], [oldPiece, newPiece]] = [labels(versions), labels(pieces)];
    const isAnchored = oldPiece === newPiece && oldPiece >= 0;
    const [before, after] = sides.map(({ result }) => ({
      ...(isAnchored ? result.anchored : result.raw),
      ...(base.position === head.position && { error: 0 }),
    }));
    const values = { base: before.value, head: after.value, isAnchored, isCompared: true };
    if (oldVersion !== newVersion) row.move = "edited";
    else Object.assign(row, values, measure(before, after, rule, line.sigmas, decisions));
  }
  const isNoiseKnown = Boolean(row.ends?.every(Number.isFinite));
  const decision = decisions.byObservation.get(String([...found, rule.better, row.move, isNoiseKnown]));
  const hasMoved = row.move && row.move !== "within";
  const causes = hasMoved ? differences(...labels(setups).map((each) => line.setups[each])) : [];
  return { ...row, ...decision, found, causes };
}

// What changed from one set-up to another, as in "torch 2.12 → 2.13".
function differences([oldName, oldFacts], [newName, newFacts]) {
  const old = new Map(oldFacts);
  const changed = newFacts.filter(([key, fact]) => (old.get(key) ?? fact) !== fact);
  if (!changed.length && oldName !== newName) return [`environment ${oldName} → ${newName}`];
  return changed.map(([key, fact]) => `${key} ${old.get(key)} → ${fact}`);
}

// The arithmetic of diff/judging.py. `ends` is the 95% interval of head's value, if it is known.
function measure(base, head, { threshold, tolerance }, sigmas, { z, rounding, mostLog }) {
  const smaller = Math.min(Math.abs(base.value), Math.abs(head.value));
  const isRelative = Math.min(base.value, head.value) > 0 && tolerance <= threshold * smaller;
  const change = isRelative ? Math.log(head.value) - Math.log(base.value) : head.value - base.value;
  const stated = Math.hypot(...[base, head].map((s) => (isRelative ? s.error / s.value : s.error)));
  const margin = isRelative ? Math.log1p(threshold) : Math.max(tolerance, threshold * smaller);
  const tolerated = isRelative ? 0 : tolerance;
  const error = stated || 0;
  const factor = Math.exp(Math.min(z * error, mostLog));
  const ends = isRelative
    ? [head.value / factor, head.value * factor]
    : [head.value - z * error, head.value + z * error];

  const distance = Math.abs(change);
  const matters = distance >= margin * (1 - rounding) && distance > tolerated * (1 + rounding);
  let move = !matters && distance + z * error <= margin * (1 + rounding) ? "within" : "unclear";
  if (matters && distance > sigmas * error) move = change > 0 ? "rose" : "fell";
  return { move, isRelative, ends: Number.isNaN(stated) ? null : ends };
}
