// Describes the selection: its filters, its count, and its commonest words, topics and classes.

import { byColumn, byDuplicates, byOutliers, tally } from "./colorings.js";
import { columns, textColumn } from "./columns.js";
import { downloadCsv } from "./csv.js";
import { button, byId, counted, element, entry, grouped, percent, swatch } from "./dom.js";
import { selectOutliers } from "./legend.js";
import { listedPlaces } from "./list.js";
import { boxOf, isSample } from "./points.js";
import { searchTerms } from "./rows.js";
import { hasTerms } from "./search.js";
import { selectTopic, setFilter, toggleClass } from "./selection.js";
import { on, state, update } from "./state.js";
import { isRepeat, layers } from "./topics.js";
import { flyToBox } from "./view.js";
import { commonestWords } from "./words.js";

const MOST_WORDS = 10, MOST_BARS = 4, MOST_COLUMNS = 3;

function part(id, title, children, className = "") {
  const body = Object.assign(element("div", className, ...children), { id });
  return children.length ? [element("h3", "", title), body] : [];
}

function filterChip([kind, { name, color }]) {
  const chip = button(
    "",
    () => setFilter(kind, null),
    color ? swatch(color) : "",
    element("span", "name", name),
    "×",
  );
  return Object.assign(chip, { title: "Remove this filter" });
}

function wordChip([word, share]) {
  const search = () => {
    byId("search").value = `${byId("search").value} "${word}"`.trim();
    byId("search").dispatchEvent(new Event("input"));
  };
  return button("", search, element("span", "name", word), element("span", "figure", percent(share)));
}

/** The commonest codes, each as the entry that `describe` makes of it and its count. */
function bars(codes, nCodes, places, describe) {
  const counts = tally(codes, nCodes, places), used = [...counts.keys()].filter((code) => counts[code]);
  return used.sort((a, b) => counts[b] - counts[a]).slice(0, MOST_BARS).map((code) => {
    const made = describe(code, grouped(counts[code]));
    made.style.setProperty("--share", `${(100 * counts[code]) / places.length}%`);
    return made;
  });
}

function classBars(coloring, places) {
  const { codes, colors, names } = coloring;
  return bars(
    codes,
    names.length,
    places,
    (code, count) => entry(colors[code], names[code] || "no value", count, () => toggleClass(coloring, code)),
  );
}

/** In the coarsest layer where no one topic has nearly all of the places. */
function topicBars(places) {
  const isSplit = ({ codes, topics }) =>
    tally(codes, topics.length, places).every((n) => n < 0.9 * places.length);
  const { codes, topics } = layers.find(isSplit) ?? layers.at(-1);
  return bars(
    codes,
    topics.length,
    places,
    (code, count) => entry(topics[code].color, topics[code].name, count, () => selectTopic(topics[code])),
  );
}

function namedTopics(terms) {
  const named = layers.flatMap(({ topics }) =>
    topics.filter((topic) => !isRepeat(topic) && hasTerms(topic.name, terms))
  );
  return named.sort((a, b) => b.size - a.size).slice(0, MOST_BARS).map((topic) =>
    entry(topic.color, topic.name, grouped(topic.size), () => {
      setFilter("search", null);
      selectTopic(topic);
    })
  );
}

/** With nothing selected, the rows that most deserve a look. */
function findings() {
  const nCopies = byDuplicates?.codes.reduce((n, code) => n + !code, 0),
    nOutliers = byOutliers?.standsOut().length;
  const show = (coloring, select) => () => {
    update({ coloring });
    select();
  };
  return [
    nCopies &&
    entry("#dc3b3b", "Duplicates", grouped(nCopies), show(byDuplicates, () => toggleClass(byDuplicates, 0))),
    nOutliers && entry("#ee7b30", "Outliers", grouped(nOutliers), show(byOutliers, selectOutliers)),
  ].filter(Boolean);
}

function summaryParts(places) {
  if (!state.selected) return part("findings", "Worth a look", findings());
  const terms = searchTerms(), classes = byColumn.filter(({ names }) => names);
  classes.sort((a, b) => Number(b === state.coloring) - Number(a === state.coloring));
  return [
    ...part("named", "Topics of that name", terms?.length ? namedTopics(terms) : []),
    ...part(
      "words",
      "Commonest words",
      textColumn ? commonestWords(places, MOST_WORDS).map(wordChip) : [],
      "chips",
    ),
    ...part(
      "topics",
      "Topics",
      layers.length && !state.filters.get("region")?.topic ? topicBars(places) : [],
    ),
    ...classes.slice(0, MOST_COLUMNS).flatMap((by, i) =>
      part(`classes-${i}`, by.name, classBars(by, places))
    ),
  ];
}

function showSummary() {
  const places = listedPlaces();
  const notes = [
    state.selected && isSample && "Only the sample's rows are counted and listed.",
    ...columns.filter(({ cutAt }) => cutAt && searchTerms()?.length).map(({ name, cutAt }) =>
      `Only the first ${grouped(cutAt)} characters of ${name} are searched.`
    ),
    !places.length && (state.filters.size > 1 ? "No row passes all of these filters." : "No row matches."),
  ];
  byId("count").textContent = counted(places.length, "row");
  byId("tab-count").textContent = state.selected ? grouped(places.length) : "";
  byId("filters").replaceChildren(...Array.from(state.filters, filterChip));
  byId("download").disabled = !places.length;
  byId("zoom-to").hidden = !state.selected?.length;
  byId("summary").replaceChildren(
    ...notes.filter(Boolean).map((note) => element("p", "note", note)),
    ...summaryParts(places),
    places.length
      ? element("h3", "", state.selected ? "Selected rows" : isSample ? "The sample's rows" : "All rows")
      : "",
  );
}

export function startSummary() {
  showSummary();
  on(["selected"], showSummary);
  byId("zoom-to").addEventListener("click", () => flyToBox(boxOf(state.selected, 0.01)));
  byId("download").addEventListener("click", async () => {
    byId("download").ariaBusy = "true";
    await downloadCsv(listedPlaces());
    byId("download").ariaBusy = "false";
  });
}
