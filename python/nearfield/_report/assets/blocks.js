// The data that page/document.py describes and page/blocks.py packs.

addEventListener("error", ({ message }) => {
  if ("ready" in document.body.dataset) return;
  document.getElementById("caption").textContent = `This browser could not open the map: ${message}`;
});

export const manifest = JSON.parse(document.getElementById("manifest").textContent);

const ARRAY_TYPES = { u1: Uint8Array, u2: Uint16Array, u4: Uint32Array, f4: Float32Array, f8: Float64Array };
const DIGITS = Uint8Array.from({ length: 128 }, (_, code) => code - (code > 60 ? 41 : 40));
const blockElements = Map.groupBy(
  document.querySelectorAll("script[data-block]"),
  (block) => Number(block.getAttribute("data-block")),
);

/** The parts of a block: arrays of numbers, texts joined by NUL, or images. */
export function unpack(block) {
  return Promise.all(blockElements.get(block).map(unpackPart));
}

async function unpackPart(part) {
  const [type, planes] = part.getAttribute("data-type").split(" ");
  const packed = fromBase85(part.textContent);
  if (type.startsWith("image/")) return createImageBitmap(new Blob([packed]));
  const inflated = new Response(packed).body.pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(inflated).arrayBuffer());
  if (type === "text") return new TextDecoder("utf-8", { ignoreBOM: true }).decode(bytes);
  return fromPlanes(bytes, ARRAY_TYPES[type], Number(planes));
}

function fromBase85(text) {
  const length = (text.length - 1) / 5,
    words = new Uint32Array(length);
  for (let i = 0; i < length; i++) {
    let word = 0;
    for (let at = 1 + 4 * length + i; at > 0; at -= length) {
      word = (Math.imul(word, 85) + DIGITS[text.charCodeAt(at)]) | 0;
    }
    words[i] = word;
  }
  return new Uint8Array(words.buffer, 0, 4 * length - Number(text[0]));
}

function fromPlanes(bytes, Type, planes) {
  const length = bytes.length / planes, values = new Type(length);
  const raw = new Uint8Array(values.buffer), size = Type.BYTES_PER_ELEMENT;
  for (let plane = 0; plane < planes; plane++) {
    for (let i = 0, from = plane * length; i < length; i++) raw[i * size + plane] = bytes[from + i];
  }
  return values;
}

export const unzigzag = (value) => (value % 2 ? -(value + 1) / 2 : value / 2);

/** A function that computes its result once for each argument. */
export function cached(compute) {
  const results = new Map();
  return (key) => {
    if (!results.has(key)) results.set(key, compute(key));
    return results.get(key);
  };
}
