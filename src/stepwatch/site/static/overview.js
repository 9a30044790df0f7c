// The overview's list: every series, grouped by benchmark.
"use strict";
(() => {
  const [FOLDED_ROWS, FILTERED_ROWS, UNFOLDED_ROWS, ROWS_IN_A_PAGE] = [4, 12, 200, 36];
  const { groups: stored, words } = JSON.parse(byId("data").textContent);
  const groups = stored.map((rows) =>
    rows.map(([number, spark, ...cells]) => {
      const [state, hasNeverPassed, latest, isAnchored, ...news] = cells.map((cell) => words[cell]);
      return { series: allSeries[number], spark, state, hasNeverPassed, latest, isAnchored, news };
    }),
  );
  const total = groups.reduce((sum, rows) => sum + rows.length, 0);
  const unfolded = new Map(); // How many rows each benchmark shows, where the reader asked for more.

  const has = (row) => (name, value) => {
    if (name === "machine") return row.series.machine === value;
    if (name === "state" && value === "never-passed") return row.hasNeverPassed;
    if (name === "state") return value === "live" ? row.state !== "retired" : row.state === value;
    return row.series.params.some(([key, each]) => `${key}=${each}` === value);
  };

  function seriesRow({ series, spark, latest, isAnchored, news }, isAlone) {
    const isBare = !isAlone && !series.params.length;
    const name = isBare ? [span("param", placeOf(series))] : paramCells(series);
    const link = element(
      "a",
      { className: "line", href: seriesUrl(series) },
      span("what name", ...(isAlone ? nameCells(series.name) : []), ...name),
      span("place", isBare ? "" : placeOf(series)),
      span("trend", sparkline(spark)),
      span("value", latest, isAnchored ? element("small", {}, "anchored") : ""),
      span("news", ...newsCells(news)),
    );
    const row = element("li", {}, link);
    row.dataset.row = "";
    return row;
  }

  function heading(rows) {
    const { name, url } = rows[0].series;
    const inState = (state) => rows.filter((row) => row.state === state).length;
    const [worse, retired] = [inState("worse"), inState("retired")];
    const counts = span("muted", `${rows.length.toLocaleString("en")} series`);
    if (worse) counts.append(", ", span("worse", `${worse.toLocaleString("en")} worse`));
    if (retired) counts.append(`, ${retired.toLocaleString("en")} retired`);
    const link = element("a", { className: "name", href: url }, ...nameCells(name));
    return element("h3", {}, link, counts);
  }

  function groupOf(all, rows, folded) {
    const limit = unfolded.get(all) ?? (rows.length > folded + 1 ? folded : rows.length);
    const built = rows.slice(0, limit).map((row) => seriesRow(row, all.length === 1));
    const list = element("ul", { className: "rows series" }, ...built);
    const group = element("div", { className: "group" }, all.length > 1 ? heading(rows) : "", list);
    group.dataset.group = "";
    if (rows.length <= folded + 1) return group;
    const left = rows.length - limit;
    const onclick = () => {
      if (left > 0) unfolded.set(all, limit + UNFOLDED_ROWS);
      else unfolded.delete(all);
      const next = groupOf(all, rows, folded);
      group.replaceWith(next);
      next.lastChild.focus({ preventScroll: left > 0 });
    };
    const more = left > UNFOLDED_ROWS ? `Show ${UNFOLDED_ROWS} more` : `Show all ${rows.length}`;
    const properties = { type: "button", className: "link more", onclick };
    group.append(element("button", properties, left > 0 ? more : "Show fewer"));
    return group;
  }

  watchFilters((filter) => {
    const accepts = (row) => filter.accepts([searchText(row.series)], has(row));
    const matches = groups
      .map((all) => [all, all.filter(accepts)])
      .filter(([, rows]) => rows.length);
    const folded = filter.isActive ? FILTERED_ROWS : FOLDED_ROWS;
    const count = matches.reduce((sum, [, rows]) => sum + rows.length, 0);
    if (filter.isActive) unfolded.clear();
    showCount(count, total, "series");
    const sizeOf = ([, rows]) => Math.min(rows.length, folded);
    showPaged(matches, ([all, rows]) => groupOf(all, rows, folded), ROWS_IN_A_PAGE, sizeOf);
  });
})();
