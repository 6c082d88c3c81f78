"""The parts of a GPU that streams compete for: its multiprocessors, and a copy engine each way."""

from bisect import bisect_right
from dataclasses import dataclass

import numpy as np

from allocsight.analysis.arrays import NEVER, NONE, Floats, Ints, group_ids, groups, running_peak, take
from allocsight.analysis.gpu_work import GpuWork

_LEAST_FILL, _NO_ROOM = 1e-4, 1e-6
"""Any kernel takes the first share of its engine. A share below the second is only a rounding error."""


@dataclass(frozen=True)
class Demand:
    """What each piece of work asks of its engine."""

    engine: Ints
    """NONE where only one stream uses the engine, so that nothing competes."""
    fill: Floats
    """The most of the engine that it can use."""
    load: Floats
    """The part that it had on average: recorded durations already include any sharing."""


def measure_demand(gpu_work: GpuWork) -> tuple[Demand, Ints]:
    """With it, for each piece, when the work that left no room for it ended."""
    engines = ("direction", "HtoD"), ("direction", "DtoH"), ("kind", "kernel")
    kind = np.select([gpu_work.labelled(*label) for label in engines], range(len(engines)), NONE)
    engine, fill = np.full(len(gpu_work), NONE, np.int32), np.maximum(gpu_work.of_op("fill"), _LEAST_FILL)
    crowded_until = np.broadcast_to(NEVER, len(gpu_work))
    if not gpu_work.stream.any():
        return Demand(engine, fill, fill), crowded_until
    load, crowded_until = fill.copy(), crowded_until.copy()
    for number, work in enumerate(groups(group_ids(gpu_work.device, kind))):
        if kind[work[0]] == NONE or (gpu_work.stream[work] == gpu_work.stream[work[0]]).all():
            continue
        work = work[np.argsort(gpu_work.start[work], kind="stable")]
        start, end = gpu_work.start[work], gpu_work.end[work]
        engine[work] = number
        load[work] = _average_share(start, end, fill[work])
        rival = np.append(NONE, running_peak(end, np.zeros(len(work), bool))[:-1])
        crowded = take(fill[work], rival, 0) + fill[work] > 1
        crowded_until[work] = np.where(crowded, take(end, rival, NEVER), NEVER)
    return Demand(engine, fill, load), crowded_until


def _average_share(start: Ints, end: Ints, fill: Floats) -> Floats:
    times = np.concatenate([start, end])
    order = np.argsort(times, kind="stable")
    asked = np.cumsum(np.concatenate([fill, -fill])[order], dtype=np.float64)
    granted = np.empty(len(times))
    granted[order] = np.append(0, np.cumsum(np.diff(times[order]) / np.maximum(asked[:-1], 1)))
    return fill * (granted[len(start) :] - granted[: len(start)]) / np.maximum(end - start, 1)


class Engine:
    """How much of an engine is spare over time. Work takes room in the order that it is enqueued."""

    def __init__(self) -> None:
        self._edges: list[int] = [NEVER, -NEVER]
        self._spare: list[float] = [1.0, 1.0]

    def run(self, ready: int, fill: float, amount: float) -> int:
        """Takes up to `fill` of the engine from `ready` until `amount` is done, and says when that is."""
        edges, spare = self._edges, self._spare
        at = self._split(bisect_right(edges, ready) - 1, ready)
        while True:
            rate = min(fill, spare[at])
            if rate > _NO_ROOM:
                finish = edges[at] + max(1, int(amount / rate))
                if finish <= edges[at + 1]:
                    if finish < edges[at + 1]:
                        self._split(at, finish)
                    spare[at] -= rate
                    return finish
                amount -= rate * (edges[at + 1] - edges[at])
                spare[at] -= rate
            if spare[at] <= _NO_ROOM and spare[at - 1] <= _NO_ROOM:
                del edges[at], spare[at]  # one full stretch is quicker to pass than many
            else:
                at += 1

    def _split(self, at: int, time: int) -> int:
        if self._edges[at] == time:
            return at
        self._edges.insert(at + 1, time)
        self._spare.insert(at + 1, self._spare[at])
        return at + 1
