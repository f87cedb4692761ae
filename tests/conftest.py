"""Runs one suite on every back end.

A test that takes `device` runs once for each CPU instruction set and each set of GPU kernels, and passes that
name on to nearfield. `plain_device` is only the default CPU and GPU kernels, for tests that no kernel can
affect. `-m gpu` selects the GPU's share of the suite.
"""

import functools
import gc
import os
import platform
import weakref
from pathlib import Path

import hypothesis
import pytest

import nearfield as nf
from nearfield._binding import abi, internal
from nearfield._binding.call import describe_device
from nearfield._sparse.plan import Plan

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of the GPU
pytest.register_assert_rewrite("reference")

hypothesis.settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("quick")

ISAS = ["scalar", *{"x86_64": ["avx2", "avx512"], "aarch64": ["neon"]}.get(platform.machine(), [])]
CUDA = pytest.param(("cuda", {}), id="cuda", marks=pytest.mark.gpu)
BACK_ENDS = [
    *(pytest.param(("cpu", {"isa": isa}), id=isa) for isa in ISAS),
    CUDA,
    pytest.param(("cuda", {"portable": 1}), id="cuda-portable", marks=pytest.mark.gpu),
]


@functools.cache
def why_no_gpu():
    try:
        describe_device("cuda")
    except RuntimeError as reason:
        return str(reason)
    return None


@functools.cache
def why_not_isa(isa):
    try:
        with internal.options(isa=isa):
            nf.knn([[0.0]], [[0.0]], 1, device="cpu")
    except (ValueError, RuntimeError) as reason:
        if isa == "scalar" or isa not in str(reason):
            raise
        return str(reason)
    return None


def pytest_configure():
    gc.set_threshold(50_000)  # or the libraries' objects are scanned again and again
    if "PYTEST_XDIST_WORKER" in os.environ:
        import threadpoolctl

        threadpoolctl.threadpool_limits(1)  # the references' BLAS would fight the other workers for cores


def pytest_collection_modifyitems(config, items):
    if "PYTEST_XDIST_WORKER" in os.environ:
        items[:] = [item for item in items if not item.get_closest_marker("alone")]


def pytest_collection_finish():
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and why_no_gpu():
        pytest.skip(f"no GPU: {why_no_gpu()}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Where a GPU is required, a GPU test may not be skipped for any reason but absent outside data."""
    report = yield
    required = os.environ.get("NEARFIELD_REQUIRE_GPU") == "1" and item.get_closest_marker("gpu")
    if required and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        if "outside data" not in reason:
            report.outcome, report.longrepr = "failed", f"NEARFIELD_REQUIRE_GPU=1, but: {reason}"
    return report


@pytest.fixture(params=BACK_ENDS)
def device(request):
    name, forced = request.param
    if "isa" in forced and why_not_isa(forced["isa"]):
        pytest.skip(why_not_isa(forced["isa"]))
    with internal.options(**forced):
        yield name


@pytest.fixture(params=[pytest.param(("cpu", {}), id="cpu"), CUDA])
def plain_device(request):
    return request.param[0]


@pytest.fixture
def by_cells():
    """Graphs of 8,192 distinct rows or more are found in cells, as far larger ones would be on any device."""
    with internal.options(graph_rounds=-1):
        yield


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Runs the test in an empty folder, from which the processes that it starts still find the package."""
    for name in {"PYTHONPATH", "NEARFIELD_LIBRARY"} & os.environ.keys():
        monkeypatch.setenv(name, os.pathsep.join(map(os.path.abspath, os.environ[name].split(os.pathsep))))
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def shared_data():
    """Finds a file of outside data, in NEARFIELD_DATA or beside the checkout, or skips the test."""
    root, named = Path(__file__).parents[1], os.environ.get("NEARFIELD_DATA")
    folders = [Path(named)] if named else [root.parent / "shared" / "data", root / "shared" / "data"]

    def find(name):
        for folder in folders:
            if (folder / name).exists():
                return folder / name
        return pytest.skip(f"outside data is absent: ../shared/data/{name}")

    return find


@pytest.fixture
def seen(monkeypatch):
    """The address and device of every matrix that is an argument of a C function."""
    places, lookup = [], abi.function

    def recording(name):
        def function(*arguments):
            places.extend((a.data, a.device) for a in arguments if isinstance(a, abi.Matrix))
            return lookup(name)(*arguments)

        return function

    monkeypatch.setattr(abi, "function", recording)
    return places


@pytest.fixture
def plans_made(monkeypatch):
    made, make = [], Plan.of

    def recording(*arguments):
        made.append(weakref.ref(plan := make(*arguments)))
        return plan

    monkeypatch.setattr(Plan, "of", recording)
    return made
