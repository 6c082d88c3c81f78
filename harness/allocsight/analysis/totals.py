"""Sums over a scope: its length, the GPU's part of it, and time by call name and by range."""

import numpy as np
import pandas as pd

from allocsight.analysis.analyzed import AnalyzedTrace
from allocsight.analysis.arrays import NONE, Ints, column
from allocsight.analysis.capabilities import Evidence
from allocsight.analysis.cuda_api import Resource, Role, behaviour
from allocsight.analysis.intervals import Intervals
from allocsight.analysis.scope import Scope
from allocsight.trace.model import Trace

PARTS = ("startup", "wait", "transfer", "own")


class Totals:
    """The counts in a file that has no API calls in order."""

    def __init__(self, trace: Trace) -> None:
        self._calls = trace.totals[trace.totals["kind"].isna()]
        crossing = trace.ops[trace.ops["direction"].isin(["HtoD", "DtoH"])]
        self.copies, self.migrations = (crossing[crossing["kind"] == kind] for kind in ("copy", "migration"))
        self.kernels = int((trace.ops["kind"] == "kernel").sum())
        self.launches = self.count(Role.LAUNCH)

    def count(self, role: Role, resource: Resource = Resource.NONE) -> int:
        alike = [behaviour(name)[:2] == (role, resource) for name in self._calls["name"]]
        return int(self._calls["count"][alike].sum())


def span_and_busy(analyzed: AnalyzedTrace, scope: Scope) -> tuple[int | None, int | None]:
    """The scope's length, and for how much of it the busiest GPU had work.

    The length is the time inside the ranges, or else from the first to the last CUDA event, less start-up.
    """
    calls, ops, startup_ns = analyzed.calls, analyzed.trace.ops, analyzed.split.startup
    device, start, end = (column(ops, name)[scope.busy_ops] for name in ("device", "start", "end"))
    by_device = Intervals.unions_by(device, start, end).values()
    if scope.ranges is not None and scope.time is not None:
        inside = (int(scope.time.overlap(busy.start, busy.end).sum()) for busy in by_device)
        return scope.time.length, max(inside, default=0) if analyzed.capabilities.gpu_times else None
    if not scope.calls.any() and not scope.ops.any():
        return None, None
    # Queries alone, such as counting devices at import, come long before any use of the GPU.
    acting = scope.calls & ((calls.role != Role.OTHER) | (startup_ns > 0))
    acting = acting if acting.any() else scope.calls
    if Evidence.CLOCKS in analyzed.capabilities.missing:
        return int(calls.end[acting].max() - calls.start[acting][0]) if acting.any() else None, None
    span = np.append(calls.end[acting], end).max() - np.append(calls.start[acting][:1], start[:1]).min()
    rows = np.flatnonzero(scope.calls & (startup_ns > 0))
    startup = Intervals.union(calls.start[rows], calls.start[rows] + startup_ns[rows])
    span -= startup.length - Intervals.union(start, end).overlap(startup.start, startup.end).sum()
    measured = analyzed.capabilities.gpu_times or not len(calls)
    return int(span), max((busy.length for busy in by_device), default=0) if measured else None


def by_name(analyzed: AnalyzedTrace, scope: Scope) -> pd.DataFrame:
    """Calls, total and the four parts for each call name, longest first."""
    calls = analyzed.calls
    rows = slice(None) if scope.calls.all() else scope.calls
    name = calls.name[rows].astype(np.intp)
    sums = {part: np.bincount(name, getattr(analyzed.split, part)[rows], len(calls.names)) for part in PARTS}
    counts = np.bincount(name, minlength=len(calls.names))
    table = pd.DataFrame({"calls": counts, **sums}, calls.names, dtype=np.int64)
    table["total"] = table[list(PARTS)].sum(axis=1)
    return table[table["calls"] > 0].sort_values("total", ascending=False, kind="stable")


def by_range(analyzed: AnalyzedTrace, scope: Scope, most: int) -> list[tuple[str, Ints, Ints]]:
    """For the ranges that hold the most time: the name, each occurrence's length, and calls by name."""
    ranges = analyzed.ranges
    name, start, end, pid = ranges.family.codes, ranges.start, ranges.end, ranges.pid
    inside = (name != NONE) & np.isin(pid, pd.unique(analyzed.calls.pid[scope.calls]))
    if scope.time is not None:
        inside &= scope.time.overlap(start, end) == end - start
    time = np.bincount(name[inside], (end - start)[inside] + 1)
    longest = np.argsort(-time, kind="stable")[: min(most, np.count_nonzero(time))]
    occurrences = [np.flatnonzero(inside & (name == code)) for code in longest]
    labels = ranges.family.categories[longest]
    return [
        (str(label), end[own] - start[own], _calls_during(analyzed, scope, pid[own], start[own], end[own]))
        for label, own in zip(labels, occurrences, strict=True)
    ]


def _calls_during(analyzed: AnalyzedTrace, scope: Scope, pid: Ints, start: Ints, end: Ints) -> Ints:
    calls = analyzed.calls
    counts = np.zeros(len(calls.names), np.int64)
    for process, time in Intervals.unions_by(pid, start, end).items():
        edges = np.searchsorted(calls.start, np.column_stack([time.start, time.end]).ravel())
        during = np.repeat(np.arange(len(edges)) % 2 == 1, np.diff(edges, prepend=0))[edges[0] :]
        rows = slice(edges[0], edges[-1])
        during &= scope.calls[rows] & (calls.pid[rows] == process)
        counts += np.bincount(calls.name[rows][during], minlength=len(counts))
    return counts
