// A view as a Plotly figure. Plotly reads markup in its labels, so no name is ever handed to it.
"use strict";
const SERIES_COLOURS = 8;
const SYMBOLS = ["circle", "square", "pentagon", "hexagon2"];
const DASHES = ["solid", "dash", "dot", "dashdot"];
const MARKS = {
  "▲": "triangle-up",
  "▼": "triangle-down",
  "△": "triangle-up-open",
  "▽": "triangle-down-open",
  "◇": "diamond-open",
};
const SPARSE_POINTS = 80;
const FAILURE_HEIGHT = 0.025;

// Plotly cannot read CSS variables, and light-dark() resolves only on an element.
function themeColour(name) {
  const probe = document.body.appendChild(element("i", { style: `color: var(--${name})` }));
  const colour = getComputedStyle(probe).color;
  probe.remove();
  return colour;
}

// A line keeps its look for as long as it is shown, whatever is added or taken away.
const styleNumbers = new Map();

function assignStyles(lines) {
  for (const line of styleNumbers.keys()) if (!lines.includes(line)) styleNumbers.delete(line);
  const taken = new Set(styleNumbers.values());
  const isFew = benchmark.lines.length <= SERIES_COLOURS;
  let free = 0;
  for (const line of lines.filter((each) => !styleNumbers.has(each))) {
    while (taken.has(free)) free++;
    styleNumbers.set(line, isFew ? benchmark.lines.indexOf(line) : free++);
  }
}

function lineStyle(line) {
  const number = styleNumbers.get(line);
  return {
    colour: `series-${number % SERIES_COLOURS}`,
    dash: DASHES[Math.floor(number / SERIES_COLOURS) % DASHES.length],
    symbol: SYMBOLS[number % SYMBOLS.length],
  };
}

// What the relative scale is relative to.
function firstInView(line, view) {
  const { runs, strays } = runsOf(line, view);
  return [...runs.flat(), ...strays].find((point) => point.isInside) ?? runs[0]?.[0];
}

// How high each line's result at a position is drawn, as a share of the plot's height.
function heightsAt(at, view, drawn = view.drawn) {
  const [least, most] = view.yRange;
  const onAxis = view.scale === "log" ? Math.log10 : (y) => y;
  return drawn.flatMap(({ line, convert }) => {
    if (!line.entryAt.has(at)) return [];
    const { value } = pointOf(line, line.entryAt.get(at), view);
    return value === null ? FAILURE_HEIGHT : (onAxis(convert(value)) - least) / (most - least);
  });
}

function xOf(position, view) {
  return view.axis === "date" ? new Date(commits[position].time).toISOString() : position;
}

// The line's results within the view, with one more on each side, split wherever it breaks.
function runsOf(line, view) {
  const start = Math.max(
    0,
    line.at.findLastIndex((at) => at < view.from),
  );
  const stop = line.at.findIndex((at) => at > view.to);
  const breaks = new Set(line.breaks.map(([entry]) => entry));
  const runs = [[]];
  const strays = [];
  for (let entry = start; entry <= (stop < 0 ? line.at.length - 1 : stop); entry++) {
    const at = line.at[entry];
    const isInside = view.from <= at && at <= view.to;
    const point = { ...pointOf(line, entry, view), entry, at, isInside, x: xOf(at, view) };
    if (breaks.has(entry) || line.failed.has(entry)) runs.push([]);
    if (point.value !== null) (point.isStray ? strays : runs.at(-1)).push(point);
  }
  return { runs: runs.filter((run) => run.length), strays };
}

function lineTraces({ line, runs, strays, convert }, view) {
  const style = lineStyle(line);
  const color = themeColour(style.colour);
  const faint = (alpha) => color.replace("rgb(", "rgba(").replace(")", `, ${alpha})`);
  const isSparse = view.positions.length <= SPARSE_POINTS;
  const xy = (points, key = "value") => ({
    x: points.map((point) => point.x),
    y: points.map((point) => convert(point[key] ?? point.value)),
  });
  const traces = [];
  for (const run of runs) {
    const [middle, low, high] = [xy(run), xy(run, "low"), xy(run, "high")];
    // An interval can reach below zero, where a log axis has no place for it.
    if (view.scale === "log") low.y = low.y.map((y, i) => Math.max(y, middle.y[i] / 100));
    const hasInterval = run.some((point) => point.high !== null);
    if (hasInterval && !isSparse) {
      const [x, y] = [
        [...high.x, ...low.x.toReversed()],
        [...high.y, ...low.y.toReversed()],
      ];
      traces.push({ x, y, mode: "none", fill: "toself", fillcolor: faint(0.15) });
    }
    traces.push({
      ...middle,
      mode: isSparse || run.length === 1 ? "lines+markers" : "lines",
      line: { color, dash: style.dash, width: isSparse ? 1.75 : 1.25 },
      marker: { color, symbol: style.symbol, size: 6 },
      error_y: {
        visible: hasInterval && isSparse,
        array: high.y.map((y, i) => Math.max(0, y - middle.y[i])),
        arrayminus: low.y.map((y, i) => Math.max(0, middle.y[i] - y)),
        color: faint(0.4),
        thickness: 1.5,
        width: 0,
      },
    });
  }
  if (strays.length) {
    traces.push({
      ...xy(strays),
      mode: "markers",
      marker: { color: faint(0.6), symbol: "circle-open", size: 5 },
    });
  }
  return traces;
}

function markTraces(drawn, view) {
  const marks = drawn.flatMap(({ line, convert }) =>
    line.marks
      .filter((change) => MARKS[change.glyph])
      .map((change) => ({
        ...change,
        x: xOf(line.at[change.entry], view),
        y: convert(pointOf(line, change.entry, view).value),
      })),
  );
  const colours = Object.fromEntries(
    ["worse", "better", "neutral"].map((t) => [t, themeColour(t)]),
  );
  const place = { x: marks.map((mark) => mark.x), y: marks.map((mark) => mark.y), mode: "markers" };
  const symbol = marks.map((mark) => MARKS[mark.glyph]);
  const failed = drawn.flatMap(({ line }) => {
    const marked = line.marks.filter(({ glyph }) => !MARKS[glyph]).map(({ entry }) => entry);
    return [...new Set([...line.failed, ...marked])].map((entry) => xOf(line.at[entry], view));
  });
  return [
    {
      ...place,
      marker: {
        symbol: symbol.map((s) => s.replace("-open", "")),
        size: 18,
        color: themeColour("surface"),
        opacity: 1,
      },
    },
    {
      ...place,
      marker: {
        symbol,
        size: 11,
        color: marks.map((mark) => colours[mark.tone]),
        line: { width: 1.75, color: marks.map((mark) => colours[mark.tone]) },
      },
    },
    {
      x: failed,
      y: failed.map(() => FAILURE_HEIGHT),
      yaxis: "y2",
      mode: "markers",
      marker: { symbol: "x-thin", size: 7, line: { color: colours.worse, width: 1.75 } },
    },
  ];
}

// Fitted to the values in view. Intervals widen it only so far, since one can be enormous.
function yRange(drawn, view) {
  const onAxis = view.scale === "log" ? Math.log10 : (y) => y;
  const extent = (...keys) =>
    extentOf(
      drawn.flatMap(({ points, convert }) =>
        points.flatMap((point) => keys.map((key) => onAxis(convert(point[key] ?? point.value)))),
      ),
    );
  const [[least, most], [lowest, highest]] = [extent("value"), extent("value", "low", "high")];
  if (least > most) return [0, 1];
  // Twice the threshold: a quiet line looks flat, and a move that matters does not.
  const share = Math.min(0.04, Math.max(2 * benchmark.threshold, 1e-6));
  const floors = { linear: Math.abs(most) * share || 1, log: share / 2, relative: share * 100 };
  const floor = floors[view.scale];
  const span = Math.max(most - least, floor);
  const margin = span * 0.09 + (span - (most - least)) / 2;
  return [Math.max(lowest, least - span / 3) - margin, Math.min(highest, most + span / 3) + margin];
}

function xAxis(view, width) {
  const ends = view.positions.map((at) => (view.axis === "date" ? commits[at].time : at));
  const [least, most] = extentOf(ends);
  const share = Math.max(0.025, 16 / width); // room for a whole marker at either end
  const margin = (most - least) * share || (view.axis === "date" ? 864e5 : 1);
  const range = ends.length ? [least - margin, most + margin] : [0, 1];
  if (view.axis === "date")
    return {
      type: "date",
      range: range.map((t) => new Date(t).toISOString()),
      // Plotly's own labels take two lines, and there is room for one.
      tickformatstops: [
        { dtickrange: [null, 59e3], value: "%H:%M:%S" },
        { dtickrange: [null, 864e5 - 1], value: "%-d %b %H:%M" },
        { dtickrange: [null, 864e5 * 27], value: "%-d %b %Y" },
        { dtickrange: [null, "M6"], value: "%b %Y" },
        { dtickrange: [null, null], value: "%Y" },
      ],
      nticks: Math.max(3, Math.floor(width / 130)),
      tickangle: 0,
    };
  const gap = (most - least) / Math.max(1, Math.floor(width / 130));
  const tickvals = [];
  for (const at of view.positions) if (!(at - tickvals.at(-1) < gap)) tickvals.push(at);
  return {
    type: "linear",
    range,
    tickvals,
    ticktext: tickvals.map((at) => commits[at].short),
    tickangle: 0,
  };
}

function figureOf(view, width) {
  const drawn = view.lines.map((line) => {
    const { runs, strays } = runsOf(line, view);
    const points = [...runs.flat(), ...strays].filter((point) => point.isInside);
    return { line, runs, strays, points };
  });
  const largest = drawn.reduce(
    (most, { points }) => Math.max(most, Math.abs(points.at(-1)?.value ?? 0)),
    0,
  );
  const usesPrefixes = view.scale === "log" && benchmark.unit === "seconds";
  const [size, unit] = usesPrefixes ? [1, "s"] : unitFor(largest, benchmark.unit);
  for (const each of drawn) {
    const first = firstInView(each.line, view)?.value;
    each.convert = view.scale === "relative" ? (y) => (y / first - 1) * 100 : (y) => y / size;
  }
  const [muted, border] = [themeColour("muted"), themeColour("border")];
  const breaks = new Set(drawn.flatMap(({ line }) => line.breaks.map(([e]) => line.at[e])));
  const shapes = [...breaks].map((at) => {
    const x = view.axis === "date" ? xOf(at, view) : at - 0.5;
    return {
      type: "line",
      x0: x,
      x1: x,
      yref: "paper",
      y0: 0,
      y1: 1,
      line: { color: muted, width: 1, dash: "dash" },
    };
  });
  const range = yRange(drawn, view);
  Object.assign(view, { drawn, yRange: range });
  const suffix = UNIT_SCALES.has(benchmark.unit) ? `${usesPrefixes ? "" : " "}${unit}` : "";
  const data = [
    ...drawn.flatMap((each) => lineTraces(each, view)),
    ...markTraces(drawn, view),
  ];
  return {
    data: data.map((trace) => ({ ...trace, hoverinfo: "skip" })),
    layout: {
      shapes,
      showlegend: false,
      hovermode: false,
      dragmode: "zoom",
      margin: { l: 62, r: 32, t: tags.length ? 20 : 6, b: 28 },
      font: { color: muted, size: 11, family: getComputedStyle(document.body).fontFamily },
      paper_bgcolor: "rgba(0, 0, 0, 0)",
      plot_bgcolor: "rgba(0, 0, 0, 0)",
      xaxis: {
        ...xAxis(view, width),
        showgrid: false,
        zeroline: false,
        linecolor: border,
        ticks: "outside",
        tickcolor: border,
      },
      yaxis: {
        type: view.scale === "log" ? "log" : "linear",
        range,
        dtick:
          view.scale !== "log" || range[1] - range[0] < 1
            ? undefined
            : range[1] - range[0] < 3
              ? "D2"
              : 1,
        tickformat: view.scale === "relative" ? "+,~g" : usesPrefixes ? "~s" : ",.10~g",
        ticksuffix: view.scale === "relative" ? "%" : suffix,
        ticklabelstandoff: 6,
        nticks: 8,
        automargin: true,
        fixedrange: true,
        gridcolor: border,
        zeroline: false,
      },
      yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
    },
    config: {
      displayModeBar: false,
      showTips: false,
      doubleClick: false,
      showAxisDragHandles: false,
    },
  };
}
