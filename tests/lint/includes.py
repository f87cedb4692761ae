"""Holds every #include, and the core's link line, to the table in docs/architecture.md."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# A folder includes only itself and those before it.
BASE = ["include", "runtime", "data", "ops"]
LAYERS = [
    *BASE,
    "comm",
    "io",
    "sparse",
    "pca",
    "kmeans",
    "neighbors",
    "graph",
    "umap",
    "cluster",
    "index",
    "propagate",
]
REGISTRY = "steps"
MAY_INCLUDE = {
    **{name: LAYERS[: place + 1] for place, name in enumerate(LAYERS)},
    REGISTRY: [*LAYERS, REGISTRY],
    "cpu": [*BASE, REGISTRY, "cpu"],
    "cuda": [*BASE, REGISTRY, "cuda"],
}
# What only one folder may use, or none: in any line of code, its headers, types or calls.
CONFINED = {
    "CUDA": (r"<(cuda|cub/|thrust/|nccl)|\bcuda[A-Z]\w*|\bCU[a-z]\w+|<<<", "cuda"),
    "intrinsics": (r"<(\w*intrin|arm_\w+)\.h>|\b_mm\d*_\w+|\b__m\d+|\b__builtin_ia32", "cpu"),
    "MPI": (r"<mpi\.h>|\bMPI_\w+", None),
    "OpenMP": (r"<omp\.h>|#\s*pragma\s+omp\b", None),
}


def folder_of(root: Path, path: Path) -> str:
    parts = Path(os.path.relpath(path, root)).parts
    return Path(parts[1]).stem if parts[0] == "src" else parts[0]


def breaches_in(root: Path, path: Path) -> Iterator[str]:
    folder = folder_of(root, path)
    if folder not in MAY_INCLUDE:
        yield f"1: src/{folder} has no rule"
        return
    holds_steps = REGISTRY in (folder, path.parent.name)
    code = re.sub(r"/\*.*?\*/|//[^\n]*", lambda c: "\n" * c[0].count("\n"), path.read_text(), flags=re.S)
    for number, line in enumerate(code.splitlines(), 1):
        for what, (pattern, home) in CONFINED.items():
            if folder != home and re.search(pattern, line):
                yield f"{number}: {folder} may not use {what}"
        if not (included := re.match(r'\s*#\s*include\s*([<"])(.*)[>"]', line)):
            continue
        places = [place / included[2] for place in (path.parent, root / "src", root / "include")]
        target = next((folder_of(root, place) for place in places if place.is_file()), None)
        if target not in MAY_INCLUDE[folder] and (target or included[1] == '"'):
            yield f"{number}: {folder} may not include {included[2]}"
        elif holds_steps and target in LAYERS[len(BASE) :] and "/steps/" not in included[2]:
            yield f"{number}: the back ends compile this file, so it may not include {included[2]}"


def breaches(root: Path) -> Iterator[str]:
    for path in sorted([*root.glob("include/*"), *root.glob("src/**/*")]):
        if path.suffix in (".c", ".h", ".cu", ".cuh"):
            yield from (f"{path.relative_to(root)}:{breach}" for breach in breaches_in(root, path))
    for linked in re.findall(r"target_link_libraries\([^)]*\)", (root / "CMakeLists.txt").read_text()):
        if re.search("mpi|openmp|gomp|cuda", linked, re.IGNORECASE):
            yield f"CMakeLists.txt: the core may not link MPI, OpenMP or CUDA: {linked}"


if __name__ == "__main__":
    sys.exit("\n".join(breaches(Path(__file__).parents[2])) or None)
