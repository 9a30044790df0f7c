// The verdict on one series between two commits. diff/judging.py gives the same.
"use strict";
const VERDICTS = new Map([
  ["broken", "worse"],
  ["regressed", "worse"],
  ["improved", "better"],
  ["inconclusive", "unsure"],
  ["no-baseline", "neutral"],
  ["unchanged", "neutral"],
  ["skipped", "neutral"],
]);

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
function judgeSeries({ rule, versions, pieces, upgrades }, base, head, sigmas) {
  const shown = ({ result }) => (result?.status === "value" ? result.raw.value : null);
  const values = { base: shown(base), head: shown(head) };
  const incomplete = judgeStatuses(base.result?.status, head.result?.status);
  if (incomplete) return { ...values, ...incomplete };
  const labels = (runs) =>
    [base, head].map(({ position }) => runs.findLast(([start]) => start <= position)[1]);
  const [[oldVersion, newVersion], [oldPiece, newPiece]] = [labels(versions), labels(pieces)];
  if (oldVersion !== newVersion)
    return { ...values, verdict: "no-baseline", reason: "the benchmark changed in between" };

  const isAnchored = oldPiece === newPiece && oldPiece >= 0;
  const [before, after] = [base, head].map(({ result }) => ({
    ...(isAnchored ? result.anchored : result.raw),
    ...(base.position === head.position && { error: 0 }),
  }));
  const judged = judgeValues(before, after, rule, sigmas);
  const [first, last] = [base.position, head.position].sort((a, b) => a - b);
  if (!isAnchored && upgrades.some((position) => first < position && position <= last)) {
    judged.reason = "the machine or its environment changed in between";
    if (judged.verdict !== "unchanged") judged.verdict = "inconclusive";
  } else if (!judged.ends && judged.verdict !== "unchanged") {
    judged.reason = "its noise is unknown, so only the threshold was applied";
  }
  return { ...judged, base: before.value, head: after.value, isAnchored, isCompared: true };
}

function judgeStatuses(base, head) {
  const judged = (verdict, reason) => ({ verdict, reason });
  if (!head) return judged("skipped", "head has no result");
  if (head === "failed")
    return judged("broken", base === "failed" ? "it fails on both" : "it fails on head");
  if (head === "skipped")
    return base === "value"
      ? judged("broken", "skipped on head, though base gave a value")
      : judged("skipped", "skipped on head");
  if (base === "value") return null;
  const reasons = { failed: "base failed", skipped: "base skipped it" };
  return judged("no-baseline", reasons[base] ?? "base has no result");
}

// `ends` is the 95% interval of head's value, where the noise is known.
function judgeValues(base, head, { better, threshold, tolerance }, sigmas) {
  const [Z_95, ROUNDING, MOST_LOG] = [1.96, 1e-9, 600];
  const smaller = Math.min(Math.abs(base.value), Math.abs(head.value));
  const isRelative = Math.min(base.value, head.value) > 0 && tolerance <= threshold * smaller;
  const change = isRelative ? Math.log(head.value) - Math.log(base.value) : head.value - base.value;
  const stated = Math.hypot(...[base, head].map((s) => (isRelative ? s.error / s.value : s.error)));
  const margin = isRelative ? Math.log1p(threshold) : Math.max(tolerance, threshold * smaller);
  const tolerated = isRelative ? 0 : tolerance;
  const error = stated || 0;
  const factor = Math.exp(Math.min(Z_95 * error, MOST_LOG));
  const ends = isRelative
    ? [head.value / factor, head.value * factor]
    : [head.value - Z_95 * error, head.value + Z_95 * error];

  const distance = Math.abs(change);
  const matters = distance >= margin * (1 - ROUNDING) && distance > tolerated * (1 + ROUNDING);
  const isWithin = !matters && distance + Z_95 * error <= margin * (1 + ROUNDING);
  const isWorse = better === "same" || change > 0 === (better === "lower");
  let verdict = isWithin ? "unchanged" : "inconclusive";
  if (matters && distance > sigmas * error) verdict = isWorse ? "regressed" : "improved";
  return { verdict, isRelative, ends: Number.isNaN(stated) ? null : ends };
}
