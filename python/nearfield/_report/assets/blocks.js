// The data that page/document.py describes and page/blocks.py packs.

export const manifest = JSON.parse(document.getElementById("manifest").textContent);

const ARRAY_TYPES = { u1: Uint8Array, u2: Uint16Array, u4: Uint32Array, f4: Float32Array, f8: Float64Array };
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
  const packed = new Blob([fromBase64(part.textContent)]);
  if (type.startsWith("image/")) return createImageBitmap(packed);
  const inflated = packed.stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(inflated).arrayBuffer());
  if (type === "text") return new TextDecoder("utf-8", { ignoreBOM: true }).decode(bytes);
  return fromPlanes(bytes, ARRAY_TYPES[type], Number(planes));
}

function fromBase64(text) {
  const binary = atob(text), bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  return bytes;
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
