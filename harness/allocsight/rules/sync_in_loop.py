from collections.abc import Iterator

import numpy as np

from allocsight.analysis.analyzed import AnalyzedTrace
from allocsight.analysis.arrays import NONE, Ints, Mask, among, distinct, group_ids, take
from allocsight.analysis.capabilities import Evidence
from allocsight.analysis.copies import LARGE_BYTES
from allocsight.analysis.cuda_api import Role
from allocsight.analysis.edits import combine, edit
from allocsight.analysis.intervals import Intervals
from allocsight.analysis.steps import MIN_REPEATS
from allocsight.analysis.timings import CLOCK_SKEW_NS, LAUNCH_NS
from allocsight.analysis.totals import Totals
from allocsight.rules.base import MANY, NOTICEABLE, Match, Rule
from allocsight.rules.patterns import describe_calls, for_launches, is_small

MIN_WAITS = 8
"""A program has fewer phases than this, and waits at the end of each to read a timer or a result."""
SCALAR_BYTES = 16
"""A complex double."""
_CONDITION = "the host does not need the data straight after each wait"


def find(analyzed: AnalyzedTrace, unflagged: Mask) -> Iterator[Match]:
    calls, waits = analyzed.calls, _draining_waits(analyzed, unflagged)
    for loop in analyzed.loops.of_pairs(waits, waits, MIN_WAITS):
        rows = _own_waits(analyzed, waits[loop.pairs], loop.iterations)
        # A framework makes a small copy block by waiting straight after it.
        before = calls.non_queries.before(rows)
        after_copy = take(calls.role, before) == Role.COPY
        copies = analyzed.copies.of_calls(before[after_copy & unflagged[before]])
        rows = distinct(rows, copies.call[is_small(copies.bytes) & (copies.pageable | ~copies.upload)])
        copying = calls.role[rows] == Role.COPY
        # A single value can stay on the GPU. More is an input or a result, whose copy is still needed.
        copies = analyzed.copies.of_calls(rows)
        scalar = among(rows, copies.call[copies.bytes <= SCALAR_BYTES])
        edits = combine(edit(rows[~copying | scalar], removed=True), edit(rows[copying], unblocked=True))
        variant = "hidden" if 2 * max(after_copy.sum(), copying.sum()) >= (~copying).sum() else "explicit"
        condition = _CONDITION if _guards_a_copy(analyzed, rows) else None
        yield Match(rows, loop.iterations, edits, variant, condition=condition)


def _own_waits(analyzed: AnalyzedTrace, rows: Ints, iterations: Ints) -> Ints:
    """Without a wait of another name that ends a whole series of iterations, as before a timer is read."""
    names = analyzed.calls.name[rows]
    counts = np.bincount(names)[names]
    return rows[counts * MIN_REPEATS >= min(len(iterations), counts.max())]


def _draining_waits(analyzed: AnalyzedTrace, unflagged: Mask) -> Ints:
    """Synchronisations and small blocking copies that, as a rule, leave the device with nothing to do."""
    calls, gpu_work = analyzed.calls, analyzed.gpu_work
    copies = analyzed.copies.made_by(unflagged)
    waiting = (calls.role == Role.SYNC) & unflagged
    waiting[copies.call[(copies.bytes != NONE) & (copies.bytes < LARGE_BYTES)]] = True
    rows = analyzed.waits.call[waiting[analyzed.waits.call]]
    # Other threads may have enqueued work meanwhile.
    pending = gpu_work.last_on_device(rows, enqueued_before=np.searchsorted(calls.start, calls.end[rows]))
    drains = gpu_work.end_of(pending) <= calls.end[rows] + CLOCK_SKEW_NS
    # An upload returns before its own copy has run.
    drains |= pending == gpu_work.of_call[rows]
    drains &= ~_next_launch_held_up(analyzed, unflagged, rows)
    place = group_ids(calls.thread[rows], calls.name[rows], calls.next_kernel(rows))
    return rows[(2 * np.bincount(place, drains) > np.bincount(place))[place]]


def _next_launch_held_up(analyzed: AnalyzedTrace, unflagged: Mask, rows: Ints) -> Mask:
    """Where another thread's flagged call held the driver's lock, that call is why the GPU idles."""
    calls, launches = analyzed.calls, analyzed.calls.launches.after(rows)
    flagged = Intervals.union(calls.start[~unflagged], calls.end[~unflagged])
    held = flagged.overlap(calls.start[launches], calls.end[launches])
    return (launches != NONE) & unflagged[launches] & (held > 2 * LAUNCH_NS)


def _guards_a_copy(analyzed: AnalyzedTrace, rows: Ints) -> bool:
    """The host may be about to read a download, or to refill the pinned buffer of an upload.

    Managed memory it can touch at any time, with no call to show for it.
    """
    calls = analyzed.calls
    if calls.process[rows[0]] in analyzed.capabilities.managed_processes:
        return True
    copies = analyzed.copies.between(rows[0], rows[-1])
    risky = copies.call[~copies.upload | ~copies.pageable]
    risky = risky[among(calls.thread[risky], calls.thread[rows])]
    return len(distinct(np.searchsorted(rows, risky))) >= MIN_WAITS - 1


def describe(analyzed: AnalyzedTrace, rows: Ints) -> str:
    """A copy and the synchronisation after it are one wait."""
    calls = analyzed.calls
    waits = rows[~among(calls.non_queries.after(rows), rows) | (calls.role[rows] == Role.SYNC)]
    return f"{describe_calls(analyzed, waits)} that leave the GPU idle"


def hint(totals: Totals) -> Iterator[str]:
    if (waits := totals.count(Role.SYNC)) >= max(MANY, totals.launches / 2):
        yield f"{waits:,} synchronisations{for_launches(totals)}, unless the GPU stays busy."


RULE = Rule(
    name="sync-in-loop",
    title="A repeated wait leaves the GPU idle",
    pattern="In every iteration the host waits until the device is empty, and only then prepares the next "
    "step. A wait that leaves the GPU busy is not this.",
    why="Host and GPU take turns where they could work at the same time.",
    fix="If the host neither reads a result nor refills an upload's buffer after the wait, remove it: "
    "a stream keeps its own order. If it does, wait on an event one step later, with two buffers.",
    price="Errors and results show later.",
    caution="Removing a wait makes a race if the host then reads a download, refills a pinned buffer or "
    "touches managed or mapped memory. Where a trace shows one of the first three, confidence is low.",
    before="for (…) { prepare(); step<<<…>>>(); cudaDeviceSynchronize(); }",
    after="for (…) { prepare(); step<<<…>>>(); }\ncudaDeviceSynchronize();",
    reasons={Role.SYNC: "leaves the GPU idle", Role.COPY: "blocks; the GPU then idles"},
    needs=(Evidence.GPU_ACTIVITY,),
    compare_by="calls",
    hint=hint,
    find=find,
    describe=describe,
    min_share=NOTICEABLE,
)
