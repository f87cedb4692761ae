// The ways to colour the map. `paint()` gives colours, and each place's code among them. A colouring has
// either `names` for its codes, or `values` and their `span`. One that marks a few rows has `standsOut`.

import { cached, manifest, unpack } from "./blocks.js";
import { columns, spellFloat } from "./columns.js";
import { clamp } from "./dom.js";
import { maskWhere, nDrawn, placesIn, rowAt } from "./points.js";
import { layers } from "./topics.js";
import { view } from "./view.js";

const COLORED_WIDTH = 60; // pixels across a typical topic, from which its layer gives the colours
const OUTLIER_SHADES = [
  "#9db4d6",
  "#b4b7cf",
  "#d9b98f",
  "#f2a541",
  "#ee7b30",
  "#dc3b3b",
  "#b3205a",
  "#8a1a8c",
];

/** For each place, 1 + the first row of its group of copies, or 0. */
export const [copyGroups] = manifest.duplicates === null ? [] : await unpack(manifest.duplicates);
export const [outlierScores] = manifest.outliers === null ? [] : await unpack(manifest.outliers);

const layerPaint = cached((layer) => ({
  codes: layer.codes,
  colors: layer.topics.map(({ color }) => color),
}));

export const byTopic = layers.length > 0 && {
  name: "Topics",
  paint: () => layerPaint(layers.findLast(({ width }) => width * view.scale > COLORED_WIDTH) ?? layers[0]),
};
export const byDuplicates = copyGroups && duplicateColoring();
export const byOutliers = outlierScores && outlierColoring();
export const byColumn = columns.filter(({ kind }) => kind !== "text").map((column) =>
  column.kind === "classes" ? classColoring(column) : quantityColoring(column, manifest.palette.shades)
);
export const colorings = [byTopic, byDuplicates, byOutliers, ...byColumn].filter(Boolean);

export function colorAt(coloring, place) {
  const { codes, colors } = coloring.paint();
  return colors[codes[place]];
}

function classColoring(column) {
  const paint = { codes: column.codes, colors: column.colors };
  return { ...column, paint: () => paint };
}

function quantityColoring(column, shades) {
  const { values, span: [low, high] } = column, last = shades.length - 1;
  const paint = cached(() => {
    const codes = new Uint8Array(nDrawn);
    for (let place = 0; place < nDrawn; place++) {
      const share = clamp((values[place] - low) / (high - low), 0, 1);
      codes[place] = Number.isNaN(share) ? last + 1 : Math.round(share * last);
    }
    return { codes, colors: [...shades, manifest.palette.missing] };
  });
  return { ...column, paint };
}

function duplicateColoring() {
  const codes = new Uint8Array(nDrawn), names = ["duplicate", "original of a duplicate", "unique"];
  for (let place = 0; place < nDrawn; place++) {
    codes[place] = !copyGroups[place] ? 2 : copyGroups[place] - 1 === rowAt[place] ? 1 : 0;
  }
  return classColoring({
    name: "Duplicates",
    names,
    codes,
    colors: ["#dc3b3b", "#3b6fd4", "#8f99ab"],
    textAt: (place) => names[codes[place]],
    standsOut: cached(() => placesIn(maskWhere((place) => codes[place] < 2))),
  });
}

function outlierColoring() {
  const threshold = manifest.outlierThreshold, low = Math.min(1, threshold - 0.5);
  const isOutlier = (place) => outlierScores[place] > threshold;
  return quantityColoring({
    name: "Outlier score",
    values: outlierScores,
    span: [low, 2 * threshold - low],
    isOutlier,
    textAt: (place) => spellFloat(outlierScores[place]),
    standsOut: cached(() => placesIn(maskWhere(isOutlier))),
  }, OUTLIER_SHADES);
}

/** How many of the places have each code. */
export function tally(codes, nCodes, places) {
  const counts = new Uint32Array(nCodes);
  for (let i = 0; i < places.length; i++) counts[codes[places[i]]]++;
  return counts;
}
