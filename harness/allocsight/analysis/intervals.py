"""Sets of time, in which what overlaps counts once."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from allocsight.analysis.arrays import NEVER, Ints, Mask, groups, take
from allocsight.trace.columns import ascending


@dataclass(frozen=True)
class Intervals:
    """Disjoint intervals, in order."""

    start: Ints
    end: Ints

    @classmethod
    def union(cls, start: Ints, end: Ints) -> Self:
        reach = np.maximum(start, end)
        if not ascending(start):
            order = np.argsort(start, kind="stable")
            start, reach = start[order], reach[order]
        np.maximum.accumulate(reach, out=reach)
        opens = np.ones(len(start), bool)
        opens[1:] = start[1:] > reach[:-1]
        return cls(start[opens], reach[np.roll(opens, -1)])

    @classmethod
    def unions_by(cls, keys: Ints, start: Ints, end: Ints) -> dict[int, Self]:
        """One union for each key, such as a process or a device."""
        return {int(keys[own[0]]): cls.union(start[own], end[own]) for own in groups(keys)}

    @property
    def length(self) -> int:
        return int((self.end - self.start).sum())

    def holds(self, times: Ints) -> Mask:
        return times < take(self.end, np.searchsorted(self.start, times, "right") - 1, NEVER)

    def overlap(self, start: Ints, end: Ints) -> Ints:
        """How much of each given interval lies in this set."""
        return self._length_before(end) - self._length_before(start)

    @cached_property
    def _so_far(self) -> Ints:
        return np.cumsum(self.end - self.start)

    def _length_before(self, times: Ints) -> Ints:
        last = np.searchsorted(self.start, times, "right") - 1
        return take(self._so_far, last, 0) - np.maximum(take(self.end, last, NEVER) - times, 0)
