"""Records this release's interface and saved files in tests/release/VERSION: `make record-release`.

The part that needs torch is a second run, with the argument "torch".
"""

import itertools
import json
import pickle
import sys
import tempfile
from pathlib import Path

import numpy as np

import nearfield as nf
import release_header
import release_surface
from containers import arrays_of
from instruments import instrumented


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines))


def record_interface(folder, rows, examples):
    header = (release_surface.ROOT / "include" / "nearfield.h").read_text()
    (folder / "nearfield.h").write_text(release_header.without_comments(header))
    write_lines(folder / "python.txt", release_surface.python_lines(examples))
    write_lines(folder / "commands.txt", release_surface.command_lines())
    with tempfile.TemporaryDirectory() as scratch:
        write_lines(folder / "outputs.txt", release_surface.output_lines(Path(scratch), rows))


def stop_midway(path, rows, arguments):
    """Fails each allocation in turn, until a build leaves a checkpoint."""
    for allocation in itertools.count(1):
        try:
            with instrumented(fail_allocation=allocation):
                nf.knn_graph(rows, checkpoint=path, **arguments)
        except MemoryError:
            if path.exists():
                return int(arrays_of(path)["state"][0, 1])
        else:
            raise SystemExit(f"no failure left {path} unfinished")


def record(folder):
    import release_samples as samples  # pandas and scikit-learn need not be beside torch

    (saved := folder / "saved").mkdir(parents=True)
    given = samples.inputs()
    rows, queries = given["rows"], given["queries"]
    models = samples.models(given)
    pickled = samples.pickled(given, models)
    record_interface(folder, rows, [*models.values(), *pickled.values()])

    things = {f"{name}.nf": model for name, model in models.items()}
    things |= {f"{name}.pickle": thing for name, thing in pickled.items()}
    for name, thing in things.items():
        if name.endswith(".nf"):
            thing.save(saved / name)
        else:
            (saved / name).write_bytes(pickle.dumps(thing))
        if isinstance(thing, nf.UMAP):
            given[f"{name}.positions"] = thing.transform(samples.like_fitted(thing, queries))
    things["map"] = pickled["map"]
    pickled["map"].save(saved / "map")
    for picture in ("map.html", "map.png"):  # large, and never read back
        (saved / "map" / picture).unlink()
    things["umap-no-data.nf"] = models["umap"]
    models["umap"].save(saved / "umap-no-data.nf", data=False)
    contents = {name: samples.content(thing) for name, thing in things.items()}
    (saved / "contents.json").write_text(json.dumps(contents, indent=1) + "\n")

    for name, arguments in samples.CHECKPOINTS.items():
        given[f"{name}.done"] = stop_midway(saved / f"{name}.checkpoint", rows, arguments)
        given[f"{name}.indices"] = nf.knn_graph(rows, **arguments).indices
    nf.UMAP(checkpoint=saved / "umap.checkpoint", **samples.UMAP_CHECKPOINT).fit(rows)
    np.savez_compressed(saved / "arrays.npz", **given)
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        np.save(file.name, rows)
        release_surface.run("neighbors", file.name, "-k", 5, "-o", saved / "neighbors.npz")


def record_torch(folder):
    import torch

    from nearfield.torch import GCNConv

    torch.manual_seed(0)
    x, edges = torch.randn(6, 4), torch.randint(6, (2, 12))
    layer, lazy = GCNConv(4, 3, cached=True), GCNConv(-1, 2)
    torch.nn.init.normal_(layer.bias)
    kept = {"x": x, "edges": edges, "result": layer(x, edges).detach(), "state": layer.state_dict()}
    torch.save(kept | {"layer": layer, "lazy": lazy}, folder / "saved" / "gcn.pt")
    write_lines(folder / "torch.txt", release_surface.module_lines("nearfield.torch", [layer]))


if __name__ == "__main__":
    {"": record, "torch": record_torch}["".join(sys.argv[1:])](
        release_surface.ROOT / "tests" / "release" / nf.__version__
    )
