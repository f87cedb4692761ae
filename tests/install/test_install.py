"""Every way to install nearfield does the main job outside the checkout, built with nvcc and without.

`make test-install` runs this. It needs PyPI, git and pkg-config. Without nvcc, the half that needs it is
skipped, unless NEARFIELD_REQUIRE_NVCC=1 makes that a failure. `make wheel` runs the test of its wheel.
"""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score

ROOT = Path(__file__).parents[2]
DIGITS, LABELS = load_digits(return_X_y=True)
PLUG_IN = "libnearfield_cuda.so"
STRAYS = ["embeddings.npy", "results/map.png", "python/nearfield/__pycache__/_load.pyc", "build-old/a.o"]


class Shell:
    """Runs commands in a folder of its own, with no trace of the checkout in the environment."""

    def __init__(self, folder, environment):
        self.folder, self.environment = folder, environment

    def __call__(self, *command, status=0, **variables):
        done = subprocess.run(
            command, cwd=self.folder, env=self.environment | variables, capture_output=True, text=True
        )
        assert done.returncode == status, f"{command}\n{done.stdout}\n{done.stderr}"
        return done.stderr if status else done.stdout


def path_without(program, spare):
    """PATH, with each folder that holds the program replaced by links to its other files."""
    folders = [Path(folder) for folder in os.get_exec_path()]
    for i, folder in enumerate(folders):
        if (folder / program).exists():
            folders[i] = spare / str(i)
            folders[i].mkdir(parents=True)
            for file in folder.iterdir():
                if file.name != program:
                    (folders[i] / file.name).symlink_to(file)
    return os.pathsep.join(map(str, folders))


@pytest.fixture(scope="session")
def plain_shell(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shell")
    hidden = {"PYTHONPATH", "NEARFIELD_LIBRARY", "LD_LIBRARY_PATH", "CUDACXX", "CUDA_PATH"}
    environment = {name: value for name, value in os.environ.items() if name not in hidden}
    # Each build lies in its source, as the checkout's does, so that ccache sees the same relative paths.
    cached = {"TMPDIR": str(folder), "CCACHE_BASEDIR": str(folder.parent), "SKBUILD_BUILD_DIR": "build"}
    cached["CC"] = os.environ.get("CC", "cc")  # pip would say gcc, which ccache takes for another compiler
    return Shell(folder, environment | cached)


@pytest.fixture(scope="session", params=[True, False], ids=["nvcc", "no-nvcc"])
def has_nvcc(request):
    if request.param and not shutil.which("nvcc"):
        (pytest.fail if os.environ.get("NEARFIELD_REQUIRE_NVCC") == "1" else pytest.skip)("no nvcc on PATH")
    return request.param


@pytest.fixture
def shell(plain_shell, has_nvcc, tmp_path):
    path = {} if has_nvcc else {"PATH": path_without("nvcc", tmp_path / "path")}
    return Shell(tmp_path, plain_shell.environment | path)


@pytest.fixture(scope="session")
def repository(plain_shell):
    """The working tree, committed to a new repository, among the strays that a checkout gathers."""
    copy = plain_shell.folder / "repository"
    for name in plain_shell("git", "-C", ROOT, "ls-files", "-coz", "--exclude-standard").split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    plain_shell(*git, "init")
    plain_shell(*git, "add", ".")
    plain_shell(*git, "commit", "--message", "The working tree")
    for name in STRAYS:
        (copy / name).parent.mkdir(exist_ok=True)
        (copy / name).touch()
    return copy


@pytest.fixture(scope="session")
def package_files(plain_shell, repository):
    return set(plain_shell("git", "-C", repository / "python", "ls-files").splitlines())


@pytest.fixture(scope="session")
def sdist(plain_shell, repository):
    plain_shell(sys.executable, "-m", "build", "--installer=uv", "--sdist", "--outdir=dist", repository)
    (archive,) = (plain_shell.folder / "dist").iterdir()
    return archive


@pytest.fixture(scope="session")
def programs(plain_shell, repository):
    """The bin folder of a new environment, with pip and only the dependencies that the package declares."""
    plain_shell(sys.executable, "-m", "venv", "--without-pip", "environment")
    folder = plain_shell.folder / "environment" / "bin"
    plain_shell("uv", "pip", "install", "-p", folder / "python", "pip", "-r", repository / "pyproject.toml")
    return folder


def check_results(layout, clusters, nearest):
    rows = np.arange(len(DIGITS))
    distances, on_map = cdist(DIGITS, DIGITS), cdist(layout, layout)
    distances[rows, rows] = on_map[rows, rows] = np.inf
    assert np.mean(distances[rows, nearest] == distances.min(axis=1)) >= 0.98
    assert np.mean(LABELS[on_map.argmin(axis=1)] == LABELS) > 0.95
    assert adjusted_rand_score(LABELS, clusters) > 0.5


@pytest.fixture
def check_pip_install(shell, programs, package_files, has_nvcc):
    def check(requirement):
        shell(programs / "pip", "install", requirement)
        package = Path(
            shell(programs / "python", "-c", "import nearfield; print(*nearfield.__path__)").strip()
        )
        assert package.is_relative_to(programs.parent)
        assert [name for name in package_files if not (package.parent / name).exists()] == []
        assert (package / PLUG_IN).exists() == has_nvcc

        np.save(shell.folder / "digits.npy", DIGITS.astype(np.float32))
        shell(programs / "nearfield", "map", "digits.npy", "-o", "results")
        results = shell.folder / "results"
        with np.load(results / "neighbors.npz") as graph:
            nearest = graph["indices"][:, 0]
        check_results(np.load(results / "map.npy"), np.load(results / "clusters.npy"), nearest)
        assert (results / "map.png").read_bytes().startswith(b"\x89PNG")
        assert (results / "map.parquet").read_bytes().startswith(b"PAR1")
        assert "function startView()" in (results / "map.html").read_text()
        assert json.loads((results / "report.json").read_text())["neighbors"]["recall"] >= 0.98

        # With the GPUs hidden, a plug-in that loads gives CUDA's own reason.
        code = "import nearfield; nearfield.knn([[0.0]], [[0.0]], 1, device='cuda')"
        reason = shell(programs / "python", "-c", code, status=1, CUDA_VISIBLE_DEVICES="").splitlines()[-1]
        assert reason.startswith("RuntimeError")
        assert ("plug-in" in reason) != has_nvcc
        assert reason.endswith("nvcc was not found") != has_nvcc

    yield check
    shell("uv", "pip", "uninstall", "-p", programs / "python", "nearfield")


def test_sdist_holds_the_sources_and_nothing_else(plain_shell, repository, sdist):
    with tarfile.open(sdist) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    tracked = set(plain_shell("git", "-C", repository, "ls-files").splitlines())
    assert names - tracked == {"PKG-INFO"}
    assert {name for name in tracked - names if not name.startswith((".ci/", ".git"))} == set()


def check_wheel(shell, wheel, package_files, has_nvcc):
    """Returns what readelf says of its libraries."""
    described = ""
    libraries = {f"nearfield/{name}" for name in ["libnearfield.so", *[PLUG_IN] * has_nvcc]}
    with zipfile.ZipFile(wheel) as archive:
        files = {entry.filename for entry in archive.infolist() if not entry.is_dir()}
        assert {name for name in files if ".dist-info/" not in name} == package_files | libraries
        for library in libraries:
            unpacked = archive.extract(library, shell.folder / "unpacked")
            headers = shell("readelf", "--sections", "--dynamic", unpacked)
            assert ".symtab" not in headers
            assert "libcuda" not in headers  # neither the toolkit nor the driver is needed to load it
            described += headers
    return described


def test_wheel(shell, repository, package_files, has_nvcc, check_pip_install):
    source = shutil.copytree(repository, shell.folder / "source")
    shell(sys.executable, "-m", "build", "--installer=uv", "--wheel", "--outdir=dist", source)
    shutil.rmtree(source)
    (wheel,) = (shell.folder / "dist").glob("nearfield-*-py3-none-*.whl")
    check_wheel(shell, wheel, package_files, has_nvcc)
    check_pip_install(wheel)


@pytest.mark.skipif("NEARFIELD_WHEEL" not in os.environ, reason="make wheel runs this")
@pytest.mark.parametrize("has_nvcc", [True])
def test_manylinux_wheel(shell, package_files, check_pip_install):
    wheel = Path(os.environ["NEARFIELD_WHEEL"])
    assert wheel.name.endswith("-py3-none-manylinux_2_28_x86_64.whl")
    assert "PATH)" not in check_wheel(shell, wheel, package_files, has_nvcc=True)  # RPATH or RUNPATH
    check_pip_install(wheel)


@pytest.mark.parametrize(
    ("release", "reason"),
    [("11.8", "nvcc was from CUDA 11.8, and 12.0 or later is needed"), ("12.0", "CUDAHOSTCXX")],
    ids=["too-old", "refuses-the-compiler"],
)
@pytest.mark.parametrize("has_nvcc", [False])
def test_an_unusable_nvcc_gives_a_cpu_build_that_says_why(shell, repository, programs, release, reason):
    nvcc = shell.folder / "bin" / "nvcc"
    nvcc.parent.mkdir()
    nvcc.write_text(
        f'#!/bin/sh\n[ "$1" = --version ] && echo "Cuda compilation tools, release {release}, V0"\n'
    )
    nvcc.chmod(0o755)
    source = shutil.copytree(repository, shell.folder / "source")
    configure = f"cmake -S source -B source/build -G Ninja {os.environ.get('CMAKE_ARGS', '')} 2>&1"
    said = shell("sh", "-c", configure, PATH=f"{nvcc.parent}:{shell.environment['PATH']}")
    assert reason in " ".join(said.split())
    shell("cmake", "--build", "source/build")

    built = {"PYTHONPATH": str(source / "python"), "NEARFIELD_LIBRARY": "source/build/libnearfield.so"}
    assert reason in shell(programs / "python", "-m", "nearfield", "info", **built)
    code = "import nearfield; nearfield.knn([[0.0]], [[0.0]], 1, device='cuda')"
    assert reason in shell(programs / "python", "-c", code, status=1, **built)


def test_sdist(sdist, check_pip_install):
    check_pip_install(sdist)


def test_git(repository, check_pip_install):
    check_pip_install(f"git+{repository.as_uri()}")


def test_c_library(shell, repository, has_nvcc):
    source = shutil.copytree(repository, shell.folder / "source")
    options = [*os.environ.get("CMAKE_ARGS", "").split(), "-DCMAKE_INSTALL_LIBDIR=lib"]
    shell("cmake", "-S", source, "-B", source / "build", "-G", "Ninja", *options)
    shell("cmake", "--build", source / "build")
    shell("cmake", "--install", source / "build", "--prefix", "installed")
    prefix = (shell.folder / "installed").rename(shell.folder / "moved")
    examples = (source / "examples").rename(shell.folder / "examples")
    shutil.rmtree(source)
    assert (prefix / "lib" / PLUG_IN).exists() == has_nvcc

    shell("cmake", "-S", examples, "-B", "with-cmake", f"-DCMAKE_PREFIX_PATH={prefix}")
    shell("cmake", "--build", "with-cmake")
    found = {"PKG_CONFIG_PATH": str(prefix / "lib" / "pkgconfig")}
    flags = shell("pkg-config", "--cflags", "--libs", "nearfield >= 1.0", **found).split()
    flags.append(f"-Wl,-rpath,{prefix}/lib")
    shell("cc", examples / "map.c", *flags, "-o", "map")
    (prefix / "lib" / "libnearfield.so").unlink()  # programs need only the versioned name

    content = np.array(DIGITS.shape, np.uint32).tobytes() + DIGITS.astype(np.float32).tobytes()
    (shell.folder / "digits.fbin").write_bytes(content)
    table = shell("./map", "digits.fbin")
    assert shell("with-cmake/map", "digits.fbin") == table
    values = np.loadtxt(io.StringIO(table), delimiter=",", skiprows=1)
    check_results(values[:, :2], values[:, 2].astype(int), values[:, 3].astype(int))

    (shell.folder / "cut.fbin").write_bytes(content[:-4])
    assert "size does not match" in shell("./map", "cut.fbin", status=1)
    assert "cannot be opened" in shell("./map", "absent.fbin", status=1)

    # The library looks for the plug-in beside itself, wherever it has been moved.
    probe = 'nf_device_info i = NF_DEVICE_INFO_INIT; nf_error e; if (nf_describe_device("cuda", &i, &e))'
    (shell.folder / "probe.c").write_text(
        f"#include <nearfield.h>\n#include <stdio.h>\nint main(void) {{ {probe} puts(e.message); }}\n"
    )
    shell("cc", "probe.c", *[flag.replace("-lnearfield", "-l:libnearfield.so.1") for flag in flags])
    assert ("plug-in" in shell("./a.out")) != has_nvcc
