// Finds the rows that have every word of a query, whole or as a beginning, in their texts or classes.

import { cached, manifest } from "./blocks.js";
import { columns, indexed } from "./columns.js";
import { element } from "./dom.js";
import { maskWhere, nDrawn, placeOf } from "./points.js";

/** Scripts that put no spaces between words, so that a word may begin anywhere. */
export const UNSPACED =
  /[\p{scx=Han}\p{scx=Hira}\p{scx=Kana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}\p{sc=Tibetan}]/u;

const wordCharacters = new Int8Array(1 << 16); // 1 or -1, once known

function isInWord(text, at) {
  if (at < 0 || at >= text.length) return false;
  const code = text.charCodeAt(at);
  wordCharacters[code] ||= /[\p{L}\p{N}\p{M}]/u.test(text[at]) && !UNSPACED.test(text[at]) ? 1 : -1;
  return wordCharacters[code] > 0;
}

/** Without letter case and accents. */
function folded(text) {
  if (!/[\x80-\uffff]/.test(text)) return text.toLowerCase();
  const bare = text.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").normalize();
  return bare.toLowerCase().replaceAll("ς", "σ").replaceAll("’", "'");
}

/** What is in quotation marks must be found whole. */
export function termsOf(query) {
  const found = folded(query.replaceAll("\0", " ")).matchAll(/["“„]([^"“”]*)["“”]|[^\s"“”„]+/g);
  return Array.from(
    found,
    ([word, quoted]) => ({ text: quoted?.trim() ?? word, isWhole: quoted !== undefined }),
  )
    .filter(({ text }) => text);
}

function findTerm(text, { text: wanted, isWhole }, from = 0) {
  const mustBegin = isInWord(wanted, 0), mustEnd = isWhole && isInWord(wanted, wanted.length - 1);
  for (let at = text.indexOf(wanted, from); at >= 0; at = text.indexOf(wanted, at + 1)) {
    if (!(mustBegin && isInWord(text, at - 1)) && !(mustEnd && isInWord(text, at + wanted.length))) return at;
  }
  return -1;
}

const foldedChunk = cached((chunk) => {
  const text = folded(chunk.text);
  return /[\x80-\uffff]/.test(chunk.text) ? indexed(text) : { text, starts: chunk.starts };
});
const foldedNames = cached((column) => indexed(folded(column.names.join("\0"))));

/** Sets `hits` to 1 for each of the joined texts that has the term. */
function markHits(hits, { text, starts }, term) {
  for (let i = 0, at = findTerm(text, term); at >= 0; at = findTerm(text, term, starts[i + 1])) {
    while (starts[i + 1] <= at) i++;
    hits[i] = 1;
  }
  return hits;
}

function rowsWith(term) {
  const hits = new Uint8Array(nDrawn);
  for (const column of columns) {
    if (column.kind === "text") {
      column.joined.forEach((chunk, i) =>
        markHits(hits.subarray(i * manifest.chunkRows), foldedChunk(chunk), term)
      );
    } else if (column.kind === "classes") {
      const { codes, names } = column,
        found = markHits(new Uint8Array(names.length), foldedNames(column), term);
      if (found.includes(1)) {
        for (let place = 0; place < nDrawn; place++) hits[place] |= found[codes[place]];
      }
    }
  }
  return hits;
}

/** The filter for a query, or null if it is blank. */
export function searchFilter(query) {
  const name = `Search: ${query.trim()}`, row = /^\s*row\s+(\d[\d,]*)\s*$/i.exec(query)?.[1];
  if (row) {
    const wanted = placeOf(Number(row.replaceAll(",", "")));
    return { name, terms: [], mask: maskWhere((place) => place === wanted) };
  }
  const terms = termsOf(query);
  if (!terms.length) return null;
  return { name, terms, mask: terms.map(rowsWith).reduce((a, b) => a.map((hit, place) => hit & b[place])) };
}

export const hasTerms = (text, terms) => terms.every((term) => findTerm(folded(text), term) >= 0);

/** The part of a long text about its first match. */
export function excerpt(text, terms = []) {
  if (text.length <= 500) return text;
  const plain = terms.length ? folded(text) : "",
    found = terms.map((term) => findTerm(plain, term)).filter((at) => at >= 0);
  const first = found.length ? (Math.min(...found) * text.length) / plain.length : 0;
  const start = first < 150 ? 0 : Math.floor(first) - 150;
  return `${start ? "…" : ""}${text.slice(start, start + 500)}…`;
}

/** Nodes for a text, with the terms marked. With `lead`, it starts at most that far before the first. */
export function highlighted(text, terms = [], lead = Infinity) {
  if (!terms.length) return [text];
  const origins = []; // of each folded character
  let plain = "";
  for (const { 0: letter, index } of text.matchAll(/\P{M}\p{M}*/gu)) {
    plain += folded(letter);
    while (origins.length < plain.length) origins.push(index);
  }
  origins.push(text.length);
  const spans = [];
  for (const term of terms) {
    for (let at = findTerm(plain, term); at >= 0; at = findTerm(plain, term, at + 1)) {
      spans.push([origins[at], origins[at + term.text.length]]);
    }
  }
  spans.sort(([a], [b]) => a - b);
  let done = spans[0]?.[0] > lead ? text.lastIndexOf(" ", spans[0][0] - lead / 2) + 1 : 0;
  const nodes = done ? ["…"] : [];
  for (const [start, end] of spans) {
    if (end <= done) continue;
    nodes.push(text.slice(done, start), element("mark", "", text.slice(Math.max(done, start), end)));
    done = end;
  }
  return [...nodes, text.slice(done)];
}
