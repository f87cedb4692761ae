// The key to the colours, which also selects: classes by a click, and a quantity by its range.

import { manifest } from "./blocks.js";
import { byOutliers, byTopic, tally } from "./colorings.js";
import { spellTime } from "./columns.js";
import { byId, element, entry, grouped, paged, rounded, tinted } from "./dom.js";
import { maskWhere, placesByRow } from "./points.js";
import { selectTopic, setFilter, toggleClass } from "./selection.js";
import { on, state } from "./state.js";
import { layers } from "./topics.js";

const MOST_BINS = 32;

function classLegend(coloring) {
  const { codes, colors, names } = coloring, counts = tally(codes, names.length, placesByRow());
  return paged([...counts.keys()].filter((code) => counts[code]), (code) => {
    const made = entry(
      colors[code],
      names[code] || "no value",
      grouped(counts[code]),
      () => toggleClass(coloring, code),
    );
    made.dataset.code = code;
    return made;
  });
}

export function selectOutliers() {
  const name = `Outlier score above ${rounded(manifest.outlierThreshold, 3)}`;
  setFilter(byOutliers, { name, mask: maskWhere(byOutliers.isOutlier) });
}

function rangeInputs(coloring) {
  const { values, isTime, name } = coloring;
  const inputs = ["from", "to"].map((end) =>
    Object.assign(element("input", ""), {
      type: isTime ? "date" : "number",
      step: "any",
      placeholder: end,
      ariaLabel: `${name} ${end}`,
    })
  );
  const select = () => {
    const [from, to] = inputs, stored = (input) => values.constructor.of(input.valueAsNumber)[0];
    const low = from.value ? stored(from) : -Infinity,
      high = to.value ? stored(to) + (isTime ? 86399999.999 : 0) : Infinity;
    setFilter(
      coloring,
      (from.value || to.value) && {
        name: `${name}${from.value && ` from ${from.value}`}${to.value && ` to ${to.value}`}`,
        mask: maskWhere((place) => values[place] >= low && values[place] <= high),
      },
    );
  };
  for (const input of inputs) input.addEventListener("change", select);
  return element("div", "range", ...inputs);
}

function quantityLegend(coloring) {
  const { codes, colors } = coloring.paint(), counts = tally(codes, colors.length, placesByRow());
  const shades = colors.slice(0, -1),
    perBin = Math.ceil(shades.length / MOST_BINS),
    [low, high] = coloring.span;
  const bins = Array.from(
    { length: shades.length / perBin },
    (_, bin) => counts.subarray(bin * perBin, (bin + 1) * perBin).reduce((a, b) => a + b),
  );
  const histogram = bins.map((count, bin) => {
    const made = tinted(element("span", ""), shades[bin * perBin]);
    made.style.height = count ? `max(1px, ${(100 * count) / Math.max(...bins)}%)` : "0";
    return made;
  });
  const bar = element("div", "bar"),
    spell = (value) => (coloring.isTime ? spellTime(value).slice(0, 10) : rounded(value, 4));
  bar.style.background = `linear-gradient(to right, ${shades})`;
  const selectMissing = () =>
    setFilter(coloring, {
      name: `${coloring.name}: no value`,
      mask: maskWhere((place) => codes[place] === shades.length),
    });
  return [
    element("div", "histogram", ...histogram),
    bar,
    element(
      "div",
      "ticks figure",
      ...[`≤ ${spell(low)}`, `≥ ${spell(high)}`].map((tick) => element("span", "", tick)),
    ),
    coloring === byOutliers
      ? entry(
        "#ee7b30",
        `above ${rounded(manifest.outlierThreshold, 3)}`,
        grouped(coloring.standsOut().length),
        selectOutliers,
      )
      : "",
    counts.at(-1) ? entry(colors.at(-1), "no value", grouped(counts.at(-1)), selectMissing) : "",
    element("h3", "", "Select a range"),
    rangeInputs(coloring),
  ];
}

function topicLegend() {
  return paged(
    layers[0].topics,
    (topic) => entry(topic.color, topic.name, grouped(topic.size), () => selectTopic(topic)),
  );
}

function markLegend() {
  const filter = state.filters.get(state.coloring);
  for (const made of byId("legend").querySelectorAll("[data-code]")) {
    made.ariaPressed = String(filter?.codes?.has(Number(made.getAttribute("data-code"))) ?? false);
  }
  if (!filter) { for (const input of byId("legend").querySelectorAll("input")) input.value = ""; }
}

function showLegend() {
  const { coloring } = state,
    legendOf = coloring === byTopic ? topicLegend : coloring.names ? classLegend : quantityLegend;
  byId("legend").replaceChildren(...legendOf(coloring));
  markLegend();
}

export function startLegend() {
  showLegend();
  on(["coloring"], showLegend);
  on(["filters"], markLegend);
}
