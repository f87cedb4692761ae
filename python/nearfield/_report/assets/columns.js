// The input's columns. Each has `textAt(place)`, which is empty for no value.

import { manifest, unpack } from "./blocks.js";

export const columns = await Promise.all(manifest.columns.map(columnOf));
export const textColumn = columns.find(({ name }) => name === manifest.text);

async function columnOf(described) {
  if (described.kind === "text") return textsOf(described);
  const parts = await unpack(described.block);
  if (described.kind === "quantity") {
    const [values] = parts,
      spell = described.isTime ? spellTime : values instanceof Float32Array ? spellFloat : String;
    return {
      ...described,
      values,
      textAt: (place) => (Number.isNaN(values[place]) ? "" : spell(values[place])),
    };
  }
  const [joined, shades, codes] = parts, names = joined.split("\0");
  const colors = [
    ...Array.from(shades, (shade) => manifest.palette.classes[shade]),
    manifest.palette.missing,
  ];
  return { ...described, names, colors, codes, textAt: (place) => names[codes[place]] };
}

/** Texts stay joined, a chunk at a time: millions of strings would be slow to make and to search. */
function textsOf(described) {
  const joined = [];
  const textAt = (place) => {
    const { text, starts } = joined[Math.floor(place / manifest.chunkRows)], i = place % manifest.chunkRows;
    return text.slice(starts[i], starts[i + 1] - 1);
  };
  return { ...described, joined, textAt };
}

export async function loadTexts() {
  for (const column of columns.filter(({ kind }) => kind === "text")) {
    const load = async (block, chunk) => (column.joined[chunk] = indexed(...await unpack(block)));
    await Promise.all(column.chunks.map(load));
  }
}

/** With where each of its texts starts, and where one more would. */
export function indexed(text) {
  const starts = [0];
  for (let at = text.indexOf("\0"); at >= 0; at = text.indexOf("\0", at + 1)) starts.push(at + 1);
  starts.push(text.length + 1);
  return { text, starts: Uint32Array.from(starts) };
}

/** The fewest digits that give the same float32. */
export function spellFloat(value) {
  for (let digits = 6; digits < 10; digits++) {
    const shorter = Number(value.toPrecision(digits));
    if (Math.fround(shorter) === value) return String(shorter);
  }
  return String(value);
}

/** To the microsecond, without the zeros at its end. */
export function spellTime(milliseconds) {
  const whole = Math.floor(milliseconds), micro = Math.min(999, Math.round((milliseconds - whole) * 1000));
  const text = new Date(whole).toJSON()?.replace("Z", micro ? String(micro).padStart(3, "0") : "");
  return text?.replace(/(T00:00:00)?\.000$/, "") ?? "";
}
