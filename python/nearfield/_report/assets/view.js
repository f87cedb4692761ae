// The part of the map that is shown: its centre, and CSS pixels to the map's unit.

import { manifest } from "./blocks.js";
import { byId, clamp } from "./dom.js";
import { announce } from "./state.js";

export const mapElement = byId("map");
export const view = { x: 0, y: 0, scale: 1, width: 1, height: 1 };

const FLIGHT_MS = 450;
const TOOLS_WIDTH = 44; // pixels at the right edge
let flight = 0, isAtHome = true;

export const screenX = (x) => (x - view.x) * view.scale + view.width / 2;
export const screenY = (y) => (view.y - y) * view.scale + view.height / 2;
export const mapX = (x) => (x - view.width / 2) / view.scale + view.x;
export const mapY = (y) => (view.height / 2 - y) / view.scale + view.y;
export const isInView = (x, y) =>
  Math.abs(x - view.x) * view.scale <= view.width / 2 && Math.abs(y - view.y) * view.scale <= view.height / 2;

function fitting([left, bottom, right, top], fill, width = view.width) {
  const scale = fill * Math.min(width / (right - left), view.height / (top - bottom));
  return { x: (left + right) / 2, y: (bottom + top) / 2, scale };
}

/** The whole map, clear of the tools. */
export function homeView() {
  const home = fitting(manifest.viewport, 0.96, Math.max(1, view.width - TOOLS_WIDTH));
  return { ...home, x: home.x + TOOLS_WIDTH / 2 / home.scale };
}

const allowedScale = (scale) =>
  clamp(scale, homeView().scale / (manifest.outside ? 1000 : 3), homeView().scale * 1e4);

function setView(changes) {
  Object.assign(view, changes);
  mapElement.dataset.view = [view.x, view.y, view.scale].join();
  announce("view");
}

function land() {
  cancelAnimationFrame(flight);
  mapElement.ariaBusy = "false";
  isAtHome = false;
}

export function moveBy(across, down) {
  land();
  setView({ x: view.x - across / view.scale, y: view.y + down / view.scale });
}

/** The point of the screen stays where it is. */
export function zoomBy(factor, x = view.width / 2, y = view.height / 2) {
  land();
  const scale = allowedScale(view.scale * factor), kept = view.scale / scale;
  setView({ x: mapX(x) + (view.x - mapX(x)) * kept, y: mapY(y) + (view.y - mapY(y)) * kept, scale });
}

export function flyTo(target) {
  land();
  if (matchMedia("(prefers-reduced-motion)").matches) return setView(target);
  const from = { ...view }, start = performance.now();
  const advance = () => {
    const time = Math.min(1, (performance.now() - start) / FLIGHT_MS), eased = time * time * (3 - 2 * time);
    const between = (a, b) => a + (b - a) * eased;
    // With the width in step with the centre, the goal never leaves the screen.
    setView({
      x: between(from.x, target.x),
      y: between(from.y, target.y),
      scale: 1 / between(1 / from.scale, 1 / target.scale),
    });
    mapElement.ariaBusy = String(time < 1);
    if (time < 1) flight = requestAnimationFrame(advance);
  };
  advance();
}

export function flyToBox(box, fill = 0.75) {
  const target = fitting(box, fill), { scale } = homeView();
  const closest = scale * Math.max(2, Math.sqrt(manifest.drawn) / 6); // some tens of rows stay in view
  flyTo({ ...target, scale: allowedScale(Math.min(target.scale, closest)) });
}

export function flyHome() {
  flyTo(homeView());
  isAtHome = true;
}

export function startView() {
  const measure = () => {
    Object.assign(view, { width: mapElement.clientWidth || 1, height: mapElement.clientHeight || 1 });
    setView(isAtHome ? homeView() : {});
  };
  measure();
  new ResizeObserver(measure).observe(mapElement);
}
