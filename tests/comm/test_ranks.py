"""Ranks under a real mpirun, on this machine alone: Python, the command line and the C example."""

import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from bench.mpi_settings import ENVIRONMENT

import nearfield as nf
from containers import arrays_of, save_arrays
from nearfield._binding import abi
from nearfield._binding.ranks import share_of_cores
from nearfield._cli import main
from nearfield._cli.launcher import _VARIABLES
from nearfield._io.output import staged
from pages import examples
from reference import assert_same_bits, normal, sheet

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "nearfield"]
SECONDS = 240  # only a hang takes this long


@pytest.fixture(autouse=True)
def inputs(folder):
    np.save("rows.npy", sheet(20_011, 12))
    np.save("few.npy", sheet(3001, 12))


def need(name, found):
    if not found:
        absent = pytest.fail if os.environ.get("NEARFIELD_REQUIRE_MPI") == "1" else pytest.skip
        absent(f"{name} is not installed")


@contextmanager
def launched(count, *program):
    """Each rank leaves its process id in a file, for the tests that signal one."""
    need("mpirun", shutil.which("mpirun"))
    need("mpi4py", importlib.util.find_spec("mpi4py"))
    script = 'echo $$ > "pid.${OMPI_COMM_WORLD_RANK:-$PMI_RANK}"; exec "$@"'
    with subprocess.Popen(
        ["mpirun", "-n", str(count), "sh", "-c", script, "sh", *program],
        env=ENVIRONMENT | {"OMPI_MCA_mpi_yield_when_idle": "1"} | os.environ,  # the ranks outnumber the cores
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # background jobs inherit it ignored
    ) as launcher:
        try:
            yield launcher
        finally:
            launcher.terminate()


def ended(launcher):
    output, errors = launcher.communicate(timeout=SECONDS)
    return subprocess.CompletedProcess(launcher.args, launcher.returncode, output, errors)


def mpirun(count, *program):
    with launched(count, *program) as launcher:
        return ended(launcher)


def signal_rank(rank, number):
    os.kill(int(Path(f"pid.{rank}").read_text()), number)


def check_on_ranks(count, *check):
    done = mpirun(count, sys.executable, "-m", "mpi4py", ROOT / "tests/support/rank_program.py", *check)
    assert done.returncode == 0, done.stderr
    assert f"passed on {count}" in done.stdout


# ---- Python ----


@pytest.mark.parametrize("count", [1, 2, 3])
def test_ranks_give_one_devices_bits(count, plain_device):
    check_on_ranks(count, "results", plain_device)


def test_a_failure_on_one_rank_is_raised_by_all(plain_device):
    check_on_ranks(3, "failures", plain_device)


def test_the_rules_of_mpi_are_kept(monkeypatch):
    monkeypatch.setenv("MPI4PY_RC_THREAD_LEVEL", "funneled")
    check_on_ranks(2, "misuse")


def test_a_message_may_exceed_2_gib():
    fields = dict(line.split(":") for line in Path("/proc/meminfo").read_text().splitlines())
    free, limit = int(fields["MemAvailable"].split()[0]) * 1024, Path("/sys/fs/cgroup/memory.max")
    if limit.exists() and limit.read_text().strip().isdecimal():
        free = min(free, int(limit.read_text()))
    if free < 12e9:
        pytest.skip("it needs 12 GB of free memory")
    check_on_ranks(2, "huge_message")


def test_ranks_share_only_the_cores_that_they_have_in_common(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    every, low, high = set(range(16)), set(range(8)), set(range(8, 16))
    assert share_of_cores(every, [every] * 3, 16) == 5
    assert share_of_cores(every, [every] * 17, 16) == 1
    assert share_of_cores(low, [low, high], 8) == 8
    assert share_of_cores(low, [low, high, low, high], 8) == 4
    assert share_of_cores(every, [every] * 2, 4) == 2  # a CPU quota
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    assert share_of_cores(every, [every] * 2, 4) == 4
    assert share_of_cores(every, [every] * 8, 4) == 2


def test_comm_must_be_a_communicator():
    with pytest.raises(ValueError, match=r"comm is 'world', but must be .* mpi4py communicator"):
        nf.kmeans(normal(9, 2), 2, comm="world")


# ---- The command line ----


def assert_same_files(first, second):
    assert sorted(os.listdir(first)) == sorted(os.listdir(second))
    for path in Path(first).iterdir():
        other = Path(second, path.name)
        if path.suffix == ".npz":  # a zip file holds dates
            assert_same_bits(np.load(path).values(), np.load(other).values())
        elif path.name == "report.json":
            ours, theirs = (json.loads(file.read_text()) for file in (path, other))
            for part in ("clusters", "neighbors", "map", "topics", "duplicates", "outliers"):
                assert ours.get(part) == theirs.get(part)
        else:
            assert path.read_bytes() == other.read_bytes(), path.name


def messages(done):
    assert "Traceback" not in done.stderr
    return [line for line in done.stderr.splitlines() if line.startswith("nearfield")]


@pytest.mark.parametrize(
    ("count", "line"),
    [
        (3, "map few.npy --index -o {}"),
        (2, "topics few.npy -o {}"),
        (2, "duplicates rows.npy --against few.npy --distance 0.2 -o {}/pairs.npz"),
        (2, "cluster rows.npy -k 9 -o {}"),
        (2, "neighbors rows.npy -k 5 -o {}/graph.npz"),
    ],
)
def test_commands_write_the_files_of_one_process(count, line, plain_device):
    done = mpirun(count, *COMMAND, *line.format("ranks").split(), "--device", plain_device)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count(f"on {count} ranks") == 1
    assert done.stderr.count("reading:") == 1 + ("--index" in line or "--against" in line)  # these read too
    for name, devices in (("alone", plain_device), ("listed", f"{plain_device},{plain_device}")):
        assert main([*line.format(name).split(), "--device", devices]) == 0
        assert_same_files(name, "ranks")


def test_ranks_read_a_folder_of_tables():
    os.mkdir("shards")
    for number, rows in enumerate(np.array_split(np.load("few.npy"), 2)):
        np.savetxt(f"shards/{number}.csv", rows, delimiter=",")
    line = "cluster shards -k 3 --device cpu -o"
    done = mpirun(2, *COMMAND, *line.split(), "ranks")
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("2 files, in this order") == 1
    assert main([*line.split(), "alone"]) == 0
    assert_same_files("alone", "ranks")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("map ${OMPI_COMM_WORLD_RANK:-$PMI_RANK}.npy -o out", "rank 1: 1.npy: No such file"),
        ("neighbors few.npy -k 3 -o few.npy/graph.npz", "few.npy: is a file"),
        ("index few.npy -o out/index.nf", "index was started on 2 ranks"),
        ("map few.npy -o out --recall 7", "'7' is not a share"),
    ],
)
def test_a_failure_gives_one_message(line, said):
    os.link("few.npy", "0.npy")
    done = mpirun(2, "sh", "-c", f'exec "$@" {line} --device cpu', "sh", *COMMAND)
    assert done.returncode != 0
    (message,) = messages(done)
    assert said in message
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("line", "after", "number", "said"),
    [
        ("cluster rows.npy -k 99 --n-init 1000000", "nf_kmeans", signal.SIGINT, "interrupted"),
        ("map few.npy --index", "writing", signal.SIGTERM, "terminated"),
    ],
    ids=["while all work", "while the first writes"],
)
def test_a_signal_to_one_rank_ends_all_and_leaves_nothing(line, after, number, said):
    # A rank signals itself, at a moment that no scheduler can move.
    program = (
        "import signal, sys\n"
        "from nearfield import _cli\n"
        "from nearfield._binding.ranks import Ranks\n"
        "barrier = Ranks.barrier\n"
        "def interrupted(self, step, *value):\n"
        "    found = barrier(self, step, *value)\n"
        f"    if self.rank == 1 and step == {after!r}: signal.raise_signal({int(number)})\n"
        "    return found\n"
        "Ranks.barrier = interrupted\n"
        "sys.exit(_cli.main())"
    )
    done = mpirun(2, sys.executable, "-c", program, *line.split(), "-o", "out", "--device", "cpu")
    assert done.returncode != 0
    assert messages(done) == [f"nearfield: {said}"]
    assert not Path("out").exists()


def test_the_same_command_resumes_after_a_rank_is_killed(plain_device):
    np.save("wide.npy", sheet(20_000, 256))
    # The map's later stages keep the ranks alive, however fast the graph is.
    line = f"map wide.npy --clusters 2 --device {plain_device} -o".split()
    command = [*COMMAND, *line, "ranks", "--checkpoint", "kept"]
    with launched(2, *command) as launcher:
        deadline = time.monotonic() + SECONDS
        while not Path("kept").exists() and launcher.poll() is None and time.monotonic() < deadline:
            time.sleep(0.002)
        signal_rank(1, signal.SIGKILL)
        assert ended(launcher).returncode != 0
    assert not Path("ranks/map.npy").exists()
    shutil.rmtree("ranks", ignore_errors=True)
    done = mpirun(2, *command)
    assert done.returncode == 0, done.stderr
    assert "resuming from" in done.stderr
    assert main([*line, "alone"]) == 0
    assert_same_files("alone", "ranks")


def test_ranks_resume_from_cells_that_were_scheduled_in_another_order():
    """As by another release. The half of the cells that the files call done is not the first half here."""
    program = (
        "import sys, numpy as np, nearfield as nf; from mpi4py.MPI import COMM_WORLD as comm\n"
        "x = np.load('few.npy')\n"
        "graph = nf.knn_graph(x, 5, n_cells=32, overlap=2, checkpoint='kept', comm=comm, device='cpu')\n"
        "comm.rank or np.save(sys.argv[1], graph.indices)"
    )
    assert mpirun(2, sys.executable, "-c", program, "whole.npy").returncode == 0
    for path in ("kept", "kept.rank1"):
        arrays = arrays_of(path)
        arrays["places"], arrays["state"][0, 1] = 31 - arrays["places"], 16
        arrays["lists"][:] = np.uint64(0xFF800000FFFFFFFF).astype(np.int64)  # nothing found yet
        save_arrays(path, "checkpoint", arrays)
    assert mpirun(2, sys.executable, "-c", program, "resumed.npy").returncode == 0
    assert_same_bits([np.load("resumed.npy")], [np.load("whole.npy")])


@pytest.mark.parametrize(("rank", "size"), _VARIABLES)
def test_a_launcher_without_mpi4py_is_explained(rank, size, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    monkeypatch.setenv(rank, "0")
    monkeypatch.setenv("NEARFIELD_MPI", "1" if rank == "SLURM_PROCID" else "")
    monkeypatch.setenv("SLURM_NTASKS", "4")  # as in a batch script, which is one process
    for count, status in (("1", 0), ("4", 1)):
        monkeypatch.setenv(size, count)
        assert main(["neighbors", "few.npy", "-k", "2", "-o", "graph.npz", "--device", "cpu"]) == status
    assert "running on 4 ranks needs mpi4py" in capsys.readouterr().err


@pytest.mark.parametrize(
    "variables",
    [
        "SLURM_PROCID=2 SLURM_STEP_NUM_TASKS=4",
        "SLURM_PROCID=2 SLURM_STEP_NUM_TASKS=4 PMI_RANK=2 PMI_SIZE=4",
        "SLURM_PROCID=2 SLURM_STEP_NUM_TASKS=4 PMIX_RANK=2",
        "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=4 NEARFIELD_MPI=0",
    ],
)
@pytest.mark.parametrize("line", ["cluster few.npy -k 2 -o own", "index few.npy -o own.nf"])
def test_a_task_with_a_file_of_its_own_runs_alone(variables, line, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    for variable in variables.split():
        monkeypatch.setenv(*variable.split("="))
    assert main([*line.split(), "--device", "cpu"]) == 0
    assert "on cpu" in capsys.readouterr().out


def test_tasks_that_meet_at_one_output_are_told_how_to_share_it(monkeypatch, capsys):
    monkeypatch.setenv("SLURM_PROCID", "2")
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    with staged(Path("met"), "report.json"):
        assert main(["cluster", "few.npy", "-k", "2", "-o", "met", "--device", "cpu"]) == 1
    assert "set NEARFIELD_MPI=1" in capsys.readouterr().err


def test_mpirun_within_a_slurm_step_still_divides_the_work():
    step = ("env", "SLURM_PROCID=0", "SLURM_STEP_NUM_TASKS=1")
    done = mpirun(2, *step, *COMMAND, "cluster", "few.npy", "-k", "2", "-o", "step", "--device", "cpu")
    assert "on 2 ranks" in done.stdout, done.stderr


def test_the_docs_example():
    need("mpi4py", importlib.util.find_spec("mpi4py"))
    (program,) = examples("docs/devices.md", "py")
    Path("job.py").write_text(program + "assert layout.shape == (300, 2)")
    np.save("rows.npy", sheet(300, 12))
    done = mpirun(2, sys.executable, "-m", "mpi4py", "job.py")
    assert done.returncode == 0, done.stderr


# ---- C ----


def test_the_c_example(plain_device):
    need("mpicc", shutil.which("mpicc"))
    library = Path(abi.library()._name)
    source, flags = ROOT / "examples" / "ranks.c", [f"-I{ROOT}/include", f"-Wl,-rpath,{library.parent}"]
    subprocess.run(["mpicc", "-DPIECE_BYTES=4099", source, library, *flags, "-o", "ranks"], check=True)
    hiding = ["env", "CUDA_VISIBLE_DEVICES="] if plain_device == "cpu" else []
    done = mpirun(3, *hiding, "./ranks")
    assert done.returncode == 0, done.stderr
    # Each of 800,000 values is -2, -1, 0, 1 or 2 from its centre, equally often.
    expected = [f"rank {r}: the last row's centre is at 300, and the inertia is 1600000" for r in range(3)]
    assert sorted(done.stdout.splitlines()) == expected
