// A benchmark's page: the controls, the chart's cursor and the legend that reads it out.
"use strict";
(() => {
  const byId = (id) => document.getElementById(id);
  const [form, chart] = [byId("view"), byId("chart")];
  const legend = [...byId("legend").children];
  const latestNews = legend.map((row) => [...row.querySelector(".news").childNodes]);
  const cursor = element("div", { id: "cursor" });
  let state = address.read();
  let view;
  let pointed = null;

  const commitPage = (position) => `../commits/${commits[position].hash}.html`;
  const plain = (value) => value.replace(/^'([^']+)'$/, "$1");

  function update(change) {
    change();
    address.write(state);
    draw();
  }

  function addFacets() {
    for (const [key, values] of facets) {
      if (values.size < 2) continue;
      const name = key.replace(/^p\./, "");
      const boxes = [...values].map((value) => {
        const box = element("input", { type: "checkbox", name: key, value });
        return element("label", {}, box, element("span", {}, plain(value)));
      });
      const properties = { className: "facet", role: "group", ariaLabel: name };
      byId("facets").append(element("div", properties, element("span", {}, name), ...boxes));
    }
  }

  function choose({ name, value, checked }) {
    const chosen = new Map(view.chosen);
    const others = chosen.get(name).filter((each) => each !== value);
    chosen.set(name, checked ? [...others, value] : others);
    for (const [key, values] of chosen) {
      state.delete(key);
      // An empty value stands for "none", since a missing key means "all".
      if (facets.get(key).size > 1)
        for (const each of values.length ? values : [""]) state.append(key, each);
    }
  }

  async function draw() {
    view = readView(state);
    for (const input of form.querySelectorAll("input")) {
      const isFacet = input.type === "checkbox";
      input.checked = isFacet
        ? view.chosen.get(input.name).includes(input.value)
        : view[input.name] === input.value;
      input.disabled = input.name === "scale" && input.value !== "linear" && !view.isPositive;
    }
    byId("reset").hidden = !view.isZoomed;
    for (const line of benchmark.lines) {
      const place = view.lines.indexOf(line);
      legend[line.number].hidden = place < 0;
      if (place < 0) continue;
      const { colour, dash, symbol } = lineStyle(place);
      Object.assign(legend[line.number].firstElementChild, {
        className: `swatch ${symbol} ${dash}`,
        style: `color: var(--${colour})`,
      });
    }
    for (const row of document.querySelectorAll("[data-line]"))
      row.hidden = legend[row.dataset.line].hidden;
    byId("changes").hidden = !view.lines.some((line) => line.changes.length);
    await Plotly.react(chart, figureOf(view, chart.clientWidth));
    chart.append(cursor);
    point(view.positions.includes(pointed) ? pointed : null);
  }

  // Plotly offers no public way from data to pixels, so measure its plot area.
  function pixels() {
    const area = chart.querySelector(".nsewdrag").getBoundingClientRect();
    const isDate = view.axis === "date";
    const [least, most] = chart.layout.xaxis.range.map((x) => (isDate ? timeOf(x) : x));
    return (at) =>
      area.left + (((isDate ? commits[at].time : at) - least) / (most - least)) * area.width;
  }

  function timeOf(text) {
    return Date.parse(`${text.replace(" ", "T").replace(/Z$/, "")}${text.length > 10 ? "Z" : ""}`);
  }

  function nearest(clientX) {
    const pixel = pixels();
    const distance = (at) => Math.abs(pixel(at) - clientX);
    return view.positions.reduce(
      (best, at) => (best === null || distance(at) < distance(best) ? at : best),
      null,
    );
  }

  // Put the cursor on a commit. With none it rests on the linked one, or the legend shows the latest.
  function point(position) {
    pointed = position;
    const at = position ?? (view.positions.includes(view.marked) ? view.marked : null);
    cursor.hidden = at === null;
    if (at !== null) cursor.style.left = `${pixels()(at) - chart.getBoundingClientRect().left}px`;
    showCommit(at);
    for (const line of view.lines) showResult(line, at);
  }

  function showCommit(at) {
    const position = at ?? view.positions.at(-1);
    if (position === undefined) return byId("readout").replaceChildren("No line has these values.");
    const { short, subject, time } = commits[position];
    const day = new Date(time).toLocaleDateString("en-GB", {
      dateStyle: "medium",
      timeZone: "UTC",
    });
    byId("readout").replaceChildren(
      element("a", { className: "hash", href: commitPage(position) }, short),
      element("span", { className: "clip" }, subject ?? ""),
      element(
        "span",
        { className: "muted" },
        at === null && !view.isZoomed ? `${day}, the latest` : day,
      ),
    );
  }

  function showResult(line, at) {
    const cell = (name) => legend[line.number].querySelector(`.${name}`);
    const entry = line.entryAt.get(at ?? line.at.findLast((position) => position <= view.to));
    const {
      value = null,
      low = null,
      high = null,
      isStray,
    } = entry === undefined ? {} : pointOf(line, entry, view);
    const [size, unit] = unitFor(value);
    const missing = entry === undefined ? "–" : line.failed.has(entry) ? "failed" : "skipped";
    cell("value").textContent = value === null ? missing : `${formatNumber(value / size)} ${unit}`;
    const interval =
      low === null || high === null
        ? ""
        : `${formatNumber(low / size)} – ${formatNumber(high / size)}`;
    cell("interval").textContent = value === null ? "" : isStray ? "raw: no anchor" : interval;
    const changes = line.changes.filter((change) => change.entry === entry);
    const here = [
      ...changes.map(({ tone, glyph, text }) =>
        element("span", { className: `delta ${tone}` }, `${glyph} ${text} `),
      ),
      ...line.breaks
        .filter(([first]) => first === entry)
        .map(([, why]) => element("span", { className: "muted" }, why)),
    ];
    cell("news").replaceChildren(...(at === null ? latestNews[line.number] : here));
  }

  function zoomTo(positions) {
    update(() => {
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
    const middle = all.indexOf(pointed ?? view.positions.at(-1));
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

  function onKey(event) {
    const { positions } = view;
    const index = positions.indexOf(pointed ?? view.marked);
    const step = (by) =>
      point(positions.at(index < 0 ? -1 : Math.max(0, Math.min(positions.length - 1, index + by))));
    const action = {
      ArrowLeft: () => step(-1),
      ArrowRight: () => step(1),
      Home: () => point(positions[0]),
      End: () => point(positions.at(-1)),
      Enter: () => location.assign(commitPage(positions.at(index))),
      "+": () => zoomBy(0.5),
      "=": () => zoomBy(0.5),
      "-": () => zoomBy(2),
      Escape: () => zoomTo(view.allPositions),
    }[event.key];
    if (!action || !positions.length || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }

  // Plotly covers the page while a button is down, so the release is heard on the window.
  // A finger has no hover: its tap moves the cursor, and the hash above leads to the commit.
  function onPress(down) {
    const onRelease = (up) => {
      const at = nearest(up.clientX);
      if (
        down.button ||
        at === null ||
        Math.hypot(up.clientX - down.clientX, up.clientY - down.clientY) > 4
      )
        return;
      if (up.pointerType === "touch") point(at);
      else location.assign(commitPage(at));
    };
    addEventListener("pointerup", onRelease, { once: true });
  }

  addFacets();
  draw().then(() => {
    chart.on("plotly_relayout", onDrag);
    chart.addEventListener("keydown", onKey);
    chart.addEventListener("pointerdown", onPress);
    chart.addEventListener("pointermove", (event) => point(nearest(event.clientX)));
    chart.addEventListener("pointerleave", (event) => event.pointerType === "touch" || point(null));
    chart.dataset.ready = "";
  });
  form.addEventListener("change", ({ target }) =>
    update(() =>
      target.type === "checkbox" ? choose(target) : state.set(target.name, target.value),
    ),
  );
  byId("reset").onclick = () => {
    zoomTo(view.allPositions);
    chart.focus();
  };
  byId("download").onclick = downloadCsv;
  addEventListener(
    "hashchange",
    () => location.hash === "#content" || update(() => (state = address.read())),
  );
  addEventListener("resize", () => Plotly.Plots.resize(chart).then(draw));
  addEventListener("themechange", draw);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
})();
