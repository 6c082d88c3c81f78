"""Column arithmetic that the analyses share. `NONE` stands for a row that does not exist."""

from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Ints: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]
Floats: TypeAlias = NDArray[np.floating[Any]]

NONE = -1
NEVER = -(2**61)
"""Earlier than any time, with room to add to it."""


def column(frame: pd.DataFrame, name: str) -> NDArray[Any]:
    """A column's values; for a categorical one, its codes."""
    values = frame[name]
    return (values.cat.codes if isinstance(values.dtype, pd.CategoricalDtype) else values).to_numpy()


def to_int32(values: Ints) -> Ints:
    """In 32 bits if they fit with room to add a few, as most durations do."""
    fits = max(values.max(initial=0), -values.min(initial=0)) < 2**28
    return values.astype(np.int32, copy=False) if fits else values


def take(values: NDArray[Any], rows: Ints, missing: Any = NONE) -> NDArray[Any]:
    """`values[rows]`, with `missing` where a row is NONE."""
    if not len(values):
        return np.full(len(rows), missing)
    taken = values.take(rows)
    taken[rows < 0] = missing
    return taken


def group_ids(*columns: Ints) -> Ints:
    """Numbers the distinct combinations 0, 1, … in the order that they first appear."""
    codes: Ints = np.zeros(len(columns[0]), np.int32)
    for values in columns:
        if (values != values[:1]).any():
            more, kinds = pd.factorize(values)
            codes = pd.factorize(codes * len(kinds) + more)[0] if codes.any() else more
    return codes.astype(np.int32, copy=False)


def run_starts(*columns: NDArray[Any]) -> Mask:
    """True for the first row, and wherever any column differs from the row before."""
    changed = np.zeros(len(columns[0]), bool)
    changed[:1] = True
    for values in columns:
        changed[1:] |= values[1:] != values[:-1]
    return changed


def distinct(*parts: Ints) -> Ints:
    """The values that any part holds, in order. On a million rows, np.unique takes 50 times as long."""
    ordered = np.sort(np.concatenate(parts))
    return ordered[run_starts(ordered)]


def without(values: Ints, unwanted: Ints | int) -> Ints:
    """The distinct values, in order, less the unwanted ones."""
    return distinct(values[~np.isin(values, unwanted)])


def groups(keys: Ints) -> list[Ints]:
    """The positions that hold each distinct key."""
    if not (keys != keys[:1]).any():
        return [np.arange(len(keys))] if len(keys) else []
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(run_starts(keys[order]))[1:])


def commonest(values: Ints) -> int:
    """The most frequent value other than NONE, or NONE."""
    known = values[values != NONE]
    return int(np.bincount(known).argmax()) if len(known) else NONE


def among(values: Ints, members: Ints) -> Mask:
    """Like `np.isin`, and much quicker on the short arrays of a single finding."""
    if not len(members):
        return np.zeros(len(values), bool)
    members = np.sort(members)
    return members.take(members.searchsorted(values), mode="clip") == values


def positions_in(ordered: Ints, values: Ints) -> Ints:
    """Where each value stands in a sorted array. Those that it lacks are left out."""
    places = np.searchsorted(ordered, values)
    return places[take(ordered, np.minimum(places, len(ordered) - 1)) == values]


def count_between(ordered: Ints, start: Ints | int, end: Ints | int) -> Ints:
    """How many entries of a sorted array lie in each half-open interval."""
    return np.searchsorted(ordered, end) - np.searchsorted(ordered, start)


def is_first(values: Ints) -> Mask:
    """True where a value has not occurred before."""
    return ~pd.Series(values).duplicated().to_numpy()


def sample(values: Ints, most: int = 2000) -> Ints:
    """Enough values for a quantile, in order, drawn so that no period in them can bias the draw."""
    if len(values) <= most:
        return values
    return values[np.sort(np.random.default_rng(0).choice(len(values), most, replace=False))]


def running_peak(values: Ints, restarts: Mask) -> Ints:
    """For each position, where the largest value since the last restart stands."""
    stretches = np.split(values, np.flatnonzero(restarts[1:]) + 1)
    peak = np.concatenate([np.maximum.accumulate(stretch) for stretch in stretches])
    return np.maximum.accumulate(np.where(values == peak, np.arange(len(values)), 0))


class GroupedSearch:
    """Points (rows or times) filed by lane (a thread, a stream), to find a lane's nearest point.

    Answers are positions in the arrays that it was built from.
    """

    def __init__(self, lanes: Ints, points: Ints) -> None:
        self._origin = int(points.min()) - 1 if len(points) else 0
        self._stride = int(points.max()) - self._origin + 2 if len(points) else 1
        self._beyond = int(lanes.max(initial=0)) + 1
        self._dtype = np.int32 if (self._beyond + 1) * self._stride < 2**31 else np.int64
        keys = self._key(lanes, points)
        self.order: Ints = np.argsort(keys, kind="stable").astype(np.int32)
        self._keys = keys.take(self.order)
        lane_keys = np.arange(self._beyond + 1, dtype=self._dtype) * self._stride
        self.first: Ints = np.searchsorted(self._keys, lane_keys)

    def _key(self, lanes: Ints, points: Ints) -> Ints:
        key: Ints = np.subtract(points, self._origin, dtype=np.int64)
        key.clip(0, self._stride - 1, out=key)
        if lanes.any():
            key += np.minimum(lanes, self._beyond, dtype=np.int64) * self._stride
        return key.astype(self._dtype, copy=False)

    def rank(self, lanes: Ints, points: Ints) -> Ints:
        """How many filed points sort before each; within a lane, differences of ranks count points."""
        return np.searchsorted(self._keys, self._key(lanes, points))

    def place_before(self, lanes: Ints, points: Ints) -> Ints:
        """Like `before`, as a position in `order`."""
        places = self.rank(lanes, points) - 1
        places[places < self.first.take(lanes, mode="clip")] = NONE
        return places

    def before(self, lanes: Ints, points: Ints) -> Ints:
        """The lane's last point strictly before each."""
        return take(self.order, self.place_before(lanes, points))

    def after(self, lanes: Ints, points: Ints) -> Ints:
        """The lane's first point strictly after each."""
        places = self.rank(lanes, points + 1)
        places[places >= self.first.take(lanes + 1, mode="clip")] = NONE
        return take(self.order, places)


class GroupedRunningMax:
    """Answers: of a lane's points before this one, which has the largest value?"""

    def __init__(self, lanes: Ints, points: Ints, values: Ints) -> None:
        self._lanes = GroupedSearch(lanes, points)
        order = self._lanes.order
        self._peak = order[running_peak(values[order], run_starts(lanes[order]))]

    def before(self, lanes: Ints, points: Ints) -> Ints:
        return take(self._peak, self._lanes.place_before(lanes, points))
