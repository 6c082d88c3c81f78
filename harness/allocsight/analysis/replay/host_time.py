"""Host time that no call's duration shows as avoidable: the tracer's, and a library's around its calls."""

from dataclasses import dataclass

import numpy as np

from allocsight.analysis.analyzed import AnalyzedTrace
from allocsight.analysis.arrays import NONE, Ints, column, take, without
from allocsight.analysis.cuda_api import Role
from allocsight.analysis.edits import Edits, removed_calls
from allocsight.analysis.timings import SHORT_PAUSE_NS

TRACER_SHARE = 0.7
"""The tracer's part of a traced launch. It does about the same work for any other call."""


@dataclass(frozen=True)
class HostModel:
    """What a replay assumes about the host."""

    untraced: bool = False
    """Whether the tracer's cost comes off, and a library's work goes with the calls that go."""
    speed: float = 1
    """Scales a library's time between calls, which the tracer slows by hooks and by crowding the caches."""


def tracer_cost(analyzed: AnalyzedTrace, rows: Ints | slice = slice(None)) -> Ints:
    """What tracing added to each call."""
    most = np.minimum(analyzed.split.own[rows], analyzed.host_speed.launch_ns)
    return (TRACER_SHARE * most).astype(np.int16)


def removed_before(analyzed: AnalyzedTrace, edits: Edits, model: HostModel) -> Ints:
    """What comes off the pause before each call."""
    calls, rows = analyzed.calls, edits["call"]
    gone = _library_work(analyzed, edits) if model.untraced else np.zeros(len(calls), np.int64)
    gone[rows] = np.maximum(gone[rows], edits["host_time_before_ns"])
    if model.untraced:
        left, rows = calls.pause_before.copy(), np.flatnonzero(gone)
        left[rows] = np.maximum(left[rows] - gone[rows], 0)
        rows = _after_stacks(analyzed)
        stack = np.minimum(left[rows], analyzed.host_speed.launch_ns)
        gone[rows], left[rows] = gone[rows] + stack, left[rows] - stack
        gone += np.multiply(left.clip(0, SHORT_PAUSE_NS, left), 1 - model.speed, left, casting="unsafe")
    return gone


def _after_stacks(analyzed: AnalyzedTrace) -> Ints:
    """The calls before which nsys took the previous call's stack. That costs it about as much as a launch."""
    trace = analyzed.trace
    if trace.capture.get("stacks", "off") == "off":
        return np.empty(0, int)
    stacked = np.flatnonzero(column(trace.calls, "native_stack") != NONE)
    return without(analyzed.calls.non_queries.after(stacked), NONE)


def _library_work(analyzed: AnalyzedTrace, edits: Edits) -> Ints:
    """Before each call, the host time that goes with the calls that a fix removes.

    A trace does not tell the rest of `.item()` from the user's next statement. But both are operations of
    one library, so the first is taken to cost what the library's other operations do.
    """
    calls, operation_ns, going = analyzed.calls, analyzed.host_speed.operation_ns, removed_calls(edits)
    # A wait that follows a copy which stays is only the end of that copy's operation.
    before = calls.non_queries.before(going)
    after_kept_copy = (take(calls.role, before) == Role.COPY) & ~np.isin(before, going)
    role = calls.role[going]
    going = going[(role != Role.OTHER) & ~((role == Role.SYNC) & after_kept_copy)]
    # Making an object, such as a plan, costs a library about as much as it costs the driver.
    making = calls.has_role(going, Role.CREATE, Role.DESTROY)
    most = np.zeros(len(calls) + 1, np.int64)  # the spare entry answers for NONE
    most[going] = np.maximum(operation_ns, analyzed.split.own[going] * making)
    following = calls.non_queries.after(going)
    most[following] = np.maximum(most[following], most[going])
    rows = without(np.append(going, following), NONE)
    # The next launch keeps the time of its own operation.
    kept = np.where((calls.role[rows] == Role.LAUNCH) & ~np.isin(rows, going), operation_ns, 0)
    most[rows] = np.clip(calls.pause_before[rows] - kept, 0, most[rows])
    return most[:-1]
