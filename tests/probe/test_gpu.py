"""The probe on a real driver."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import pytest

from allocsight.loading import load
from allocsight.probe import launch, reading
from allocsight.probe.launch import Mode
from support import allocsight

pytestmark = pytest.mark.gpu
FOLDER = Path(__file__).with_name("gpu")
SCRIPT = FOLDER / "frameworks.py"


@pytest.fixture
def run(tmp_path):
    """A command's output and what the probe logged. A mode of None leaves the probe out."""

    def run(mode, *command):
        folder = tmp_path / str(mode)
        env = mode and launch.environment(folder, mode)
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=200)
        assert done.returncode == 0, done.stderr
        return done.stdout, mode and reading.read(folder)

    return run


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    program = tmp_path_factory.mktemp("nvcc") / "cases"
    nvcc = shutil.which("nvcc") or pytest.skip("needs nvcc")
    subprocess.run([nvcc, "-std=c++17", "-O2", "-g", "-o", program, FOLDER / "cases.cu"], check=True)
    return program


def served(logged):
    return logged.trace.calls["name"][logged.details["cached"]].astype(str).value_counts().to_dict()


@pytest.mark.parametrize("memory", ["device", "pinned"])
def test_a_program_that_leans_on_the_wait_of_its_free_stays_right(run, cases, memory):
    output, logged = run(Mode.CACHE, cases, memory)
    assert output == run(None, cases, memory)[0] == "2\n"
    assert logged.details["cached"].sum() == 2
    assert run(Mode.CACHE_NO_WAIT, cases, memory)[0] == "1\n"


def test_a_static_runtime_is_reached_and_lines_are_found_through_thrust(run, cases):
    output, logged = run(Mode.RECORD, cases, "vectors")
    trace = logged.trace
    assert output == "0\n1\n2\n3\n4\n"
    assert trace.memory["bytes"].tolist() == [4 << 20] * 10
    assert trace.calls["kernel"].dropna().str.contains("cub::").tolist() == [True] * 5
    assert logged.details["host_memory"].dropna().tolist() == ["pageable"] * 5
    allocation = trace.frames[trace.frames["stack"] == trace.calls["native_stack"][trace.memory["call"][0]]]
    assert allocation["source"].dropna().iloc[0] == "thrust::device_vector<int> costs(1 << 20, step);"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("reset", {"cuMemFree": 15, "cuMemAlloc": 12}),
        ("out-of-memory", {"cuMemFree": 2}),
        ("pool-and-pitch", {"cuMemFree": 5, "cuMemAllocPitch": 4, "cuMemAllocAsync": 4}),
        ("exported", {}),
    ],
)
def test_what_the_cache_serves(run, cases, name, expected):
    output, logged = run(Mode.CACHE, cases, name)
    assert output == run(None, cases, name)[0]
    assert served(logged) == expected


def command_for(name):
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    return [sys.executable, *(torchrun if name == "ranks" else []), SCRIPT, name]


def marked_lines(name):
    lines = enumerate(SCRIPT.read_text().splitlines(), 1)
    return {number for number, line in lines if name in line.partition("# seen:")[2].split()}


@pytest.mark.parametrize("name", ["loader", "compiled", "graph", "ranks", "cupy", "numba", "jax"])
def test_frameworks_give_the_same_results(run, name):
    if not find_spec(name if name in ("cupy", "numba", "jax") else "torch"):
        pytest.skip("needs the framework")
    command = command_for(name)
    with ThreadPoolExecutor() as pool:
        (plain, _), *probed = pool.map(lambda mode: run(mode, *command), [None, Mode.RECORD, Mode.CACHE])
    for output, logged in probed:
        frames, calls = logged.trace.frames, logged.trace.calls
        assert output == plain != ""
        assert set(frames["line"][frames["file"] == str(SCRIPT)]) >= marked_lines(name)
        assert calls["kernel"].notna().any()
        assert calls["pid"].nunique() == (2 if name == "ranks" else 1)


@pytest.mark.nsys
@pytest.mark.parametrize(("name", "options"), [("ranks", []), ("cupy", ["--stacks"])])
def test_one_run_stores_the_lines_of_every_process_in_its_trace(tmp_path, name, options):
    command = ("run", "--no-analyze", "--out", tmp_path, *options, "--", *command_for(name))
    done = allocsight(*command, cwd=FOLDER)
    assert done.returncode == 0, done.stderr
    trace = load(tmp_path / "trace.sqlite")
    own = trace.frames[trace.frames["file"] == SCRIPT.name]
    for _, calls in trace.calls[trace.calls["name"].str.contains("Malloc|Free|Synchronize")].groupby("pid"):
        assert (calls["native_stack"] >= 0).all()
        assert set(own["line"][own["stack"].isin(calls["python_stack"])]) >= marked_lines(name)
    assert not trace.frames["binary"].str.contains("allocsight-probe", na=False).any()


LOOP = """import time, cupy as cp
def loop(seconds, x=cp.empty(9)):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        cp.cuda.Device().synchronize()
        x.get()
loop(1); cp.cuda.runtime.profilerStart(); loop(0.3); cp.cuda.runtime.profilerStop(); loop(9)
"""


@pytest.mark.nsys
@pytest.mark.parametrize("window", [["--delay", 8, "--duration", 1], ["--capture-range", "cudaProfilerApi"]])
def test_part_of_a_run_gets_its_lines(tmp_path, window):
    done = allocsight("run", "--no-analyze", "--out", tmp_path, *window, "--", sys.executable, "-c", LOOP)
    assert done.returncode == 0, done.stderr
    trace = load(tmp_path / "trace.sqlite")
    lines = trace.frames.query("file == '<string>' and function == 'loop'").set_index("stack")["line"]
    waits = trace.calls.query("name == 'cudaDeviceSynchronize'")["python_stack"].map(lines)
    assert set(waits.dropna()) == {5}
    assert waits.notna().mean() > 0.99
