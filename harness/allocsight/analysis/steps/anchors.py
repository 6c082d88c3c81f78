"""Finds a launch that happens once in every step.

Steps vary in their launches, so no fixed period fits them. But some kernel, or some kernel in a given
context, comes back at about the same distance time after time. Each such series is a candidate.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd

from allocsight.analysis.arrays import Ints, Mask, distinct, group_ids, run_starts, take
from allocsight.analysis.cuda_api import Role
from allocsight.analysis.intervals import Intervals
from allocsight.analysis.steps.launches import MIN_REPEATS, MIN_STEPS, Launches
from allocsight.analysis.timings import MAX_HOST_WORK_NS

SIMILAR = 1.25
"""Distances within this factor are those of one step, which varies. A missed step makes a factor of 2."""
NEARLY_ALL, MOST = 0.9, 2 / 3
"""How much of an outer loop's variety an inner one has if the outer adds only logging, or an evaluation.
A model's layers have less, since a step also has its input, its head and its loss."""


@dataclass(frozen=True)
class Candidate:
    """From the launch at each position in `begin` to its recurrence at `end`."""

    begin: Ints
    end: Ints
    time_ns: int
    steady_ns: int
    """Without the iterations that run new code."""

    def __len__(self) -> int:
        return len(self.begin)

    @property
    def distance(self) -> float:
        return float(np.median(self.end - self.begin))

    def variety(self, marks: Ints) -> int:
        """How many distinct marks every iteration has, going by a few."""
        sample = np.linspace(0, len(self) - 1, MIN_REPEATS).astype(int)
        return len(reduce(np.intersect1d, (marks[self.begin[at] : self.end[at]] for at in sample)))


def find_anchors(launches: Launches, counted: Mask) -> Candidate | None:
    """The series that marks the steps of the loop that takes longest, among the `counted` launches."""
    kernels = _kernels(launches)
    contexts = _contexts(launches, kernels)
    candidates = [each for marks in (kernels, contexts) for each in _series(launches, marks, counted)]
    candidates.sort(key=lambda each: (each.steady_ns, each.time_ns), reverse=True)
    last_loop = max((each.begin[-MIN_STEPS] for each in candidates if len(each) >= MIN_STEPS), default=0)
    for longest in candidates:
        iterations = launches.rows[distinct(longest.begin, longest.end)]
        if not launches.is_setup(iterations, loop_follows=longest.end[-1] <= last_loop):
            return _step_loop(_one_per_depth(_nested_with(longest, candidates)), kernels, contexts)
    return None


def _step_loop(nested: list[Candidate], kernels: Ints, contexts: Ints) -> Candidate:
    """The innermost of these loops that holds nearly all the variety of the work."""
    step, *outer_loops = nested
    for outer in outer_loops:
        adds_little = step.variety(contexts) >= NEARLY_ALL * outer.variety(contexts)
        seldom = outer.distance / step.distance > len(outer)
        is_epoch = seldom and step.variety(kernels) >= MOST * outer.variety(kernels)
        step = step if adds_little or is_epoch else outer
    return step


def _kernels(launches: Launches) -> Ints:
    """Each launch's kernel. The launch that opens a new team of short-lived threads counts as another."""
    marks, thread = launches.kernel + 1, launches.calls.thread[launches.rows]
    lives = pd.Series(np.arange(len(thread))).groupby(thread, sort=False).agg(["min", "max"])
    lives = lives[lives["max"] - lives["min"] < len(thread) / 2]
    marks[lives["min"][lives["min"] > lives["max"].cummax().shift(fill_value=-1)]] = marks.max() + 1
    return marks


def _contexts(launches: Launches, kernels: Ints) -> Ints:
    """A number for each kernel together with the launch and the call before it on its thread."""
    calls, rows = launches.calls, launches.rows
    # A cache allocates wherever it happens to run short, so allocations are no part of a context.
    fixed_calls = calls.subset(~calls.having(Role.OTHER, Role.ALLOCATE, Role.VMM_CALL, Role.CREATE))
    before = take(calls.kernel, calls.launches.before(rows)), take(calls.name, fixed_calls.before(rows))
    return group_ids(kernels, *before)


def _series(launches: Launches, marks: Ints, counted: Mask) -> Iterator[Candidate]:
    """Each mark's recurrences, by their distance. One between two of other distances is no iteration."""
    order = np.argsort(marks.astype(np.min_scalar_type(marks.max())), kind="stable").astype(np.int32)
    again = np.flatnonzero(marks[order[1:]] == marks[order[:-1]])
    begin, end = order[again], order[again + 1]
    series = _by_distance(marks[begin], end - begin)
    alike = series[1:] == series[:-1]
    kept = np.flatnonzero((np.append(alike, False) | np.append(False, alike))[: len(begin)] & counted[begin])
    kept = kept[np.argsort(series[kept], kind="stable")]
    begin, end, first = begin[kept], end[kept], np.flatnonzero(run_starts(series[kept]))
    elapsed, loads = _progress(launches)
    time = elapsed[end] - elapsed[begin]
    sums = (np.add.reduceat(each, first).tolist() for each in (time, time * (loads[end] == loads[begin])))
    for part, time_ns, steady_ns in zip(map(slice, first, [*first[1:], None]), *sums, strict=False):
        yield Candidate(begin[part], end[part], time_ns, steady_ns)


def _by_distance(marks: Ints, distance: Ints) -> Ints:
    """A number for each mark and each cluster of its distances."""
    codes, pairs = pd.factorize(marks.astype(np.int64) << 32 | distance, sort=True)
    mark, apart = pairs >> 32, pairs & (2**32 - 1)
    return np.cumsum(run_starts(mark) | (apart > SIMILAR * np.roll(apart, 1)), dtype=np.int32)[codes]


def _progress(launches: Launches) -> tuple[Ints, Ints]:
    """At each launch: the time so far, in which a long pause counts for little, and the loads so far."""
    done = launches.done_by(launches.calls.end[launches.rows])
    elapsed = np.clip(np.diff(done, prepend=done[0]), 1, np.diff(launches.gpu_ns) + MAX_HOST_WORK_NS)
    loads = np.bincount(launches.position(launches.loads), minlength=len(launches))
    return np.cumsum(elapsed), np.cumsum(loads)


def _nested_with(longest: Candidate, candidates: list[Candidate]) -> list[Candidate]:
    """Those that are about the same work: the same loop, one inside it or one around it."""
    covered = Intervals.union(longest.begin.astype(np.int64), longest.end.astype(np.int64))
    return [
        loop
        for loop in candidates
        if loop.time_ns * SIMILAR >= longest.steady_ns
        and 2 * loop.steady_ns >= min(loop.time_ns, longest.steady_ns)
        and 2 * covered.overlap(loop.begin, loop.end).sum() > (loop.end - loop.begin).sum()
    ]


def _one_per_depth(loops: list[Candidate]) -> list[Candidate]:
    """Innermost first. Of one loop's anchors, the one that comes first in an iteration."""
    loops = sorted(loops, key=lambda each: each.distance)
    distance = np.array([each.distance for each in loops])
    depths = np.split(np.arange(len(loops)), np.flatnonzero(distance[1:] > SIMILAR * distance[:-1]) + 1)
    return [max((loops[at] for at in depth), key=lambda each: (len(each), -each.end[-1])) for depth in depths]
