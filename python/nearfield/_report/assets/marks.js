// What lies over the dots: names, thumbnails, the chosen row with its neighbours, and the lasso.

import { colorAt } from "./colorings.js";
import { byId } from "./dom.js";
import { dotRadius, fitToView, inkColor } from "./dots.js";
import { drawGallery } from "./gallery.js";
import { drawLabels } from "./labels.js";
import { xs, ys } from "./points.js";
import { darkScheme } from "./raster.js";
import { on, state } from "./state.js";
import { mapElement, screenX, screenY } from "./view.js";

let markFrame = 0, areLabelsStale = true;

function drawRing(context, { place, x = xs[place], y = ys[place] }, radius, lineWidth) {
  Object.assign(context, {
    fillStyle: place === null ? "#8f99ab" : colorAt(state.coloring, place),
    lineWidth,
  });
  context.beginPath();
  context.arc(screenX(x), screenY(y), radius, 0, 2 * Math.PI);
  context.fill();
  context.stroke();
}

function drawChosen(context, { place, neighbors }) {
  context.beginPath();
  for (const { x, y } of neighbors) {
    context.moveTo(screenX(xs[place]), screenY(ys[place]));
    context.lineTo(screenX(x), screenY(y));
  }
  context.globalAlpha = 0.6;
  context.stroke();
  context.globalAlpha = 1;
  for (const neighbor of neighbors) drawRing(context, neighbor, Math.max(4.5, dotRadius()), 1.2);
  drawRing(context, { place }, 7.5, 2.5);
}

function drawLasso(context, corners) {
  const outline = new Path2D(`M${corners.join("L")}Z`);
  Object.assign(context, { fillStyle: "#3b6fd422", lineWidth: 1.5 });
  context.setLineDash([5, 4]);
  context.fill(outline, "evenodd");
  context.stroke(outline);
}

function drawMarks() {
  if (areLabelsStale) drawLabels();
  areLabelsStale = false;
  const context = fitToView(byId("marks"));
  context.strokeStyle = inkColor();
  mapElement.classList.toggle("has-chosen", Boolean(state.chosen));
  if (!state.chosen) drawGallery(context, requestMarks);
  else drawChosen(context, state.chosen);
  if (state.pointed !== null) drawRing(context, { place: state.pointed }, Math.max(5, dotRadius() + 1), 2);
  if (state.lasso) drawLasso(context, state.lasso);
}

function requestMarks() {
  cancelAnimationFrame(markFrame);
  markFrame = requestAnimationFrame(drawMarks);
}

export function startMarks() {
  drawMarks();
  on(["view", "coloring", "selected", "showsNames", "showsImages"], () => {
    areLabelsStale = true;
    requestMarks();
  });
  on(["chosen", "pointed", "lasso"], requestMarks);
  darkScheme.addEventListener("change", requestMarks);
}
