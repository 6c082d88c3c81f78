"""Groups things that happen more than once into loops.

A *pair* is an opening and a closing call, such as an allocation and its free; a lone call is both.
Pairs that lead up to the same kernel are one loop, and loops that run together are one cause.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from allocsight.analysis.arrays import (
    NONE,
    Ints,
    Mask,
    among,
    commonest,
    count_between,
    distinct,
    group_ids,
    groups,
    run_starts,
    without,
)
from allocsight.analysis.calls import Calls
from allocsight.analysis.cuda_api import Role
from allocsight.analysis.lifetimes import Lifetimes
from allocsight.analysis.stacks import Stacks
from allocsight.analysis.steps import MIN_REPEATS, MIN_STEPS, Launches, Steps

LONG_LIVED = 16
"""A pair that spans this many times the usual number of launches belongs to an outer loop, or to none."""
MIN_IRREGULAR = 12
"""Pairs with no kernel in common must recur this often to be more than a long set-up."""
PAIRS_PER_LAUNCH = 4
"""With this many for each launch of the program, making and destroying things is itself the loop."""


@dataclass(frozen=True)
class Loop:
    pairs: Ints
    """Positions in the arrays that were searched."""
    iterations: Ints
    """The call that begins each iteration."""


class SteadyLoops:
    """The loops that rules may flag: all but those of autotuning, compiling and loading data."""

    def __init__(
        self, calls: Calls, stacks: Stacks, launches: Mapping[int, Launches], steps: Mapping[int, Steps]
    ) -> None:
        self._calls, self._stacks, self._launches, self._steps = calls, stacks, launches, steps
        self.set_aside: set[int] = set()
        """The first call of each iteration that has been taken for set-up so far."""

    def of_pairs(self, opened: Ints, closed: Ints, min_iterations: int = MIN_REPEATS) -> list[Loop]:
        """`opened` is in order."""
        if len(opened) < min_iterations:
            return []
        # Two owners' allocations are two causes. Copies and waits often lack a stack, and mask each other.
        made = self._calls.has_role(opened, Role.ALLOCATE, Role.CREATE)
        owner = np.where(made, self._stacks.owner(opened), NONE)
        search = _Search(self._calls, opened, closed, min_iterations)
        alike = groups(group_ids(self._calls.process[opened], owner))
        steady = (self._after_setup(loop, opened) for pairs in alike for loop in search.loops_among(pairs))
        return [loop for loop in steady if len(loop.iterations) >= min_iterations]

    def of_lifetimes(self, lifetimes: Lifetimes) -> list[tuple[Lifetimes, Ints]]:
        """Each loop that makes and destroys some of these, with the call that begins each iteration."""
        ended = lifetimes[lifetimes.closed != NONE]
        return [(ended[loop.pairs], loop.iterations) for loop in self.of_pairs(ended.opened, ended.closed)]

    def with_last_made(self, loop: Lifetimes, every: Lifetimes) -> Lifetimes:
        """Adds what the loop made too late to destroy, as a cache that evicts its oldest entry does."""
        calls, opened = self._calls, every.opened
        during = (opened > loop.opened[0]) & (opened < loop.closed.max())
        late = during & ((every.closed == NONE) | (opened > loop.opened[-1]))
        late &= among(calls.name[opened], calls.name[loop.opened])
        late &= calls.process[opened] == calls.process[loop.opened[0]]
        return every[among(opened, loop.opened) | late]

    def _after_setup(self, loop: Loop, opened: Ints) -> Loop:
        """Without those of its iterations outside the steady steps that turn out to be set-up."""
        rows, start = loop.iterations, self._calls.start
        if (steps := self._steps.get(int(self._calls.process[rows[0]]))) is None:
            return loop

        def is_outside(calls: Ints) -> Mask:
            return (steps.holding(start[calls]) == NONE) & (start[calls] < steps.start[steps.steady][-1])

        last_step = steps.holding(start[rows[-1:]])[0]
        if len(rows) < MIN_STEPS and 0 <= last_step < (steps.count - len(rows)) / 2:
            return Loop(loop.pairs[:0], rows[:0])  # as when a buffer moves to a larger one, and then stays
        outside = rows[is_outside(rows)]
        # A loop of the steady steps also runs in the others, and is the same loop there.
        expected = np.ceil((len(rows) - len(outside)) / steps.count) * (len(steps.start) - steps.count + 1)
        if len(outside) < max(2 * expected, 1) or not self._launches[steps.process].is_setup(outside):
            return loop
        self.set_aside.update(outside.tolist())
        return Loop(loop.pairs[~is_outside(opened[loop.pairs])], rows[~is_outside(rows)])


class _Search:
    def __init__(self, calls: Calls, opened: Ints, closed: Ints, min_iterations: int) -> None:
        self.calls, self.opened, self.closed, self.min_iterations = calls, opened, closed, min_iterations
        self.position = calls.launches.index_in_process(opened)
        self.held = calls.launches.index_in_process(closed) - self.position
        """For how many launches each pair is open."""
        self.kernel = calls.next_kernel(opened)

    def loops_among(self, pairs: Ints) -> Iterator[Loop]:
        while len(pairs) >= self.min_iterations:
            outer = self._long_lived(pairs)
            yield from self._loops_of_one_depth(pairs[~outer])
            if outer.all():
                return
            pairs = pairs[outer]

    def _loops_of_one_depth(self, pairs: Ints) -> Iterator[Loop]:
        by_kernel = (pairs[places] for places in groups(self.kernel[pairs]))
        causes = self._merge_interleaved([same for same in by_kernel if self._repeats(same)])
        unassigned = without(pairs, np.concatenate([pairs[:0], *causes]))
        for index, cause in enumerate(causes):
            while len(unassigned) and (belongs := self._inside_loop(cause, unassigned)).any():
                cause, unassigned = distinct(cause, unassigned[belongs]), unassigned[~belongs]
            causes[index] = cause
        count = len(self.iterations(unassigned))
        recurring = count - len(distinct(self.kernel[unassigned])) >= MIN_REPEATS
        if count >= self.min_iterations and (recurring or count >= MIN_IRREGULAR):
            causes.append(unassigned)
        return (Loop(cause, self.iterations(cause)) for cause in causes)

    def _inside_loop(self, loop: Ints, unassigned: Ints) -> Mask:
        """Inside the loop, or an iteration like its own at either end, which leads up to another kernel."""
        opened, iterations = self.opened[unassigned], len(self.iterations(loop))
        first, last = self.position[loop[0]], self.position[loop[-1]]
        beyond = np.maximum(first - self.position[unassigned], self.position[unassigned] - last)
        alike = among(self.calls.name[opened], self.calls.name[self.opened[loop]])
        # Set-up also allocates just before a loop, but does not use and free it as an iteration does.
        used_alike = among(self.held[unassigned], self.held[loop]) & (self.closed[unassigned] > opened)
        alike &= used_alike | (self.position[unassigned] > last)
        inside = (opened > self.opened[loop[0]]) & (opened < self.closed[loop].max())
        return inside | (alike & (beyond > 0) & (beyond <= (last - first) / (iterations - 1) + 0.5))

    def _repeats(self, pairs: Ints) -> bool:
        return len(pairs) >= self.min_iterations and len(self.iterations(pairs)) >= self.min_iterations

    def iterations(self, pairs: Ints) -> Ints:
        """Each opening that follows a closing, with a launch since the last iteration began."""
        opened = self.opened[pairs]
        turns = run_starts(np.searchsorted(np.sort(self.closed[pairs]), opened))
        starts = opened[turns]
        remade = len(starts) >= max(MIN_IRREGULAR, PAIRS_PER_LAUNCH * len(self.calls.launches.rows))
        if remade and self.calls.role[starts[0]] in (Role.ALLOCATE, Role.CREATE):
            return starts
        return starts[run_starts(self.position[pairs][turns])]

    def _long_lived(self, pairs: Ints) -> Mask:
        iterations, held = self.iterations(pairs), self.held[pairs]
        spanned = count_between(iterations, self.opened[pairs] + 1, self.closed[pairs] + 1)
        return (spanned >= max(2, len(iterations) / 2)) | (held > LONG_LIVED * (np.median(held) + 1))

    def _merge_interleaved(self, loops: list[Ints]) -> list[Ints]:
        """Loops that overlap in time on one thread hide each other's waits, so they are fixed together."""
        threads = [commonest(self.calls.thread[self.closed[pairs]]) for pairs in loops]
        merged: list[list[Ints]] = []
        last_thread, reach = NONE, NONE
        for thread, pairs in sorted(zip(threads, loops, strict=True), key=lambda pair: (pair[0], pair[1][0])):
            if thread != last_thread or self.opened[pairs[0]] > reach:
                merged.append([])
                last_thread, reach = thread, NONE
            merged[-1].append(pairs)
            reach = max(reach, int(self.closed[pairs].max()))
        return [np.sort(np.concatenate(parts)) for parts in merged]


def typical_iteration(calls: Calls, iterations: Ints) -> tuple[int, int]:
    """The first call of an iteration of median length, and of the one after it on the same thread."""
    iterations = iterations[calls.thread[iterations] == commonest(calls.thread[iterations])]
    if len(iterations) < 2:
        return int(iterations[0]), NONE
    periods = np.diff(calls.start[iterations])
    middle = np.argsort(periods, kind="stable")[(len(periods) - 1) // 2]
    return int(iterations[middle]), int(iterations[middle + 1])
