// The page that compares two commits: choosing them, loading their results, and the rows.
"use strict";
(() => {
  const ROWS_IN_A_PAGE = 60;
  const SIDES = ["base", "head"];
  const SHORTEST_HASH = 4;
  const TONES = { broken: "worse", regressed: "worse", improved: "better", inconclusive: "unsure" };
  const toneOf = (verdict) => TONES[verdict] ?? "neutral";
  const form = byId("sides");
  const { decisions, aside, ...stored } = JSON.parse(byId("data").textContent);
  decisions.byObservation = new Map(
    decisions.table.map(([key, verdict, reason]) => [String(key), { verdict, reason }]),
  );
  const positions = Object.fromEntries(commits.map(({ hash }, position) => [hash, position]));
  const branch = readLine(stored, allSeries, positions);
  const allTags = [
    ...tags.map((tag) => ({ ...tag, commit: commits[tag.position] })),
    ...(aside?.tags ?? []).map(([name, hash, time, subject, isMeasured]) => ({
      name,
      isMeasured,
      commit: { hash, short: hash.slice(0, 8), time, subject, tags: [], isAside: true },
    })),
  ];
  let rows = [];
  let shown = {};
  let opened = [];
  let latestRequest = 0;

  // A line is a history: that of the branch or, to compare another branch's tag, that of all.
  function readLine({ series: stored, words, ...rest }, series, positions) {
    const facts = stored.map((cells, number) => {
      const [[unit, better, threshold, tolerance, gates], source, versions, pieces, setups] =
        cells.map((cell) => words[cell]);
      const rule = { better, threshold, tolerance };
      return { series: series[number], number, unit, rule, gates, source, versions, pieces, setups };
    });
    return { ...rest, facts, positions };
  }

  async function lineOf(sides) {
    if (!sides.some(({ commit }) => commit.isAside)) return branch;
    const all = await loadData(aside.data);
    if (sides.every(({ commit }) => commit.hash in all.positions))
      return readLine(all, readSeries(all.allSeries), all.positions);
    const what = "A tag of another branch is compared here only with a tag or the latest commit";
    throw new Error(`${what}. Run “${commandFor(sides)}”.`);
  }

  function commandFor(sides) {
    return `stepwatch diff ${sides.map(({ commit }) => commit.hash.slice(0, 12)).join(" ")}`;
  }

  // A tag's name or the start of a hash. A tag without results gives way to the commit before it.
  function resolve(ref) {
    const tag = allTags.find(({ name }) => name === ref);
    if (tag) return { commit: tag.commit, standsFor: tag.isMeasured ? null : ref };
    const known = [...commits, ...allTags.map(({ commit }) => commit)];
    const found = known.filter(({ hash }) => hash.startsWith(ref.toLowerCase()));
    const isClear = new Set(found.map(({ hash }) => hash)).size === 1;
    return isClear && ref.length >= SHORTEST_HASH ? { commit: found[0] } : null;
  }

  async function load(sides) {
    const line = await lineOf(sides);
    const withResults = async (side) => {
      const { hash } = side.commit;
      const results = readResults(await loadData(`${line.folder}/${hash}`));
      const machines = new Set([...results.keys()].map((n) => line.facts[n].series.machine));
      return { ...side, position: line.positions[hash], results, machines };
    };
    return [line, ...(await Promise.all(sides.map(withResults)))];
  }

  function compare(line, base, head) {
    const rank = ({ verdict }) => decisions.verdicts.indexOf(verdict);
    const size = (row) => (row.isCompared ? Math.abs(Math.log(row.head / row.base)) || 0 : 0);
    const isOld = (row) => row.found.every((each) => each === "failed");
    return [...new Set([...head.results.keys(), ...base.results.keys()])]
      .map((number) => line.facts[number])
      .filter(({ series }) => [base, head].every((side) => side.machines.has(series.machine)))
      .map((facts) => {
        const sides = [base, head].map(({ position, results }) => ({
          position,
          result: results.get(facts.number),
        }));
        return { ...facts, ...compareSeries(facts, sides, line, decisions) };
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

  function levelsOf({ base, head, unit, found, verdict }) {
    const isCalled = verdict === "regressed" || verdict === "improved";
    const digits = isCalled ? digitsToShow(head - base, base, 3) : 3;
    const texts = [base, head].map((value, side) =>
      value === null ? found[side].replace("none", "–") : formatValue(value, unit, digits),
    );
    return texts.join(" → ");
  }

  function intervalOf(row) {
    if (!row.ends?.every(Number.isFinite)) return "";
    if (row.ends[0] === row.ends[1]) return "exact";
    return row.ends.map((end) => changeOf(row, end)).join(" to ");
  }

  function diffRow(row) {
    const tone = toneOf(row.verdict);
    const [from, to] = SIDES.map((side) => shown[side].commit.short);
    const remark = row.source ? `restates ${row.source}` : row.gates ? "" : "report only";
    const causes = row.causes.length ? `${row.causes.join(", ")} in between` : "";
    const remarks = [row.reason, causes, remark].filter(Boolean).join("; ");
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
    const links = decisions.verdicts.flatMap((verdict) => {
      const count = counted.filter((row) => row.verdict === verdict).length;
      const state = address.read();
      state.set("verdict", verdict);
      const properties = { className: `badge ${toneOf(verdict)}`, href: `#${state}` };
      return count ? [element("a", properties, `${count.toLocaleString("en")} ${verdict}`)] : [];
    });
    byId("tally").replaceChildren(...links);
  }

  // Two names that a stand-in has made one commit. “Unchanged” would be no statement about them.
  function isVacuous(sides) {
    return sides[0].commit.hash === sides[1].commit.hash && sides.some((side) => side.standsFor);
  }

  function notesOn(base, head) {
    const notes = [base, head]
      .filter((side) => side.standsFor)
      .map(({ standsFor, commit: { short } }) => {
        return `${standsFor} has no results, so ${short}, the last recorded commit before it, stands in.`;
      });
    if (isVacuous([base, head])) return [...notes, "That leaves nothing to compare."];
    if (!rows.length) {
      const [before, after] = [base, head].map(({ machines }) => [...machines].join(", "));
      const where = `Base was measured on ${before || "nothing"} and head on ${after || "nothing"}`;
      return [...notes, `${where}. Results of different machines cannot be compared.`];
    }
    for (const [side, other] of [
      [base, head],
      [head, base],
    ]) {
      const { short } = other.commit;
      for (const machine of side.machines)
        if (!other.machines.has(machine))
          notes.push(`${machine} is left out: it has no results for ${short}.`);
    }
    return notes;
  }

  function finish(notes) {
    byId("notes").replaceChildren(...notes.map((note) => element("p", {}, note)));
    byId("results").hidden = !rows.length;
    byId("loading").hidden = true;
    refreshList();
    form.dataset.ready = "";
  }

  async function open() {
    const request = ++latestRequest;
    delete form.dataset.ready;
    byId("notes").replaceChildren();
    byId("results").hidden = true;
    byId("loading").hidden = false;
    // The defaults move with each publish, so the address names them.
    address.update((state) => {
      for (const side of SIDES) if (!state.get(side)) state.set(side, form.dataset[side]);
    });
    const refs = (opened = SIDES.map((side) => address.read().get(side)));
    const sides = refs.map(resolve);
    SIDES.forEach((side, place) => {
      form.elements[side].value = refs[place];
      const commit = sides[place]?.commit;
      byId(`${side}-commit`).replaceChildren(...(commit ? commitCells(commit) : []));
    });
    const unknown = refs.filter((_, place) => !sides[place]);
    const explain = (ref) => `“${ref}” is not a tag, or the hash of one recorded commit on this branch.`;
    const fail = (notes) => ((rows = []), finish(notes));
    if (unknown.length) return fail(unknown.map(explain));
    const loaded = await load(sides).catch((error) => error);
    if (request !== latestRequest) return;
    if (loaded instanceof Error) return fail([loaded.message]);
    const [line, base, head] = loaded;
    [shown, rows] = [{ base, head }, isVacuous(sides) ? [] : compare(line, base, head)];
    byId("command").textContent = commandFor(sides);
    finish(notesOn(base, head));
  }

  function choose(refs) {
    address.update((state) => SIDES.forEach((side, place) => state.set(side, refs[place].trim())));
    open();
  }

  const refreshList = watchFilters((filter) => {
    const has = (row) => (name, value) =>
      name === "verdict" ? value === row.verdict && !row.source : value === row.series.machine;
    const matches = rows.filter((row) => filter.accepts([searchText(row.series)], has(row)));
    showTally();
    showCount(matches.length, rows.length, "series");
    showPaged(matches, diffRow, ROWS_IN_A_PAGE);
  });
  const typed = () => SIDES.map((side) => form.elements[side].value);
  const option = (value, label) => element("option", { value, label });
  byId("refs").append(
    ...allTags.toReversed().map(({ name, commit }) => option(name, dayOf(commit))),
    ...commits.toReversed().map(({ short, subject }) => option(short, subject ?? "")),
  );
  form.addEventListener("change", () => choose(typed()));
  form.addEventListener("submit", (event) => event.preventDefault());
  byId("swap").onclick = () => choose(typed().reverse());
  addEventListener("hashchange", () => {
    const state = address.read();
    if (SIDES.some((side, place) => state.get(side) !== opened[place])) open(); // or else a filter
  });
  open();
})();
