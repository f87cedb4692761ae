// The caption, the search box, the choice of colours, the tabs and the map's tools.

import { manifest } from "./blocks.js";
import { byColumn, byTopic, colorings } from "./colorings.js";
import { byId, counted, element, grouped } from "./dom.js";
import { isSample, nDrawn } from "./points.js";
import { searchFilter } from "./search.js";
import { setFilter } from "./selection.js";
import { on, state, update } from "./state.js";
import { layers } from "./topics.js";
import { flyHome, mapElement, zoomBy } from "./view.js";

const TYPING_MS = 140;

function caption() {
  const { total, outside, images, leftOut } = manifest;
  return [
    isSample
      ? `A sample of ${grouped(nDrawn)} over the density of all ${grouped(total)} rows`
      : counted(total, "row"),
    layers.length &&
    counted(layers[0].topics.length, "topic") +
      (layers.length > 1 ? `, in ${grouped(layers.at(-1).topics.length)} parts` : ""),
    outside && `${grouped(outside)} far outside the first view`,
    images && images.count < nDrawn && "images for examples only",
    images?.bad && `${counted(images.bad, "image")} missing or damaged`,
    leftOut.length && `${counted(leftOut.length, "column")} left out`,
  ].filter(Boolean).join(" · ");
}

function startSearch() {
  const box = byId("search");
  let timer = 0, isOwn = false;
  box.placeholder = manifest.columns.length ? "Search" : "Search topics, or: row 12";
  box.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(() => {
      isOwn = true;
      setFilter("search", searchFilter(box.value));
      isOwn = false;
    }, TYPING_MS);
  });
  let last;
  on(["filters"], () => {
    if (last && !state.filters.has("search") && !isOwn) box.value = "";
    last = state.filters.get("search");
  });
}

function showTab(name) {
  document.body.classList.toggle("on-rows", name === "rows");
  if (name === "rows") return;
  document.body.dataset.tab = name;
  for (const tab of byId("tabs").children) tab.ariaCurrent = String(tab.getAttribute("data-tab") === name);
}

function startTabs() {
  for (const tab of byId("tabs").children) {
    tab.addEventListener("click", () => showTab(tab.getAttribute("data-tab")));
  }
  const showKey = () => showTab(state.coloring === byTopic ? "topics" : "legend");
  showKey();
  on(["coloring"], showKey);
  // Whoever works in the tree or the legend stays there.
  on(
    ["filters"],
    () => state.selected && !byId("browse").matches(":focus-within, :hover") && showTab("rows"),
  );
  on(["chosen"], () => state.chosen && showTab("rows"));
}

function startColorings() {
  const select = byId("coloring"), option = ({ name }) => new Option(name);
  select.append(...colorings.filter((by) => !byColumn.includes(by)).map(option));
  if (byColumn.length) {
    select.append(Object.assign(element("optgroup", "", ...byColumn.map(option)), { label: "Columns" }));
  }
  const showChoice = () => (select.selectedIndex = colorings.indexOf(state.coloring));
  showChoice();
  on(["coloring"], showChoice);
  select.addEventListener("change", () => update({ coloring: colorings[select.selectedIndex] }));
}

function startTools() {
  byId("zoom-in").addEventListener("click", () => zoomBy(1.6));
  byId("zoom-out").addEventListener("click", () => zoomBy(1 / 1.6));
  byId("reset").addEventListener("click", flyHome);
  for (const [id, key] of [["lasso", "isLassoing"], ["names", "showsNames"], ["pictures", "showsImages"]]) {
    byId(id).addEventListener("click", () => update({ [key]: !state[key] }));
    on([key], () => (byId(id).ariaPressed = state[key]));
  }
  on(["isLassoing"], () => mapElement.classList.toggle("lassoing", state.isLassoing));
}

export function startControls() {
  byId("caption").textContent = caption();
  startSearch();
  startColorings();
  startTabs();
  startTools();
}
