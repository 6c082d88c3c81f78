"""One process's launches in order, and the signs that it is still setting up."""

from functools import cached_property

import numpy as np

from allocsight.analysis.arrays import NEVER, NONE, Ints, count_between, distinct, run_starts, take
from allocsight.analysis.calls import Calls
from allocsight.analysis.cuda_api import MEMORY, Blocks, Resource, Role
from allocsight.analysis.gpu_work import GpuWork
from allocsight.analysis.intervals import Intervals
from allocsight.analysis.lifetimes import Lifetimes
from allocsight.analysis.timings import SMALL_UPLOAD_NS

MIN_REPEATS = 3
"""Twice may be chance. Whatever happens three times is a loop."""
MIN_STEPS = 5
"""Fewer repeats may be the phases of a program, and show no trend and no spread."""
LAUNCHES_PER_SIGN = 32
"""Autotuning and loading show a sign every few launches. Steady work on varying shapes meets a new kernel,
or grows a cache, once in some hundreds."""


class Launches:
    """A position is a place in `rows`."""

    def __init__(self, calls: Calls, gpu_work: GpuWork, lifetimes: Lifetimes, process: int) -> None:
        self.calls, self.process, self._gpu_work, self._lifetimes = calls, process, gpu_work, lifetimes
        rows = calls.launches.rows
        self.rows: Ints = rows[(calls.process[rows] == process) & ~calls.capturing[rows]]
        self.kernel: Ints = calls.kernel[self.rows]

    def __len__(self) -> int:
        return len(self.rows)

    def position(self, rows: Ints) -> Ints:
        """The next launch at or after each call."""
        return np.searchsorted(self.rows, rows.astype(self.rows.dtype))

    @cached_property
    def actions(self) -> Ints:
        """All of the process's calls but its queries."""
        rows = self.calls.non_queries.rows
        return rows[self.calls.process[rows] == self.process]

    @cached_property
    def threads(self) -> Ints:
        return distinct(self.calls.thread[self.rows])

    @cached_property
    def _finished(self) -> Ints:
        if not len(self._gpu_work):
            settled, waited, _ = self._waits
            return np.maximum.accumulate(self.calls.start[self.rows] + waited[1:] - waited[settled])
        return np.maximum.accumulate(self._gpu_work.end_of(self._gpu_work.of_call[self.rows]))

    @cached_property
    def _waits(self) -> tuple[Ints, Ints, int]:
        """Without GPU times, a wait shows the work of the launches since the wait before it.

        Gives the position of that earlier wait for each launch, the time waited for before each position,
        and the position of the last wait.
        """
        calls, rows = self.calls, self.actions
        blocks = calls.blocks[rows]
        rows = rows[np.where(blocks == Blocks.OWN_COPY, calls.duration[rows] > SMALL_UPLOAD_NS, blocks > 0)]
        after = self.position(rows + 1)
        shows_work = run_starts(after) | (calls.role[rows] == Role.SYNC)  # a later free finds the GPU idle
        waited = np.bincount(after, (calls.end[rows] - calls.start[rows]) * shows_work, len(self) + 1)
        edges, positions = distinct(after, np.array([0, len(self)])), np.arange(len(self) + 1)
        so_far = np.interp(positions, edges, np.cumsum(waited)[edges] - waited[0]).astype(np.int64)
        return np.repeat(edges[:-1], np.diff(edges)), so_far, int(after.max(initial=0))

    @property
    def known_done(self) -> int:
        """How many launches the trace shows to have ended. Without GPU times, only a wait shows that."""
        return len(self) if len(self._gpu_work) else self._waits[2]

    def done_by(self, times: Ints) -> Ints:
        """When host and GPU had both got this far. It times a step even if the host runs far ahead."""
        launched = self.position(np.searchsorted(self.calls.start, times))
        return np.maximum(times, take(self._finished, launched - 1, NEVER))

    @cached_property
    def gpu_ns(self) -> Ints:
        """The kernels' time before each position, and in all."""
        if not len(work := self._gpu_work):
            return self._waits[1]
        return np.append(0, np.cumsum(take(work.end - work.start, work.of_call[self.rows], 0)))

    @cached_property
    def loads(self) -> Ints:
        """The calls that load code to keep, or run a kernel for the first time."""
        return distinct(self.calls.first_launches_of(self.process), self._kept(Resource.MODULE))

    @cached_property
    def _autotuning(self) -> Ints:
        """The loads and, in a process that compiles kernels, the launches that it times."""
        calls, own = self.calls, self.calls.process == self.process
        if not calls.by_name(lambda name: name.startswith("cuModuleLoad"))[own].any():
            return self.loads
        # An autotuner records an event, launches a kernel and records another.
        records = np.flatnonzero((calls.role == Role.RECORD) & own)
        following = calls.subset(calls.having(Role.RECORD, Role.STREAM_WAIT, Role.SYNC)).after(records)
        launch = calls.launches.after(records)
        timing = (take(calls.role, following) == Role.RECORD) & (launch != NONE) & (launch < following)
        return distinct(self.loads, records[timing])

    @cached_property
    def new_memory(self) -> Ints:
        """The allocations that outlast the last launch."""
        return self._kept(*MEMORY)

    def is_setup(self, iterations: Ints, loop_follows: bool = True) -> bool:
        """Whether a loop, given by a call of each iteration, only prepares for the work after it.

        Any loop loads and allocates at its start, so only the later half counts.
        """
        since, last = iterations[(len(iterations) - 1) // 2], iterations[-1]
        begin, middle, end = self.position(np.array([iterations[0], since, last])).tolist()

        def is_frequent(signs: Ints) -> bool:
            return bool(count_between(signs, since + 1, last + 1) * LAUNCHES_PER_SIGN > end - middle)

        if loop_follows and is_frequent(self._autotuning):
            return True
        # A leak allocates as loading does, but is not the lesser part of its program.
        before, after = np.diff(self.gpu_ns[[begin, end, -1]])
        is_lesser = len(self) - end - 1 > end - begin or after > before
        return is_lesser and is_frequent(self.new_memory)

    def _kept(self, *resources: Resource) -> Ints:
        calls, opened, closed = self.calls, self._lifetimes.opened, self._lifetimes.closed
        kept = opened[(closed == NONE) | (closed > self.rows.max(initial=NONE))]
        return kept[(calls.process[kept] == self.process) & np.isin(calls.resource[kept], resources)]

    @cached_property
    def allocating(self) -> Intervals:
        """The time spent allocating and freeing."""
        rows = self.actions[self.calls.has_role(self.actions, Role.ALLOCATE, Role.FREE)]
        return Intervals.union(self.calls.start[rows], self.calls.end[rows])
