"""The package's imports form layers with no cycles, counting those inside functions or for types alone."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import nearfield

PACKAGE = Path(nearfield.__file__).parent
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}
# Each may import only those before it. "" is `nearfield` itself, which gathers the public names.
LAYERS = [
    *("_binding", "_io", "_estimator"),
    *("_neighbors", "_sparse", "_pca", "_kmeans", "_umap", "_cluster", "_index", "_propagate"),
    *("_embed", "_report", "_map", "_load", "", "torch", "_cli", "__main__"),
]


def layer_of(module):
    return LAYERS.index(module.partition(".")[2].partition(".")[0])


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


def test_there_are_no_cycles():
    graph = {name: set(imported_by(path)) & MODULES.keys() for name, path in MODULES.items()}
    assert set(TopologicalSorter(graph).static_order()) == MODULES.keys()


def test_no_layer_imports_a_later_one():
    imports = [
        (name, other) for name, path in MODULES.items() for other in imported_by(path) if other in MODULES
    ]
    assert [(name, other) for name, other in imports if layer_of(other) > layer_of(name)] == []
    assert {layer_of(name) for name in MODULES} == set(range(len(LAYERS)))
