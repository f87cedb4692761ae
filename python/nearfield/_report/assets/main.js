// Starts the page. page/document.py joins the modules in one, so no two may give a thing the same name.

import { manifest } from "./blocks.js";
import { byColumn, colorings } from "./colorings.js";
import { loadTexts } from "./columns.js";
import { startControls } from "./controls.js";
import { startDetails } from "./details.js";
import { byId } from "./dom.js";
import { startDots } from "./dots.js";
import { startGestures } from "./gestures.js";
import { startKeys } from "./keys.js";
import { startLegend } from "./legend.js";
import { startList } from "./list.js";
import { startMarks } from "./marks.js";
import { state } from "./state.js";
import { startSummary } from "./summary.js";
import { startTree } from "./tree.js";
import { startView } from "./view.js";

state.coloring = byColumn.find(({ name }) => name === manifest.color) ?? colorings[0];
byId("pictures").hidden = !manifest.images;
startView();
startDots();
startMarks();
await loadTexts(); // the map is on the screen meanwhile
startControls();
startTree();
startLegend();
startSummary();
startList();
startDetails();
startGestures();
startKeys();
document.body.dataset.ready = "";
