"""The binding against the C compiler, and what importing the package costs."""

import ctypes
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import nearfield as nf
from nearfield._binding import abi, internal, limits

ROOT = Path(__file__).parents[2]
HEADER = (ROOT / "include" / "nearfield.h").read_text()
STRUCTS = {
    "nf_error": abi.Error,
    "nf_matrix": abi.Matrix,
    "nf_csr": abi.Csr,
    "nf_message": abi.Message,
    "nf_communicator": abi.Communicator,
    "nf_context": abi.Context,
    "nf_device_info": abi.DeviceInfo,
    "nf_pca_options": abi.PcaOptions,
    "nf_pca_model": abi.PcaModel,
    "nf_kmeans_options": abi.KMeansOptions,
    "nf_kmeans_model": abi.KMeansModel,
    "nf_graph_options": abi.GraphOptions,
    "nf_graph_report": abi.GraphReport,
    "nf_umap_options": abi.UmapOptions,
    "nf_umap_report": abi.UmapReport,
    "nf_umap_model": abi.UmapModel,
    "nf_hdbscan_options": abi.HdbscanOptions,
    "nf_duplicates_options": abi.DuplicatesOptions,
    "nf_index_options": abi.IndexOptions,
    "nf_search_options": abi.SearchOptions,
    "nf_insert_options": abi.InsertOptions,
    "nf_index_info": abi.IndexInfo,
    "nf_entries": abi.Entries,
    "nf_sparse_options": abi.SparseOptions,
    "nf_sparse_info": abi.SparseInfo,
    "nf_leiden_options": abi.LeidenOptions,
    "nf_topics_options": abi.TopicsOptions,
    "nf_propagate_options": abi.PropagateOptions,
    "nf_named_matrix": abi.NamedMatrix,
    "nf_arrays": abi.Arrays,
    "nf_internal_options": internal.Options,
}


def compile_assertions(expected, headers=("runtime/call.h",)):
    lines = [f'#include "{header}"' for header in headers]
    lines += [
        f'_Static_assert(({name}) == {int(value)}, "Python has {value}");' for name, value in expected.items()
    ]
    command = [os.environ.get("CC", "cc"), "-fsyntax-only", "-xc", f"-I{ROOT}/include", f"-I{ROOT}/src", "-"]
    compiled = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert compiled.returncode == 0, compiled.stderr


@pytest.mark.parametrize("name", STRUCTS)
def test_struct_layout(name):
    struct = STRUCTS[name]
    expected = {f"sizeof({name})": ctypes.sizeof(struct)}
    for field, kind in struct._fields_:
        member = f"(({name} *)0)->{field}"
        expected[f"offsetof({name}, {field})"] = getattr(struct, field).offset
        expected[f"sizeof({member})"] = ctypes.sizeof(kind)
        expected[f"_Generic({member}, double: 1, default: 0)"] = kind is ctypes.c_double
    compile_assertions(expected)


def test_constants():
    names = [
        "OK",
        "INVALID",
        "NO_MEMORY",
        "IO_ERROR",
        "DEVICE_ERROR",
        "CANCELLED",
        "PROGRESS",
        "NOTE",
        "WARNING",
    ]
    expected = {f"NF_{name}": getattr(abi, name) for name in [*names, "HOST", "CSR", "AUTO_N_INIT"]}
    expected |= {f"NF_{name.upper()}": code for name, code in (abi.TYPES | abi.METRICS).items()}
    expected |= {f"NF_{name.upper()}": code for name, code in abi.PRECISIONS.items()}
    expected |= {f"NF_UMAP_{name.upper()}": code for name, code in abi.UMAP_INITS.items()}
    expected |= {"NF_EXCESS_OF_MASS": abi.SELECTIONS["eom"], "NF_LEAVES": abi.SELECTIONS["leaf"]}
    expected["NF_KMEANS_PLUS_PLUS"] = abi.KMEANS_INITS["k-means++"]
    expected["NF_KMEANS_RANDOM"] = abi.KMEANS_INITS["random"]
    compile_assertions(expected)


def test_limits():
    names = ["ROWS", "K", "OVERLAP", "DEGREE", "SHARDS", "SEARCH_K", "EFFORT"]
    expected = {f"NF_MAX_{name}": getattr(limits, name) for name in names}
    expected["NF_MAX_WIDTH"] = limits.COLUMNS
    expected["NF_MAX_CODE_WIDTH"] = limits.INDEXED.columns
    expected["NF_MAX_ENTRIES"] = limits.ENTRIES.rows
    compile_assertions(expected, ["data/rows.h", "ops/beam_search.h", "index/index.h", "sparse/plan.h"])


@pytest.mark.parametrize(
    ("argument", "name"), [("n_epochs", "EPOCHS"), ("negative_sample_rate", "NEGATIVE_SAMPLES")]
)
def test_limits_that_no_header_names(argument, name, monkeypatch):
    limit = getattr(limits, name)
    monkeypatch.setattr(limits, name, limit + 1)
    with pytest.raises(ValueError, match=rf"{argument} is {limit + 1}, but must be from -?\d to {limit}\b"):
        nf.UMAP(device="cpu", **{argument: limit + 1}).fit([[0.0], [1.0]])


def test_every_struct_and_function_of_the_header_is_bound():
    assert set(re.findall(r"typedef struct (\w+) {", HEADER)) == set(STRUCTS) - {"nf_internal_options"}
    declared = dict(re.findall(r"NF_API NF_CHECKED nf_status (\w+)\(([^)]*)\)", HEADER))
    assert declared.keys() == abi.ARGUMENTS.keys()
    for name, parameters in declared.items():
        assert len(abi.function(name).argtypes) == len(parameters.split(",")), name


def test_version_is_the_headers():
    assert f'#define NF_VERSION "{nf.__version__}"' in HEADER


def run_python(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_import_loads_neither_the_library_nor_cuda():
    assert "libnearfield" not in run_python("import nearfield; print(open('/proc/self/maps').read())")


def test_functions_import_nothing_heavy():
    modules = run_python(
        "import sys, nearfield as nf\n"
        "x = [[0.0], [1.0], [3.0]]\n"
        "nf.kmeans(x, 2, device='cpu'), nf.knn(x, x, 1, device='cpu'), nf.knn_graph(x, 1, device='cpu')\n"
        "print(*sys.modules)"
    )
    assert not {"sklearn", "scipy", "matplotlib", "rich", "torch", "pandas"} & set(modules.split())


def test_a_missing_library_is_named(tmp_path):
    code = "import nearfield as nf\ntry: nf.knn([[0]], [[0]], 1)\nexcept OSError as error: print(error)"
    message = run_python(code, NEARFIELD_LIBRARY=str(tmp_path / "absent.so"))
    assert "absent.so" in message
    assert "NEARFIELD_LIBRARY" in message


def test_internal_options_nest():
    with internal.options(isa="scalar"), internal.options(direct=1):
        assert (internal.forced.isa, internal.forced.direct) == (b"scalar", 1)
    assert internal.forced is None
    with pytest.raises(ValueError, match="nonsense"), internal.options(nonsense=1):
        pass
