from collections.abc import Iterator

import numpy as np

from allocsight.analysis.analyzed import AnalyzedTrace
from allocsight.analysis.arrays import NONE, Ints, Mask, column, distinct, take, without
from allocsight.analysis.calls import CallSubset
from allocsight.analysis.cuda_api import Resource, Role
from allocsight.analysis.edits import edit
from allocsight.analysis.loops import MIN_IRREGULAR
from allocsight.analysis.steps import MIN_STEPS
from allocsight.analysis.timings import CHEAP_CALL_NS, REMAPPING_NS
from allocsight.rules.base import MEDIUM_SHARE, Match, Rule
from allocsight.rules.patterns import describe_calls


def find(analyzed: AnalyzedTrace, unflagged: Mask) -> Iterator[Match]:
    calls = analyzed.calls
    pooled = (calls.resource == Resource.POOL_MEMORY) & ~calls.nested & unflagged
    if not pooled.any():
        return
    pools = analyzed.trace.pools
    by_size = pools["trim"].any()
    regrowths, trims = _by_pool_size(analyzed, pooled) if by_size else _by_cost(analyzed, pooled)
    trim = CallSubset(calls, trims[unflagged[trims]]).after_in_process(regrowths)
    regrowths, trim = regrowths[trim != NONE], trim[trim != NONE]
    for loop in analyzed.loops.of_pairs(regrowths, trim):
        rows = distinct(regrowths[loop.pairs], trim[loop.pairs])
        reserved = column(pools, "reserved")[np.isin(column(pools, "call"), rows)]
        held = int(reserved.max()) if by_size else None
        # A trim at the end of each of a few phases is what the default threshold is for.
        min_share = MEDIUM_SHARE if len(loop.iterations) < 2 * MIN_STEPS else 0
        edits = edit(rows, own_ns=CHEAP_CALL_NS)
        yield Match(rows, loop.iterations, edits, held_bytes=held, min_share=min_share)


def _by_pool_size(analyzed: AnalyzedTrace, pooled: Mask) -> tuple[Ints, Ints]:
    """Every synchronisation leaves a trim row; only the pool's size tells whether memory went back."""
    pools = analyzed.trace.pools[analyzed.trace.pools["call"] != NONE]
    change = pools.groupby(["pid", "pool"])["reserved"].diff().fillna(pools["reserved"]).to_numpy()
    rows = analyzed.calls.caller[column(pools, "call")]
    grew = (change > 0) & pooled[rows] & (analyzed.calls.role[rows] == Role.ALLOCATE)
    return distinct(rows[grew]), distinct(rows[(change < 0) & column(pools, "trim")])


def _by_cost(analyzed: AnalyzedTrace, pooled: Mask) -> tuple[Ints, Ints]:
    calls, slow = analyzed.calls, analyzed.split.own > REMAPPING_NS
    allocating, frees = pooled & (calls.role == Role.ALLOCATE), pooled & (calls.role == Role.FREE)
    trims = without(calls.subset(calls.role == Role.SYNC).after(np.flatnonzero(frees)), NONE)
    # Either call can be slow by chance, or for its cold caches. After a real trim both are, as a rule.
    both_slow = np.count_nonzero(slow[trims] & take(slow, calls.subset(allocating).after(trims), False))
    if 2 * both_slow <= len(trims) and both_slow < MIN_IRREGULAR:
        return trims[:0], trims[:0]
    return np.flatnonzero(allocating & (calls.duration > REMAPPING_NS)), trims[slow[trims]]


def describe(analyzed: AnalyzedTrace, rows: Ints) -> str:
    return f"{describe_calls(analyzed, rows, Role.ALLOCATE)} on a pool that each wait empties"


RULE = Rule(
    name="pool-trimmed",
    title="A stream-ordered pool gives its memory back at each synchronisation",
    pattern="cudaMallocAsync has to grow its pool in every iteration, because the synchronisation before it "
    "shrank the pool.",
    why="The default release threshold is 0. The wait then pays for unmapping, and the next allocation "
    "for mapping again.",
    fix="Raise the pool's release threshold: set cudaMemPoolAttrReleaseThreshold to the working set or to "
    "UINT64_MAX, and trim only when other code needs the memory.",
    price="The pool keeps its memory, which other allocators then lack.",
    caution="The threshold applies to every user of that pool.",
    before="for (…) { cudaMallocAsync(&p, n, s); …; cudaFreeAsync(p, s); cudaStreamSynchronize(s); }",
    after="uint64_t keep = UINT64_MAX;\ncudaDeviceGetDefaultMemPool(&pool, device);\n"
    "cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep);",
    reasons={
        Role.ALLOCATE: "regrows the pool",
        Role.SYNC: "empties the pool",
        Role.OTHER: "empties the pool",
    },
    needs=(),
    cacheable=True,
    compare_by="presence",
    find=find,
    describe=describe,
)
