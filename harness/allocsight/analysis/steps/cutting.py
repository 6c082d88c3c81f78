"""Cuts a process's run into steps, and sets warm-up and rare slow steps apart."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from allocsight.analysis.arrays import NONE, Ints, Mask, column, count_between, distinct, take
from allocsight.analysis.calls import Calls
from allocsight.analysis.cuda_api import Role
from allocsight.analysis.steps.anchors import Candidate, find_anchors
from allocsight.analysis.steps.launches import MIN_REPEATS, MIN_STEPS, Launches

SLOW_FACTOR = 5
"""Steps on inputs of varying size differ by less than this factor from their median."""
RARE = 0.05
"""Slow steps that are more common than this, such as waits for a batch of data, are the steady state."""


@dataclass(frozen=True)
class Steps:
    """One entry per step, in order. `start` and `end` are host times, on `thread` and `end_thread`."""

    process: int
    start: Ints
    end: Ints
    thread: Ints
    end_thread: Ints
    begun: Ints
    done: Ints
    """When host and GPU had both finished what comes before the step, and the step itself."""
    steady: Mask
    slow: Mask
    range: str | None = None
    """The user's range that marks them."""

    @property
    def duration(self) -> Ints:
        return self.done - self.begun

    @property
    def count(self) -> int:
        return int(self.steady.sum())

    @property
    def warm_up(self) -> int:
        """How many steps come before the first steady one."""
        return int(self.steady.argmax())

    def holding(self, times: Ints) -> Ints:
        """The steady step that each host time lies in, or NONE."""
        step = np.searchsorted(self.start, times, "right") - 1
        return np.where(take(self.steady, step, False) & (times < take(self.end, step)), step, NONE)

    def holds(self, calls: Calls) -> Mask:
        """Which calls the steady steps make."""
        bounds = np.searchsorted(calls.start, [self.start[self.steady], self.end[self.steady]])
        depth = np.subtract(*(np.bincount(side, minlength=len(calls) + 1) for side in bounds))
        return (np.cumsum(depth[:-1]) > 0) & (calls.process == self.process)

    def within(self, chosen: Mask) -> Self:
        return replace(self, steady=self.steady & chosen, slow=self.slow & chosen)

    def runs(self) -> tuple[Ints, Ints]:
        """The first and the last step of each unbroken series of steady ones."""
        steady = np.flatnonzero(self.steady)
        opens = np.append(True, self.start[steady[1:]] != self.end[steady[:-1]])
        return steady[opens], steady[np.roll(opens, -1)]


def find_steps(launches: Launches, counted: Mask | None = None) -> Steps | None:
    """The steps of the main loop among the `counted` launches. None where nothing repeats."""
    if len(launches) < MIN_REPEATS:
        return None
    anchors = find_anchors(launches, np.ones(len(launches), bool) if counted is None else counted)
    if anchors is None:
        return None
    begin, end, regular = _whole_steps(launches, anchors)
    edges = distinct(begin, end)
    times, threads = _host_edges(launches, edges)
    first, last = np.searchsorted(edges, begin), np.searchsorted(edges, end)
    steps = _steps(launches, times[first], times[last], threads[first], threads[last])
    steps = _without_slow(launches, _without_warm_up(launches, steps.within(regular)))
    return steps if steps.count >= MIN_REPEATS - 1 else None


def steps_of_range(launches: Launches, name: str, occurrences: pd.DataFrame) -> Steps:
    """The user's own steps. `occurrences` are in order, and do not overlap."""
    calls = launches.calls
    start, end = column(occurrences, "start"), column(occurrences, "end")
    rows = np.flatnonzero(calls.process == launches.process)
    # A range's thread may make no call itself. Then the threads that begin and end its work stand in.
    first = rows.take(np.searchsorted(calls.start[rows], start), mode="clip")
    last = rows.take(np.searchsorted(calls.start[rows], end) - 1, mode="clip")
    known = calls.first_of_thread[calls.process[calls.first_of_thread] == launches.process]
    own = take(known, pd.Index(calls.tid[known]).get_indexer(pd.Index(occurrences["tid"])))
    thread, end_thread = (calls.thread[np.where(own == NONE, edge, own)] for edge in (first, last))
    steps = replace(_steps(launches, start, end, thread, end_thread), range=name)
    return _without_slow(launches, _without_warm_up(launches, steps))


def steps_between(launches: Launches, iterations: Ints, last: int) -> Steps:
    """The iterations of any other loop as steps: each from its first call, and the final one to `last`."""
    calls = launches.calls
    start, thread = calls.start[iterations], calls.thread[iterations]
    period = np.median(np.diff(start)) if len(start) > 1 else 0
    end = np.append(start[1:], max(calls.end[last], start[-1] + int(period)))
    end_thread = np.append(thread[1:], calls.thread[last])
    return _without_slow(launches, _steps(launches, start, end, thread, end_thread))


def _steps(launches: Launches, start: Ints, end: Ints, thread: Ints, end_thread: Ints) -> Steps:
    every = np.ones(len(start), bool)
    begun, done = launches.done_by(start), launches.done_by(end)
    return Steps(launches.process, start, end, thread, end_thread, begun, done, every, ~every)


def _whole_steps(launches: Launches, anchors: Candidate) -> tuple[Ints, Ints, Mask]:
    """The position where each step begins and ends, and which are alike. The others hold more or less work.

    The anchor gives the period. How far the loop runs on after the last anchor gives the place to cut.
    """
    edges = distinct(anchors.begin, anchors.end)
    last, period = int(edges[-1]), int(edges[-1] - anchors.begin[-1])
    belongs = np.isin(launches.kernel[last : last + period], launches.kernel[anchors.begin[0] : last])
    tail = int(np.append(belongs, False).argmin())
    regular = np.isin(edges, anchors.begin)
    regular[-1] = 2 * tail > period  # else the recording ended in mid-step
    lead = period - tail if regular[-1] else 0
    edges = np.maximum(np.append(edges - lead, last + tail), 0)
    keep = np.diff(edges) > 0
    return edges[:-1][keep], edges[1:][keep], regular[keep]


def _host_edges(launches: Launches, edges: Ints) -> tuple[Ints, Ints]:
    """The time and thread of each cut. A step keeps the waits and frees that follow its last launch."""
    calls, rows = launches.calls, launches.actions
    places = np.searchsorted(rows, launches.rows)
    after, until = take(places, edges - 1) + 1, np.append(places, len(rows))[edges]
    closing = calls.has_role(rows, Role.SYNC, Role.FREE, Role.DESTROY)
    last_closing = np.maximum.accumulate(np.where(closing, np.arange(len(rows)), NONE))
    trailing = np.maximum(take(last_closing, until - 1) + 1 - after, 0)
    inner = slice(1, -1) if len(edges) > 2 else slice(None)
    usual_trailing = int(np.quantile(trailing[inner], 0.5, method="lower"))
    usual_leading = int(np.quantile((until - after - trailing)[inner], 0.5, method="lower"))
    cut = np.minimum(after + usual_trailing, until)
    cut[0] = max(after[0], until[0] - usual_leading)
    opening = rows.take(cut, mode="clip")
    times, threads = calls.start[opening], calls.thread[opening]
    # The last step ends with its own last call and the usual pause, whenever tear-down may begin.
    pause = np.median(times[1:-1] - calls.end[rows[cut[1:-1] - 1]]) if len(edges) > 2 else 0
    own_end = calls.end[rows[cut[-1] - 1]] + max(int(pause), 0)
    times[-1] = min(own_end, times[-1]) if cut[-1] < len(rows) else own_end
    threads[-1] = calls.thread[rows[cut[-1] - 1]]
    return np.maximum.accumulate(times), threads


def _without_warm_up(launches: Launches, steps: Steps) -> Steps:
    """The first steps load code and fill caches. If that never stops, it is not warm-up."""

    def showing(signs: Ints) -> Mask:
        return count_between(launches.calls.start[signs], steps.start, steps.end) > 0

    loading = showing(launches.loads)
    # An autotuner's trials can look like steps, before the compilation that precedes the real ones.
    compiling = np.flatnonzero((loading & ~steps.steady)[: len(loading) // 4])
    preparing = loading | ~steps.steady | (np.arange(len(loading)) <= compiling.max(initial=NONE))
    signs = preparing | showing(launches.new_memory), preparing
    counts = *(int(np.append(each, False).argmin()) for each in signs), 1
    enough = min(MIN_STEPS, steps.count - 1)
    warm_up = next((count for count in counts if steps.steady[count:].sum() >= enough), 0)
    return steps.within(np.arange(len(steps.start)) >= warm_up)


def _without_slow(launches: Launches, steps: Steps) -> Steps:
    """A recompilation or a checkpoint is no part of the steady state. An allocation that recurs is."""
    if not steps.count:
        return steps
    usual = np.median(steps.duration[steps.steady])
    slow = (steps.duration > SLOW_FACTOR * usual) & (np.arange(len(steps.start)) >= steps.warm_up)
    steady = steps.steady & ~slow
    common = slow & steps.steady
    if common.sum() >= MIN_REPEATS:
        allocating = launches.allocating.overlap(steps.start, steps.end)
        common &= (2 * allocating > steps.duration) | (common.sum() > RARE * steps.count)
        steady |= common & (common.sum() >= MIN_REPEATS)
    return replace(steps, steady=steady, slow=slow)
