// The rows that the page draws. A "place" is an index into them, and a "row" counts the input's.

import { cached, manifest, unpack } from "./blocks.js";

export const [rowAt, xs, ys] = await unpack(manifest.points);
export const nDrawn = manifest.drawn;
export const FEW_ROWS = 400; // up to which each dot counts
export const isSample = nDrawn < manifest.total;

/** Every place, in the order of the rows. The sample has one row in each of `nDrawn` equal ranges. */
export const placesByRow = cached(() => {
  const places = new Uint32Array(nDrawn);
  for (let place = 0; place < nDrawn; place++) places[rangeOf(rowAt[place])] = place;
  return places;
});

function rangeOf(row) {
  return isSample ? Math.floor(((row + 1) * nDrawn - 1) / manifest.total) : row;
}

export function placeOf(row) {
  const place = placesByRow()[rangeOf(row)];
  return rowAt[place] === row ? place : null;
}

/** At most `most` of the items, evenly spread. */
export function someOf(items, most) {
  if (items.length <= most) return Array.from(items);
  const scatter = (i) => (i * 0.618034) % 1; // a fixed stride could fall in step with the input
  return Array.from({ length: most }, (_, i) => items[Math.floor(((i + scatter(i)) * items.length) / most)]);
}

export function maskWhere(passes) {
  const mask = new Uint8Array(nDrawn);
  for (let place = 0; place < nDrawn; place++) if (passes(place)) mask[place] = 1;
  return mask;
}

export function placesIn(mask) {
  const all = placesByRow(), places = new Uint32Array(nDrawn);
  let n = 0;
  for (let i = 0; i < nDrawn; i++) if (mask[all[i]]) places[n++] = all[i];
  return places.slice(0, n);
}

/** Left, bottom, right and top of the places, less a share of strays on each side. */
export function boxOf(places, strays) {
  const some = someOf(places, 5000), skipped = Math.floor(some.length * strays);
  const [x, y] = [xs, ys].map((along) => Float32Array.from(some, (place) => along[place]).sort());
  return [x[skipped], y[skipped], x.at(-1 - skipped), y.at(-1 - skipped)];
}
