"""`allocsight run` from end to end, on a GPU."""

import importlib.util
import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from allocsight.capture.failures import can_sample
from allocsight.capture.locate import find_nsys
from allocsight.loading import load
from support import DATA, allocsight

pytestmark = [pytest.mark.gpu, pytest.mark.nsys]
needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
SERVER = [sys.executable, Path(__file__).with_name("server.py")]


@pytest.fixture
def sampling():
    if not can_sample(find_nsys()):
        pytest.skip("needs CPU sampling")


def churn(result):
    (trace,) = json.loads(result.read_text())["traces"]
    return next(finding for finding in trace["findings"] if finding["rule"] == "alloc-in-loop")


def test_doctor_finds_nothing_missing():
    done = allocsight("doctor")
    assert done.returncode == 0, done.stdout
    assert "with its CUDA calls and GPU work" in done.stdout


@needs_torch
def test_stacks_name_the_line_of_a_pytorch_script(tmp_path, sampling):
    script = DATA / "stacks/train.py"
    done = allocsight("run", "--stacks", "--out", tmp_path, "--", sys.executable, script)
    assert done.returncode == 0, done.stderr
    site = churn(tmp_path / "trace.json")["site"]
    assert "empty_cache" in script.read_text().splitlines()[site["line"] - 1]
    assert f"train.py:{site['line']}" in (tmp_path / "trace.html").read_text()


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_stacks_name_the_function_of_a_cpp_program_and_the_gate_trips(tmp_path, sampling):
    solver, source = tmp_path / "solver", DATA / "stacks/solver.cu"
    subprocess.run(["nvcc", "-std=c++17", "-O2", "-g", "-arch=native", "-o", solver, source], check=True)
    done = allocsight("run", "--stacks", "--fail-on", "low", "--out", tmp_path, "--", solver)
    assert done.returncode == 1, done.stderr
    assert float(done.stdout) == pytest.approx(0.99**100, rel=1e-3)
    assert churn(tmp_path / "trace.json")["site"]["function"] == "residual"


@pytest.mark.parametrize(("name", "requests"), [("cudaProfilerApi", 20), ("batch", 30)])
def test_a_capture_range_holds_just_its_calls(tmp_path, name, requests):
    done = allocsight("run", "--no-analyze", "--capture-range", name, "--out", tmp_path, "--", *SERVER, 2)
    assert (done.returncode, done.stdout.split()[-1]) == (0, "finished")
    assert (load(tmp_path / "trace.sqlite").calls["name"] == "cudaMalloc").sum() == requests


def test_a_duration_ends_the_trace_and_not_the_job(tmp_path):
    done = allocsight("run", "--duration", 12, "--out", tmp_path, "--", *SERVER, 15)
    assert (done.returncode, done.stdout.split()[-1]) == (0, "finished")
    assert churn(tmp_path / "trace.json")["calls"]["cudaMalloc"] > 50
    assert load(tmp_path / "trace.sqlite").calls["end"].max() < 15e9


@pytest.mark.parametrize("whom", ["allocsight", "all"])
def test_sigterm_leaves_a_diagnosis(jobs, whom):
    job = jobs.start("--", *SERVER, 300)
    time.sleep(2)
    if whom == "all":
        jobs.signal_all(signal.SIGTERM)
    else:
        job.terminate()
    said = job.communicate(timeout=120)[1]
    assert "was ended by SIGTERM" in said
    assert "alloc-in-loop" in said
    assert churn(jobs.folder / "trace.json")["calls"]["cudaMalloc"] > 200  # the warm-up makes 55
    assert jobs.survivors() == []


@needs_torch
def test_torchrun_gets_a_trace_for_each_rank(tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python"]
    run = [sys.executable, "-m", "allocsight", "run", "--no-analyze", "--out", tmp_path, "--"]
    subprocess.run([*torchrun, *run, *SERVER, "0"], check=True, timeout=300)
    traces = json.loads(allocsight("analyze", tmp_path, "--json", "-").stdout)["traces"]
    assert [trace["source"] for trace in traces] == ["rank0.sqlite", "rank1.sqlite"]
    assert [trace["counts"]["kernels"] for trace in traces] == [55, 55]


def test_the_default_flags_record_sizes_and_which_record_a_wait_is_for(tmp_path):
    program = (
        "import cupy; one, other = cupy.cuda.Stream(), cupy.cuda.Stream(); x = cupy.cuda.alloc(3 << 20);"
        "x.memset_async(0, 3 << 20, one); other.wait_event(one.record()); other.synchronize()"
    )
    allocsight("run", "--no-analyze", "--out", tmp_path, "--", sys.executable, "-c", program)
    trace = load(tmp_path / "trace.sqlite")
    assert 3 << 20 in set(trace.memory["bytes"])
    (record,) = trace.calls.loc[trace.calls["name"] == "cudaStreamWaitEvent", "record"]
    assert trace.calls.loc[record, "stream"] == trace.ops["stream"].item()
