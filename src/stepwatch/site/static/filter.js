// Search and filters for a list. A row's `data-row` maps each filter's name to the values it has.
"use strict";
(() => {
  const form = document.getElementById("filters");
  if (!form) return;
  const FOLDED_ROWS = 4;
  const list = document.getElementById("list");
  const count = document.getElementById("count");
  const selects = [...form.querySelectorAll("select")];
  const chips = form.appendChild(element("span", { className: "chosen" }));
  const rows = [...list.querySelectorAll("[data-row]")].map((node) => ({
    node,
    has: JSON.parse(node.dataset.row),
    text: `${node.dataset.text} ${node.textContent}`.toLowerCase(),
  }));
  let state = address.read();

  function apply() {
    const words = (state.get("q") ?? "").toLowerCase().split(/\s+/).filter(Boolean);
    const wanted = selects.flatMap(({ name }) => state.getAll(name).map((value) => [name, value]));
    let matches = 0;
    for (const { node, has, text } of rows) {
      node.hidden = !(
        words.every((word) => text.includes(word)) &&
        wanted.every(([name, value]) => has[name].includes(value))
      );
      matches += !node.hidden;
    }
    for (const group of list.querySelectorAll("[data-group]"))
      fold(group, words.length + wanted.length);
    list.hidden = !matches;
    document.getElementById("no-match").hidden = matches > 0;
    const part = matches < rows.length ? `${matches} of ` : "";
    count.textContent = `${part}${rows.length} ${count.dataset.noun}`;
    if (!part && count.dataset.noun === "shown") count.textContent = "";
  }

  // A long group shows its first rows, unless the reader is looking for something.
  function fold(group, isFiltered) {
    const shown = [...group.querySelectorAll("[data-row]:not([hidden])")];
    group.hidden = !shown.length;
    const more = group.querySelector(".more");
    if (!more) return;
    more.hidden = Boolean(isFiltered);
    const isOpen = more.ariaExpanded === "true";
    more.textContent = isOpen ? "Show fewer" : `Show all ${shown.length}`;
    if (!isFiltered && !isOpen) for (const row of shown.slice(FOLDED_ROWS)) row.hidden = true;
  }

  function showState() {
    form.elements.q.value = state.get("q") ?? "";
    chips.replaceChildren();
    for (const select of selects) {
      const isMany = "many" in select.dataset;
      select.value = isMany ? "" : (state.get(select.name) ?? "");
      for (const value of isMany ? state.getAll(select.name) : []) {
        const label = [...select.options].find((option) => option.value === value)?.text ?? value;
        const onclick = () => {
          update(() => state.delete(select.name, value));
          select.focus();
        };
        const properties = { type: "button", ariaLabel: `Remove ${label}`, onclick };
        chips.append(element("button", properties, `${label} ×`));
      }
    }
    apply();
  }

  function update(change) {
    change();
    address.write(state);
    showState();
  }

  form.addEventListener("input", ({ target: { name, value, dataset } }) =>
    update(() => {
      if (!("many" in dataset)) return value ? state.set(name, value) : state.delete(name);
      // A parameter has one value, so a new one replaces the old.
      const prefix = value.slice(0, value.indexOf("=") + 1);
      for (const old of state.getAll(name)) if (old.startsWith(prefix)) state.delete(name, old);
      if (value) state.append(name, value);
    }),
  );
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("reset", () => update(() => (state = new URLSearchParams())));
  list.addEventListener("click", ({ target }) => {
    if (!target.matches("button.more")) return;
    target.ariaExpanded = String(target.ariaExpanded !== "true");
    apply();
  });
  addEventListener("hashchange", () => {
    if (location.hash === "#content") return;
    state = address.read();
    showState();
  });
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target.matches("input, select")) return;
    event.preventDefault();
    form.elements.q.focus();
  });
  showState();
})();
