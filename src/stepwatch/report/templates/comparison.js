const box = document.getElementById("filter");
const folded = document.getElementById("unchanged");
box.hidden = false;
box.addEventListener("input", () => {
  const words = box.value.toLowerCase().split(/\s+/).filter(Boolean);
  let shown = 0;
  for (const group of document.querySelectorAll("tbody")) {
    const cells = [...group.querySelectorAll(".name, .verdict")];
    const text = cells.map((cell) => cell.textContent).join(" ").toLowerCase();
    group.hidden = !words.every((word) => text.includes(word));
    shown += !group.hidden;
  }
  for (const table of document.querySelectorAll("table")) {
    table.hidden = !table.querySelector("tbody:not([hidden])");
  }
  if (folded) folded.open = words.length > 0;
  document.getElementById("no-match").hidden = shown > 0;
});
