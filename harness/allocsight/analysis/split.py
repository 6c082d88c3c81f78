"""Splits each call's time into start-up, wait, transfer and its own cost."""

from dataclasses import dataclass

import numpy as np

from allocsight.analysis import cuda_api
from allocsight.analysis.arrays import (
    NEVER,
    NONE,
    GroupedSearch,
    Ints,
    among,
    distinct,
    groups,
    is_first,
    sample,
    take,
    to_int32,
)
from allocsight.analysis.calls import Calls, CallSubset
from allocsight.analysis.cuda_api import Blocks, Resource, Role
from allocsight.analysis.gpu_work import GpuWork
from allocsight.analysis.timings import CONTEXT_NS, FIRST_USE_NS, LAUNCH_NS
from allocsight.analysis.waits import Waits

FIRST_USE_FACTOR = 10
"""A first use is loading something when it costs this many times what the call usually does."""
FULL_QUEUE = 256
"""With this much work outstanding, a slow launch is waiting for room in the driver's queue."""


@dataclass(frozen=True)
class Split:
    """Four arrays that add up to each call's duration."""

    startup: Ints
    wait: Ints
    transfer: Ints
    own: Ints
    quick: Ints
    """By call name, the own cost when nothing holds the call up: the lowest decile."""


def split_calls(calls: Calls, gpu_work: GpuWork, waits: Waits, loaded_once: Ints) -> Split:
    """`loaded_once` are the module loads that no loop repeats."""
    startup, wait, transfer = (np.zeros(len(calls), calls.duration.dtype) for _ in range(3))
    rows = waits.call
    wait[rows] = np.clip(gpu_work.end_of(waits.awaited) - calls.start[rows], 0, calls.duration[rows])

    rows = waits.call[waits.on == Blocks.OWN_COPY]
    work = gpu_work.of_call[rows]
    began = np.maximum(gpu_work.start[work], calls.start[rows] + wait[rows])
    transfer[rows] = np.maximum(np.minimum(gpu_work.end[work], calls.end[rows]) - began, 0)

    own = calls.duration - wait - transfer
    rows = _held_by_full_queue(calls, gpu_work, own)
    wait[rows] += own[rows] - LAUNCH_NS
    own[rows] = LAUNCH_NS
    quick, usual = _costs_by_name(calls, own)

    rows = _first_uses(calls, own, usual)
    startup[rows] = own[rows] - usual[calls.name[rows]]
    for rows in (_context_makers(calls, gpu_work, own, usual), loaded_once):
        startup[rows] = own[rows]
    return Split(to_int32(startup), to_int32(wait), to_int32(transfer), to_int32(own - startup), quick)


def _costs_by_name(calls: Calls, own: Ints) -> tuple[Ints, Ints]:
    quick, usual = np.zeros((2, len(calls.names)), np.int64)
    for rows in groups(calls.name):
        name = calls.name[rows[0]]
        quick[name], usual[name] = np.quantile(own[sample(rows)], [0.1, 0.5], method="lower")
    return quick, usual


def _held_by_full_queue(calls: Calls, gpu_work: GpuWork, own: Ints) -> Ints:
    work = np.flatnonzero(own[gpu_work.call] > 2 * LAUNCH_NS)
    streams, rows = gpu_work.stream[work], gpu_work.call[work]
    enqueued = gpu_work.by_stream.rank(streams, rows)
    finished = GroupedSearch(gpu_work.stream, gpu_work.end).rank(streams, calls.start[rows])
    return rows[enqueued - finished >= FULL_QUEUE]


def _first_uses(calls: Calls, own: Ints, usual: Ints) -> Ints:
    slow = np.flatnonzero(own > FIRST_USE_NS)
    slow = slow[own[slow] > FIRST_USE_FACTOR * usual[calls.name[slow]]]
    # A large allocation or copy is slow for its size, not for being the first.
    allocating = (calls.role[slow] == Role.ALLOCATE) & (calls.resource[slow] != Resource.POOL_MEMORY)
    sized = allocating | calls.has_role(slow, Role.FREE, Role.COPY, Role.SYNC)
    first_of_name = is_first(calls.process * np.int32(len(calls.names)) + calls.name)
    return slow[(first_of_name[slow] & ~sized) | np.isin(slow, calls.first_launches)]


def _context_makers(calls: Calls, gpu_work: GpuWork, own: Ints, usual: Ints) -> Ints:
    """Whichever call first needs a context pays for it, before the first work on each device."""
    long = np.flatnonzero((own >= CONTEXT_NS) & ~calls.nested)
    first_work = gpu_work.call[is_first(gpu_work.device)]
    if not len(first_work):
        acting = np.flatnonzero(calls.having(Role.LAUNCH, Role.COPY))
        first_work = acting[is_first(calls.process[acting])]
    early = CallSubset(calls, first_work).after_in_process(long) != NONE
    early |= among(long, first_work) | ~among(calls.process[long], calls.process[first_work])
    # A library with a runtime of its own starts it late: it calls cuInit again, and its next call pays.
    inits = calls.subset(calls.by_name(cuda_api.makes_context))
    restarts = np.isin(long, np.append(calls.non_queries.after(inits.rows), calls.caller[inits.rows]))
    restarts |= take(calls.start, inits.after_in_process(long), -NEVER) < calls.end[long]
    # After an earlier action the context exists, so only a new device or a library's loading is left.
    first_action = calls.non_queries.before(long) == NONE
    cost, usual_cost = own[long], usual[calls.name[long]]
    stands_out = (cost > FIRST_USE_FACTOR * usual_cost) | (calls.role[long] == Role.OTHER)
    stands_out &= calls.resource[long] != Resource.PINNED_MEMORY  # pinning is slow for its size
    paying = (early & (first_action | stands_out)) | (restarts & (stands_out | (cost == usual_cost)))
    return distinct(long[paying], inits.rows[~calls.nested[inits.rows]])
