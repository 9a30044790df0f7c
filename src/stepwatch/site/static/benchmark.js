// A benchmark's page: the controls, and the chart's cursor, zoom and keys.
"use strict";
(() => {
  const [CLICK_PIXELS, SWIPE_PIXELS, TIE_PIXELS] = [4, 30, 1];
  const MARKER_PIXELS = { mouse: 10, touch: 20 };
  const [form, chart] = [byId("view"), byId("chart")];
  const cursor = element("div", { id: "cursor" });
  const tagLabels = element("div", { id: "tags" });
  let view;
  let pointed = null;
  let latestDraw = 0;

  const openCommit = (position) => location.assign(commitUrl(commits[position].hash));
  const cursorPosition = () =>
    pointed ?? (view.positions.includes(view.marked) ? view.marked : null);

  function update(change) {
    address.update(change);
    draw();
  }

  function addFacets() {
    for (const [key, values] of facets) {
      if (values.size < 2) continue;
      const name = key.replace(/^p\./, "");
      const live = benchmark.lines.filter((line) => line.state !== "retired");
      const boxes = [...values].map((value) => {
        const box = element("input", { type: "checkbox", name: key, value });
        const label = element("label", {}, box, span("", plain(value)));
        if (live.length && !live.some((line) => line.facets.get(key) === value))
          Object.assign(label, { className: "retired", title: "No longer measured" });
        return label;
      });
      const properties = { className: "facet", role: "group", ariaLabel: name };
      byId("facets").append(element("div", properties, span("", name), ...boxes));
    }
  }

  function choose(state, { name, value, checked }) {
    const chosen = readChoice(state);
    const others = chosen.get(name).filter((each) => each !== value);
    chosen.set(name, checked ? [...others, value] : others);
    for (const [key, values] of chosen) {
      state.delete(key);
      // An empty value stands for "none", since a missing key means "all".
      if (facets.get(key).size > 1)
        for (const each of values.length ? values : [""]) state.append(key, each);
    }
  }

  function showControls() {
    for (const input of form.querySelectorAll("input")) {
      const isFacet = input.type === "checkbox";
      input.checked = isFacet
        ? view.chosen.get(input.name).includes(input.value)
        : view[input.name] === input.value;
      input.disabled = input.name === "scale" && input.value !== "linear" && !view.isPositive;
    }
    byId("reset").hidden = !view.isZoomed;
    const [base, head] = [view.positions[0], view.positions.at(-1)].map((at) => commits[at]?.short);
    byId("diff").hidden = !view.isZoomed || base === head;
    byId("diff").href = `${ROOT}diff.html#${new URLSearchParams({ base, head })}`;
  }

  async function draw() {
    const thisDraw = ++latestDraw;
    const next = await readView(address.read()).catch((error) => error);
    if (thisDraw !== latestDraw) return;
    if (next instanceof Error) return byId("readout").replaceChildren(next.message);
    const isFirst = !view;
    view = next;
    assignStyles(view.lines);
    for (const show of [showControls, showLegend, showBasis, showChanges]) show(view);
    await Plotly.react(chart, figureOf(view, chart.clientWidth));
    chart.append(tagLabels, cursor);
    showTags();
    point(view.positions.includes(pointed) ? pointed : null);
    if (isFirst) listen();
  }

  // Plotly offers no public way from data to pixels, so measure its plot area.
  const plotArea = () => chart.querySelector(".nsewdrag").getBoundingClientRect();

  function pixels() {
    const area = plotArea();
    const isDate = view.axis === "date";
    const [least, most] = chart.layout.xaxis.range.map((x) => (isDate ? timeOf(x) : x));
    return (at) =>
      area.left + (((isDate ? commits[at].time : at) - least) / (most - least)) * area.width;
  }

  function timeOf(text) {
    return Date.parse(`${text.replace(" ", "T").replace(/Z$/, "")}${text.length > 10 ? "Z" : ""}`);
  }

  // A marker is wider than many commits of a long history, and all of it stands for its own.
  function markerUnder({ clientX, clientY, pointerType }) {
    const [pixel, area] = [pixels(), plotArea()];
    let [found, least] = [null, MARKER_PIXELS[pointerType] ?? MARKER_PIXELS.mouse];
    for (const drawn of view.drawn)
      for (const at of drawn.line.marks.map(({ entry }) => drawn.line.at[entry])) {
        const y = area.bottom - heightsAt(at, view, [drawn])[0] * area.height;
        const distance = Math.hypot(pixel(at) - clientX, y - clientY);
        if (distance < least && view.from <= at && at <= view.to) [found, least] = [at, distance];
      }
    return found;
  }

  const nearest = (event) => markerUnder(event) ?? nearestResult(event);

  // On the date axis several commits can share a pixel. The pointer's height then tells them apart.
  function nearestResult({ clientX, clientY }) {
    const [pixel, area] = [pixels(), plotArea()];
    const across = (at) => Math.abs(pixel(at) - clientX);
    const [least] = extentOf(view.positions.map(across));
    const slack = view.axis === "date" ? TIE_PIXELS : 0;
    const down = (at) =>
      Math.min(...heightsAt(at, view).map((share) => area.bottom - share * area.height - clientY).map(Math.abs));
    const distance = (at) => Math.hypot(across(at), down(at));
    return view.positions
      .filter((at) => across(at) <= least + slack)
      .reduce((best, at) => (best === null || distance(at) < distance(best) ? at : best), null);
  }

  // The newest first, leaving out a name that would cover another.
  function showTags() {
    const [pixel, left] = [pixels(), chart.getBoundingClientRect().left];
    tagLabels.replaceChildren();
    let taken = Infinity;
    for (const { name, position, isMeasured } of tags.toReversed()) {
      if (position < view.from || position > view.to || !view.positions.length) continue;
      const next = isMeasured ? position : Math.min(position + 1, view.to);
      const label = tagLabels.appendChild(span("", element("b", {}, name)));
      label.style.left = `${(pixel(position) + pixel(next)) / 2 - left}px`;
      const box = label.firstChild.getBoundingClientRect();
      if (box.right + 6 > taken) label.remove();
      else taken = box.left;
    }
  }

  // Put the cursor on a commit. With none it rests on the linked one, if there is one.
  function point(position) {
    pointed = position;
    const at = cursorPosition();
    cursor.hidden = at === null;
    if (at !== null) cursor.style.left = `${pixels()(at) - chart.getBoundingClientRect().left}px`;
    showReadout(at, view);
  }

  function zoomTo(positions) {
    update((state) => {
      for (const [key, at] of [
        ["from", positions[0]],
        ["to", positions.at(-1)],
      ]) {
        if (positions.length === view.allPositions.length) state.delete(key);
        else if (positions.length > 1) state.set(key, commits[at].short);
      }
    });
  }

  function zoomBy(factor) {
    const all = view.allPositions;
    const size = Math.min(all.length, Math.max(3, Math.ceil(view.positions.length * factor)));
    const middle = all.indexOf(cursorPosition() ?? view.positions.at(-1));
    const start = Math.max(0, Math.min(all.length - size, middle - Math.floor(size / 2)));
    zoomTo(all.slice(start, start + size));
  }

  function onDrag(change) {
    const ends = [change["xaxis.range[0]"], change["xaxis.range[1]"]];
    if (ends[0] === undefined) return;
    const isDate = view.axis === "date";
    const [least, most] = isDate ? ends.map(timeOf) : ends;
    const place = (at) => (isDate ? commits[at].time : at);
    zoomTo(view.positions.filter((at) => least <= place(at) && place(at) <= most));
  }

  function jump(by) {
    const entries = (line) => [...line.marks.map(({ entry }) => entry), ...line.breaks.map(([e]) => e)];
    const marked = new Set(view.lines.flatMap((line) => entries(line).map((e) => line.at[e])));
    const from = cursorPosition() ?? -by * Infinity;
    const ahead = view.positions.filter((at) => marked.has(at) && (at - from) * by > 0);
    if (ahead.length) point(ahead.at(by > 0 ? 0 : -1));
  }

  function onKey(event) {
    const { positions } = view;
    const index = positions.indexOf(cursorPosition());
    const step = (by) =>
      point(positions.at(index < 0 ? -1 : Math.max(0, Math.min(positions.length - 1, index + by))));
    const move = event.shiftKey ? jump : step;
    const action = {
      ArrowLeft: () => move(-1),
      ArrowRight: () => move(1),
      Home: () => point(positions[0]),
      End: () => point(positions.at(-1)),
      Enter: () => openCommit(positions.at(index)),
      "+": () => zoomBy(0.5),
      "=": () => zoomBy(0.5),
      "-": () => zoomBy(2),
      Escape: () => zoomTo(view.allPositions),
    }[event.key];
    if (!action || !positions.length || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }

  function isOnPlot({ clientX, clientY }) {
    const { left, right, top, bottom } = plotArea();
    return left <= clientX && clientX <= right && top <= clientY && clientY <= bottom;
  }

  // Plotly covers the page while a button is down, so the release is heard on the window.
  // A finger has no hover: its tap moves the cursor, and the hash above leads to the commit.
  function onPress(down) {
    if (down.button || !isOnPlot(down) || !view.positions.length) return;
    const press = new AbortController();
    const onRelease = (up) => {
      press.abort();
      const [least, most] = extentOf([down.clientX, up.clientX]);
      const pixel = pixels();
      if (up.pointerType !== "touch") {
        if (Math.hypot(most - least, up.clientY - down.clientY) <= CLICK_PIXELS)
          openCommit(nearest(up));
      } else if (most - least >= SWIPE_PIXELS)
        zoomTo(view.positions.filter((at) => least <= pixel(at) && pixel(at) <= most));
      else if (Math.abs(up.clientY - down.clientY) < SWIPE_PIXELS) point(nearest(up));
    };
    addEventListener("pointerup", onRelease, { signal: press.signal });
    addEventListener("pointercancel", () => press.abort(), { signal: press.signal });
  }

  function listen() {
    chart.on("plotly_relayout", onDrag);
    chart.addEventListener("keydown", onKey);
    chart.addEventListener("pointerdown", onPress);
    // Plotly would take every touch for a zoom, and keep the page from scrolling.
    chart.addEventListener("touchstart", (event) => event.stopPropagation(), { capture: true });
    chart.addEventListener("pointermove", (event) => {
      if (event.pointerType !== "touch") point(nearest(event));
    });
    // A reader who steers by keys keeps the cursor when the mouse wanders off.
    chart.addEventListener("pointerleave", (event) => {
      if (event.pointerType !== "touch" && !event.buttons && !chart.matches(":focus")) point(null);
    });
    addEventListener("resize", () => Plotly.Plots.resize(chart).then(draw));
    chart.dataset.ready = "";
  }

  addFacets();
  draw();
  form.addEventListener("change", ({ target }) =>
    update((state) =>
      target.type === "checkbox" ? choose(state, target) : state.set(target.name, target.value),
    ),
  );
  byId("reset").onclick = () => {
    zoomTo(view.allPositions);
    chart.focus();
  };
  byId("download").onclick = () =>
    loadLines(everyLine).then(downloadCsv, ({ message }) =>
      byId("readout").replaceChildren(message),
    );
  addEventListener("hashchange", draw);
  addEventListener("themechange", draw);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
})();
