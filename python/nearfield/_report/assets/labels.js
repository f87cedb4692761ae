// Writes the topics' names on the map: those of a fitting size for the zoom, the coarser first, where each has room.

import { cached, manifest } from "./blocks.js";
import { byTopic } from "./colorings.js";
import { byId, clamp, element, tinted } from "./dom.js";
import { FEW_ROWS, nDrawn, xs, ys } from "./points.js";
import { state } from "./state.js";
import { branchesOf, isRepeat, layers } from "./topics.js";
import { homeView, isInView, screenX, screenY, view } from "./view.js";

const LEAST_WIDTH = 46; // pixels across a topic, from which it is named
const LINE_LENGTH = 15, MOST_LINES = 3;
const NUDGES = [[0, 0], [0, -0.6], [0, 0.6], [-0.4, 0], [0.4, 0], [0, -1.1], [0, 1.1]]; // in a name's own size

const ruler = document.createElement("canvas").getContext("2d");
const fontFamily = getComputedStyle(document.body).fontFamily;
const nameable = layers.flatMap(({ topics }) =>
  topics.filter((topic) => !isRepeat(topic)).sort((a, b) => b.size - a.size)
);

/** Each { topic, element, left, top, right, bottom } on the screen now. */
export let shownLabels = [];

const labelOf = cached((topic) => {
  const lines = [];
  for (const word of topic.name.trim().split(/\s+/)) {
    if (lines.length && lines.at(-1).length + word.length < LINE_LENGTH) lines.push(`${lines.pop()} ${word}`);
    else lines.push(word.replace(/^(.{24}).{2,}/u, "$1…"));
  }
  const kept = lines.slice(0, MOST_LINES);
  if (lines.length > MOST_LINES) kept.push(`${kept.pop()}…`);
  const widthAt = cached((weight) => {
    ruler.font = `${weight} 100px ${fontFamily}`;
    return Math.max(...kept.map((line) => ruler.measureText(line).width)) / 100;
  });
  return {
    element: tinted(element("div", "label", kept.join("\n")), topic.color),
    lines: kept.length,
    widthAt,
  };
});

export const overlaps = (a, b, gap) =>
  a.left < b.right + gap && b.left < a.right + gap && a.top < b.bottom + gap && b.top < a.bottom + gap;

export const dotAt = (x, y) => ({ left: x, right: x, top: y, bottom: y });

export function toolsBox() {
  const { offsetLeft: left, offsetTop: top, offsetHeight } = byId("tools");
  return { left, top, right: view.width, bottom: top + offsetHeight };
}

/** Under a filter, a name stays only if its topic has selected rows. */
function hasSelected({ start, end }) {
  return !state.mask || state.mask.subarray(start, end).includes(1);
}

function dotsUnder(box) {
  return xs.filter((x, place) => overlaps(box, dotAt(screenX(x), screenY(ys[place])), 5)).length;
}

function fittingTopics() {
  const screen = Math.min(view.width, view.height), zoom = view.scale / homeView().scale;
  const fewestRows = Math.min(12, nDrawn / 8) / zoom ** 2; // so that names do not bury a small map
  const opened = new Set(); // a selected topic shows its parts
  for (let topic = state.filters.get("region")?.topic; topic; topic = topic.parent) opened.add(topic);
  return nameable.filter((topic) => {
    const width = topic.width * view.scale;
    if (topic.depth && !opened.has(topic.parent) && (width < LEAST_WIDTH || topic.size < fewestRows)) {
      return false;
    }
    if ((width > 0.7 * screen || opened.has(topic)) && branchesOf(topic).length) return false;
    return isInView(topic.x, topic.y) && hasSelected(topic);
  });
}

export function drawLabels() {
  const placed = [], names = new Set(), topics = state.showsNames ? fittingTopics() : [];
  const tools = toolsBox();
  const largest = clamp(Math.min(view.width, view.height) / 48, 11, 16), shown = new Set();
  for (const topic of topics) {
    if (names.has(topic.name) || shown.has(topic.parent?.parent)) continue;
    const width = topic.width * view.scale,
      isMajor = !topic.depth || (width > 2 * LEAST_WIDTH && !shown.has(topic.parent));
    if (!isMajor && names.has(topic.name.replace(/ \(\d+\)$/, ""))) continue; // "Boot (4)" says no more
    if (!isMajor && manifest.images && state.showsImages) continue; // the images need the room
    const size = isMajor ? clamp(9.5 + width / 36, 10.5, largest) : 10.5, weight = isMajor ? 650 : 500;
    const label = labelOf(topic), across = label.widthAt(weight) * size, down = label.lines * 1.15 * size;
    const lift = width < 1.5 * down ? down / 2 + width / 3 : 0; // or it would hide its topic
    const boxes = NUDGES.slice(0, isMajor ? NUDGES.length : 1).map(([x, y]) => {
      const left = clamp(screenX(topic.x) + (x - 0.5) * across, 2, view.width - across - 2);
      const top = clamp(screenY(topic.y) + (y - 0.5) * down - lift, 2, view.height - down - 2);
      return { left, top, right: left + across, bottom: top + down };
    });
    if (nDrawn <= FEW_ROWS) boxes.sort((a, b) => dotsUnder(a) - dotsUnder(b));
    const box = boxes.find((box) =>
      !overlaps(box, tools, 2) && !placed.some((other) => overlaps(box, other, isMajor ? 5 : 16))
    );
    if (!box) continue;
    Object.assign(label.element.style, {
      fontSize: `${size}px`,
      fontWeight: weight,
      transform: `translate(${Math.round(box.left)}px, ${Math.round(box.top)}px)`,
    });
    placed.push({ topic, element: label.element, ...box });
    names.add(topic.name);
    shown.add(topic);
  }
  shownLabels = placed;
  byId("labels").replaceChildren(...placed.map((label) => label.element));
  byId("labels").classList.toggle("plain-names", state.coloring !== byTopic);
}

export function labelAt(x, y) {
  return shownLabels.find((label) => overlaps(label, dotAt(x, y), 0));
}
