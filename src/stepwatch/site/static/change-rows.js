// A change as a row, as templates/parts.html lays it out on a commit's page.
"use strict";
function readChanges({ lists, words }) {
  return lists.map((rows) =>
    rows.map(([number, position, ...cells]) => {
      const [kind, states, tone, glyph, size, levels, isWorseNow, fate, undoneBy, ...rest] =
        cells.map((cell) => words[cell]);
      const [notes, reason, ...command] = rest;
      const text = { tone, glyph, size, levels, isWorseNow, fate, undoneBy, notes, reason };
      return { number, position, kind, states, ...text, command: command.join("") };
    }),
  );
}

function deltaCell(tone, glyph, size) {
  const sign = element("span", { className: "glyph", ariaHidden: "true" }, glyph);
  return span(`delta ${tone}`, sign, ` ${size}`);
}

function changeRow(change, series, ...what) {
  const fate = span("fate", change.isWorseNow ? element("b", {}, change.fate) : change.fate);
  if (change.undoneBy) fate.append(" ", commitLink(change.undoneBy));
  fate.append(...change.notes.map((note) => span("note", note)));
  if (change.reason) what.push(element("small", { className: "reason" }, change.reason));
  const row = element(
    "li",
    {},
    span("size", deltaCell(change.tone, change.glyph, change.size)),
    span("what", ...what),
    span("place", placeOf(series)),
    span("levels", change.levels),
    fate,
  );
  if (change.command) {
    const properties = { type: "button", className: "link find", ariaExpanded: "false" };
    row.appendChild(element("button", properties, "find")).dataset.command = change.command;
  }
  return row;
}
