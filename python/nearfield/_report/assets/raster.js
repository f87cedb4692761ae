// Shades dots into a canvas, as density.py does for the picture: a pixel has the mean colour of its rows, and
// is deeper where they crowd. A plain loop does millions in a moment, where WebGL without a GPU takes seconds.

import { cached } from "./blocks.js";
import { clamp } from "./dom.js";
import { xs, ys } from "./points.js";
import { view } from "./view.js";

const PHASES = 4; // positions of a dot within a pixel, on each axis
const LEVELS = 16, MOST_OVERLAP = 256; // the tone table's steps to a row, and its rows

export const darkScheme = matchMedia("(prefers-color-scheme: dark)");

let pixelSums = new Float32Array(0); // red, green, blue and rows, for each pixel; zero between frames

const channelsOf = cached((colors) =>
  Float32Array.from(colors.flatMap((color) => [1, 3, 5].map((at) => parseInt(color.slice(at, at + 2), 16))))
);

/** For each phase, the offsets into the sums that a dot covers, and by how much. */
function spritesOf(radius, stride) {
  const reach = Math.ceil(radius + 0.5);
  return Array.from({ length: PHASES ** 2 }, (_, phase) => {
    if (radius < 0.65) return { offsets: Int32Array.of(0), covers: Float32Array.of(1) };
    const [x, y] = [phase % PHASES, Math.floor(phase / PHASES)].map((step) => (step + 0.5) / PHASES - 0.5);
    const offsets = [], covers = [];
    for (let down = -reach; down <= reach; down++) {
      for (let across = -reach; across <= reach; across++) {
        const cover = Math.min(1, radius + 0.5 - Math.hypot(across - x, down - y));
        if (cover < 0.08) continue;
        offsets.push(4 * (down * stride + across));
        covers.push(cover);
      }
    }
    return { offsets: Int32Array.from(offsets), covers: Float32Array.from(covers) };
  });
}

function accumulate(sums, places, { codes, colors }, sprites, { width, height, margin, stride, ratio }) {
  const channels = channelsOf(colors), scale = view.scale * ratio, n = places ? places.length : xs.length;
  const left = width / 2 + margin - view.x * scale, top = height / 2 + margin + view.y * scale;
  const least = margin / 2, right = width + margin + least, bottom = height + margin + least;
  for (let i = 0; i < n; i++) {
    const place = places ? places[i] : i, x = left + xs[place] * scale, y = top - ys[place] * scale;
    if (!(x >= least && x < right && y >= least && y < bottom)) continue;
    const column = x | 0, line = y | 0, center = 4 * (line * stride + column), code = 3 * codes[place];
    const { offsets, covers } = sprites[(((y - line) * PHASES) | 0) * PHASES + (((x - column) * PHASES) | 0)];
    const red = channels[code], green = channels[code + 1], blue = channels[code + 2];
    for (let j = 0; j < offsets.length; j++) {
      const at = center + offsets[j], cover = covers[j];
      sums[at] += red * cover;
      sums[at + 1] += green * cover;
      sums[at + 2] += blue * cover;
      sums[at + 3] += cover;
    }
  }
}

/** By the rows in a pixel: its opacity, and how far its colour goes towards black, or white in the dark. */
function toneTable(sums, faintest) {
  const counts = [];
  for (let at = 3; at < sums.length; at += 4 * 97) if (sums[at] > 0) counts.push(sums[at]);
  const crowded = clamp(
    Float32Array.from(counts).sort()[Math.floor(0.99 * counts.length)] || 0,
    4,
    MOST_OVERLAP,
  );
  const contrast = Math.max(1, Math.log(crowded) / 3); // where every pixel is crowded, most stay pale
  const opacities = new Uint8Array(LEVELS * MOST_OVERLAP), depths = new Float32Array(opacities.length);
  for (let level = 0; level < opacities.length; level++) {
    const rows = level / LEVELS, density = clamp(Math.log(rows) / Math.log(crowded), 0, 1) ** contrast;
    opacities[level] = 255 * Math.min(1, faintest + 1.2 * (1 - faintest) * density) * Math.min(1, rows);
    depths[level] = 0.22 * density ** 3 + (darkScheme.matches ? 0.1 : 0);
  }
  return { opacities, depths };
}

function develop(pixels, sums, { opacities, depths }, { width, height, margin, stride }) {
  const deepest = darkScheme.matches ? 255 : 0, last = opacities.length - 1;
  for (let line = 0, pixel = 0; line < height; line++) {
    for (
      let column = 0, at = 4 * ((line + margin) * stride + margin);
      column < width;
      column++, pixel++, at += 4
    ) {
      const rows = sums[at + 3];
      if (rows === 0) continue;
      const level = Math.min(last, (rows * LEVELS) | 0), depth = depths[level];
      const weight = (1 - depth) / rows, base = depth * deepest;
      pixels[pixel] = (sums[at] * weight + base) | ((sums[at + 1] * weight + base) << 8) |
        ((sums[at + 2] * weight + base) << 16) | (opacities[level] << 24);
    }
  }
}

/** Fills the canvas with the places, or all if null. A lone dot has `radius` CSS pixels and `faintest` opacity. */
export function shade(canvas, places, paint, radius, faintest) {
  const { width, height } = canvas, ratio = width / view.width;
  const margin = 2 * Math.ceil(radius * ratio + 1), stride = width + 2 * margin;
  const frame = { width, height, margin, stride, ratio }, length = 4 * stride * (height + 2 * margin);
  if (pixelSums.length < length) pixelSums = new Float32Array(Math.ceil(1.2 * length));
  const sums = pixelSums.subarray(0, length), image = new ImageData(width, height);
  accumulate(sums, places, paint, spritesOf(radius * ratio, stride), frame);
  develop(new Int32Array(image.data.buffer), sums, toneTable(sums, faintest), frame);
  sums.fill(0);
  canvas.getContext("2d").putImageData(image, 0, 0);
}
