from collections.abc import Iterator

import numpy as np

from allocsight.analysis.analyzed import AnalyzedTrace
from allocsight.analysis.arrays import NONE, GroupedSearch, Ints, Mask, count_between, distinct
from allocsight.analysis.calls import CallSubset
from allocsight.analysis.capabilities import Evidence
from allocsight.analysis.copies import Copies
from allocsight.analysis.cuda_api import Role
from allocsight.analysis.edits import edit
from allocsight.analysis.timings import CLOCK_SKEW_NS
from allocsight.rules.base import NOTICEABLE, Match, Rule
from allocsight.rules.patterns import describe_calls, pair_from_last, waits_after

MIN_BYTES = 1024
"""Below this it is a flag or a counter, which the host resets and reads on purpose."""
_CONDITION = "the host neither reads nor changes the data between launches"
_PIN = "If the copies are needed, pin their buffers, which are pageable."


def find(analyzed: AnalyzedTrace, unflagged: Mask) -> Iterator[Match]:
    copies = analyzed.copies.made_by(unflagged)
    copies = copies[copies.bytes >= MIN_BYTES]
    up, down = _round_trips(analyzed, copies)
    for loop in analyzed.loops.of_pairs(up.call, down.call):
        ups, downs = up[loop.pairs], down[loop.pairs]
        if _overlapped(analyzed, downs, loop.iterations):
            continue
        rows = distinct(ups.call, downs.call)
        rows = distinct(rows, waits_after(analyzed, unflagged, rows))
        # The data still has to go up once and come down once.
        first_launch = analyzed.calls.launches.after(rows[:1])
        last_launch = analyzed.calls.launches.before(rows[-1:])
        spared = rows[(rows > first_launch) & (rows < last_launch)]
        held = int(np.bincount(np.searchsorted(loop.iterations, ups.call, "right"), ups.bytes).max())
        edits, advice = edit(spared, removed=True), _PIN if ups.pageable.any() else ""
        yield Match(rows, loop.iterations, edits, extra_advice=advice, condition=_CONDITION, held_bytes=held)


def _round_trips(analyzed: AnalyzedTrace, copies: Copies) -> tuple[Copies, Copies]:
    """Pairs uploads with downloads of their size among the next ones after a launch, one to one."""
    calls, up, down = analyzed.calls, copies[copies.upload], copies[~copies.upload]
    launch, interval = calls.launches.after(up.call), calls.launches.index_in_thread
    returned = np.where(launch == NONE, NONE, CallSubset(calls, down.call).after(launch))
    returned_in = np.where(returned == NONE, NONE, interval(returned))
    partner = pair_from_last([returned_in, up.bytes], [interval(down.call), down.bytes])
    return up[partner != NONE], down[partner[partner != NONE]]


def _overlapped(analyzed: AnalyzedTrace, downs: Copies, iterations: Ints) -> bool:
    """An iteration that does not wait for the last one's download carries other data: that is a pipeline."""
    calls, gpu_work = analyzed.calls, analyzed.gpu_work
    earlier = GroupedSearch(calls.thread[downs.call], downs.call).before(calls.thread[iterations], iterations)
    iterations, last = iterations[earlier != NONE], downs[earlier[earlier != NONE]]
    pending = gpu_work.end[last.work] > calls.start[iterations] + CLOCK_SKEW_NS
    unwaited = count_between(analyzed.waits.call, last.call, iterations) == 0
    elsewhere = gpu_work.stream[gpu_work.of_call[iterations]] != gpu_work.stream[last.work]
    return 2 * int((pending | unwaited | elsewhere).sum()) >= len(iterations)


RULE = Rule(
    name="repeated-transfer",
    title="The same data goes up and comes down around every launch",
    pattern="Each iteration uploads some amount, launches, downloads the same amount and waits for it. "
    "A pipeline that overlaps its iterations is not this.",
    why="The link is some fifty times slower than device memory, and the GPU idles during both copies.",
    fix="If the host neither reads nor changes the data between launches, "
    "upload it once and download it once.",
    price="The data stays in device memory.",
    caution="A trace shows sizes, not contents. If each iteration carries new data the copies are needed: "
    "overlap them with the kernels instead, on pinned memory and two streams.",
    before="for (…) { upload(d, h); step<<<…>>>(d); download(h, d); }",
    after="upload(d, h);\nfor (…) step<<<…>>>(d);\ndownload(h, d);",
    reasons={Role.COPY: "part of a round trip", Role.SYNC: "waits for that copy"},
    needs=(Evidence.GPU_ACTIVITY,),
    compare_by="calls",
    find=find,
    describe=lambda analyzed, rows: (
        f"{describe_calls(analyzed, rows, Role.COPY)} that take the same amount up and down"
    ),
    min_share=NOTICEABLE,
)
