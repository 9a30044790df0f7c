// The measured commits, oldest first, and the tags among them.
"use strict";
const tags = received
  .get("commits")
  .tags.map(([name, position, isMeasured]) => ({ name, position, isMeasured }));
const commits = received.get("commits").commits.map(([hash, time, subject]) => ({
  hash,
  short: hash.slice(0, 8),
  time,
  subject,
  tags: [],
}));
for (const tag of tags) if (tag.isMeasured) commits[tag.position].tags.push(tag.name);

function dayOf({ time }) {
  return new Date(time).toUTCString().match(/[1-9]\d? \w+ -?\d+/)[0]; // as the templates write it
}

// A commit in one line: its link, its tags, its subject and its day.
function commitCells(commit, remark = "") {
  return [
    commit.isAside ? span("hash", commit.short) : commitLink(commit.hash),
    ...commit.tags.map((name) => span("tag release", name)),
    span("clip", commit.subject ?? ""),
    span("muted", dayOf(commit) + remark),
  ];
}
