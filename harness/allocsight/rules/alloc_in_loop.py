from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from allocsight.analysis.analyzed import AnalyzedTrace
from allocsight.analysis.arrays import Ints, Mask, among, distinct, take
from allocsight.analysis.cuda_api import OUT_OF_MEMORY, Resource, Role
from allocsight.analysis.edits import edit
from allocsight.analysis.lifetimes import Lifetimes
from allocsight.analysis.steps import MIN_REPEATS
from allocsight.rules.base import MEDIUM_SHARE, Match, Rule
from allocsight.rules.patterns import (
    describe_pairs,
    freed_lifetimes,
    hint_at_pairs,
    in_same_launch_interval,
    main_name,
)

_CONDITION = "the data can be made to fit without emptying the cache"
_REUSE = "Allocate once, at the largest size, and reuse the allocation."


def find(analyzed: AnalyzedTrace, unflagged: Mask) -> Iterator[Match]:
    calls = analyzed.calls
    memory = freed_lifetimes(analyzed, unflagged, Resource.DEVICE_MEMORY, Resource.MAPPED_MEMORY)
    mapping, syncs = (np.flatnonzero((calls.role == role) & unflagged) for role in (Role.VMM_CALL, Role.SYNC))
    failures = np.flatnonzero(calls.result == OUT_OF_MEMORY)
    objects = np.flatnonzero(calls.role == Role.CREATE)
    for loop, iterations in analyzed.loops.of_lifetimes(memory):
        mapped = in_same_launch_interval(analyzed, mapping, loop.calls)
        rows = distinct(loop.calls, mapped, _waits_for_freeing(analyzed, syncs, loop, iterations))
        variant = _variant(analyzed, loop, iterations, failures, objects)
        # A stream-ordered pool, which the rule's own fix offers, holds only plain device memory.
        fix = "" if main_name(analyzed, loop.opened) in ("cudaMalloc", "cuMemAlloc") else _REUSE
        match = Match(rows, iterations, edit(rows, removed=True), variant, fix, held_bytes=loop.peak_bytes)
        # A flush after running out of memory cannot simply go, and its cause has a finding of its own.
        yield replace(match, condition=_CONDITION, min_share=MEDIUM_SHARE) if variant == "retry" else match


def _waits_for_freeing(analyzed: AnalyzedTrace, syncs: Ints, loop: Lifetimes, iterations: Ints) -> Ints:
    """Unmapping needs a wait first, and a destructor waits amid its frees. Others are the program's own."""
    calls = analyzed.calls
    syncs = in_same_launch_interval(analyzed, syncs, np.sort(loop.closed))
    if not len(syncs):
        return syncs
    before, after = calls.non_queries.before(syncs), calls.non_queries.after(syncs)
    unmapping = among(after, loop.closed) & (take(calls.resource, after) == Resource.MAPPED_MEMORY)
    follows = np.isin(take(calls.role, before), [Role.FREE, Role.DESTROY])
    precedes = np.isin(take(calls.role, after), [Role.FREE, Role.DESTROY])
    amid = syncs[follows & precedes]
    if len(amid) < len(iterations) / 2:
        return syncs[unmapping]
    return syncs[unmapping | ((follows | precedes) & among(calls.name[syncs], calls.name[amid]))]


def _variant(
    analyzed: AnalyzedTrace, loop: Lifetimes, iterations: Ints, failures: Ints, objects: Ints
) -> str:
    def launch_intervals(rows: Ints) -> int:
        return len(distinct(analyzed.calls.launches.index_in_thread(rows))) if len(rows) else 0

    def in_most_iterations(candidates: Ints, rows: Ints) -> bool:
        return launch_intervals(in_same_launch_interval(analyzed, candidates, rows)) >= len(iterations) / 2

    if in_most_iterations(failures, np.sort(loop.closed)):
        return "retry"
    in_bursts = launch_intervals(loop.opened) >= MIN_REPEATS * launch_intervals(loop.closed)
    if in_bursts or analyzed.stacks.flushes_a_cache(loop.closed).mean() > 0.5:
        return "flush"
    return "handle" if in_most_iterations(objects, loop.opened) else ""


RULE = Rule(
    name="alloc-in-loop",
    title="Device memory is allocated and freed again and again",
    pattern="Runtime, driver or virtual-memory calls allocate and free in every iteration, at any sizes "
    "and in any order. A cache that is emptied and refilled is a case of it; a pool that keeps its memory "
    "is not.",
    why="Each pair maps and unmaps pages, and each free waits for the whole device, "
    "which ends any overlap between the host, the streams and other threads.",
    fix="Allocate once, at the largest size, and reuse the buffer; or use cudaMallocAsync "
    "with the pool's release threshold raised.",
    price="The memory stays allocated.",
    caution="A free also synchronises. If the host or another stream relied on that, add a wait.",
    before="for (…) { cudaMalloc(&p, n); step<<<…>>>(p); cudaFree(p); }",
    after="cudaMalloc(&p, largest);\nfor (…) step<<<…>>>(p);\ncudaFree(p);",
    reasons={
        Role.ALLOCATE: "allocated in every iteration",
        Role.FREE: "freed in every iteration",
        Role.VMM_CALL: "mapped anew in every iteration",
        Role.SYNC: "waits so that it can free",
    },
    needs=(),
    cacheable=True,
    compare_by="calls",
    hint=lambda totals: hint_at_pairs(totals, Resource.DEVICE_MEMORY),
    find=find,
    describe=describe_pairs,
)
