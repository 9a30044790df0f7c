// On every page: the theme, the commands, the address and the loading of data. It runs before the
// first paint, so that a chosen theme never flashes.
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

  // Following the link would replace the view in the address.
  function skipToContent(event) {
    event.preventDefault();
    byId("content").focus();
  }

  addEventListener("click", (event) => {
    const { target } = event;
    if (target.closest("#theme")) switchTheme();
    else if (target.matches("[data-copy]")) copy(target);
    else if (target.matches("[data-command]")) toggleCommand(target);
    else if (target.matches(".skip")) skipToContent(event);
  });
})();

const ROOT = document.documentElement.dataset.root;

// A page keeps its state after the "#", which works from file:// and on any host.
const address = {
  read: () => new URLSearchParams(location.hash.slice(1)),
  update(change) {
    const state = address.read();
    change(state);
    history.replaceState(null, "", String(state) ? `#${state}` : location.pathname);
  },
};

// Data come as scripts, since `fetch` fails from file://. Each puts its content here.
const received = new Map();
const loading = new Map();

function loadData(name) {
  const load = (resolve, reject) => {
    const onerror = () => {
      loading.delete(name);
      reject(new Error("Could not load the results. The site may have been published again: reload it."));
    };
    const src = `${ROOT}${name}.js`;
    const onload = () => resolve(received.get(name));
    document.head.append(element("script", { src, onload, onerror }));
  };
  if (!loading.has(name)) loading.set(name, new Promise(load));
  return loading.get(name);
}
