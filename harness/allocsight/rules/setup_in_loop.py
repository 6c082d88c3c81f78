from collections.abc import Iterator

import numpy as np

from allocsight.analysis.analyzed import AnalyzedTrace
from allocsight.analysis.arrays import NONE, Ints, Mask, distinct
from allocsight.analysis.cuda_api import MEMORY, Resource, Role
from allocsight.analysis.edits import edit
from allocsight.rules.base import NOTICEABLE, Match, Rule
from allocsight.rules.patterns import describe_pairs, freed_lifetimes, in_same_launch_interval

OBJECTS = [each for each in Resource if each not in (Resource.NONE, *MEMORY)]


def find(analyzed: AnalyzedTrace, unflagged: Mask) -> Iterator[Match]:
    every, null_frees = analyzed.lifetimes_of(*OBJECTS), np.flatnonzero(analyzed.null_frees)
    every = every[unflagged[every.opened]]
    for loop, iterations in analyzed.loops.of_lifetimes(freed_lifetimes(analyzed, unflagged, *OBJECTS)):
        loop = analyzed.loops.with_last_made(loop, every)
        made = loop.opened
        companions = np.append(in_same_launch_interval(analyzed, null_frees, made), _captures(analyzed, made))
        rows = distinct(loop.calls, companions[unflagged[companions]])
        edits = edit(rows, removed=True, host_time_before_ns=_time_within(analyzed, rows))
        yield Match(rows, iterations, edits)


def _captures(analyzed: AnalyzedTrace, made: Ints) -> Ints:
    """A graph that is made once is also captured once."""
    calls = analyzed.calls
    graphs = made[calls.resource[made] == Resource.GRAPH]
    if not len(graphs):
        return graphs
    between = np.arange(graphs[0] + 1, graphs[-1])
    return between[calls.capturing[between] & np.isin(calls.thread[between], calls.thread[graphs])]


def _time_within(analyzed: AnalyzedTrace, rows: Ints) -> Ints:
    """Host time between two steps of making one thing, or of destroying it, is the library's own."""
    calls = analyzed.calls
    previous = calls.non_queries.before(rows)

    def is_making(some: Ints) -> Mask:
        return calls.has_role(some, Role.CREATE, Role.ALLOCATE) | analyzed.null_frees[some]

    after_destroying = calls.has_role(previous, Role.DESTROY, Role.FREE) & ~is_making(previous)
    within = np.where(is_making(rows), is_making(previous), after_destroying)
    return np.where(within & (previous != NONE), np.maximum(calls.start[rows] - calls.end[previous], 0), 0)


RULE = Rule(
    name="setup-in-loop",
    title="Modules, plans, handles or streams are made around each use",
    pattern="A module, stream, event, graph or texture is created and destroyed in every iteration. "
    "A library's plan or handle shows as several of these.",
    why="Making such an object costs far more than using it, and destroying it can wait for the device.",
    fix="Make each object once, and keep it for as long as the loop runs.",
    price="What the objects hold stays allocated.",
    caution="Much of a plan's cost is host work that makes no CUDA call, so the real saving can be larger.",
    before="for (…) { cufftPlan1d(&plan, …); cufftExecC2C(plan, …); cufftDestroy(plan); }",
    after="cufftPlan1d(&plan, …);\nfor (…) cufftExecC2C(plan, …);\ncufftDestroy(plan);",
    reasons={
        Role.CREATE: "made in every iteration",
        Role.DESTROY: "destroyed in every iteration",
        Role.FREE: "part of making a handle",
        Role.LAUNCH: "captured in every iteration",
    },
    needs=(),
    compare_by="calls",
    find=find,
    describe=describe_pairs,
    min_share=NOTICEABLE,
)
