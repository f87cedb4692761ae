// A row as an entry of a list.

import { manifest } from "./blocks.js";
import { colorAt } from "./colorings.js";
import { columns, textColumn } from "./columns.js";
import { button, element, swatch, tinted } from "./dom.js";
import { nDrawn, rowAt } from "./points.js";
import { excerpt, highlighted } from "./search.js";
import { choose } from "./selection.js";
import { state, update } from "./state.js";
import { hasImage, thumbnail } from "./thumbnails.js";

/** Where rows have images and no text, lists are grids. */
export const listsTiles = !textColumn && manifest.images?.count === nDrawn;

export const searchTerms = () => state.filters.get("search")?.terms;

function captionOf(place) {
  const values = columns.slice(0, 3).map(({ textAt }) => textAt(place)).filter(Boolean);
  return textColumn?.textAt(place) || [`Row ${rowAt[place]}`, ...values].join(" · ");
}

export function rowEntry(place, amount = "", isTile = listsTiles) {
  const color = colorAt(state.coloring, place), caption = excerpt(captionOf(place), searchTerms());
  const parts = [hasImage(place) ? thumbnail(place) : swatch(color)];
  if (!isTile) parts.push(element("span", "name", ...highlighted(caption, searchTerms(), 50)));
  if (amount) parts.push(element("span", "figure", amount));
  const made = tinted(button(isTile ? "entry tile" : "entry", () => choose(place), ...parts), color);
  if (isTile) made.title = caption;
  made.dataset.row = rowAt[place];
  made.addEventListener("pointerenter", () => update({ pointed: place }));
  made.addEventListener("pointerleave", () => update({ pointed: null }));
  return made;
}
