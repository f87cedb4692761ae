// The keyboard. The list of rows and the tree's branches have keys of their own.

import { byId } from "./dom.js";
import { placeNear } from "./dots.js";
import { applyFilters, choose, selectInView } from "./selection.js";
import { state, update } from "./state.js";
import { mapElement, moveBy, view } from "./view.js";

const KEY_STEP = 40; // pixels, or four times as many with Shift

const pressing = (id) => () => byId(id).click();
const PAGE_KEYS = {
  "/": () => byId("search").focus(),
  "+": pressing("zoom-in"),
  "=": pressing("zoom-in"),
  "-": pressing("zoom-out"),
  "0": pressing("reset"),
  l: pressing("lasso"),
  n: pressing("names"),
  v: selectInView,
};

function goBack() {
  if (state.isLassoing) update({ isLassoing: false });
  else if (state.chosen) choose(null);
  else applyFilters(new Map());
}

function pressOnPage(event) {
  if (event.key === "Escape") return goBack();
  if (event.key === "Tab") mapElement.classList.add("by-keys");
  const action = PAGE_KEYS[event.key.toLowerCase()];
  if (!action || event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) {
    return;
  }
  event.preventDefault();
  action();
}

function pressOnMap(event) {
  const move = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] }[event.key];
  if (move) moveBy(...move.map((sign) => sign * KEY_STEP * (event.shiftKey ? 4 : 1)));
  else if (event.key === "Enter") {
    choose(
      placeNear(view.width / 2, view.height / 2, 12) ?? placeNear(view.width / 2, view.height / 2, Infinity),
    );
  } else return;
  event.preventDefault();
  mapElement.classList.add("by-keys");
}

/** Up and down go from entry to entry. */
function pressInPanel(event) {
  const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
  if (!step || event.target.matches("input")) return;
  const entries = [...event.currentTarget.querySelectorAll("button.entry")].filter((made) =>
    made.offsetParent
  );
  entries[entries.indexOf(event.target) + step]?.focus();
  event.preventDefault();
}

export function startKeys() {
  document.addEventListener("keydown", pressOnPage);
  mapElement.addEventListener("keydown", pressOnMap);
  for (const id of ["browse", "chosen"]) byId(id).addEventListener("keydown", pressInPanel);
}
