// The words around a chart: the commit under the cursor, each line's value there, and its changes.
"use strict";
const legendRows = new Map();

function showLegend(view) {
  legendRows.clear();
  for (const line of view.lines) {
    const { colour, dash, symbol } = lineStyle(line);
    const swatch = span(`swatch ${symbol} ${dash}`);
    swatch.style.color = `var(--${colour})`;
    const hasParams = line.params.length > 0;
    const row = element(
      "li",
      {},
      swatch,
      span("what name", ...(hasParams ? paramCells(line) : [placeOf(line)])),
      span("place", hasParams ? placeOf(line) : ""),
      ...["value", "interval muted", "news"].map((name) => span(name)),
    );
    legendRows.set(line, { row, digits: digitsOf(line) });
  }
  byId("legend").replaceChildren(...[...legendRows.values()].map(({ row }) => row));
}

function showBasis(view) {
  const sentences = [];
  if (view.lines.some((line) => line.anchored))
    sentences.push(
      view.values === "anchored"
        ? "Anchored: each commit ran in turns with a fixed one, so the machine's speed does not show. Upgrades do."
        : "Raw: the values as measured, which move with the machine too.",
    );
  if (view.scale === "relative") {
    const starts = new Set(view.lines.map((line) => firstInView(line, view)?.at));
    const [only] = starts.size === 1 ? starts : [];
    const where = only === undefined ? "" : `, at ${commits[only].short}`;
    sentences.push(`Relative to each line's first result in view${where}.`);
  }
  byId("basis").textContent = sentences.join(" ");
}

function showChanges(view) {
  const rows = view.lines
    .flatMap((line) => line.changes.map((change) => ({ line, change })))
    .sort((a, b) => b.change.position - a.change.position)
    .map(({ line, change }) => {
      const commit = commits[change.position];
      const params = line.params.length ? element("small", {}, ...paramCells(line)) : "";
      const subject = ` ${commit.subject ?? dayOf(commit)}`;
      return changeRow(change, line, commitLink(commit.hash), subject, params);
    });
  byId("changes").hidden = !rows.length;
  byId("changes").querySelector("ul").replaceChildren(...rows);
}

// With no position, it reads out the last commit in view.
function showReadout(position, view) {
  const at = position ?? view.positions.at(-1);
  const isLatest = position === null && at === view.allPositions.at(-1);
  const nothing = view.lines.length ? "No result lies in this range." : "No line has these values.";
  const cells = at === undefined ? [nothing] : commitCells(commits[at], isLatest ? ", the latest" : "");
  byId("readout").replaceChildren(...cells);
  for (const line of view.lines) showResult(line, at, isLatest, view);
}

function showResult(line, at, isLatest, view) {
  const { row, digits } = legendRows.get(line);
  const cell = (name) => row.querySelector(`.${name}`);
  const entry = line.entryAt.get(at);
  const describe = (each) => {
    const { value } = pointOf(line, each, view);
    if (value !== null) return formatValue(value, benchmark.unit, digits);
    return line.failed.has(each) ? "failed" : "skipped";
  };
  cell("value").textContent = entry === undefined ? "–" : describe(entry);
  const earlier = line.at.findLastIndex((position) => position < at);
  const last = earlier < 0 ? "" : `${describe(earlier)} at ${commits[line.at[earlier]].short}`;
  cell("interval").textContent =
    entry === undefined ? last : intervalText(pointOf(line, entry, view), digits);
  const reason = line.failed.has(entry) && line.reasons.findLast(([first]) => first <= entry)?.[1];
  const here = [
    ...line.marks
      .filter((mark) => mark.entry === entry)
      .map(({ tone, glyph, text }) => span(`delta ${tone}`, `${glyph} ${text} `)),
    ...line.breaks.filter(([first]) => first === entry).map(([, why]) => span("muted", why)),
  ];
  cell("news").replaceChildren(...(isLatest ? newsCells(line.news) : here));
  row.querySelector(".reason")?.remove();
  if (reason) row.append(element("small", { className: "reason" }, reason));
}

function intervalText({ value, low, high, isAnchored, isStray }, digits) {
  if (value === null) return "";
  if (isStray) return "raw: no anchor";
  const [size] = unitFor(value, benchmark.unit);
  const ends = low === null || high === null ? [] : [low, high];
  const interval = ends.map((end) => formatNumber(end / size, digits)).join(" – ");
  return [isAnchored && "anchored", interval].filter(Boolean).join(", ");
}
