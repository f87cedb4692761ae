// The rows' images, from the sheets that page/thumbnails.py packs.

import { cached, manifest, unpack } from "./blocks.js";
import { element } from "./dom.js";

const [imageSlots] = manifest.images ? await unpack(manifest.images.slots) : [];
const openSheets = new Map();
const loadSheet = cached(async (sheet) =>
  openSheets.set(sheet, (await unpack(manifest.images.sheets[sheet]))[0])
);

export const hasImage = (place) => imageSlots?.[place] > 0;

/** Draws at once if it can, and otherwise returns a promise of the time when it could. */
export function drawThumbnail(context, place, x, y, size) {
  if (imageSlots[place] === 1) return drawPlaceholder(context, x, y, size);
  const { across, pitch, side } = manifest.images, slot = imageSlots[place] - 2;
  const sheet = Math.floor(slot / across ** 2), cell = slot % across ** 2;
  if (!openSheets.has(sheet)) return loadSheet(sheet);
  const left = (cell % across) * pitch, top = Math.floor(cell / across) * pitch;
  context.drawImage(openSheets.get(sheet), left, top, side, side, x, y, size, size);
}

function drawPlaceholder(context, x, y, size) {
  const near = 0.35 * size, far = 0.65 * size;
  context.save();
  Object.assign(context, { fillStyle: "#e3e6ec", strokeStyle: "#8f99ab", lineWidth: size / 20 });
  context.translate(x, y);
  context.fillRect(0, 0, size, size);
  context.stroke(new Path2D(`M${near} ${near}L${far} ${far}M${near} ${far}L${far} ${near}`));
  context.restore();
}

export function thumbnail(place, className = "") {
  const canvas = element("canvas", `thumbnail ${className}`), { side } = manifest.images;
  Object.assign(canvas, { width: side, height: side, role: "img" });
  canvas.ariaLabel = imageSlots[place] === 1 ? "A missing or damaged image" : "The row's image";
  const draw = () => drawThumbnail(canvas.getContext("2d"), place, 0, 0, side)?.then(draw);
  draw();
  return canvas;
}
