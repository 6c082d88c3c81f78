"""The part of a trace that is counted and replayed."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from allocsight.analysis.analyzed import AnalyzedTrace
from allocsight.analysis.arrays import NEVER, NONE, Ints, Mask, column, distinct, take
from allocsight.analysis.intervals import Intervals
from allocsight.errors import UsageError


@dataclass(frozen=True)
class Scope:
    calls: Mask
    ops: Mask
    busy_ops: Mask
    """The work that counts as keeping the GPU busy. In a range, that includes work enqueued before it."""
    ranges: pd.DataFrame | None
    """The occurrences of the chosen range, cut to the chosen time."""
    time: Intervals | None
    """None for the whole run."""


def select_scope(
    analyzed: AnalyzedTrace,
    range_name: str | None = None,
    start_ns: int | None = None,
    end_ns: int | None = None,
    pid: int | None = None,
    device: int | None = None,
) -> Scope:
    """GPU work goes with the call that enqueued it, wherever it ran."""
    calls, ops = analyzed.calls, analyzed.trace.ops
    first, last = NEVER if start_ns is None else start_ns, -NEVER if end_ns is None else end_ns
    ranges, time = None, None
    if range_name is not None:
        ranges = analyzed.ranges.named(range_name)
        ranges = ranges.assign(start=ranges["start"].clip(lower=first), end=ranges["end"].clip(upper=last))
        ranges = ranges[(ranges["start"] < ranges["end"]) & ((ranges["pid"] == pid) | (pid is None))]
        time = _time_in(ranges)
    elif start_ns is not None or end_ns is not None:
        time = Intervals(np.array([first]), np.array([last]))

    def holds(pids: Ints, times: Ints) -> Mask:
        inside = np.ones(len(times), bool) if pid is None else pids == pid
        if ranges is None:
            return inside & time.holds(times) if time else inside
        in_range = np.zeros(len(times), bool)
        for process, own in ranges.groupby("pid"):
            in_range[pids == process] = _time_in(own).holds(times[pids == process])
        return inside & in_range

    _check_known("process", "--pid", pid, calls.pid if len(calls) else column(ops, "pid"))
    _check_known("GPU", "--gpu", device, column(ops, "device"))
    in_calls = holds(calls.pid, calls.start)
    in_ops = take(in_calls, column(ops, "call"), False)
    unlinked = np.flatnonzero(column(ops, "call") == NONE)
    in_ops[unlinked] = holds(column(ops, "pid")[unlinked], column(ops, "start")[unlinked])
    busy_ops = in_ops if ranges is None else np.isin(column(ops, "pid"), ranges["pid"].unique())
    if device is not None:
        in_calls &= analyzed.gpu_work.device_number(np.arange(len(calls))) == device
        on_device = column(ops, "device") == device
        in_ops, busy_ops = in_ops & on_device, busy_ops & on_device
    return Scope(in_calls, in_ops, busy_ops, ranges, time)


def _time_in(ranges: pd.DataFrame) -> Intervals:
    return Intervals.union(column(ranges, "start"), column(ranges, "end"))


def _check_known(noun: str, option: str, wanted: int | None, present: Ints) -> None:
    if wanted is not None and wanted not in present:
        known = ", ".join(str(value) for value in distinct(present) if value != NONE)
        remedy = f"Give {option} one of {known}." if known else f"It names none, so leave out {option}."
        raise UsageError(f"The trace has no {noun} {wanted}.", remedy)
