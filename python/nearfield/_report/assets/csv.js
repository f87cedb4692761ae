// Downloads rows as CSV: their numbers, their columns, and what was found of them.

import { manifest } from "./blocks.js";
import { byOutliers, copyGroups } from "./colorings.js";
import { columns, spellFloat } from "./columns.js";
import { rowAt, xs, ys } from "./points.js";
import { layers, topicAt } from "./topics.js";

const LINES_A_PIECE = 20000;

/** A spreadsheet would run a text that begins like a formula, unless an apostrophe comes first. */
function csvCell(text) {
  const isFormula = /^(\s*[=+\-@＝＋－＠]|[\t\r])/.test(text) &&
    !/^-(\d*\.?\d+(e[+-]?\d+)?|Infinity)$/.test(text);
  const safe = isFormula ? `'${text}` : text;
  return /[",;\t\r\n]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
}

function csvFields() {
  const taken = new Set(columns.map(({ name }) => name.toLowerCase()));
  const own = (
    name,
    valueAt,
  ) => (taken.has(name)
    ? own(`${name}_found`, valueAt)
    : { name, textAt: (place) => String(valueAt(place)) });
  const originalOf = (place) => (copyGroups[place] - 1 === rowAt[place] ? -1 : copyGroups[place] - 1);
  return [
    own("row", (place) => rowAt[place]),
    ...columns.filter(({ isId }) => isId),
    ...columns.filter(({ isId }) => !isId),
    layers.length && own("topic", (place) => topicAt(place, manifest.defaultLayer).name),
    copyGroups && own("duplicate_of", originalOf),
    byOutliers && own("outlier", byOutliers.textAt),
    own("x", (place) => spellFloat(xs[place])),
    own("y", (place) => spellFloat(ys[place])),
  ].filter(Boolean);
}

export async function downloadCsv(places) {
  const fields = csvFields(), line = (texts) => `${texts.map(csvCell).join(",")}\r\n`;
  const pieces = [new Blob(["\ufeff", line(fields.map(({ name }) => name))])]; // the mark tells Excel of UTF-8
  for (let start = 0; start < places.length; start += LINES_A_PIECE) {
    const some = places.subarray(start, start + LINES_A_PIECE);
    pieces.push(
      new Blob([Array.from(some, (place) => line(fields.map(({ textAt }) => textAt(place)))).join("")]),
    );
    await new Promise((resume) => setTimeout(resume));
  }
  const href = URL.createObjectURL(new Blob(pieces, { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: "selection.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}
