// The page that compares two commits: choosing them, loading their results, and the rows.
"use strict";
(() => {
  const ROWS_IN_A_PAGE = 60;
  const SIDES = ["base", "head"];
  const SHORTEST_HASH = 4;
  const form = byId("sides");
  const { sigmas, folder, series: stored, words } = JSON.parse(byId("data").textContent);
  const facts = stored.map((cells) => {
    const [[unit, better, threshold, tolerance, gates], source, versions, pieces, upgrades] =
      cells.map((cell) => words[cell]);
    return { unit, rule: { better, threshold, tolerance }, gates, source, versions, pieces, upgrades };
  });
  let rows = [];
  let shown = {};
  let latestRequest = 0;

  // A tag's name or the start of a hash. A tag without results gives way to the commit before it.
  function resolve(ref) {
    const tag = tags.find(({ name }) => name === ref);
    if (tag) return { position: tag.position, standsFor: tag.isMeasured ? null : ref };
    const found = commits.filter(({ hash }) => hash.startsWith(ref.toLowerCase()));
    const isClear = found.length === 1 && ref.length >= SHORTEST_HASH;
    return isClear ? { position: commits.indexOf(found[0]) } : null;
  }

  async function withResults(side) {
    const { hash } = commits[side.position];
    const results = readResults(await loadData(`${folder}/${hash}`));
    const machines = new Set([...results.keys()].map((number) => allSeries[number].machine));
    return { ...side, results, machines };
  }

  function compare(base, head) {
    const rank = ({ verdict }) => [...VERDICTS.keys()].indexOf(verdict);
    const size = (row) => (row.isCompared ? Math.abs(Math.log(row.head / row.base)) || 0 : 0);
    const isOld = (row) => row.reason === "it fails on both";
    return [...new Set([...head.results.keys(), ...base.results.keys()])]
      .filter((number) => [base, head].every((side) => side.machines.has(allSeries[number].machine)))
      .map((number) => {
        const sides = [base, head].map(({ position, results }) => ({
          position,
          result: results.get(number),
        }));
        const judged = judgeSeries(facts[number], ...sides, sigmas);
        const statuses = sides.map(({ result }) => result?.status ?? "–");
        return { ...facts[number], ...judged, statuses, series: allSeries[number], number };
      })
      .sort(
        (a, b) =>
          isOld(a) - isOld(b) || rank(a) - rank(b) || size(b) - size(a) || a.number - b.number,
      );
  }

  function changeOf(row, value) {
    return row.isRelative
      ? formatRatio(value / row.base)
      : formatDifference(value - row.base, row.unit);
  }

  function levelsOf({ base, head, unit, statuses, verdict }) {
    const isCalled = verdict === "regressed" || verdict === "improved";
    const digits = isCalled ? digitsToShow(head - base, base, 3) : 3;
    const texts = [base, head].map((value, side) =>
      value === null ? statuses[side] : formatValue(value, unit, digits),
    );
    return texts.join(" → ");
  }

  function intervalOf(row) {
    if (!row.ends?.every(Number.isFinite)) return "";
    if (row.ends[0] === row.ends[1]) return "exact";
    return row.ends.map((end) => changeOf(row, end)).join(" to ");
  }

  function diffRow(row) {
    const tone = VERDICTS.get(row.verdict);
    const [from, to] = SIDES.map((side) => commits[shown[side].position].short);
    const remark = row.source ? `restates ${row.source}` : row.gates ? "" : "report only";
    const remarks = [row.reason, remark].filter(Boolean).join("; ");
    const basis = row.isCompared ? (row.isAnchored ? "anchored" : "raw") : "";
    const small = (text) => (text ? element("small", {}, text) : "");
    const item = element(
      "li",
      {},
      span("verdict", span(`badge ${tone}`, row.verdict)),
      span("what", seriesLink(row.series, { from, to }), small(remarks)),
      span("place", placeOf(row.series)),
      span("levels", levelsOf(row), small(basis)),
      span(
        "size",
        row.isCompared ? span(`delta ${tone}`, changeOf(row, row.head)) : "",
        small(intervalOf(row)),
      ),
    );
    item.dataset.row = "";
    return item;
  }

  function showTally() {
    const counted = rows.filter((row) => !row.source);
    const links = [...VERDICTS].flatMap(([verdict, tone]) => {
      const count = counted.filter((row) => row.verdict === verdict).length;
      const state = address.read();
      state.set("verdict", verdict);
      const properties = { className: `badge ${tone}`, href: `#${state}` };
      return count ? [element("a", properties, `${count.toLocaleString("en")} ${verdict}`)] : [];
    });
    byId("tally").replaceChildren(...links);
  }

  function notesOn(base, head) {
    const notes = [base, head]
      .filter((side) => side.standsFor)
      .map(({ standsFor, position }) => {
        const { short } = commits[position];
        return `${standsFor} has no results, so ${short}, the last recorded commit before it, stands in.`;
      });
    if (!rows.length) {
      const [before, after] = [base, head].map(({ machines }) => [...machines].join(", "));
      const where = `Base was measured on ${before || "nothing"} and head on ${after || "nothing"}`;
      return [...notes, `${where}. Results of different machines cannot be compared.`];
    }
    for (const [side, other] of [
      [base, head],
      [head, base],
    ]) {
      const { short } = commits[other.position];
      for (const machine of side.machines)
        if (!other.machines.has(machine))
          notes.push(`${machine} is left out: it has no results for ${short}.`);
    }
    return notes;
  }

  function finish(notes) {
    byId("notes").replaceChildren(...notes.map((note) => element("p", {}, note)));
    byId("results").hidden = !rows.length;
    refreshList();
    form.dataset.ready = "";
  }

  async function open() {
    const request = ++latestRequest;
    delete form.dataset.ready;
    // The defaults move with each publish, so the address names them.
    address.update((state) => {
      for (const side of SIDES) if (!state.get(side)) state.set(side, form.dataset[side]);
    });
    const refs = SIDES.map((side) => address.read().get(side));
    const sides = refs.map(resolve);
    SIDES.forEach((side, place) => {
      form.elements[side].value = refs[place];
      const commit = commits[sides[place]?.position];
      byId(`${side}-commit`).replaceChildren(...(commit ? commitCells(commit) : []));
    });
    const unknown = refs.filter((_, place) => !sides[place]);
    const explain = (ref) => `“${ref}” is not a tag, or the hash of one recorded commit.`;
    const fail = (notes) => ((rows = []), finish(notes));
    if (unknown.length) return fail(unknown.map(explain));
    const loaded = await Promise.all(sides.map(withResults)).catch((error) => error);
    if (request !== latestRequest) return;
    if (loaded instanceof Error) return fail([loaded.message]);
    const [base, head] = loaded;
    [shown, rows] = [{ base, head }, compare(base, head)];
    const hashes = loaded.map(({ position }) => commits[position].hash.slice(0, 12));
    byId("command").textContent = `stepwatch diff ${hashes.join(" ")}`;
    finish(notesOn(base, head));
  }

  function choose(refs) {
    address.update((state) => SIDES.forEach((side, place) => state.set(side, refs[place].trim())));
    open();
  }

  const refreshList = watchFilters((filter) => {
    const has = (row) => (name, value) =>
      value === (name === "verdict" ? row.verdict : row.series.machine);
    const matches = rows.filter((row) => filter.accepts([searchText(row.series)], has(row)));
    showTally();
    showCount(matches.length, rows.length, "series");
    showPaged(matches, diffRow, ROWS_IN_A_PAGE);
  });
  const typed = () => SIDES.map((side) => form.elements[side].value);
  const option = (value, label) => element("option", { value, label });
  byId("refs").append(
    ...tags.toReversed().map(({ name, position }) => option(name, dayOf(commits[position]))),
    ...commits.toReversed().map(({ short, subject }) => option(short, subject ?? "")),
  );
  form.addEventListener("change", () => choose(typed()));
  form.addEventListener("submit", (event) => event.preventDefault());
  byId("swap").onclick = () => choose(typed().reverse());
  addEventListener("hashchange", open);
  open();
})();
