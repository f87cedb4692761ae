"""A made-up map, whose rows lie on a grid, for the tests of the page and the picture."""

from functools import cache
from types import SimpleNamespace

import numpy as np

import nearfield as nf
from nearfield._report.data import MapData
from reference import normal

MARKUP = "</script><!--<b id=planted>$script &amp; %{x}</b><img src=x onerror=alert(1)>"
SIDE = 40
N = SIDE**2
VECTORS = normal(N, 6)
LAYOUT = np.indices((SIDE, SIDE), np.float32).reshape(2, N).T
QUARTERS = ["maple", "river", "stone", "cloud"]
ODD_TEXTS = {
    3: "The Cat sat.",
    50: "a catalogue",
    99: "education, brown 0",
    130: "wild-CAT in a Café",
    700: "Кот и КОТЁНОК",
    701: "我的猫很可爱",
    900: MARKUP,
    901: '=HYPERLINK("x"), "quoted"\nsecond line',
    902: "@sum; -1",
    903: "",
    904: "nul\0here",
}


def layers_of(labels, names):
    """As `nf.topics` gives them. A topic's examples are its first three rows."""
    firsts = [np.unique(layer, return_index=True)[1] for layer in labels]
    return SimpleNamespace(
        labels=np.array(labels),
        layer=len(labels) // 2,
        parents=[labels[i - 1][first] if i else np.full(len(first), -1) for i, first in enumerate(firsts)],
        sizes=[np.bincount(layer) for layer in labels],
        names=names,
        examples=[[np.flatnonzero(layer == topic)[:3] for topic in np.unique(layer)] for layer in labels],
    )


@cache
def grid_map():
    """The topics are 4, 16 and 64 squares."""
    x, y = LAYOUT.astype(int).T
    labels = [x // side * (SIDE // side) + y // side for side in (20, 10, 5)]
    names = [
        QUARTERS,
        ["<i>$a^$</i>", *(f"middle {i}" for i in range(1, 16))],
        [f"fine {i}" for i in range(64)],
    ]
    rows = np.arange(N)
    texts = [ODD_TEXTS.get(row, f"the {QUARTERS[labels[0][row]]} number {row}") for row in range(N)]
    duplicate_of = np.full(N, -1)
    duplicate_of[[500, 501, 1200]] = 20, 20, 21
    return MapData(
        MARKUP,
        LAYOUT,
        nf.knn_graph(VECTORS, 15, recall=1, device="cpu"),
        layers_of(labels, names),
        {
            "text": np.array(texts, object),
            MARKUP: np.array([MARKUP, "plain"] * (N // 2), object),
            "score": np.ma.masked_equal(np.float32(rows / 10 - 5), -5),
            "author": np.array([f"author{row % 45}" for row in rows], object),
            "when": (rows + 18262).astype("M8[D]"),
            "id": rows + 2**60,
        },
        text="text",
        clusters=rows % 25,
        duplicate_of=duplicate_of,
        outliers=np.where(rows % 400 == 7, 3.5, 1).astype(np.float32),
    )
