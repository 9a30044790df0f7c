// The whole benchmark as CSV, with the columns of `load_history`.
"use strict";
function csvCell(value) {
  if (typeof value !== "string") return value ?? "";
  // A spreadsheet runs a cell that starts like a formula, unless a quote comes first.
  const text = /^\s*[=+\-@]|^[\t\r]/.test(value) ? `'${value}` : value;
  return `"${text.replaceAll('"', '""')}"`;
}

function downloadCsv() {
  const header =
    "name,version,machine,environment,commit,date,subject,status,unit,value,low,high,anchored," +
    "anchored_log_error";
  const rows = everyLine.toSorted((a, b) => a.number - b.number).flatMap((line) =>
    line.at.map((position, entry) => {
      const { hash, time, subject } = commits[position];
      const inForce = (runs) => runs.findLast(([start]) => start <= entry)[1];
      const missing = line.failed.has(entry) ? "failed" : "skipped";
      return [
        line.name,
        inForce(line.versions),
        line.machine,
        inForce(line.environments),
        hash,
        new Date(time).toISOString(),
        subject,
        line.value[entry] === null ? missing : "ok",
        benchmark.unit,
        ...["value", "low", "high", "anchored", "error"].map((key) => line[key]?.[entry]),
      ].map(csvCell);
    }),
  );
  const file = new Blob([[header, ...rows, ""].join("\r\n")], { type: "text/csv;charset=utf-8" });
  const download = `${benchmark.name.replace(/[^\w.-]+/g, "-").slice(-120)}.csv`;
  const link = element("a", { href: URL.createObjectURL(file), download });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
