"""examples/wordnet.py, on real text through the real encoder."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nearfield as nf
from pages import ROOT


@pytest.mark.skipif(not Path("/usr/share/wordnet/data.noun").exists(), reason="wordnet-base is not installed")
@pytest.mark.skipif(
    not importlib.util.find_spec("sentence_transformers"), reason="sentence-transformers is not installed"
)
def test_glosses_are_mapped_and_found_by_meaning(tmp_path):
    query = "anything thought to be real, alive or not"  # shares no noun with the gloss of "entity"
    command = [sys.executable, ROOT / "examples/wordnet.py", tmp_path, "--rows", "300", "--query", query]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert "its own distinct existence" in output.splitlines()[-3]

    table = nf.load(tmp_path)
    assert np.load(tmp_path / "vectors.npy").shape == (300, 384)
    assert set(table.columns) == {"words", "gloss", "category"}
    assert (table.columns["words"][0], table.columns["category"][0]) == ("entity", "noun.Tops")
    assert "its own distinct existence" in table.columns["gloss"][0]

    # The encoder never saw the categories, yet neighbours on the map share them far more often than chance.
    categories = np.asarray(table.columns["category"])
    near = nf.knn_graph(np.load(tmp_path / "map.npy"), 5, recall=1).indices
    assert (categories[near] == categories[:, None]).mean() > 2 * (categories == categories[:, None]).mean()
