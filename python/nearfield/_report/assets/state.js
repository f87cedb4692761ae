// What the user has chosen, and who hears of a change.

export const state = {
  coloring: null,
  filters: new Map(), // from a kind to { name, mask, ... }; a selected row passes all of them
  selected: null, // places, in the order of their rows; null without a filter
  mask: null, // 1 at each of those places
  chosen: null, // { place, neighbors }
  pointed: null, // a place
  lasso: null, // its corners on the screen, while it is drawn
  isLassoing: false,
  showsNames: true,
  showsImages: true,
};

const listeners = [];

/** Calls `listener` after any of `keys` has changed. "view" stands for the part of the map that is shown. */
export function on(keys, listener) {
  listeners.push({ keys, listener });
}

export function announce(...changed) {
  for (const { keys, listener } of listeners) if (keys.some((key) => changed.includes(key))) listener();
}

export function update(changes) {
  Object.assign(state, changes);
  announce(...Object.keys(changes));
}
