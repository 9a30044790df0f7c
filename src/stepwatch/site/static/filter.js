// The search box and the filters above a list, kept in the page's address.
"use strict";

// Calls `show` with the filter now, and whenever it changes. Returns a function that does so again.
function watchFilters(show) {
  const form = byId("filters");
  const selects = [...form.querySelectorAll("select")];
  const chips = form.appendChild(span("chosen"));

  function filterOf(state) {
    const words = (state.get("q") ?? "").toLowerCase().split(/\s+/).filter(Boolean);
    const wanted = selects.flatMap(({ name }) => state.getAll(name).map((value) => [name, value]));
    return {
      isActive: words.length + wanted.length > 0,
      // `has` says whether a row has a value of the filter of that name.
      accepts: (texts, has) =>
        wanted.every(([name, value]) => has(name, value)) &&
        words.every((word) => texts.some((text) => text.includes(word))),
    };
  }

  function showChips(select, state) {
    for (const value of state.getAll(select.name)) {
      const label = [...select.options].find((option) => option.value === value)?.text ?? value;
      const onclick = () => {
        update((next) => next.delete(select.name, value));
        select.focus();
      };
      const properties = { type: "button", ariaLabel: `Remove ${label}`, onclick };
      chips.append(element("button", properties, `${label} ×`));
    }
  }

  function refresh() {
    const state = address.read();
    form.elements.q.value = state.get("q") ?? "";
    chips.replaceChildren();
    for (const select of selects) {
      const isMany = "many" in select.dataset;
      select.value = isMany ? "" : (state.get(select.name) ?? "");
      if (isMany) showChips(select, state);
    }
    const filter = filterOf(state);
    show(filter);
    return filter;
  }

  function update(change) {
    address.update(change);
    refresh();
  }

  // A link with filters opens on its results, which may lie far down the page.
  function open() {
    if (refresh().isActive) form.closest("[data-results]")?.scrollIntoView();
  }

  form.addEventListener("input", ({ target: { name, value, dataset } }) =>
    update((state) => {
      if (!("many" in dataset)) return value ? state.set(name, value) : state.delete(name);
      // A parameter has one value, so a new one replaces the old.
      const prefix = value.slice(0, value.indexOf("=") + 1);
      for (const old of state.getAll(name)) if (old.startsWith(prefix)) state.delete(name, old);
      if (value) state.append(name, value);
    }),
  );
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("reset", () =>
    update((state) => ["q", ...selects.map(({ name }) => name)].forEach((n) => state.delete(n))),
  );
  addEventListener("hashchange", open);
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target.matches("input, select")) return;
    event.preventDefault();
    form.elements.q.focus();
  });
  open();
  return refresh;
}

// Says how many of `total` match, or that none does.
function showCount(matches, total, noun) {
  byId("list").hidden = !matches;
  byId("no-match").hidden = matches > 0 || !total;
  const part = matches < total ? `${matches.toLocaleString("en")} of ` : "";
  byId("count").textContent = `${part}${total.toLocaleString("en")} ${noun}`;
}

// Fills the list with its first items, and adds more as the reader nears the end. Building
// thousands of rows at once would make every keystroke take seconds.
const showPaged = (() => {
  let addPage;
  const more = element("button", { type: "button", id: "more", onclick: () => addPage() });
  const isNear = (entries) => entries.at(-1).isIntersecting && !more.hidden;
  const watcher = new IntersectionObserver((entries) => isNear(entries) && addPage(), {
    rootMargin: "400px",
  });
  return (items, build, pageSize, sizeOf = () => 1) => {
    const list = byId("list");
    let shown = 0;
    addPage = () => {
      for (let room = pageSize; room > 0 && shown < items.length; room -= sizeOf(items[shown++]))
        list.append(build(items[shown]));
      more.hidden = shown >= items.length;
      watcher.unobserve(more);
      watcher.observe(more);
    };
    more.textContent = "Show more";
    list.replaceChildren();
    list.after(more);
    addPage();
  };
})();
