"""Draws recall against queries a second from the JSON of the `search` table."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from bench.harness import OURS
from bench.search import K, Point, frontier

TITLES = {"text": "text, 604K × 384", "wide": "manifold, 1M × 768", "sift": "sift, 1M × 128"}
RECALL_TICKS = (0.8, 0.9, 0.95, 0.99, 0.999)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.plot_search", description=__doc__)
    parser.add_argument("json", type=Path, nargs="?", default=Path("build-bench/results.json"))
    parser.add_argument("-o", "--output", type=Path, default=Path("build-bench/search.png"))
    arguments = parser.parse_args()
    report = json.loads(arguments.json.read_text())

    figure = Figure(figsize=(12, 3.8), layout="constrained")
    for axes, (name, title) in zip(figure.subplots(1, len(TITLES)), TITLES.items(), strict=True):
        rows = [row for key, row in report["rows"].items() if key.startswith(f"search:{name}-")]
        curves = {who: points for row in rows for who, points in row.get("points", {}).items() if points}
        if OURS not in curves:
            parser.error(f"{arguments.json} lacks the row search:{name}-curve")
        for who in sorted(curves, key=OURS.__ne__):
            best = [each for each in frontier([Point(**each) for each in curves[who]]) if each.recall < 1]
            axes.plot(
                [each.recall for each in best], [each.rate / 1e6 for each in best], "o-", ms=4, label=who
            )
        axes.set(
            title=title, xscale="logit", yscale="log", xlabel=f"recall@{K}", ylabel="million queries a second"
        )
        axes.set_xticks(RECALL_TICKS, map(str, RECALL_TICKS))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_locator(LogLocator(subs=(2, 5)))
        axes.yaxis.set_minor_formatter("{x:g}")
        axes.grid(alpha=0.3, which="both")
        axes.legend()
    figure.suptitle(report["machine"], fontsize="medium")
    figure.savefig(arguments.output, dpi=110)


if __name__ == "__main__":
    main()
