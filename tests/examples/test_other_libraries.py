"""The examples that put nearfield inside scanpy and BERTopic. `make test-examples` installs those."""

import re
import runpy
import sys
from importlib.util import find_spec

import pytest

import nearfield as nf
from pages import ROOT, examples

pytestmark = pytest.mark.filterwarnings("ignore")  # theirs


def numbers_printed_by(example, capsys):
    runpy.run_path(str(ROOT / "examples" / example), run_name="__main__")
    lines = capsys.readouterr().out.splitlines()
    return lines, [list(map(float, re.findall(r"\d\.\d+", line))) for line in lines]


@pytest.mark.skipif(not find_spec("scanpy"), reason="scanpy is not installed")
def test_scanpy(capsys, monkeypatch):
    """Compiling umap-learn takes four times as long as interpreting it for these few epochs."""
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    monkeypatch.setattr(sys, "argv", ["single_cells.py", "40"])
    import scanpy as sc

    _, (pca, neighbors, leiden, modularity, types, trust) = numbers_printed_by("single_cells.py", capsys)
    assert pca[0] > 0.999
    assert neighbors[0] > 0.99
    assert leiden[0] > 0.85
    assert modularity[1] > modularity[0] - 0.005
    assert types[1] > types[0] - 0.03
    assert trust[1] > trust[0] - 0.005

    adata = sc.AnnData(sc.datasets.pbmc68k_reduced().X[:200])
    exec(examples("docs/moving.md", "py")[0], {"adata": adata, "nf": nf, "sc": sc})
    assert adata.obsm["X_umap"].shape == (200, 2)


@pytest.mark.skipif(not find_spec("bertopic"), reason="BERTopic is not installed")
def test_bertopic(capsys):
    from bertopic import BERTopic

    exec(examples("docs/moving.md", "py")[1], {"BERTopic": BERTopic, "nf": nf})
    lines, (*_, fitted, new) = numbers_printed_by("topic_model.py", capsys)
    for word in ("matrix", "filter", "test"):
        assert any(word in line for line in lines)
    for share_in_topics, homogeneity in (fitted, new):
        assert share_in_topics > 0.6
        assert homogeneity > 0.6
