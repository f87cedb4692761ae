// A row's true neighbours, from the chunks that page/neighbors.py packs.

import { cached, manifest, unpack, unzigzag } from "./blocks.js";
import { rowAt, xs, ys } from "./points.js";

const neighborChunk = cached((chunk) => unpack(manifest.neighbors.chunks[chunk]));

/** Nearest first, as { place, row, x, y, distance }. One from outside the sample has no place. */
export async function neighborsOf(place) {
  const { k, step } = manifest.neighbors, own = place % manifest.chunkRows;
  const [offsets, powers, steps, outsideRows, moves] = await neighborChunk(
    Math.floor(place / manifest.chunkRows),
  );
  const power = unzigzag(powers[own]), neighbors = [];
  let outside = offsets.subarray(0, own * k).filter((offset) => !offset).length, whole = 0;
  for (let i = own * k; i < (own + 1) * k; i++) {
    whole += unzigzag(steps[i]);
    const value = Number(`${whole}e${power}`), other = place + unzigzag(offsets[i]);
    const distance = power > 3 || power < -8 ? value.toExponential() : value.toFixed(Math.max(0, -power));
    if (offsets[i]) {
      neighbors.push({ place: other, row: rowAt[other], x: xs[other], y: ys[other], distance });
    } else {
      const [x, y] = [xs, ys].map((along, axis) => along[place] + step * unzigzag(moves[2 * outside + axis]));
      neighbors.push({ place: null, row: outsideRows[outside++] - 1, x, y, distance });
    }
  }
  return neighbors.filter(({ row }) => row >= 0);
}
