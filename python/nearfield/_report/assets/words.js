// The commonest words of some rows, less stop words and those that are about as common in all of them.

import { cached } from "./blocks.js";
import { textColumn } from "./columns.js";
import { placesByRow, someOf } from "./points.js";
import { UNSPACED } from "./search.js";

const MOST_COUNTED = 4000; // rows
const MOST_READ = 1000; // characters of each
const LEAST_SURPRISE = 3.5; // standard deviations above a word's share in as many rows drawn at random

const STOP_WORDS = new Set(
  `about after all also am an and any are as at be because been before being between both but by can could did
  do does each for from had has have having he her here him his how if in into is it its me more most my no
  not of on one only or other our out over she should so some someone something such than that the their them
  then there these they this those to too up us very was we were what when where which while who whom whose
  why will with would you your`.split(/\s+/),
);

const segmenter = new Intl.Segmenter(undefined, { granularity: "word" });

function wordsIn(text) {
  const words = text.toLowerCase().match(/\p{L}[\p{L}\p{M}\p{N}]+/gu) ?? [];
  if (!UNSPACED.test(text)) return words;
  return words.flatMap((run) => Array.from(segmenter.segment(run), ({ segment }) => segment));
}

/** For each word, the share of the places that have it. */
function sharesOf(places) {
  const some = someOf(places, MOST_COUNTED), shares = new Map();
  for (const place of some) {
    for (const word of new Set(wordsIn(textColumn.textAt(place).slice(0, MOST_READ)))) {
      shares.set(word, (shares.get(word) ?? 0) + 1 / some.length);
    }
  }
  return shares;
}

const usualShares = cached(() => sharesOf(placesByRow()));

/** Pairs of a word and its share, the commonest first. */
export function commonestWords(places, most) {
  const usual = usualShares(), isMost = places.length > placesByRow().length / 2;
  const unselected = 1 - places.length / placesByRow().length;
  const isTelling = ([word, share]) => {
    if (STOP_WORDS.has(word)) return false;
    const expected = usual.get(word) ?? 0;
    const deviation = Math.sqrt((expected * (1 - expected) * unselected) / places.length);
    return share * places.length > 1.5 && share > (isMost ? 1.2 : 2) * expected &&
      share > expected + LEAST_SURPRISE * deviation;
  };
  return [...sharesOf(places)].filter(isTelling).sort(([, a], [, b]) => b - a).slice(0, most);
}
