"""Maps WordNet's definitions by meaning, and finds them from descriptions in other words.

    apt install wordnet-base && pip install '.[text]'
    python examples/wordnet.py wordnet --rows 5000 --query "a boat that travels under water"

WordNet 3.0 is by Princeton University (Copyright 2006, under the WordNet licence), whose lexicographers wrote
the glosses and gave them their categories. all-MiniLM-L6-v2 is by the Sentence Transformers project
(Apache-2.0), and is downloaded from Hugging Face on first use.
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

QUERIES = ["a bird that hunts at night", "something sweet to eat after dinner", "to move very quickly"]

# The lexicographers' files in the order of their numbers, from the manual page lexnames(5WN).
NOUNS = """Tops act animal artifact attribute body cognition communication event feeling food group location
motive object person phenomenon plant possession process quantity relation shape state substance time"""
VERBS = """body change cognition communication competition consumption contact creation emotion motion
perception possession social stative weather"""
CATEGORIES = [
    *("adj.all", "adj.pert", "adv.all"),
    *(f"noun.{name}" for name in NOUNS.split()),
    *(f"verb.{name}" for name in VERBS.split()),
    "adj.ppl",
]


def senses(folder: Path) -> Iterator[tuple[str, str, str]]:
    """Each sense's words, gloss and category. The manual page wndb(5WN) gives the format."""
    for part in ("noun", "verb", "adj", "adv"):
        for line in (folder / f"data.{part}").read_text().splitlines():
            if line.startswith(" "):  # the licence
                continue
            fields, gloss = line.split("|", 1)
            _, category, _, count, *rest = fields.split()
            words = ", ".join(rest[: 2 * int(count, 16) : 2]).replace("_", " ")
            # An adjective may carry its place in a phrase, as in "galore(ip)".
            yield re.sub(r"\((a|p|ip)\)", "", words), gloss.strip(), CATEGORIES[int(category)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("output", type=Path, help="a folder for wordnet.parquet, the map and the index")
    parser.add_argument("--rows", type=int, help="use this many senses, evenly spaced (default: all)")
    parser.add_argument("--query", action="append", help="a description to look up; may be repeated")
    parser.add_argument("--wordnet", type=Path, default="/usr/share/wordnet", help="the folder of data.noun")
    arguments = parser.parse_args()
    if arguments.rows is not None and arguments.rows < 1:
        parser.error(f"--rows is {arguments.rows}, but must be positive")
    if not (arguments.wordnet / "data.noun").exists():
        parser.error(f"{arguments.wordnet} has no data.noun: install wordnet-base, or give --wordnet")

    table = np.array(list(senses(arguments.wordnet)), object)
    rows = min(arguments.rows or len(table), len(table))
    words, glosses, categories = table[np.arange(rows) * len(table) // rows].T

    arguments.output.mkdir(parents=True, exist_ok=True)
    path = arguments.output / "wordnet.parquet"
    parquet.write_table(pa.table({"words": words, "gloss": glosses, "category": categories}), path)

    queries = [f"--query={query}" for query in arguments.query or QUERIES]
    for command in (
        ["map", path, "--embed", "gloss", "--index", "-o", arguments.output],
        ["search", arguments.output / "index.nf", "-k", "3", *queries],
    ):
        if status := subprocess.call([sys.executable, "-m", "nearfield", *command]):
            sys.exit(status)


if __name__ == "__main__":
    main()
