// A word-sized line. site/sparkline.py describes the characters that it is drawn from.
"use strict";
function sparkline(code) {
  if (!code) return "";
  const [WIDTH, HEIGHT, MARGIN, HEIGHTS] = [160, 26, 4, 26];
  const shape = (tag, attributes) => {
    const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
    return made;
  };
  const [letters, ...lists] = code.split("|");
  const [breaks, worse] = lists.map((list) => (list ? list.split(",").map(Number) : []));
  const share = (column) => (letters.length > 1 ? column / (letters.length - 1) : 1);
  const x = (column) => MARGIN + (WIDTH - 2 * MARGIN) * share(column);
  const height = (letter) => (letter === " " ? 0.5 : (parseInt(letter, 36) - 10) / (HEIGHTS - 1));
  const y = (column) => HEIGHT - MARGIN - (HEIGHT - 2 * MARGIN) * height(letters[column]);
  const point = (column) => `${x(column).toFixed(1)},${y(column).toFixed(1)}`;
  const step = (letter, column) => (letter < "a" ? `M${point(column)}h0` : `L${point(column)}`);
  const path = [...letters].map((letter, column) => (letter === " " ? "" : step(letter, column)));
  const svg = shape("svg", { class: "spark", viewBox: `0 0 ${WIDTH} ${HEIGHT}` });
  svg.ariaHidden = "true";
  svg.append(
    shape("path", { d: path.join("") }),
    shape("path", { class: "end", d: `M${point(letters.trimEnd().length - 1)}h0` }),
    ...breaks.map((column) => shape("path", { class: "cut", d: `M${x(column) - 2},2v22` })),
    ...worse.map((column) => shape("circle", { cx: x(column), cy: y(column), r: 2.6 })),
  );
  return svg;
}

for (const holder of document.querySelectorAll("[data-spark]"))
  holder.append(sparkline(holder.dataset.spark));
