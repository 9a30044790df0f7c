// On every page: the theme and the copy buttons. It runs before the first paint, so that a
// chosen theme never flashes.
"use strict";
(() => {
  const root = document.documentElement;
  const KEY = "stepwatch-theme";

  // A browser may forbid storage. The choice then lasts for this page.
  function stored(action) {
    try {
      return action(localStorage);
    } catch {
      return null;
    }
  }
  const chosen = stored((storage) => storage.getItem(KEY));
  if (chosen) root.dataset.theme = chosen;

  function switchTheme() {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const next = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
    if (next === system) delete root.dataset.theme;
    else root.dataset.theme = next;
    stored((storage) => (next === system ? storage.removeItem(KEY) : storage.setItem(KEY, next)));
    dispatchEvent(new Event("themechange"));
  }

  async function copy(button) {
    const code = button.dataset.copy === "link" ? null : button.previousElementSibling;
    button.dataset.label ??= button.textContent;
    try {
      await navigator.clipboard.writeText(code ? code.textContent : location.href);
      button.textContent = "Copied";
    } catch {
      if (code) getSelection().selectAllChildren(code);
      button.textContent = code ? "Selected" : "Use the address bar";
    }
    setTimeout(() => (button.textContent = button.dataset.label), 1500);
  }

  addEventListener("click", ({ target }) => {
    if (target.closest("#theme")) switchTheme();
    else if (target.matches("[data-copy]")) copy(target);
  });
})();

// A page keeps its state after the "#", which works from file:// and on any host.
const address = {
  read: () => new URLSearchParams(location.hash.slice(1)),
  write(state) {
    history.replaceState(null, "", String(state) ? `#${state}` : location.pathname);
  },
};

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}
