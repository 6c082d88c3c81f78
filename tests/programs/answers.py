"""Writes expected.json: each case's verdicts, and counts and savings read from its traces by plain SQL."""

import json
import lzma
import math
import sqlite3
import statistics
from collections import Counter
from contextlib import closing

from cases import DATA

ALLOCATION_RULES = {
    "alloc-failed",
    "alloc-growth",
    "alloc-in-loop",
    "launch-temporaries",
    "pinned-in-loop",
    "pool-trimmed",
    "setup-in-loop",
}
WITHOUT_A_FIX = {"alloc-failed"}
COUNTED_CALLS = ("cudaMalloc", "cudaFree", "cuMemAlloc", "cuMemFree", "cuMemCreate", "cudaMallocAsync")
COUNTED_ROWS = {"kernels": "CUPTI_ACTIVITY_KIND_KERNEL", "copies": "CUPTI_ACTIVITY_KIND_MEMCPY"}

# The grades change at 5% and 10%. A severity is expected only where the measured share is clear of both.
SURELY_LOW, SURELY_HIGH = 0.035, 0.2
# A saving is expected only where it is this many standard errors above zero.
ABOVE_NOISE = 5


def query(trace, sql):
    with closing(sqlite3.connect(":memory:")) as database:
        database.deserialize(lzma.decompress(trace.read_bytes()))
        return database.execute(sql).fetchall()


def counts(trace):
    names = query(trace, "SELECT value FROM CUPTI_ACTIVITY_KIND_RUNTIME JOIN StringIds ON id = nameId")
    calls = Counter(name.partition("_")[0] for (name,) in names)
    tables = {name for (name,) in query(trace, "SELECT name FROM sqlite_master")}
    return {name: calls[name] for name in COUNTED_CALLS if name in calls} | {
        name: query(trace, f"SELECT count(*) FROM {table}")[0][0]
        for name, table in COUNTED_ROWS.items()
        if table in tables
    }


def work_ms(trace):
    sql = """SELECT (end - start) / 1e6 FROM NVTX_EVENTS LEFT JOIN StringIds ON id = textId
             WHERE coalesce(text, value) = 'work' ORDER BY start"""
    ranges = [ms for (ms,) in query(trace, sql)]
    if len(ranges) != 5:
        raise ValueError(f"{trace.name} has {len(ranges)} work ranges, not five")
    return ranges


def measured_fix(case):
    """The saving in ms and its share of the slow version, or nothing where noise swamps it."""
    slow, fixed = work_ms(case.trace("slow")), work_ms(case.trace("fixed"))
    saving = sum(slow) - sum(fixed)
    noise = math.sqrt(len(slow) * (statistics.variance(slow) + statistics.variance(fixed)))
    return (saving, saving / sum(slow)) if saving > ABOVE_NOISE * noise else None


def findings(finds, quiet=ALLOCATION_RULES):
    never = sorted(quiet - {rule for cause in finds for rule in cause["rules"]})
    return {"finds": finds, "never": never} if finds else {"never": never}


def pair_answers(case):
    cause, *remaining = case.finds
    slow = {"findings": findings(case.finds)}
    if not WITHOUT_A_FIX.intersection(cause["rules"]) and (fix := measured_fix(case)):
        saving, share = fix
        slow["savings"] = {"rules": cause["rules"], "ms": round(saving, 2)}
        if not SURELY_LOW < share < SURELY_HIGH:
            slow["findings"] = findings(
                [cause | {"severity": "high" if share > SURELY_LOW else "low"}, *remaining]
            )
    # Every program still waits at the end of each range, which is at most a low sync-in-loop.
    fixed = {"findings": findings(remaining, ALLOCATION_RULES | set(cause["rules"]))}
    return {"slow": slow, "fixed": fixed, "bare": {"findings": findings(case.finds)}}


def write_answers(cases):
    lines = []
    for case in cases:
        if not all(case.trace(version).exists() for version in case.versions):
            print(f"{case.name} is not recorded")
            continue
        answers = (
            pair_answers(case) if case.finds else {"clean": {"findings": {"clean": True, **findings([])}}}
        )
        for version in case.versions:
            trace = case.trace(version)
            answer = answers[version] | {"counts": counts(trace)}
            lines.append(f' "{trace.name}": {json.dumps(answer)}')
    (DATA / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
