// The tree of topics, with their sizes and examples. A click selects a topic, and goes there.

import { cached } from "./blocks.js";
import { button, byId, element, entry, grouped, paged } from "./dom.js";
import { listsTiles, rowEntry } from "./rows.js";
import { selectTopic, setFilter } from "./selection.js";
import { on, state } from "./state.js";
import { hasImage } from "./thumbnails.js";
import { branchesOf, isRepeat, layers } from "./topics.js";

const selectedTopic = () => state.filters.get("region")?.topic;

const nodeOf = cached((topic) => {
  const toggle = () => (selectedTopic() === topic ? setFilter("region", null) : selectTopic(topic));
  const name = entry(topic.color, topic.name, grouped(topic.size), toggle);
  const expander = button("expander", () => expand(topic, expander.ariaExpanded !== "true"));
  Object.assign(expander, { ariaExpanded: "false", ariaLabel: `Inside ${topic.name}`, tabIndex: -1 });
  name.addEventListener("keydown", ({ key }) => {
    if (key === "ArrowRight" || key === "ArrowLeft") expand(topic, key === "ArrowRight");
  });
  return { item: element("li", "", element("div", "branch", expander, name)), name, expander };
});

const insideOf = cached((topic) => {
  const areTiles = listsTiles || (topic.examples.length > 0 && topic.examples.every(hasImage));
  const examples = topic.examples.slice(0, areTiles ? 4 : 3).map((place) => rowEntry(place, "", areTiles));
  const inside = element("ul", "", element("li", "examples", ...examples), ...itemsOf(branchesOf(topic)));
  nodeOf(topic).item.append(inside);
  return inside;
});

const itemsOf = (topics) => paged(topics, (topic) => nodeOf(topic).item);

function expand(topic, isOpen) {
  nodeOf(topic).expander.ariaExpanded = String(isOpen);
  insideOf(topic).hidden = !isOpen;
}

let markedTopic;

function markTree() {
  const topic = selectedTopic();
  if (topic === markedTopic) return;
  if (markedTopic) nodeOf(markedTopic).name.ariaPressed = "false";
  markedTopic = topic;
  if (!topic) return;
  for (let above = topic; above; above = above.parent) if (!isRepeat(above)) expand(above, true);
  nodeOf(topic).name.ariaPressed = "true";
  const panel = byId("browse"),
    from = nodeOf(topic).name.getBoundingClientRect().top - panel.getBoundingClientRect().top;
  if (from < 0 || from > panel.clientHeight - 30) panel.scrollTop += from - 30;
}

export function startTree() {
  byId("tree").append(...itemsOf(layers[0]?.topics ?? []));
  on(["filters"], markTree);
}
