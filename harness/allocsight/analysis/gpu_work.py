"""The GPU work that calls enqueue, and what each piece had to wait for.

One call enqueues one piece of work, so a graph launch is one piece however its nodes were traced.
A stream runs its work in order. The null stream and the blocking streams also wait for each other,
and cudaStreamWaitEvent makes a stream wait for an event.
"""

from functools import cached_property

import numpy as np
import pandas as pd

from allocsight.analysis.arrays import (
    NEVER,
    NONE,
    GroupedRunningMax,
    GroupedSearch,
    Ints,
    Mask,
    column,
    group_ids,
    run_starts,
    take,
)
from allocsight.analysis.calls import Calls, CallSubset
from allocsight.analysis.cuda_api import Role
from allocsight.trace.model import Trace


class GpuWork:
    """Arrays have one entry per piece of work, in the order of their calls.

    Streams and devices are numbered from 0, apart for each process.
    """

    def __init__(self, trace: Trace, calls: Calls) -> None:
        self._trace, self._calls = trace, calls
        linked = np.flatnonzero(column(trace.ops, "call") != NONE)
        owner = calls.caller[column(trace.ops, "call")[linked]]
        order = np.argsort(owner, kind="stable")
        linked, first = linked[order], np.flatnonzero(run_starts(owner[order]))
        self.call: Ints = owner[order][first]
        self.op: Ints = linked[first].astype(np.int32)
        """Its first row in the trace's `ops`."""
        self.start: Ints = self.of_op("start")
        self.end: Ints = np.maximum.reduceat(column(trace.ops, "end")[linked], first)
        self.of_call: Ints = np.full(len(calls), NONE, np.int32)
        self.of_call[self.call] = np.arange(len(self))
        self.device: Ints = group_ids(calls.process[self.call], self.of_op("device"))
        self._issued = CallSubset(calls, self.call)
        self._number_streams()

    def __len__(self) -> int:
        return len(self.call)

    def of_op(self, name: str) -> Ints:
        return column(self._trace.ops, name).take(self.op)

    def labelled(self, name: str, label: str) -> Mask:
        """Which pieces have this label in a categorical column of the trace's `ops`."""
        return self.of_op(name) == self._trace.ops[name].cat.categories.get_loc(label)

    def _number_streams(self) -> None:
        calls, named = self._calls, column(self._trace.calls, "stream")
        naming = np.flatnonzero((named != NONE) & (self.of_call == NONE) & (len(self) > 0))
        rows = np.concatenate([self.call, naming])
        ids = np.concatenate([self.of_op("stream"), named[naming]])
        devices = np.concatenate([self.device, self.device_of(naming)])
        streams = group_ids(calls.process[rows], ids)
        first = np.flatnonzero(run_starts(np.maximum.accumulate(streams)))
        self.stream: Ints = streams[: len(self)]
        self._named_stream: Ints = np.full(len(calls), NONE, np.min_scalar_type(-1 - len(first)))
        self._named_stream[rows] = streams
        self.stream_id: Ints = ids[first]
        self.stream_device: Ints = devices[first]
        known = self._trace.streams.drop_duplicates(["pid", "stream"])
        kinds = pd.DataFrame({"pid": calls.pid[rows[first]], "stream": ids[first]}).merge(known, how="left")
        self.is_null: Mask = (kinds["kind"] == "null").to_numpy()
        self.is_blocking: Mask = (kinds["kind"] == "blocking").to_numpy()

    def nearest(self, rows: Ints) -> Ints:
        """Each call's own work; else its thread's previous or next; else its process's previous."""
        work = self.of_call[rows]
        for neighbour in (self._issued.before, self._issued.after, self._issued.before_in_process):
            if (lacking := work == NONE).any():
                work[lacking] = take(self.of_call, neighbour(rows[lacking]))
        return work

    def device_of(self, rows: Ints) -> Ints:
        """A trace does not record a thread's current device; its neighbouring work shows it."""
        return take(self.device, self.nearest(rows))

    def device_number(self, rows: Ints) -> Ints:
        """Like `device_of`, as the trace numbers its devices."""
        return take(column(self._trace.ops, "device"), take(self.op, self.nearest(rows)))

    def names_stream(self, rows: Ints) -> Mask:
        return self._named_stream[rows] != NONE

    def stream_of(self, rows: Ints) -> Ints:
        """The stream that each call names, or else that of the nearest work."""
        streams = self._named_stream[rows].astype(np.int32)
        unknown = streams == NONE
        streams[unknown] = take(self.stream, self.nearest(rows[unknown]))
        return streams

    def record_of(self, rows: Ints) -> Ints:
        """The record that each wait for an event refers to; in a trace that names none, its thread's last."""
        record = column(self._trace.calls, "record")
        if not len(rows) or (record != NONE).any():
            return np.where(record[rows] < rows, record[rows], NONE)
        return self._calls.subset(self._calls.role == Role.RECORD).before(rows)

    def end_of(self, work: Ints) -> Ints:
        return take(self.end, work, NEVER)

    def duration_of(self, work: Ints) -> Ints:
        return self.end[work] - self.start[work]

    def _later(self, one: Ints, other: Ints) -> Ints:
        return np.where(self.end_of(other) > self.end_of(one), other, one) if (other != NONE).any() else one

    def last_on_device(self, rows: Ints, enqueued_before: Ints) -> Ints:
        """Of the work enqueued on each call's device before the given call, the piece that ends last."""
        return self._by_device.before(self.device_of(rows), enqueued_before)

    def last_on_stream(self, rows: Ints) -> Ints:
        """What a wait for each call's stream, or an event recorded in it, has to see finished."""
        streams = self.stream_of(rows)
        last = self._last_enqueued(streams, rows)
        if not len(self.stream_event_waits):
            return last
        event_waits, awaited = self._behind_events
        return self._later(last, take(awaited, event_waits.before(streams, rows)))

    @cached_property
    def predecessor(self) -> Ints:
        """For each piece of work, the last to end of those that it could not overtake."""
        behind_null = self._last_of_kind(self.is_null, self.is_blocking, self.stream, self.call)
        return self._later(self.last_on_stream(self.call), behind_null)

    @cached_property
    def by_stream(self) -> GroupedSearch:
        return GroupedSearch(self.stream, self.call)

    @cached_property
    def _by_device(self) -> GroupedRunningMax:
        return GroupedRunningMax(self.device, self.call, self.end)

    def _last_enqueued(self, streams: Ints, rows: Ints) -> Ints:
        """Like `last_on_stream`, leaving events aside."""
        behind_blocking = self._last_of_kind(self.is_blocking, self.is_null, streams, rows)
        return self._later(self.by_stream.before(streams, rows), behind_blocking)

    def _last_of_kind(self, awaited: Mask, waiting: Mask, streams: Ints, rows: Ints) -> Ints:
        last = np.full(len(rows), NONE)
        if awaited.any() and waiting.any():
            work, asking = np.flatnonzero(awaited[self.stream]), take(waiting, streams, False)
            peaks = GroupedRunningMax(self.device[work], self.call[work], self.end[work])
            last[asking] = take(work, peaks.before(self.stream_device[streams[asking]], rows[asking]))
        return last

    @cached_property
    def stream_event_waits(self) -> Ints:
        """The calls that make a known stream wait for a known record."""
        rows = np.flatnonzero(self._calls.role == Role.STREAM_WAIT)
        return rows[self.names_stream(rows) & (self.record_of(rows) != NONE)]

    @cached_property
    def _behind_events(self) -> tuple[GroupedSearch, Ints]:
        """The `stream_event_waits` by stream, and the work that each, with those before it, waits for."""
        rows = self.stream_event_waits
        records, streams = self.record_of(rows), self.stream_of(rows)
        by_stream, recorded_on = GroupedSearch(streams, rows), self.stream_of(records)
        work, ends = self._last_enqueued(recorded_on, records).tolist(), [*self.end.tolist(), NEVER]
        # An event can be recorded behind another such wait, and so on, so this goes in order.
        upstream = zip(by_stream.before(recorded_on, records), by_stream.before(streams, rows), strict=True)
        for at, earlier in enumerate(upstream):
            work[at] = max([work[at], *(work[one] for one in earlier if one != NONE)], key=ends.__getitem__)
        return by_stream, np.array(work, np.int64)
