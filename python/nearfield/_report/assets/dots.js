// The two canvases of dots: every row, and over it the rows that stand out.

import { manifest, unpack } from "./blocks.js";
import { colorAt } from "./colorings.js";
import { byId, clamp } from "./dom.js";
import { FEW_ROWS, nDrawn, xs, ys } from "./points.js";
import { darkScheme, shade } from "./raster.js";
import { on, state } from "./state.js";
import { homeView, isInView, mapElement, mapX, mapY, screenX, screenY, view } from "./view.js";

const QUICK_MS = 25; // after a slower frame, a moving map is stretched, and shaded again when it rests
const REST_MS = 90;
const MOST_PIXELS = 5e6;
const MOST_RINGED = 1500;

const dotCanvases = [byId("dots"), byId("bright")];
const [backdropImage] = manifest.backdrop ? await unpack(manifest.backdrop.block) : [];
let shaded = null; // the view that the canvases show, and how long they took
let dotFrame = 0, restTimer = 0;

/** In CSS pixels. Dots grow more slowly than the map, so that zooming parts them. */
export function dotRadius(n = nDrawn) {
  const atHome = (0.052 * Math.min(view.width, view.height) + 6) / n ** 0.355;
  return clamp(atHome * (view.scale / homeView().scale) ** 0.56, 0.4, 5.5);
}

export function fitToView(canvas) {
  const ratio = Math.min(devicePixelRatio, Math.sqrt(MOST_PIXELS / (view.width * view.height)));
  Object.assign(canvas, { width: Math.ceil(view.width * ratio), height: Math.ceil(view.height * ratio) });
  const context = canvas.getContext("2d");
  context.scale(canvas.width / view.width, canvas.height / view.height);
  return context;
}

export const inkColor = () => getComputedStyle(mapElement).color;

/** The place whose dot is nearest to a point of the screen, within `reach` pixels, or null. */
export function placeNear(screenLeft, screenTop, reach) {
  const x = mapX(screenLeft), y = mapY(screenTop);
  const nearest = (places) => {
    let best = null, least = (reach / view.scale) ** 2;
    for (let i = 0, n = places ? places.length : nDrawn; i < n; i++) {
      const place = places ? places[i] : i, square = (xs[place] - x) ** 2 + (ys[place] - y) ** 2;
      if (square < least) [best, least] = [place, square];
    }
    return best;
  };
  const marked = state.chosen?.neighbors.map(({ place }) => place).filter((place) => place !== null);
  return nearest(marked ?? []) ?? nearest(brightPlaces() ?? []) ?? nearest(null);
}

const brightPlaces = () => state.selected ?? state.coloring.standsOut?.();

/** A pale blur of the dots, which ties a region together. */
function drawGlow(context) {
  const small = new OffscreenCanvas(Math.ceil(view.width / 6), Math.ceil(view.height / 6));
  const blurring = small.getContext("2d");
  if (nDrawn > FEW_ROWS) {
    Object.assign(blurring, { filter: "blur(1.6px)", imageSmoothingQuality: "medium" });
    blurring.drawImage(context.canvas, 0, 0, small.width, small.height);
  } else {
    const reach = Math.min(1.3 * manifest.spacing * view.scale, 150) / 6;
    for (let place = 0; place < nDrawn; place++) {
      const x = screenX(xs[place]) / 6, y = screenY(ys[place]) / 6, color = colorAt(state.coloring, place);
      blurring.fillStyle = blurring.createRadialGradient(x, y, 0, x, y, reach);
      for (const [at, alpha] of ["50", "40", "22", "0a", "00"].entries()) {
        blurring.fillStyle.addColorStop(at / 4, color + alpha);
      }
      blurring.fillRect(x - reach, y - reach, 2 * reach, 2 * reach);
    }
  }
  context.globalAlpha = 0.42;
  context.drawImage(small, 0, 0, view.width, view.height);
}

function drawAll(canvas) {
  const context = fitToView(canvas), radius = dotRadius();
  shade(canvas, null, state.coloring.paint(), radius, clamp(0.2 + 0.26 * radius, 0.3, 0.85));
  context.globalCompositeOperation = "destination-over";
  if (!backdropImage) return drawGlow(context);
  const [left, bottom, width, height] = manifest.backdrop.box,
    [across, up] = [width * view.scale, height * view.scale];
  context.globalAlpha = clamp(2 - across / backdropImage.width / 2, 0, 1); // it fades before its pixels show
  context.drawImage(backdropImage, screenX(left), screenY(bottom + height), across, up);
}

function drawBright(canvas, places) {
  const context = fitToView(canvas);
  const radius = Math.max(dotRadius(), Math.min(dotRadius(12 * places.length), 3.5, 2.5 * dotRadius() + 1));
  if (places.length > MOST_RINGED) return shade(canvas, places, state.coloring.paint(), radius, 0.9);
  Object.assign(context, { strokeStyle: inkColor(), lineWidth: 0.7 });
  for (const place of places.filter((place) => isInView(xs[place], ys[place]))) {
    context.fillStyle = colorAt(state.coloring, place);
    context.beginPath();
    context.arc(screenX(xs[place]), screenY(ys[place]), Math.max(radius, 2.8), 0, 2 * Math.PI);
    context.fill();
    context.stroke();
  }
}

export function drawDots() {
  const start = performance.now(),
    [all, bright] = dotCanvases,
    places = brightPlaces(),
    paint = state.coloring.paint();
  clearTimeout(restTimer);
  const key = JSON.stringify([view, darkScheme.matches]),
    isSame = shaded?.key === key && shaded.paint === paint;
  if (!isSame) drawAll(all);
  bright.hidden = !places;
  if (places) drawBright(bright, places);
  mapElement.classList.toggle("dimmed", Boolean(places));
  for (const canvas of dotCanvases) canvas.style.transform = "";
  shaded = { ...view, key, paint, milliseconds: isSame ? shaded.milliseconds : performance.now() - start };
}

function followView() {
  cancelAnimationFrame(dotFrame);
  dotFrame = requestAnimationFrame(() => {
    if (shaded.milliseconds < QUICK_MS || shaded.width !== view.width || shaded.height !== view.height) {
      return drawDots();
    }
    const factor = view.scale / shaded.scale;
    const left = screenX(shaded.x) - (factor * view.width) / 2,
      top = screenY(shaded.y) - (factor * view.height) / 2;
    for (const canvas of dotCanvases) {
      canvas.style.transform = `translate(${left}px, ${top}px) scale(${factor})`;
    }
    clearTimeout(restTimer);
    restTimer = setTimeout(drawDots, REST_MS);
  });
}

export function startDots() {
  drawDots();
  on(["view"], followView);
  on(["coloring", "selected"], drawDots);
  darkScheme.addEventListener("change", drawDots);
}
