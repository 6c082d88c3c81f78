from collections.abc import Iterator

import numpy as np
import pandas as pd

from allocsight.analysis.analyzed import AnalyzedTrace
from allocsight.analysis.arrays import Mask, distinct, group_ids, without
from allocsight.analysis.capabilities import Evidence
from allocsight.analysis.cuda_api import Role
from allocsight.analysis.edits import combine, edit
from allocsight.analysis.totals import Totals
from allocsight.rules.base import MANY, NOTICEABLE, Match, Rule
from allocsight.rules.patterns import describe_calls, for_launches, is_small, waits_after
from allocsight.units import counted

SEVERAL = 3
"""Two copies are often an input and its size. Merging fewer than three gains too little."""
COPIES_PER_LAUNCH = 5
"""Totals show no sizes, but a kernel seldom has this many inputs and outputs to copy."""
BYTES_PER_NS = 10
"""What the one copy gains in length for the bytes of the others; a modest link."""


def find(analyzed: AnalyzedTrace, unflagged: Mask) -> Iterator[Match]:
    copies = analyzed.copies.made_by(unflagged)
    copies = copies[is_small(copies.bytes)]
    bunch = group_ids(analyzed.calls.launches.index_in_thread(copies.call), copies.upload.astype(int))
    bunches = pd.Series(copies.call).groupby(bunch).agg(["first", "last", "count"])
    bunches["bytes"] = pd.Series(copies.bytes).groupby(bunch).sum()
    bunches = bunches[bunches["count"] >= SEVERAL]
    for loop in analyzed.loops.of_pairs(bunches["first"].to_numpy(), bunches["last"].to_numpy()):
        looping = bunches.iloc[loop.pairs]
        rows, kept = copies.call[np.isin(bunch, looping.index)], looping["last"].to_numpy()
        spared = without(rows, kept)
        waits = waits_after(analyzed, unflagged, spared)
        work = analyzed.gpu_work.of_call[kept]
        longer = analyzed.gpu_work.duration_of(work) + looping["bytes"].to_numpy() // BYTES_PER_NS
        edits = combine(edit(distinct(spared, waits), removed=True), edit(kept, work_ns=longer))
        yield Match(distinct(rows, waits), loop.iterations, edits)


def hint(totals: Totals) -> Iterator[str]:
    if (copies := totals.count(Role.COPY)) >= max(MANY, COPIES_PER_LAUNCH * totals.launches):
        yield f"{copies:,} copies{for_launches(totals)}."
    small = int(is_small(totals.copies["bytes"].to_numpy()).sum())
    if small >= max(MANY, SEVERAL * totals.kernels):
        yield f"{small:,} tiny copies for {counted(totals.kernels, 'kernel')}."


RULE = Rule(
    name="small-copies",
    title="Several tiny copies where one would do",
    pattern="Three or more copies of at most 64 KiB go the same way between two launches, "
    "in every iteration.",
    why="A copy costs some microseconds however small it is.",
    fix="Gather the pieces in one buffer and copy that, or pass small inputs as kernel arguments. From "
    "CUDA 12.8, cudaMemcpyBatchAsync copies scattered pieces in one call.",
    price="For one plain copy, the pieces must lie side by side on the device.",
    caution="Downloads cannot be merged where one decides what the next one reads.",
    before="for (i = 0; i < n; ++i) cudaMemcpy(d + i, h + i, sizeof *h, cudaMemcpyHostToDevice);",
    after="cudaMemcpy(d, h, n * sizeof *h, cudaMemcpyHostToDevice);",
    reasons={Role.COPY: "one of several tiny copies", Role.SYNC: "waits for that copy"},
    needs=(Evidence.GPU_ACTIVITY,),
    compare_by="calls",
    hint=hint,
    find=find,
    describe=lambda analyzed, rows: f"{describe_calls(analyzed, rows, Role.COPY)} of a few bytes or KiB each",
    min_share=NOTICEABLE,
)
