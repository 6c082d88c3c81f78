from collections.abc import Iterator

import numpy as np

from allocsight.analysis.analyzed import AnalyzedTrace
from allocsight.analysis.arrays import NONE, Ints, Mask, column, distinct, take, without
from allocsight.analysis.cuda_api import INLINE_COPY_BYTES, Resource, Role
from allocsight.analysis.edits import edit
from allocsight.analysis.lifetimes import Lifetimes
from allocsight.analysis.timings import SMALL_UPLOAD_NS
from allocsight.analysis.totals import Totals
from allocsight.rules.base import Match, Rule
from allocsight.rules.patterns import (
    describe_pairs,
    freed_lifetimes,
    hint_at_pairs,
    is_small,
    pair_from_last,
    waits_after,
)

ROUNDED_BYTES = 512
"""Allocators round a small request up to this, and a larger one to less than twice its size."""
NEARLY_ALL = 0.9
"""Every launch has a temporary and every temporary an upload, but set-up allocates a few buffers too."""


def find(analyzed: AnalyzedTrace, unflagged: Mask) -> Iterator[Match]:
    calls, interval = analyzed.calls, analyzed.calls.launches.index_in_thread
    memory = freed_lifetimes(analyzed, unflagged, Resource.DEVICE_MEMORY, Resource.POOL_MEMORY)
    same_thread = calls.thread[memory.opened] == calls.thread[memory.closed]
    for_one_launch = memory[same_thread & (interval(memory.closed) - interval(memory.opened) == 1)]
    memory = for_one_launch[for_one_launch.bytes <= INLINE_COPY_BYTES]  # or of unknown size
    if not len(memory) or not (calls.role == Role.LAUNCH).any():
        return
    upload = _upload_into(analyzed, memory, _small_uploads(analyzed, unflagged))
    # Where a launch also has buffers of another use, all of them are one ordinary loop of allocations.
    others = without(for_one_launch.opened, memory.opened[upload != NONE])
    alone = (upload != NONE) & ~np.isin(interval(memory.opened), interval(others))
    memory, upload = memory[alone], upload[alone]
    for loop in analyzed.loops.of_pairs(memory.opened, memory.closed):
        uploads = upload[loop.pairs]
        rows = distinct(uploads, waits_after(analyzed, unflagged, uploads), memory[loop.pairs].calls)
        yield Match(rows, loop.iterations, edit(rows, removed=True))


def _small_uploads(analyzed: AnalyzedTrace, unflagged: Mask) -> Ints:
    if (column(analyzed.trace.ops, "bytes") != NONE).any():
        copies = analyzed.copies.made_by(unflagged)
        return copies.call[copies.upload & is_small(copies.bytes)]
    calls = analyzed.calls
    may_upload = calls.by_name(lambda name: "DtoH" not in name and "DtoD" not in name and "From" not in name)
    quick = (calls.role == Role.COPY) & (calls.duration < SMALL_UPLOAD_NS)
    return np.flatnonzero(quick & may_upload & unflagged)


def _upload_into(analyzed: AnalyzedTrace, memory: Lifetimes, uploads: Ints) -> Ints:
    """A trace has no copy addresses: counting back from the launch, each temporary takes one upload."""
    interval = analyzed.calls.launches.index_in_thread
    upload = take(uploads, pair_from_last([interval(memory.opened)], [interval(uploads)]))
    sent = take(analyzed.gpu_work.of_op("bytes"), take(analyzed.gpu_work.of_call, upload))
    fits = (sent <= memory.bytes) & (memory.bytes <= np.maximum(2 * sent, ROUNDED_BYTES))
    return np.where((upload > memory.opened) & (fits | (sent == NONE) | (memory.bytes == NONE)), upload, NONE)


def hint(totals: Totals) -> Iterator[str]:
    made = totals.count(Role.ALLOCATE, Resource.DEVICE_MEMORY)
    if totals.count(Role.COPY) >= NEARLY_ALL * made >= NEARLY_ALL * totals.launches > 0:
        yield from hint_at_pairs(totals, Resource.DEVICE_MEMORY)


RULE = Rule(
    name="launch-temporaries",
    title="Each launch has its own temporaries",
    pattern="A small buffer is allocated, uploaded into, used by one launch and freed, launch after launch. "
    "Compilers do this to pass array descriptors.",
    why="The added calls cost more than the launch, and each free waits for the kernel, "
    "so the host can never run ahead of the GPU.",
    fix="Pass the values as kernel arguments, or upload them once into a buffer that you keep.",
    price="The kernel's signature changes.",
    caution="If the values differ between launches and do not fit the arguments, the upload has to stay, "
    "and the saving is smaller.",
    before="attributes(global) subroutine add(a, b)\n  real(8) :: a(:,:), b(:,:)",
    after="attributes(global) subroutine add(a, b, m, n)\n"
    "  integer, value :: m, n\n  real(8) :: a(m,n), b(m,n)",
    reasons={
        Role.ALLOCATE: "temporary for one launch",
        Role.COPY: "fills the temporary",
        Role.SYNC: "waits for that upload",
        Role.FREE: "frees the temporary",
    },
    needs=(),
    cacheable=True,
    compare_by="calls",
    hint=hint,
    find=find,
    describe=lambda analyzed, rows: (
        f"{describe_pairs(analyzed, rows)}, each uploaded into for a single launch"
    ),
)
