// The mouse and fingers on the map: moving, zooming, pointing, clicking and the lasso.

import { showTip } from "./details.js";
import { dotRadius, placeNear } from "./dots.js";
import { imageAt } from "./gallery.js";
import { labelAt, shownLabels } from "./labels.js";
import { choose, selectTopic, selectWithin } from "./selection.js";
import { state, update } from "./state.js";
import { mapElement, moveBy, zoomBy } from "./view.js";

const SLIP = 5; // pixels that a click may move

const pointers = new Map(); // those that are down, each with where it last was
let pressedAt = null; // null once the press has become a drag

function pointOf(event) {
  const { left, top } = mapElement.getBoundingClientRect();
  return [event.clientX - left, event.clientY - top];
}

/** A name comes before the dots under it, unless they are large enough to aim at. */
function targetAt([x, y], isFinger) {
  const radius = dotRadius(), label = labelAt(x, y);
  const place = imageAt(x, y) ??
    placeNear(x, y, label ? (radius > 2.5 ? radius + 1 : 0) : radius + (isFinger ? 14 : 6));
  return { place, label: place === null ? label : undefined };
}

function point(at) {
  const { place, label } = at ? targetAt(at, false) : { place: null, label: undefined };
  for (const shown of shownLabels) shown.element.classList.toggle("pointed", shown === label);
  mapElement.classList.toggle("on-target", place !== null || Boolean(label));
  showTip(place, ...(at ?? []));
  if (place !== state.pointed) update({ pointed: place });
}

function press(event) {
  if (event.button) return;
  mapElement.setPointerCapture(event.pointerId);
  mapElement.classList.remove("by-keys");
  pointers.set(event.pointerId, pointOf(event));
  pressedAt = pointers.size === 1 ? pointOf(event) : null;
  update({ lasso: pressedAt && (state.isLassoing || event.shiftKey) ? [pressedAt] : null });
}

function drag(event) {
  const [x, y] = pointOf(event), last = pointers.get(event.pointerId);
  if (!last) return point([x, y]);
  if (pressedAt && Math.hypot(x - pressedAt[0], y - pressedAt[1]) < SLIP) return;
  pressedAt = null;
  point(null);
  pointers.set(event.pointerId, [x, y]);
  if (state.lasso) return update({ lasso: [...state.lasso, [x, y]] });
  const other = [...pointers].find(([id]) => id !== event.pointerId)?.[1];
  moveBy((x - last[0]) / pointers.size, (y - last[1]) / pointers.size);
  if (!other) return;
  const apart = ([x, y]) => Math.hypot(x - other[0], y - other[1]) || 1;
  zoomBy(apart([x, y]) / apart(last), (x + other[0]) / 2, (y + other[1]) / 2);
}

function release(event) {
  if (!pointers.delete(event.pointerId)) return;
  const corners = state.lasso;
  update({ lasso: null });
  if (event.type === "pointercancel") return;
  if (corners?.length > 2) {
    selectWithin(corners);
    update({ isLassoing: false });
  } else if (pressedAt) {
    const { place, label } = targetAt(pressedAt, event.pointerType === "touch");
    if (label) selectTopic(label.topic);
    else choose(place);
  }
}

function turnWheel(event) {
  event.preventDefault();
  const pixels = event.deltaY * (event.deltaMode ? 30 : 1); // a touchpad's pinch comes with Ctrl, in small steps
  zoomBy(2 ** Math.max(-1, Math.min(1, -pixels / (event.ctrlKey ? 80 : 300))), ...pointOf(event));
}

export function startGestures() {
  mapElement.addEventListener("pointerdown", press);
  mapElement.addEventListener("pointermove", drag);
  mapElement.addEventListener("pointerup", release);
  mapElement.addEventListener("pointercancel", release);
  mapElement.addEventListener("pointerleave", () => point(null));
  mapElement.addEventListener("wheel", turnWheel, { passive: false });
}
