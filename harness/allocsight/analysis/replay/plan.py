"""Turns a trace into one program of instructions per host thread.

Launches that follow each other on one stream become a single batch: however early the thread gets
there, the batch ends at the later of two times that can be worked out on columns. That leaves the
scalar loop a few instructions per wait, not one per call.
"""

from functools import cached_property

import numpy as np
import pandas as pd

from allocsight.analysis.analyzed import AnalyzedTrace
from allocsight.analysis.arrays import (
    NONE,
    GroupedSearch,
    Ints,
    Mask,
    column,
    distinct,
    group_ids,
    run_starts,
    sample,
    take,
    to_int32,
)
from allocsight.analysis.calls import Calls
from allocsight.analysis.cuda_api import Blocks
from allocsight.analysis.replay import simulator
from allocsight.analysis.replay.engines import measure_demand
from allocsight.analysis.replay.host_time import tracer_cost
from allocsight.analysis.replay.thread_dependencies import TURN, find_thread_dependencies
from allocsight.analysis.timings import LAUNCH_LAG_NS, LAUNCH_NS, QUEUE_LAG_NS

MIN_EXAMPLES = 5
"""The median of fewer lags may be that of a first launch."""


class Plan:
    """`ranges` and `marks` are the times that will be asked about."""

    def __init__(self, analyzed: AnalyzedTrace, ranges: pd.DataFrame | None, marks: Ints) -> None:
        self.analyzed = analyzed
        calls, gpu_work = analyzed.calls, analyzed.gpu_work
        self.range_thread, dependencies = _link_threads(calls, ranges)
        self.sleeps = dependencies[dependencies["slept"] != NONE]
        """Where a running thread waits for another."""
        self.demand, crowded_until = measure_demand(gpu_work)
        self.synchronous: Mask = np.zeros(len(gpu_work), bool)
        self.synchronous[gpu_work.of_call[analyzed.waits.call[analyzed.waits.on == Blocks.OWN_COPY]]] = True
        self.launch_lag, self.queue_lag = self._lags(crowded_until)

        others = pd.concat([self._waits(), *self._events(), *self._signals(dependencies)], ignore_index=True)
        edges = [marks] if ranges is None else [marks, column(ranges, "start"), column(ranges, "end")]
        self.work, self.batch_starts = self._batch(np.sort(np.concatenate([column(others, "time"), *edges])))
        self.batch_lasts: Ints = np.append(self.batch_starts, len(self.work))[1:] - 1
        first = self.work[self.batch_starts]
        self.batch_call: Ints = gpu_work.call[first]
        batches = self._at_calls(self.batch_call, simulator.ENQUEUE, gpu_work.stream[first])
        self.instructions = _link(pd.concat([batches, others], ignore_index=True))
        self.batch_instruction: Ints = np.argsort(column(self.instructions, "label"))[: len(batches)]

    @cached_property
    def latest_call(self) -> Ints:
        """For each instruction, the last call of its thread that had begun."""
        return self.analyzed.calls.latest(*(column(self.instructions, name) for name in ("thread", "time")))

    @cached_property
    def tracer_cost(self) -> Ints:
        return tracer_cost(self.analyzed)

    @cached_property
    def _lanes(self) -> GroupedSearch:
        return GroupedSearch(column(self.instructions, "thread"), column(self.instructions, "takes_effect"))

    def instruction_before(self, threads: Ints, times: Ints) -> Ints:
        return self._lanes.before(threads, times)

    def submitted(self) -> Ints:
        """When each piece of work was handed to the GPU. Not kept, to save memory during replays."""
        calls, rows = self.analyzed.calls, self.analyzed.gpu_work.call
        return np.where(self.synchronous, calls.start[rows], calls.end[rows])

    def _lags(self, crowded_until: Ints) -> tuple[Ints, Ints]:
        """Work started as late as it did for one reason; for the other, assume the usual lag."""
        gpu_work, submitted = self.analyzed.gpu_work, self.submitted()
        free = gpu_work.end_of(gpu_work.predecessor)
        ready = np.maximum(submitted, free)
        had_room = np.minimum(crowded_until, gpu_work.start) <= ready
        after_launch, after_queue = gpu_work.start - submitted, gpu_work.start - free
        idle, queued = submitted > free, free > submitted + LAUNCH_NS
        usual_launch = _median(after_launch, had_room & idle & ~self.synchronous, LAUNCH_LAG_NS)
        usual_queue = _median(after_queue, had_room & queued, QUEUE_LAG_NS)
        by_launch = after_launch - usual_launch <= after_queue - usual_queue
        launch = np.where(had_room & by_launch, after_launch, np.minimum(after_launch, usual_launch))
        queue = np.where(had_room & ~by_launch, after_queue, np.minimum(after_queue, usual_queue))
        return to_int32(launch), to_int32(queue)

    def _batch(self, interruptions: Ints) -> tuple[Ints, Ints]:
        """The work in the order of its batches, and where each batch begins in that order."""
        calls, gpu_work = self.analyzed.calls, self.analyzed.gpu_work
        work = np.argsort(calls.process[gpu_work.call], kind="stable")
        rows = gpu_work.call[work]
        stretch = np.searchsorted(interruptions, calls.start[rows])
        alone = (self.demand.engine[work] != NONE) | self.synchronous[work]
        begins = run_starts(gpu_work.stream[work], calls.thread[rows], stretch) | alone | np.roll(alone, 1)
        return to_int32(work), np.flatnonzero(begins)

    def _at_calls(self, rows: Ints, action: Ints | int, subject: Ints, first: Ints | int = 0) -> pd.DataFrame:
        thread, time = self.analyzed.calls.thread[rows], self.analyzed.calls.start[rows]
        return _instructions(thread, time, action, subject, first=first, call=rows)

    def _waits(self) -> pd.DataFrame:
        gpu_work, waits = self.analyzed.gpu_work, self.analyzed.waits
        action, subject = np.full(len(waits.call), simulator.WAIT_COPY), np.zeros(len(waits.call), np.int64)
        for on, instruction, subject_of in (
            (Blocks.DEVICE, simulator.WAIT_DEVICE, gpu_work.device_of),
            (Blocks.STREAM, simulator.WAIT_STREAM, gpu_work.stream_of),
            (Blocks.EVENT, simulator.WAIT_EVENT, gpu_work.record_of),
        ):
            action[waits.on == on] = instruction
            subject[waits.on == on] = subject_of(waits.call[waits.on == on])
        waited = np.maximum(waits.until - self.analyzed.calls.start[waits.call], 0)
        return self._at_calls(waits.call, action, subject, waited).query(f"subject != {NONE}")

    def _events(self) -> list[pd.DataFrame]:
        gpu_work, waits = self.analyzed.gpu_work, self.analyzed.waits
        rows = gpu_work.stream_event_waits
        awaited = gpu_work.record_of(rows)
        records = distinct(awaited, gpu_work.record_of(waits.call[waits.on == Blocks.EVENT]))
        return [
            self._at_calls(records, simulator.RECORD, gpu_work.stream_of(records)),
            self._at_calls(rows, simulator.STREAM_WAIT_EVENT, gpu_work.stream_of(rows), awaited),
        ]

    def _signals(self, dependencies: pd.DataFrame) -> list[pd.DataFrame]:
        thread, slept, woke, signaller, signalled = dependencies.to_numpy().T
        slept = np.where(slept == NONE, self.analyzed.calls.start[:1].sum() - 1, slept)  # not yet started
        lag = woke - dependencies.groupby(["thread", "woke"])["signalled"].transform("max").to_numpy()
        is_last = np.roll(run_starts(thread, woke), -1)
        numbers, sleep = np.arange(len(thread)), np.where(is_last, woke - slept, NONE)
        wakes = _instructions(thread, slept, simulator.WAKE, numbers, first=lag, second=sleep)
        signals = _instructions(signaller, signalled, simulator.SIGNAL, numbers)
        return [signals, wakes.assign(takes_effect=woke - 1)]


def _link_threads(calls: Calls, ranges: pd.DataFrame | None) -> tuple[Ints, pd.DataFrame]:
    """Each range's thread, which may make no call at all, and where threads wait for each other."""
    if ranges is None:
        events = calls.process, calls.thread, calls.start, calls.end, np.ones(len(calls), np.int8)
        return calls.thread[:0], find_thread_dependencies(*events)
    edges = [column(ranges, "start"), column(ranges, "end")]
    process = group_ids(np.concatenate([calls.pid, *[column(ranges, "pid")] * 2]))
    thread = group_ids(process, np.concatenate([calls.tid, *[column(ranges, "tid")] * 2]))
    start, end = np.concatenate([calls.start, *edges]), np.concatenate([calls.end, *edges])
    order = np.argsort(start, kind="stable")
    weight = np.where(order < len(calls), 1, TURN)
    dependencies = find_thread_dependencies(process[order], thread[order], start[order], end[order], weight)
    return thread[len(calls) : len(calls) + len(ranges)], dependencies


def _instructions(
    thread: Ints, time: Ints, action: Ints | int, subject: Ints, **figures: Ints | int
) -> pd.DataFrame:
    """The `figures` are `first` and `second`, as the simulator describes them, and the `call`."""
    columns = {"thread": thread, "time": time, "takes_effect": time, "action": action, "subject": subject}
    return pd.DataFrame(columns | {"first": 0, "second": 0, "call": NONE} | figures, dtype=np.int64)


def _link(instructions: pd.DataFrame) -> pd.DataFrame:
    """Puts each thread's instructions in order, and makes those that wait name the one they wait for."""
    action = column(instructions, "action")
    # A small upload waits for its stream before it enqueues its own copy.
    turn = np.where(action == simulator.WAIT_STREAM, simulator.ENQUEUE - 0.5, action)
    order = np.lexsort([turn, column(instructions, "time"), column(instructions, "thread")])
    ordered = instructions.iloc[order].reset_index(names="label")
    action, call = column(ordered, "action"), column(ordered, "call")
    subject, first = column(ordered, "subject").copy(), column(ordered, "first").copy()

    def numbers(of_action: int, keys: Ints, wanted: Ints) -> Ints:
        places = np.flatnonzero(action == of_action)
        return take(places, pd.Index(keys[places]).get_indexer(pd.Index(wanted)))

    waking, waiting = action == simulator.WAKE, action == simulator.WAIT_EVENT
    stream_waiting = action == simulator.STREAM_WAIT_EVENT
    subject[waking] = numbers(simulator.SIGNAL, subject, subject[waking])
    subject[waiting] = numbers(simulator.RECORD, call, subject[waiting])
    first[stream_waiting] = numbers(simulator.RECORD, call, first[stream_waiting])
    return ordered.assign(subject=subject, first=first)


def _median(values: Ints, chosen: Mask, default: int) -> int:
    return int(np.median(sample(values[chosen], 5000))) if chosen.sum() >= MIN_EXAMPLES else default
