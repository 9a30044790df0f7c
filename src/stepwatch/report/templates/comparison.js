const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const box = document.getElementById("filter");
// Each is a benchmark with its derived rows, or a skipped one.
const items = all("[data-text]").map((item) => {
  const parts = all(".name, .verdict, .more p:not(.legend, .as-above), .why, code", item);
  const text = [item.dataset.text, ...parts.map((part) => part.textContent)].join(" ");
  return [item, text.toLowerCase()];
});
box.hidden = false;
box.addEventListener("input", () => {
  const words = box.value.toLowerCase().split(/\s+/).filter(Boolean);
  document.body.classList.toggle("filtered", words.length > 0);
  for (const [item, text] of items) item.hidden = !words.every((word) => text.includes(word));
  for (const list of all("table, #unchanged, .skips")) {
    list.hidden = !list.querySelector("[data-text]:not([hidden])");
    if (list.matches("details")) list.open = words.length > 0;
  }
  document.getElementById("no-match").hidden = items.some(([item]) => !item.hidden);
});

// A graph is one stop for Tab. The frames are in the order of a walk, each before its callees.
for (const graph of all(".flame")) {
  const frames = [...graph.children];
  const depth = (frame) => Number(frame.dataset.depth);
  const show = ({ target }) => (graph.nextElementSibling.textContent = target.title);
  graph.addEventListener("focusin", (event) => {
    for (const frame of frames) frame.tabIndex = frame === event.target ? 0 : -1;
    show(event);
  });
  graph.addEventListener("click", ({ target }) => target.focus());
  graph.addEventListener("keydown", (event) => {
    const [at, own] = [frames.indexOf(event.target), depth(event.target)];
    const [earlier, later] = [frames.slice(0, at).reverse(), frames.slice(at + 1)];
    const [among, wanted] =
      {
        ArrowUp: [earlier, own - 1],
        ArrowDown: [later.slice(0, 1), own + 1],
        ArrowLeft: [earlier, own],
        ArrowRight: [later, own],
      }[event.key] ?? [];
    if (!among || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    among.find((frame) => depth(frame) === wanted)?.focus();
  });
}
