from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np

from allocsight.analysis.analyzed import AnalyzedTrace
from allocsight.analysis.arrays import NEVER, NONE, Ints, Mask, distinct, is_first, run_starts, take, without
from allocsight.analysis.cuda_api import MEMORY, Resource, Role
from allocsight.analysis.edits import edit
from allocsight.analysis.lifetimes import Lifetimes
from allocsight.analysis.steps import MIN_STEPS, Launches, Steps
from allocsight.analysis.totals import Totals
from allocsight.rules.base import MANY, Match, Rule
from allocsight.rules.patterns import describe_calls, for_launches, in_same_launch_interval
from allocsight.units import size

EVEN = 0.2
"""A leak's count stays this close to a straight line, as a share of its total. A filling cache's bends."""
LIFE_MARGIN = 1.5
"""A block is overdue once it is this much older than nearly all that were freed."""
_CONDITION = "these allocations are large, and are not meant to be kept"

_Leak = tuple[Lifetimes, Ints]
"""The blocks, and the call that begins each iteration."""


def find(analyzed: AnalyzedTrace, unflagged: Mask) -> Iterator[Match]:
    calls, everything = analyzed.calls, analyzed.lifetimes_of(*MEMORY)
    mapping = np.flatnonzero((calls.role == Role.VMM_CALL) & unflagged)
    for process, launches in analyzed.launches.items():
        memory, steps = everything[calls.process[everything.opened] == process], analyzed.steps.get(process)
        opened, end = launches.position(memory.opened), len(launches)
        closed = np.where(memory.closed == NONE, end, launches.position(memory.closed))
        # The last blocks of a ring, a flushed cache or a garbage collector were only waiting their turn.
        since = steps.start[steps.warm_up] if steps else NEVER
        lives = (closed - opened)[(closed < end) & (calls.start[memory.opened] >= since)]
        due = end - int(LIFE_MARGIN * np.quantile(lives, 0.9) if len(lives) >= MIN_STEPS else 0)
        kept = memory[(closed == end) & (opened < end) & unflagged[memory.opened]]
        if due <= 0:
            continue
        if leak := _in_steps(launches, steps, kept, due) or _elsewhere(launches, steps, kept, due):
            yield _match(analyzed, mapping, *leak)


def _match(analyzed: AnalyzedTrace, mapping: Ints, grown: Lifetimes, iterations: Ints) -> Match:
    calls = analyzed.calls
    rows = distinct(grown.opened, in_same_launch_interval(analyzed, mapping, grown.opened))
    edits = edit(rows[rows >= iterations[1]], removed=True)
    condition = None if grown.sized else _CONDITION
    match = Match(rows, iterations, edits, condition=condition, risk=_risk(analyzed, grown))
    # Where most iterations create a stream, a pool for each stream never gets reused.
    streams = analyzed.lifetimes_of(Resource.STREAM).opened
    streams = streams[(calls.process[streams] == calls.process[iterations[0]]) & (streams < iterations[-1])]
    on_new_streams = 2 * len(distinct(np.searchsorted(iterations, streams))) > len(iterations)
    return replace(match, variant="new-streams", triggers=streams) if on_new_streams else match


def _in_steps(launches: Launches, steps: Steps | None, kept: Lifetimes, due: int) -> _Leak | None:
    """Growth that keeps its rate through the steady steps, up to the launch `due`."""
    if steps is None:
        return None
    # A leak begins in the warm-up, whose last step may be needed to show a trend.
    steps = replace(steps, steady=steps.steady | (np.arange(len(steps.start)) == steps.warm_up - 1))
    times = launches.calls.start[kept.opened]
    step = steps.holding(times)
    settled = steps.steady & (steps.start <= launches.calls.start[launches.rows[due - 1]])
    ordinal = take(np.cumsum(settled), step)
    growing = distinct(ordinal[take(settled, step, False)])
    if kept.sized and len(growing) and 2 * len(growing) <= np.ptp(growing):
        # A cache grows now and then, when a larger batch asks for a size that it has not seen.
        growing = without(growing, ordinal[is_first(kept.bytes)][1:])
    if not _is_even(growing, int(settled.sum())):
        return None
    alike = (times >= steps.start[0]) & np.isin(kept.bytes, kept.bytes[step != NONE])
    return kept[alike], kept.opened[alike][run_starts(step[alike])]


def _elsewhere(launches: Launches, steps: Steps | None, kept: Lifetimes, due: int) -> _Leak | None:
    """Growth in a phase after the steps or between them, such as an evaluation; or in a run without steps."""
    times, parts = launches.calls.start[kept.opened], [kept]
    if steps is not None:
        between = (steps.holding(times) == NONE) & (times >= steps.start[steps.warm_up])
        parts = [kept[times >= steps.end[-1]], kept[between]]
    for part in parts:
        places = launches.position(part.opened)
        if _is_even(distinct(places[places < due]), due - 1) and not launches.is_setup(part.opened):
            return part, part.opened[run_starts(places)]
    return None


def _is_even(places: Ints, last: int) -> bool:
    """Whether these come at one rate from the first of them up to the place `last`."""
    if len(places) < MIN_STEPS:
        return False
    extent = max(last - places[0], (places[-1] - places[0]) * len(places) / (len(places) - 1))
    return bool(np.abs((places - places[0]) / extent - np.arange(len(places)) / len(places)).max() <= EVEN)


def _risk(analyzed: AnalyzedTrace, grown: Lifetimes) -> Literal["low", "medium", "high"]:
    """By how many runs of this length the device would hold."""
    gpu = analyzed.trace.gpu
    if not grown.sized or gpu is None or not gpu.memory_bytes:
        return "medium"
    runs = gpu.memory_bytes / max(int(grown.bytes.sum()), 1)
    return "high" if runs < 100 else "medium" if runs < 100_000 else "low"


def describe(analyzed: AnalyzedTrace, rows: Ints) -> str:
    memory = analyzed.lifetimes[np.isin(analyzed.lifetimes.opened, rows)]
    amount = f" ({size(int(memory.bytes.sum()))})" if memory.sized else ""
    return f"{describe_calls(analyzed, rows, Role.ALLOCATE)} whose memory{amount} is kept to the end"


def hint(totals: Totals) -> Iterator[str]:
    for resource in MEMORY:
        made, freed = totals.count(Role.ALLOCATE, resource), totals.count(Role.FREE, resource)
        if made >= max(MANY, totals.launches) and freed < min(MANY, made / 2):
            yield f"{made:,} allocations but {freed:,} frees{for_launches(totals)}, unless a pool is filling."


RULE = Rule(
    name="alloc-growth",
    title="Every iteration holds more memory than the last",
    pattern="Steps allocate and do not free, at a steady rate, up to the last launches. "
    "A cache that grows to its largest batch is not a leak.",
    why="A longer run ends out of memory. The severity is high if a run 100 times as long would fill the "
    "device, and low if one 100,000 times as long would not.",
    fix="Unless each iteration's result is meant to be kept, reuse one buffer or free the last one.",
    price="None, if the memory really is not needed again.",
    caution="A capture that ends during warm-up, or while data is being loaded, looks the same.",
    before="for (…) { cudaMalloc(&p, n); step<<<…>>>(p); }",
    after="cudaMalloc(&p, n);\nfor (…) step<<<…>>>(p);\ncudaFree(p);",
    reasons={Role.ALLOCATE: "kept to the end", Role.VMM_CALL: "kept to the end"},
    needs=(),
    compare_by="presence",
    is_memory_risk=True,
    hint=hint,
    find=find,
    describe=describe,
)
