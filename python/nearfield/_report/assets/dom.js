// Makes elements and formats numbers. The user's text reaches the document only as text nodes.

/** @returns {any} */
export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

export function button(className, onClick, ...children) {
  const made = element("button", className, ...children);
  made.addEventListener("click", onClick);
  return made;
}

export function tinted(made, color) {
  made.style.setProperty("--color", color);
  return made;
}

export const swatch = (color) => tinted(element("span", "swatch"), color);

/** A line of a list: a colour, a name and an amount. */
export function entry(color, name, amount, onClick) {
  const parts = [swatch(color), element("span", "name", name), element("span", "figure", amount)];
  return tinted(button("entry", onClick, ...parts), color);
}

export const grouped = (n) => n.toLocaleString("en");
export const counted = (n, noun) => `${grouped(n)} ${noun}${n === 1 ? "" : "s"}`;
export const percent = (share) => (share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`);
export const rounded = (value, digits) =>
  String(Number.isInteger(value) ? value : Number(value.toPrecision(digits)));
export const clamp = (value, low, high) => Math.min(high, Math.max(low, value));

/** Entries for the items, a page at a time. */
export function paged(items, entryOf, from = 0) {
  const next = from + 200, entries = items.slice(from, next).map(entryOf);
  if (next >= items.length) return entries;
  const more = button("entry", () => {
    const added = paged(items, entryOf, next);
    more.replaceWith(...added);
    (added[0].querySelector(".entry") ?? added[0]).focus();
  }, `Show more of the other ${grouped(items.length - next)}`);
  return [...entries, more];
}
