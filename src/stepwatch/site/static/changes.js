// The list of findings. Each card shows those of its changes that the filters accept.
"use strict";
(() => {
  const [FOLDED_ROWS, UNFOLDED_ROWS, CARDS_IN_A_PAGE] = [4, 200, 10];
  const lists = readChanges(JSON.parse(byId("data").textContent));
  const findings = [...byId("list").children].map((card, place) => ({
    card,
    changes: lists[place],
    text: `${card.id} ${card.querySelector("header").textContent}`.toLowerCase(),
  }));

  const has = (change) => (name, value) =>
    name === "state"
      ? change.states.includes(value)
      : value === (name === "kind" ? change.kind : allSeries[change.number].machine);

  function fill(finding, matches, limit = FOLDED_ROWS) {
    const { card, changes } = finding;
    const rows = matches.slice(0, limit).map((change) => {
      const series = allSeries[change.number];
      return changeRow(change, series, seriesLink(series, { at: card.id.slice(0, 8) }));
    });
    card.querySelector(".changes").replaceChildren(...rows);
    const more = card.querySelector("button.more");
    const left = matches.length - rows.length;
    const which = matches.length < changes.length ? "that match" : "changes";
    const all = `all ${matches.length.toLocaleString("en")} ${which}`;
    more.hidden = !left;
    more.textContent = left > UNFOLDED_ROWS ? `Show more of ${all}` : `Show ${all}`;
    more.onclick = () => fill(finding, matches, limit + UNFOLDED_ROWS);
    // The badge, the suspects and the command are those of the gravest change.
    const hasHeadline = matches[0] === changes[0];
    for (const part of card.querySelectorAll(".badge, .foot")) part.hidden = !hasHeadline;
    const find = rows[0].querySelector(".find");
    if (!hasHeadline && find) toggleCommand(find);
    return card;
  }

  watchFilters((filter) => {
    const matches = findings
      .map((finding) => {
        const texts = (change) => [finding.text, searchText(allSeries[change.number])];
        return [finding, finding.changes.filter((c) => filter.accepts(texts(c), has(c)))];
      })
      .filter(([, changes]) => changes.length);
    showCount(matches.length, findings.length, findings.length === 1 ? "finding" : "findings");
    showPaged(matches, (match) => fill(...match), CARDS_IN_A_PAGE);
  });
})();
