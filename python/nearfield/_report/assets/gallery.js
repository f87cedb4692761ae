// Lays thumbnails on the map, beside the names: the topics' examples, and the other rows once few are in view.

import { colorAt } from "./colorings.js";
import { dotAt, overlaps, shownLabels, toolsBox } from "./labels.js";
import { nDrawn, xs, ys } from "./points.js";
import { state } from "./state.js";
import { drawThumbnail, hasImage } from "./thumbnails.js";
import { layers } from "./topics.js";
import { isInView, screenX, screenY, view } from "./view.js";

const MOST_IN_VIEW = 4000;

const examplePlaces = layers.flatMap(({ topics }) => topics.flatMap(({ examples }) => examples)).filter(
  hasImage,
);
const scrambled = (place) => Math.imul(place, 0x9e3779b1) >>> 0;
let shownImages = [];

/** Calls `again` once a sheet that was wanted has been unpacked. */
export function drawGallery(context, again) {
  shownImages = [];
  if (!state.showsImages || !examplePlaces.length) return;
  const isWanted = (place) => isInView(xs[place], ys[place]) && (!state.mask || state.mask[place]);
  const others = [];
  for (let place = 0; place < nDrawn && others.length <= MOST_IN_VIEW; place++) {
    if (isWanted(place)) others.push(place);
  }
  const isCrowded = others.length > MOST_IN_VIEW;
  const offered = examplePlaces.filter(isWanted);
  if (!isCrowded) offered.push(...others.filter(hasImage).sort((a, b) => scrambled(a) - scrambled(b)));

  const size = Math.min(view.width, view.height) < 500 ? 24 : isCrowded ? 30 : 40,
    gap = isCrowded ? 0.8 * size : 8;
  const taken = [toolsBox(), ...shownLabels];
  for (const place of offered) {
    const left = screenX(xs[place]) - size / 2, top = screenY(ys[place]) - size / 2;
    const box = { place, left, top, right: left + size, bottom: top + size };
    if (shownImages.some((other) => overlaps(box, other, gap))) continue;
    if (taken.some((label) => overlaps(box, label, 3))) continue;
    shownImages.push(box);
    context.fillStyle = colorAt(state.coloring, place);
    context.beginPath();
    context.roundRect(left - 2, top - 2, size + 4, size + 4, 3);
    context.fill();
    drawThumbnail(context, place, left, top, size)?.then(again);
  }
}

export function imageAt(x, y) {
  return shownImages.find((image) => overlaps(image, dotAt(x, y), 0))?.place;
}
