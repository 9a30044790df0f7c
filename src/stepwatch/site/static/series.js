// Every series of the site, for the pages that list them.
"use strict";
const allSeries = readSeries(received.get("series"));

function readSeries({ benchmarks, places, params, series }) {
  return series.map(([benchmark, place, ...numbers]) => {
    const [[name, url], [machine, environment]] = [benchmarks[benchmark], places[place]];
    return { name, url, machine, environment, params: numbers.map((number) => params[number]) };
  });
}

// What a search looks in: the name as asv spells it, and as the page shows it.
function searchText(series) {
  if (series.text) return series.text;
  const spelled = series.params.map(([, value]) => value).join(", ");
  const shown = series.params.map(([key, value]) => `${key}=${plain(value)}`).join(" ");
  series.text = `${series.name}(${spelled}) ${shown} ${placeOf(series)}`.toLowerCase();
  return series.text;
}

// The benchmark's page, showing this series.
function seriesUrl({ url, machine, environment, params }, more = {}) {
  const view = new URLSearchParams({ machine, ...(environment && { environment }) });
  for (const [key, value] of params) view.append(`p.${key}`, value);
  for (const [key, value] of Object.entries(more)) view.append(key, value);
  return `${ROOT}${url}#${view}`;
}

function nameCells(name) {
  const cut = name.lastIndexOf(".") + 1;
  const breakable = (text, at) => text.split(at).flatMap((part) => [part, element("wbr")]);
  return [
    span("module", ...breakable(name.slice(0, cut), /(?<=\.)/)),
    ...breakable(name.slice(cut), /(?<=_)/),
  ];
}

function seriesLink(series, more) {
  const properties = { className: "name", href: seriesUrl(series, more) };
  return element("a", properties, ...nameCells(series.name), ...paramCells(series));
}
