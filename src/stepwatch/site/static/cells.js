// The small parts that rows are built from. Users' text only ever becomes a text node.
"use strict";
const byId = (id) => document.getElementById(id);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  for (const child of children) made.append(child);
  return made;
}

const span = (className, ...children) => element("span", { className }, ...children);
const commitUrl = (hash) => `${ROOT}commits/${hash}.html`;
const commitLink = (hash) =>
  element("a", { className: "hash", href: commitUrl(hash) }, hash.slice(0, 8));

// A parameter's repr without the quotes of a string.
const plain = (value) => value.replace(/^'([^']+)'$/, "$1");

const placeOf = ({ machine, environment }) =>
  environment ? `${machine} · ${environment}` : machine;

function paramCells({ params }) {
  return params.flatMap(([key, value]) => [
    " ",
    span("param", element("i", {}, `${key}=`), plain(value)),
  ]);
}

// The state of a series in a few words, from site/wording.py's `News`.
function newsCells([style, text, remark]) {
  return [text ? span(style, text) : "", remark ? span("muted", ` ${remark}`) : ""];
}

// Shows or hides the command of a row's `find` button.
function toggleCommand(button) {
  const isOpen = button.ariaExpanded === "true";
  button.ariaExpanded = String(!isOpen);
  if (isOpen) return button.nextElementSibling.remove();
  const copier = element("button", { type: "button" }, "Copy");
  copier.dataset.copy = "";
  const code = element("code", {}, button.dataset.command);
  button.after(element("div", { className: "command" }, code, copier));
}
