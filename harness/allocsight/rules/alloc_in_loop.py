from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from allocsight.analysis.api import OUT_OF_MEMORY, Resource, Role
from allocsight.analysis.arrays import Ints, Mask, take
from allocsight.analysis.cycles import BRIEF, is_prelude
from allocsight.analysis.edits import edit
from allocsight.analysis.lifetimes import Lifetimes
from allocsight.analysis.study import Study
from allocsight.rules.base import MEDIUM_SHARE, Match, Rule
from allocsight.rules.patterns import beside, churn, describe_pairs, ended


def find(study: Study, unowned: Mask) -> Iterator[Match]:
    memory = ended(study, unowned, Resource.DEVICE_MEMORY, Resource.MAPPED_MEMORY)
    for loop, cycles in churn(study, memory):
        if _grows_and_stops(study, loop, cycles):
            continue
        steps = beside(study, (study.calls.role == Role.MAPPING_STEP) & unowned, loop.calls)
        rows = np.unique(
            np.concatenate([loop.calls, steps, _waits_for_freeing(study, unowned, loop, cycles)])
        )
        match = Match(
            rows, cycles, edit(rows, removed=True), _variant(study, loop, cycles), held_bytes=loop.peak_bytes
        )
        # A flush after running out of memory cannot simply go, and alloc-failed already reports its cause.
        yield replace(match, confident=False, quiet_below=MEDIUM_SHARE) if match.variant == "retry" else match


def _grows_and_stops(study: Study, loop: Lifetimes, cycles: Ints) -> bool:
    """Without addresses, a buffer that moves to a larger one a few times looks like blocks no kernel uses."""
    calls = study.calls
    unused = calls.launches.step(loop.opened) == calls.launches.step(loop.closed)
    return len(cycles) < BRIEF and bool(unused.all()) and is_prelude(calls, cycles)


def _waits_for_freeing(study: Study, unowned: Mask, loop: Lifetimes, cycles: Ints) -> Ints:
    """Unmapping needs a wait first, and a destructor waits amid its frees. Others are the program's own."""
    calls = study.calls
    syncs = beside(study, (calls.role == Role.SYNC) & unowned, loop.closed)
    before, after = calls.actions.before(syncs), calls.actions.after(syncs)
    unmapping = np.isin(after, loop.closed) & (take(calls.resource, after) == Resource.MAPPED_MEMORY)
    follows, precedes = (
        np.isin(take(calls.role, side), [Role.FREE, Role.DESTROY]) for side in (before, after)
    )
    if np.count_nonzero(follows & precedes) < len(cycles) / 2:
        return syncs[unmapping]
    return syncs[
        unmapping | ((follows | precedes) & np.isin(calls.name[syncs], calls.name[syncs[follows & precedes]]))
    ]


def _variant(study: Study, loop: Lifetimes, cycles: Ints) -> str:
    calls, gap = study.calls, study.calls.launches.gap

    def in_most_cycles(candidates: Mask, rows: Ints) -> bool:
        return len(np.unique(gap(beside(study, candidates, rows)))) >= len(cycles) / 2

    if in_most_cycles(calls.result == OUT_OF_MEMORY, loop.closed):
        return "retry"
    if in_most_cycles((calls.role == Role.CREATE) & ~calls.nested, loop.opened):
        return "handle"
    in_bursts = len(np.unique(gap(loop.opened))) >= 3 * len(np.unique(gap(loop.closed)))
    return "flush" if in_bursts else ""


RULE = Rule(
    name="alloc-in-loop",
    title="Device memory is allocated and freed again and again",
    pattern="Runtime, driver or virtual-memory calls allocate and free in cycle after cycle, at any sizes "
    "and in any order. A cache that is emptied and refilled is a case of it; a pool that keeps its memory "
    "is not.",
    why="Each pair maps and unmaps pages, and each free waits for the whole device, "
    "which ends any overlap between the host, the streams and other threads.",
    fix="Allocate once, at the largest size, and reuse the buffer; or use cudaMallocAsync "
    "with the pool's release threshold raised.",
    price="The memory stays allocated.",
    caution="A free also synchronises. If the host or another stream relied on that, add the wait that it "
    "needs.",
    before="for (…) { cudaMalloc(&p, n); step<<<…>>>(p); cudaFree(p); }",
    after="cudaMalloc(&p, largest);\nfor (…) step<<<…>>>(p);\ncudaFree(p);",
    reasons={
        Role.ALLOCATE: "allocated in every cycle",
        Role.FREE: "freed in every cycle",
        Role.MAPPING_STEP: "mapped anew in every cycle",
        Role.SYNC: "waits so that it can free",
    },
    find=find,
    describe=describe_pairs,
)
