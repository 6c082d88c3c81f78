"""Pairs each allocation with its free, and each created object with its destruction."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from allocsight.analysis.arrays import NONE, Ints, Mask, column, distinct, group_ids, run_starts, without
from allocsight.analysis.calls import Calls
from allocsight.analysis.cuda_api import Resource, Role, is_reset
from allocsight.analysis.timings import EMPTY_CALL_NS, NULL_FREE_NS
from allocsight.trace.model import Trace


@dataclass(frozen=True)
class Lifetimes:
    """One entry per allocation or created object, in order. `closed` is NONE for one that never ends."""

    opened: Ints
    closed: Ints
    bytes: Ints

    def __len__(self) -> int:
        return len(self.opened)

    def __getitem__(self, which: Ints | Mask) -> Self:
        return type(self)(self.opened[which], self.closed[which], self.bytes[which])

    @cached_property
    def calls(self) -> Ints:
        return distinct(self.opened, self.closed[self.closed != NONE])

    def held_over_time(self) -> tuple[Ints, Ints]:
        """The calls in order, and what is held after each: bytes or, without sizes, allocations."""
        amount = np.maximum(self.bytes, 0) if self.sized else np.ones(len(self), np.int64)
        ends = self.closed != NONE
        rows = np.concatenate([self.opened, self.closed[ends]])
        order = np.argsort(rows, kind="stable")
        return rows[order], np.cumsum(np.concatenate([amount, -amount[ends]])[order])

    @property
    def sized(self) -> bool:
        return bool(len(self)) and bool((self.bytes != NONE).mean() > 0.5)

    @property
    def peak_bytes(self) -> int | None:
        return int(self.held_over_time()[1].max()) if self.sized else None


def pair_lifetimes(trace: Trace, calls: Calls, no_op: Mask) -> Lifetimes:
    """By address where the trace has one. Otherwise last in, first out, which gets the counts right."""
    unpooled = np.isin(calls.resource, [Resource.DEVICE_MEMORY, Resource.PINNED_MEMORY])
    empty = (calls.role == Role.ALLOCATE) & unpooled & (calls.duration < EMPTY_CALL_NS)
    empty[column(trace.memory, "call")[column(trace.memory, "bytes") > 0]] = False
    succeeded = (calls.result <= 0) & ~no_op & ~empty
    opening = calls.having(Role.ALLOCATE, Role.CREATE) & succeeded
    closing = calls.having(Role.FREE, Role.DESTROY) & succeeded
    closed_by = np.full(len(calls), NONE, np.int32)

    events = trace.memory[column(trace.memory, "call") != NONE]
    events = events.assign(call=calls.caller[column(events, "call")])
    rows = column(events, "call")
    matching = np.where(column(events, "freed"), closing[rows], opening[rows])
    addressed = events[matching & (calls.resource[rows] != Resource.MAPPED_MEMORY)].drop_duplicates("call")
    rows = column(addressed, "call")
    _pair_neighbours(closed_by, rows, opening[rows], calls.process[rows], column(addressed, "address"))

    unpaired = opening | closing
    unpaired[rows] = False
    for pair_within in ("thread", "resource", "memory"):
        rows = np.flatnonzero(unpaired)
        lanes = _lanes(calls, rows, opening[rows], pair_within)
        # They match like brackets: an opening and its closing stand at the same depth.
        depth = pd.Series(np.where(opening[rows], 1, -1)).groupby(lanes).cumsum().to_numpy(np.int64)
        _pair_neighbours(closed_by, rows, opening[rows], lanes, depth + ~opening[rows])
        paired = rows[closed_by[rows] != NONE]
        unpaired[paired] = unpaired[closed_by[paired]] = False

    opened = np.flatnonzero(opening)
    _close_together(closed_by, calls, opened)
    return Lifetimes(opened, closed_by[opened].astype(np.int64), _sizes(calls, events, opened))


def find_null_frees(trace: Trace, calls: Calls) -> Mask:
    """cudaFree(0), the idiom that creates a context, frees nothing and waits for nothing."""
    device = calls.resource == Resource.DEVICE_MEMORY
    frees = np.flatnonzero(device & (calls.role == Role.FREE))
    quick = frees[calls.duration[frees] < NULL_FREE_NS]
    recorded = column(trace.memory, "call")
    recorded = calls.caller[recorded[recorded != NONE]]
    null = np.zeros(len(calls), bool)
    if device[recorded].any():
        null[without(quick, recorded)] = True
        return null
    # This trace has no pointers, but as many frees as had nothing to free were null: the quickest.
    allocating = (device | (calls.resource == Resource.POOL_MEMORY)) & (calls.role == Role.ALLOCATE)
    for process in distinct(calls.process[quick]):
        allocations = np.flatnonzero(allocating & (calls.process == process))
        later = frees[(calls.process[frees] == process) & (frees > allocations.min(initial=len(calls)))]
        surplus, own = max(len(later) - len(allocations), 0), quick[np.isin(quick, later)]
        null[own[np.argsort(calls.duration[own], kind="stable")[:surplus]]] = True
    return null


def _close_together(closed_by: Ints, calls: Calls, opened: Ints) -> None:
    """One call can end many lifetimes: a reset all of its process's, and an unmap those of adjacent maps."""
    is_mapping = calls.resource == Resource.MAPPED_MEMORY
    maps = opened[is_mapping[opened] & (closed_by[opened] == NONE)]
    handles = calls.by_name(lambda name: {"cuMemCreate": 1, "cuMemRelease": -1}.get(name, 0), np.int8)
    # Maps that far outnumber their process's unreleased handles were unmapped along with a neighbour.
    process, changing = calls.process[maps], np.flatnonzero(handles)
    unreleased = np.bincount(calls.process[changing], handles[changing], process.max(initial=0) + 1)
    maps = maps[np.bincount(process)[process] > 2 * unreleased[process]]
    closed_by[maps] = calls.subset(is_mapping & (calls.role == Role.FREE)).after_in_process(maps)
    reset = calls.subset((calls.role == Role.DESTROY) & calls.by_name(is_reset)).after_in_process(opened)
    ends = (reset != NONE) & ((closed_by[opened] == NONE) | (reset < closed_by[opened]))
    closed_by[opened[ends]] = reset[ends]


def _sizes(calls: Calls, events: pd.DataFrame, opened: Ints) -> Ints:
    allocations = events[~column(events, "freed")]
    size = np.full(len(calls) + 1, NONE)  # the spare entry answers for NONE
    size[column(allocations, "call")] = column(allocations, "bytes")
    # A mapping's size is recorded with the cuMemCreate before it.
    maps = opened[(calls.resource[opened] == Resource.MAPPED_MEMORY) & (size[opened] == NONE)]
    size[maps] = size[calls.subset((calls.role == Role.VMM_CALL) & (size[:-1] != NONE)).before(maps)]
    return size[opened]


def _lanes(calls: Calls, rows: Ints, opens: Mask, pair_within: str) -> Ints:
    """A number that calls share if they may pair. Each pass is more lenient with what the last one left."""
    resource = calls.resource[rows]
    if pair_within == "memory":  # cudaFree takes a pool's pointers, and cudaFreeAsync plain ones
        resource = np.where(resource == Resource.POOL_MEMORY, Resource.DEVICE_MEMORY, resource)
    shared = group_ids(calls.process[rows], resource)
    if pair_within != "thread":
        return shared
    # Threads pair apart, unless one frees clearly more than it allocates: then they share memory.
    apart = group_ids(calls.thread[rows], resource)
    surplus = np.bincount(apart, np.where(opens, -1, 1))[apart] > 1
    return group_ids(shared, np.where(np.isin(shared, shared[surplus]), NONE, apart))


def _pair_neighbours(closed_by: Ints, rows: Ints, opens: Mask, lanes: Ints, keys: Ints) -> None:
    """`rows` are in the order that they took effect, which between threads is not that of their starts."""
    order = np.lexsort((keys, lanes))
    rows, opens = rows[order], opens[order]
    closes = np.flatnonzero(~run_starts(lanes[order], keys[order]) & ~opens & np.roll(opens, 1))
    closed_by[rows[closes - 1]] = rows[closes]
