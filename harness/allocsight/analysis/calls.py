"""A trace's calls as columns, with what each does and where it stands among the launches."""

import re
from collections.abc import Callable
from functools import cached_property, lru_cache, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from allocsight.analysis import cuda_api
from allocsight.analysis.arrays import (
    NEVER,
    NONE,
    GroupedRunningMax,
    GroupedSearch,
    Ints,
    Mask,
    column,
    group_ids,
    is_first,
    run_starts,
    take,
    to_int32,
)
from allocsight.analysis.cuda_api import Role
from allocsight.trace.model import Trace


class Calls:
    """Every array has one entry per call. Threads and processes are numbered from 0."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        frame = trace.calls
        self.names: list[str] = list(frame["name"].cat.categories)
        self.name: Ints = column(frame, "name")
        self.start: Ints = column(frame, "start")
        self.end: Ints = column(frame, "end")
        self.duration: Ints = to_int32(self.end - self.start)
        self.pid: Ints = column(frame, "pid")
        self.tid: Ints = column(frame, "tid")
        self.result: Ints = column(frame, "result")
        self.process: Ints = group_ids(self.pid)
        self.thread: Ints = group_ids(self.process, self.tid)
        self.resource: Ints = self.by_name(lambda name: cuda_api.behaviour(name).resource, np.int8)
        self.role: Ints = self.by_name(lambda name: cuda_api.behaviour(name).role, np.int8)
        self.caller: Ints = self._callers()
        """The runtime call that a driver call was made from; otherwise the call itself."""
        self.nested: Mask = self.caller != np.arange(len(self), dtype=np.int32)
        self.role[self.nested] = Role.OTHER

    def __len__(self) -> int:
        return len(self.start)

    def by_name(self, describe: Callable[[str], Any], dtype: Any = bool) -> NDArray[Any]:
        return np.array([describe(name) for name in self.names], dtype).take(self.name)

    @property
    def blocks(self) -> Ints:
        """What each call can block on, as a member of `Blocks`."""
        return self.by_name(lambda name: cuda_api.behaviour(name).blocks, np.int8)

    def having(self, *roles: Role) -> Mask:
        return self.has_role(slice(None), *roles)

    def has_role(self, rows: Ints | slice, *roles: Role) -> Mask:
        role = self.role[rows]
        return reduce(np.logical_or, (role == np.int8(each) for each in roles))

    def subset(self, members: Mask) -> "CallSubset":
        return CallSubset(self, np.flatnonzero(members))

    def count_by_name(self, rows: Ints) -> dict[str, int]:
        """Names in the order that they first occur."""
        name = self.name[rows]
        counts = np.bincount(name)
        first = sorted(np.flatnonzero(counts).tolist(), key=lambda code: (name == code).argmax())
        return {self.names[code]: int(counts[code]) for code in first}

    def _callers(self) -> Ints:
        caller = np.arange(len(self), dtype=np.int32)
        runtime = self.by_name(cuda_api.is_runtime)
        # Only a call that starts while some other is running can be inside one.
        inner = np.flatnonzero(self.start[1:] < np.maximum.accumulate(self.end)[:-1]) + 1
        inner = inner[~runtime[inner] & (self.role[inner] != Role.OTHER)]
        if len(inner) and len(outer := np.flatnonzero(runtime)):
            latest = GroupedRunningMax(self.thread[outer], outer, self.end[outer])
            around = take(outer, latest.before(self.thread[inner], inner))
            inside = take(self.end, around, NEVER) >= self.end[inner]
            caller[inner[inside]] = around[inside]
        return caller

    @cached_property
    def first_of_thread(self) -> Ints:
        return np.flatnonzero(run_starts(np.maximum.accumulate(self.thread)))

    @cached_property
    def by_thread(self) -> GroupedSearch:
        return GroupedSearch(self.thread, np.arange(len(self), dtype=np.int32))

    def latest(self, threads: Ints, times: Ints) -> Ints:
        """Each thread's last call that had begun by the given time."""
        return self.by_thread.before(threads, np.searchsorted(self.start, times, "right"))

    @cached_property
    def pause_before(self) -> Ints:
        """The host's time since its thread's previous call, leaving queries aside, up to a second."""
        rows, pause = self.non_queries.rows, np.zeros(len(self), np.int32)
        previous_end = take(self.end, self.non_queries.before(rows), -NEVER)
        pause[rows] = np.clip(self.start[rows] - previous_end, 0, 10**9)
        return pause

    @cached_property
    def kernel_names(self) -> list[str]:
        return [*self._trace.ops["name"].cat.categories, *self._trace.calls["kernel"].cat.categories]

    @cached_property
    def kernel(self) -> Ints:
        """What each launch launches, as a position in `kernel_names`."""
        ops = self._trace.ops
        listed = column(self._trace.calls, "kernel").astype(np.int32)
        kernel = np.where(listed == NONE, NONE, listed + len(ops["name"].cat.categories))
        ran = np.flatnonzero((ops["kind"] == "kernel").to_numpy() & (column(ops, "call") != NONE))[::-1]
        kernel[self.caller[column(ops, "call")[ran]]] = column(ops, "name")[ran]
        return kernel

    @cached_property
    def launches(self) -> "CallSubset":
        """What marks the program's progress: launches or, in a program with none, copies."""
        launching = self.role == Role.LAUNCH
        return self.subset(launching if launching.any() else self.role == Role.COPY)

    def next_kernel(self, rows: Ints) -> Ints:
        return take(self.kernel, self.launches.after(rows))

    @cached_property
    def non_queries(self) -> "CallSubset":
        """The calls that do something, as opposed to queries."""
        return self.subset(self.role != Role.OTHER)

    @cached_property
    def capturing(self) -> Mask:
        """The calls from a BeginCapture to its EndCapture, which only build a graph.

        Another thread's launches go into the graph too, as in a backward pass, if no kernel ran for them.
        """
        edges = self.subset(self.by_name(lambda name: bool(re.search("(Begin|End)Capture", name))))
        if not len(edges.rows):
            return np.zeros(len(self), bool)
        begins, rows = self.by_name(lambda name: "BeginCapture" in name), np.arange(len(self))
        unrun = (self.role == Role.LAUNCH) & (self.kernel == NONE) & ~self.by_name(cuda_api.is_graph)
        elsewhere = unrun & take(begins, edges.before_in_process(rows), False)
        return begins | take(begins, edges.before(rows), False) | elsewhere

    @cached_property
    def first_launches(self) -> Ints:
        """Each kernel's first launch in its process."""
        rows = self.launches.rows
        key = self.process[rows].astype(np.int64) * (len(self.kernel_names) + 1) + self.kernel[rows]
        return rows[is_first(key)]

    def first_launches_of(self, process: int) -> Ints:
        return self.first_launches[self.process[self.first_launches] == process]


class CallSubset:
    """Some of the calls, and where any other call stands among them."""

    def __init__(self, calls: Calls, rows: Ints) -> None:
        self._calls = calls
        self.rows: Ints = rows.astype(np.int32, copy=False)

    @cached_property
    def _by_thread(self) -> GroupedSearch:
        return GroupedSearch(self._calls.thread[self.rows], self.rows)

    @cached_property
    def _by_process(self) -> GroupedSearch:
        return GroupedSearch(self._calls.process[self.rows], self.rows)

    def before(self, rows: Ints) -> Ints:
        """The previous member on the same thread."""
        return take(self.rows, self._by_thread.before(self._calls.thread[rows], rows))

    def after(self, rows: Ints) -> Ints:
        """The next member on the same thread."""
        return take(self.rows, self._by_thread.after(self._calls.thread[rows], rows))

    def before_in_process(self, rows: Ints) -> Ints:
        return take(self.rows, self._by_process.before(self._calls.process[rows], rows))

    def after_in_process(self, rows: Ints) -> Ints:
        return take(self.rows, self._by_process.after(self._calls.process[rows], rows))

    def index_in_thread(self, rows: Ints) -> Ints:
        """A number that calls share when they are on one thread with no member between them."""
        thread = self._calls.thread[rows]
        return self._by_thread.rank(thread, rows) + thread

    def index_in_process(self, rows: Ints) -> Ints:
        """The same over all threads of a process. The difference of two counts the members between."""
        process = self._calls.process[rows]
        return self._by_process.rank(process, rows) + process


@lru_cache(maxsize=4096)
def short_name(symbol: str) -> str:
    """`at::native::fill` for `void at::native::fill<float>(float*)`."""
    text = re.sub(r"(\(anonymous namespace\)|<unnamed>)::", "", symbol)
    for _ in range(64):  # deeper nesting is no real symbol
        text, replaced = re.subn(r"<[^<>]*>|\([^()]*\)", "", text)
        if not replaced:
            break
    words = re.split(r"[<(]", text)[0].removesuffix(" const").split()
    return words[-1] if words else symbol
