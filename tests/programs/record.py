"""Records the traces in tests/data/pairs and writes their answers. Only `capture` needs a GPU."""

import argparse
import lzma
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from answers import write_answers
from cases import HERE, load_cases
from session import Session, out_of_time

from allocsight.capture.locate import find_nsys

STARTED_TOGETHER = 10
LIBRARIES = {
    "math_libraries.cu": ["-lcufft", "-lcusolver", "-lcusparse"],
    "openmp.cu": ["-Xcompiler=-fopenmp"],
}


def in_parallel(task, items):
    """An item that fails is reported, and the others go on."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for future in [pool.submit(task, item) for item in items]:
            if error := future.exception():
                print(error, file=sys.stderr)


def run(*command):
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def build(cases, work):
    def compile_one(source):
        binary = work / Path(source).stem
        libraries = ["-lcuda", *LIBRARIES.get(source, [])]
        run("nvcc", "-std=c++17", "-O2", "-arch=sm_90", "-o", binary, HERE / source, *libraries)

    in_parallel(compile_one, {case.program for case in cases if case.program.endswith(".cu")})


def capture(cases, work):
    """nsys is slow to start, so several sessions start together. Their programs then run one at a time."""
    versions = [(case, version) for case in cases for version in case.versions]
    sessions = []
    for first in range(0, len(versions), STARTED_TOGETHER):
        if out_of_time():
            break
        wave = [Session(case, version, work) for case, version in versions[first : first + STARTED_TOGETHER]]
        for session in wave:
            session.await_ready()
        for session in wave:
            session.take_turn()
        sessions += wave
    in_parallel(Session.close, sessions)


def recorded(cases, work, suffix):
    """The files of this kind that an earlier step left, each with the place of its finished trace."""
    files = {work / f"{case.name}.{v}{suffix}": case.trace(v) for case in cases for v in case.versions}
    return {file: trace for file, trace in files.items() if file.exists()}


def export(cases, work):
    def export_one(report):
        run(
            find_nsys(),
            "export",
            "--type=sqlite",
            "--quiet=true",
            "-f",
            "true",
            "-o",
            report.with_suffix(".sqlite"),
            report,
        )

    in_parallel(export_one, recorded(cases, work, ".nsys-rep"))


def scrub(cases, work):
    traces = recorded(cases, work, ".sqlite")

    def scrub_one(raw):
        safe = raw.with_suffix(".scrubbed")
        safe.unlink(missing_ok=True)
        run(sys.executable, "-m", "allocsight", "scrub", raw, safe)
        traces[raw].parent.mkdir(parents=True, exist_ok=True)
        traces[raw].write_bytes(lzma.compress(safe.read_bytes(), preset=6 | lzma.PRESET_EXTREME))

    in_parallel(scrub_one, traces)


def measure(_cases, _work):
    write_answers(load_cases())


def main():
    steps = {step.__name__: step for step in (build, capture, export, scrub, measure)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", nargs="+", choices=steps, default=list(steps))
    parser.add_argument("--only", default="", help="only the cases whose name matches this pattern")
    parser.add_argument("--work", type=Path, default=Path("build/pairs"), help="for binaries and raw traces")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    cases = [case for case in load_cases() if re.search(args.only, case.name)]
    for name in args.steps:
        steps[name](cases, args.work.resolve())
    missing = [case.name for case in cases if not all(case.trace(v).exists() for v in case.versions)]
    if missing and "scrub" in args.steps:
        sys.exit(f"These have no traces: {', '.join(missing)}")


if __name__ == "__main__":
    main()
