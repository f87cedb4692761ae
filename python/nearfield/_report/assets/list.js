// The scrolling list of every selected row, of which only the lines in sight are elements.

import { manifest } from "./blocks.js";
import { textColumn } from "./columns.js";
import { byId, clamp, element } from "./dom.js";
import { placesByRow } from "./points.js";
import { listsTiles, rowEntry } from "./rows.js";
import { choose } from "./selection.js";
import { on, state, update } from "./state.js";

const LINE_HEIGHT = listsTiles ? 61 : manifest.images ? 52 : textColumn ? 46 : 28;
const TALLEST = 8e6; // pixels that browsers allow an element; a longer list scrolls faster than its bar

const listElement = byId("list"), scroller = byId("scroller");
let activeItem = 0; // where the keyboard is
let shownLines = new Map();

export const listedPlaces = () => state.selected ?? placesByRow();

function listShape() {
  const across = listsTiles ? Math.max(1, Math.floor(listElement.clientWidth / 58)) : 1;
  const lines = Math.ceil(listedPlaces().length / across), height = Math.min(TALLEST, lines * LINE_HEIGHT);
  const sight = scroller.clientHeight;
  return {
    across,
    lines,
    height,
    sight,
    speed: height < TALLEST ? 1 : (lines * LINE_HEIGHT - sight) / (height - sight),
  };
}

function lineOf(line, across) {
  const places = listedPlaces(), first = line * across;
  const items = Array.from(
    places.subarray(first, first + across),
    (place, i) =>
      Object.assign(rowEntry(place), {
        id: `item-${first + i}`,
        role: "option",
        tabIndex: -1,
        ariaPosInSet: first + i + 1,
        ariaSetSize: places.length,
      }),
  );
  const made = element("div", "line", ...items);
  made.style.cssText = `height: ${LINE_HEIGHT}px; --width: ${100 / across}%`;
  return made;
}

function drawList() {
  if (!scroller.clientHeight) return;
  const { across, lines, height, sight, speed } = listShape();
  listElement.style.height = `${height}px`;
  const scrolled = scroller.scrollTop - listElement.offsetTop, passed = scrolled * (scrolled > 0 ? speed : 1);
  const first = Math.max(0, Math.floor(passed / LINE_HEIGHT) - 2);
  const end = Math.min(lines, Math.max(first + 4, Math.ceil((passed + sight) / LINE_HEIGHT) + 2)),
    kept = new Map();
  for (let line = first; line < end; line++) {
    kept.set(line, shownLines.get(line) ?? lineOf(line, across));
    kept.get(line).style.top = `${line * LINE_HEIGHT - passed + scrolled}px`;
  }
  shownLines = kept;
  listElement.replaceChildren(...kept.values());
  for (const item of listElement.querySelectorAll(".entry")) {
    item.ariaSelected = String(item.id === `item-${activeItem}`);
  }
  listElement.setAttribute("aria-activedescendant", `item-${activeItem}`);
}

function moveInList(event) {
  const { across, sight, speed } = listShape(),
    places = listedPlaces(),
    page = across * Math.floor(sight / LINE_HEIGHT);
  const step = {
    ArrowLeft: -1,
    ArrowRight: 1,
    ArrowUp: -across,
    ArrowDown: across,
    PageUp: -page,
    PageDown: page,
    Home: -Infinity,
    End: Infinity,
    Enter: 0,
  }[event.key];
  if (step === undefined || !places.length) return;
  event.preventDefault();
  if (!step) return choose(places[activeItem]);
  activeItem = clamp(activeItem + step, 0, places.length - 1);
  const top = Math.floor(activeItem / across) * LINE_HEIGHT, start = listElement.offsetTop;
  scroller.scrollTop = clamp(
    scroller.scrollTop,
    Math.ceil(start + (top + LINE_HEIGHT - sight) / speed),
    start + top / speed,
  );
  drawList();
  update({ pointed: places[activeItem] });
}

export function startList() {
  const renew = () => {
    shownLines.clear();
    drawList();
  };
  on(["selected"], () => {
    scroller.scrollTop = activeItem = 0;
    renew();
  });
  on(["coloring"], renew);
  scroller.addEventListener("scroll", drawList);
  listElement.addEventListener("keydown", moveInList);
  listElement.addEventListener("mousedown", (event) => event.preventDefault()); // focus would scroll under the click
  new ResizeObserver(renew).observe(scroller);
  drawList();
}
