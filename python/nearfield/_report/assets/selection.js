// Selects rows by filters, of which a row must pass all, and chooses one row.

import { neighborsOf } from "./neighbors.js";
import { boxOf, maskWhere, nDrawn, placesIn, xs, ys } from "./points.js";
import { state, update } from "./state.js";
import { flyTo, flyToBox, isInView, screenX, screenY, view } from "./view.js";

/** A filter takes the place of the last of its kind, and null removes that. */
export function setFilter(kind, filter) {
  const filters = new Map(state.filters);
  if (filter) filters.set(kind, filter);
  else if (!filters.delete(kind)) return;
  applyFilters(filters);
}

export function applyFilters(filters) {
  const masks = Array.from(filters.values(), ({ mask }) => mask);
  const mask = masks.length ? masks.reduce((a, b) => a.map((passes, place) => passes & b[place])) : null;
  update({ filters, mask, selected: mask && placesIn(mask), chosen: null });
}

export function selectTopic(topic) {
  const mask = new Uint8Array(nDrawn).fill(1, topic.start, topic.end);
  setFilter("region", { name: topic.name, color: topic.color, topic, mask });
  if (topic.end > topic.start) flyToBox(boxOf(placesIn(mask), 0.08), 0.6);
}

/** Adds a class to those that are selected in its column, or takes it away. */
export function toggleClass(coloring, code) {
  const { codes, colors } = coloring.paint(), chosen = new Set(state.filters.get(coloring)?.codes);
  if (!chosen.delete(code)) chosen.add(code);
  setFilter(
    coloring,
    chosen.size && {
      name: `${coloring.name}: ${
        Array.from(chosen, (code) => coloring.names[code] || "no value").join(", ")
      }`,
      color: chosen.size === 1 ? colors[[...chosen][0]] : undefined,
      codes: chosen,
      mask: maskWhere((place) => chosen.has(codes[place])),
    },
  );
}

/** By the even-odd rule, with the edges sorted into the screen's lines so that a row meets only a few. */
export function selectWithin(corners) {
  const lines = Array.from({ length: Math.ceil(view.height) }, () => []);
  corners.forEach(([x0, y0], i) => {
    const [x1, y1] = corners.at(i - 1), last = Math.min(lines.length - 1, Math.max(y0, y1));
    for (let line = Math.max(0, Math.floor(Math.min(y0, y1))); line <= last; line++) {
      lines[line].push({ x0, y0, x1, y1 });
    }
  });
  const mask = maskWhere((place) => {
    const x = screenX(xs[place]), y = screenY(ys[place]);
    let isInside = false;
    if (!(y >= 0 && y < lines.length)) return false;
    for (const { x0, y0, x1, y1 } of lines[Math.floor(y)]) {
      if (y0 > y !== y1 > y && x < x0 + ((y - y0) * (x1 - x0)) / (y1 - y0)) isInside = !isInside;
    }
    return isInside;
  });
  setFilter("region", { name: "Lasso", mask });
}

export function selectInView() {
  setFilter("region", { name: "In view", mask: maskWhere((place) => isInView(xs[place], ys[place])) });
}

let lastAsked = null;

export async function choose(place) {
  lastAsked = place;
  const chosen = place === null ? null : { place, neighbors: await neighborsOf(place) };
  if (place !== lastAsked) return;
  update({ chosen, pointed: null });
  if (chosen && !isInView(xs[place], ys[place])) flyTo({ x: xs[place], y: ys[place], scale: view.scale });
}
