// The tree of topics. Each holds the places from its `start` up to its `end`.

import { manifest, unpack } from "./blocks.js";
import { nDrawn } from "./points.js";

/** For each layer, coarsest first: its topics, each place's topic, and the width of a typical row's topic. */
export const layers = [];

for (const parts of await Promise.all(manifest.layers.map(unpack))) {
  layers.push(layerOf(parts, layers.at(-1)));
}

function layerOf([names, parents, sizes, counts, anchors, widths, colors, examples], above) {
  const codes = new Uint32Array(nDrawn), perTopic = examples.length / sizes.length;
  let end = 0, width = 0;
  const topics = names.split("\0").map((name, i) => {
    const start = end, parent = above?.topics[parents[i]];
    end += counts[i];
    width += (widths[i] * counts[i]) / nDrawn;
    codes.fill(i, start, end);
    const topic = {
      name,
      parent,
      start,
      end,
      depth: layers.length,
      size: sizes[i],
      children: [],
      x: anchors[2 * i],
      y: anchors[2 * i + 1],
      width: widths[i],
      color: `#${
        ((1 << 24) | (colors[3 * i] << 16) | (colors[3 * i + 1] << 8) | colors[3 * i + 2]).toString(16).slice(
          1,
        )
      }`,
      examples: Array.from(examples.subarray(i * perTopic, (i + 1) * perTopic), (n) => n - 1).filter((n) =>
        n >= 0
      ),
    };
    parent?.children.push(topic);
    return topic;
  });
  return { topics, codes, width };
}

export const topicAt = (place, depth) => layers[depth].topics[layers[depth].codes[place]];

/** An only child is its parent over again, so it is passed over. */
export const isRepeat = (topic) => topic.parent?.children.length === 1;
export const branchesOf = (
  topic,
) => (topic.children.length === 1 ? branchesOf(topic.children[0]) : topic.children);
export const pathTo = (place) =>
  layers.map((_, depth) => topicAt(place, depth)).filter((topic) => !isRepeat(topic));
