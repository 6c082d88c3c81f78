"""Measures what a replay gains on the recording."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from allocsight.analysis.analyzed import AnalyzedTrace
from allocsight.analysis.arrays import NEVER, NONE, Floats, GroupedRunningMax, Ints, column, distinct, take
from allocsight.analysis.edits import Edits, combine
from allocsight.analysis.intervals import Intervals
from allocsight.analysis.replay.host_time import HostModel
from allocsight.analysis.replay.plan import Plan
from allocsight.analysis.replay.result import ReplayResult
from allocsight.analysis.replay.side_effects import keep_callback_time, remove_lock_contention
from allocsight.analysis.steps import Steps


class _Spans(NamedTuple):
    """Host time to measure. A span lasts until what its thread enqueued by `horizon` is done."""

    thread: Ints
    start: Ints
    end: Ints
    horizon: Ints
    are_ranges: bool = False


class Replay:
    """Predicts savings for one trace: over the given ranges, or else over the threads that are edited."""

    def __init__(
        self, analyzed: AnalyzedTrace, ranges: pd.DataFrame | None = None, loops: Sequence[Steps] = ()
    ) -> None:
        self._analyzed, self._ranges = analyzed, ranges
        runs = [steps.runs() for steps in loops]
        self._run_loop = np.repeat(np.arange(len(loops)), [len(first) for first, _ in runs])
        parts = [
            [steps.thread[first], steps.start[first], steps.end_thread[last], steps.end[last]]
            for steps, (first, last) in zip(loops, runs, strict=True)
        ]
        self._run_edges = np.concatenate([np.empty((4, 0), np.int64), *parts], axis=1)
        self._plan = Plan(analyzed, ranges, self._run_edges[1::2].ravel())

    def apply(self, edits: Edits, model: HostModel = HostModel()) -> ReplayResult:  # noqa: B008 (immutable)
        edits = keep_callback_time(self._analyzed, combine(edits))
        return ReplayResult(self._plan, remove_lock_contention(self._analyzed, edits), model)

    def loop_times(self, result: ReplayResult | None) -> Floats:
        """How long the steady steps of each of the `loops` take, up to the end of their GPU work.

        None stands for the recording.
        """
        thread, start, end_thread, end = self._run_edges
        threads, times = np.append(thread, end_thread), np.append(start, end)
        done = self._place(result, _Spans(threads, times, times, times))[1]
        return np.bincount(self._run_loop, done[len(start) :] - done[: len(start)]).astype(float)

    def saving(self, result: ReplayResult, edited: Ints) -> int:
        """Time taken off the threads that make the `edited` calls, up to the end of their GPU work."""
        # A thread that only waits for the others' kernels gains nothing for the program by ending sooner.
        gpu_work, calls = self._analyzed.gpu_work, self._analyzed.calls
        if len(gpu_work):
            idle = ~np.isin(calls.thread[edited], self._launching_threads)
            stand_ins = take(gpu_work.call, gpu_work.nearest(edited[idle]))
            edited = np.append(edited[~idle], np.where(stand_ins == NONE, edited[idle], stand_ins))
        spans = self._measured_spans(edited)
        (start, end), (new_start, new_end) = (self._place(run, spans) for run in (None, result))
        # Spans that run side by side count once, but one thread's gain stands even if another runs on.
        together = Intervals.union(start, end).length - Intervals.union(new_start, new_end).length
        alone = 0 if spans.are_ranges else (end - start - (new_end - new_start)).max()
        return max(0, together, int(alone))

    def _measured_spans(self, edited: Ints) -> _Spans:
        calls, ranges = self._analyzed.calls, self._ranges
        if ranges is not None and self._ranges_follow(calls.thread[edited]):
            end = column(ranges, "end")
            return _Spans(self._plan.range_thread, column(ranges, "start"), end, end, are_ranges=True)
        last = pd.Series(calls.end[edited]).groupby(calls.thread[edited]).max()
        threads = last.index.to_numpy()
        start = calls.start[calls.first_of_thread[threads]]
        return _Spans(threads, start, last.to_numpy(), np.full(len(threads), -NEVER))

    @cached_property
    def _launching_threads(self) -> Ints:
        return distinct(self._analyzed.calls.thread[self._plan.batch_call])

    def _ranges_follow(self, edited_threads: Ints) -> bool:
        """A range on a thread that only looks on, such as a timer's, cannot show the saving."""
        working = np.concatenate([edited_threads, self._plan.sleeps["thread"], self._launching_threads])
        return bool(np.isin(working, self._plan.range_thread).any())

    def _place(self, result: ReplayResult | None, spans: _Spans) -> tuple[Ints, Ints]:
        """Where each span starts and ends in a replay or, for None, in the recording."""
        plan, calls = self._plan, self._analyzed.calls
        threads, start, end, horizon, _ = spans
        if result is None:
            batch_end = np.maximum.reduceat(self._analyzed.gpu_work.end[plan.work], plan.batch_starts)
        else:
            batch_end = result.batch_end
            start, end = result.host_time(threads, start), result.host_time(threads, end)
        batches = GroupedRunningMax(calls.thread[plan.batch_call], calls.start[plan.batch_call], batch_end)
        return start, np.maximum(end, take(batch_end, batches.before(threads, horizon), NEVER))
