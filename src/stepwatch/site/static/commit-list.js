// The list of commits. A row's `data-row` maps each filter's name to the values it has.
"use strict";
(() => {
  const ROWS_IN_A_PAGE = 100;
  const rows = [...byId("list").children].map((node) => ({
    node,
    values: JSON.parse(node.dataset.row),
    text: `${node.dataset.text} ${node.textContent}`.toLowerCase(),
  }));
  watchFilters((filter) => {
    const matches = rows.filter(({ values, text }) =>
      filter.accepts([text], (name, value) => values[name].includes(value)),
    );
    showCount(matches.length, rows.length, rows.length === 1 ? "commit" : "commits");
    showPaged(matches, ({ node }) => node, ROWS_IN_A_PAGE);
  });
})();
