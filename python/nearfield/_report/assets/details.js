// All that is known of one row: in a tip by the pointer, and in the panel, with its neighbours.

import { manifest } from "./blocks.js";
import { byColumn, byOutliers, colorAt, copyGroups, outlierScores } from "./colorings.js";
import { columns, textColumn } from "./columns.js";
import { button, byId, clamp, element, rounded, swatch } from "./dom.js";
import { maskWhere, rowAt, xs, ys } from "./points.js";
import { rowEntry, searchTerms } from "./rows.js";
import { excerpt, highlighted } from "./search.js";
import { applyFilters, choose, selectTopic } from "./selection.js";
import { on, state } from "./state.js";
import { hasImage, thumbnail } from "./thumbnails.js";
import { pathTo } from "./topics.js";
import { flyToBox, view } from "./view.js";

const MOST_IN_TIP = 3; // columns

const field = (name, ...value) => [element("dt", "", name), element("dd", "", ...value)];

function columnField({ name, textAt }, place) {
  const coloring = byColumn.find((by) => by.name === name);
  return field(
    name,
    coloring ? swatch(colorAt(coloring, place)) : "",
    ...highlighted(textAt(place) || "no value", searchTerms()),
  );
}

function detailsOf(place, isBrief) {
  const path = pathTo(place).slice(isBrief ? -1 : 0), text = textColumn?.textAt(place);
  const isShown = (column, i) => !isBrief || i < MOST_IN_TIP || column.name === state.coloring.name;
  const original = copyGroups?.[place] - 1;
  const fields = [
    path.length
      ? field(
        "topic",
        ...path.map((topic) => button("", () => selectTopic(topic), swatch(topic.color), topic.name)),
      )
      : [],
    ...columns.filter((column) => column !== textColumn).filter(isShown).map((column) =>
      columnField(column, place)
    ),
    original >= 0 && original !== rowAt[place] ? field("duplicate of", `row ${original}`) : [],
    byOutliers && (!isBrief || state.coloring === byOutliers)
      ? field("outlier score", rounded(outlierScores[place], 3))
      : [],
  ];
  return [
    hasImage(place) ? thumbnail(place, "large") : "",
    text
      ? element("p", "text", ...highlighted(isBrief ? excerpt(text, searchTerms()) : text, searchTerms()))
      : "",
    element("dl", "", ...fields.flat()),
  ];
}

export function showTip(place, x, y) {
  const tip = byId("tip");
  tip.hidden = place === null;
  if (place === null) return;
  tip.replaceChildren(element("div", "figure", `Row ${rowAt[place]}`), ...detailsOf(place, true));
  const beside = (at, size, room) => `${clamp(at + 16 + size < room ? at + 16 : at - 16 - size, 4, room)}px`;
  tip.style.left = beside(x, tip.offsetWidth, view.width);
  tip.style.top = beside(y, tip.offsetHeight, view.height);
}

function neighborEntry({ place, row, distance }) {
  if (place !== null) return rowEntry(place, distance);
  const name = element("span", "name", `Row ${row}, outside the sample`);
  const made = element("div", "entry", swatch("#8f99ab"), name, element("span", "figure", distance));
  made.dataset.row = row;
  return made;
}

function copiesButton(place) {
  const group = copyGroups?.[place];
  const select = () => {
    const filter = {
      name: `Copies of row ${group - 1}`,
      mask: maskWhere((other) => copyGroups[other] === group),
    };
    applyFilters(new Map([["region", filter]]));
  };
  return group ? button("action", select, "Select its copies") : "";
}

function showChosen() {
  const hadFocus = byId("inspect").contains(document.activeElement), wasOpen = !byId("chosen").hidden;
  byId("chosen").hidden = !state.chosen;
  byId("selection").classList.toggle("covered", Boolean(state.chosen));
  if (!state.chosen) return hadFocus && wasOpen && byId("list").focus({ preventScroll: true });
  const { place, neighbors } = state.chosen;
  byId("chosen-name").textContent = `Row ${rowAt[place]}`;
  byId("chosen-details").replaceChildren(...detailsOf(place, false), copiesButton(place));
  byId("neighbors-name").textContent = `Nearest of all rows (${manifest.neighbors.metric})`;
  byId("neighbors").replaceChildren(...neighbors.map(neighborEntry));
  byId("chosen-body").scrollTop = 0;
  if (hadFocus) byId("chosen-name").focus();
}

function zoomToChosen() {
  const { place, neighbors } = state.chosen;
  const x = [xs[place], ...neighbors.map(({ x }) => x)], y = [ys[place], ...neighbors.map(({ y }) => y)];
  flyToBox([Math.min(...x), Math.min(...y), Math.max(...x), Math.max(...y)]);
}

export function startDetails() {
  on(["chosen", "coloring"], showChosen);
  on(["view", "chosen"], () => showTip(null));
  byId("zoom-near").addEventListener("click", zoomToChosen);
  byId("close").addEventListener("click", () => choose(null));
}
