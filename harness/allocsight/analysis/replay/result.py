"""Applies edits to a plan, runs it, and tells where each call and piece of work ends up."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from allocsight.analysis.arrays import NEVER, NONE, Ints, column, distinct, run_starts, take, to_int32
from allocsight.analysis.edits import Edits
from allocsight.analysis.replay import simulator
from allocsight.analysis.replay.host_time import HostModel, removed_before
from allocsight.analysis.replay.plan import Plan
from allocsight.analysis.timings import LAUNCH_LAG_NS


class _RemovedHostTime:
    """Time that comes off each thread whatever the GPU does. Waits are the simulator's business."""

    def __init__(self, plan: Plan, edits: Edits, model: HostModel) -> None:
        analyzed, rows = plan.analyzed, edits["call"]
        calls, split = analyzed.calls, analyzed.split
        self._calls = calls
        by_thread = calls.by_thread  # sorted before the arrays below exist, to lower the peak of memory
        own, tracer = split.own[rows], plan.tracer_cost * model.untraced
        kept = np.where(edits["own_ns"] == NONE, own, np.minimum(edits["own_ns"], own)) * ~edits["removed"]
        kept = kept - tracer[rows] * np.minimum(kept / np.maximum(own, 1), 1)
        unwaited = edits["removed"] | edits["unblocked"]
        saved = np.where(unwaited, calls.duration[rows] - split.startup[rows], own) - kept
        saved = to_int32(saved.astype(np.int64))
        self._inside = tracer.astype(saved.dtype)
        self._inside[rows] = saved

        self._through = through = removed_before(analyzed, edits, model)
        through += self._inside
        for own_calls in np.split(by_thread.order, by_thread.first[1:-1]):
            through[own_calls] = np.cumsum(through[own_calls])

    def at(self, threads: Ints, times: Ints) -> Ints:
        return self.applied(self._calls.latest(threads, times), times)

    def applied(self, latest: Ints, times: Ints) -> Ints:
        """`latest` is the last call of each time's thread that had begun by then."""
        just_begun = take(self._calls.start, latest, NEVER) == times
        moved = times - take(self._through, latest, 0)
        moved[just_begun] += self._inside[latest[just_begun]]
        return moved


class _Work(NamedTuple):
    """The edited work, in the order of its batches.

    A piece ends at its `total`, plus the largest `slack` so far in its batch, plus its thread's shift.
    """

    duration: Ints
    total: Ints
    slack: Ints


class ReplayResult:
    """One run of a plan. All times asked about are recorded ones; all answers are replayed ones."""

    def __init__(self, plan: Plan, edits: Edits, model: HostModel) -> None:
        self._plan, self.edits, self._model = plan, edits, model
        self._removed = _RemovedHostTime(plan, edits, model)
        work = self._edited_work()
        run = simulator.Simulator(plan.analyzed.gpu_work, len(plan.instructions), self._demands(work))
        run.run(self._programs(work))
        self._shift = np.array(run.shift, np.int64)
        self.batch_end: Ints = np.array([run.result[at] for at in plan.batch_instruction.tolist()], np.int64)

    def host_time(self, threads: Ints, times: Ints) -> Ints:
        shift = take(self._shift, self._plan.instruction_before(threads, times), 0)
        return self._removed.at(threads, times) + shift

    def teams(self, threads: Ints) -> Ints:
        """A number that threads share if one waits for the other, as for a backward pass."""
        team = threads.copy()
        for thread, signaller in self._plan.sleeps[["thread", "signaller"]].drop_duplicates().to_numpy():
            if thread in threads and signaller in threads:
                team[team == team[threads == thread][0]] = team[threads == signaller][0]
        return team

    def work_times(self, pieces: Ints) -> tuple[Ints, Ints]:
        """When each piece starts and ends. Only the batches that hold them are unpacked."""
        plan, work = self._plan, self._edited_work()
        place = np.argsort(plan.work, kind="stable")[pieces]
        end = np.zeros(len(place), np.int64)
        batches = np.searchsorted(plan.batch_starts, place, "right") - 1
        for batch in distinct(batches):
            first, last = plan.batch_starts[batch], plan.batch_lasts[batch]
            slack = np.maximum.accumulate(work.slack[first : last + 1])
            slack += self._shift[plan.batch_instruction[batch]]
            # A batch that ended later than its launches explain was held back as a whole.
            if (held_back := self.batch_end[batch] - work.total[last]) > slack[-1]:
                slack[:] = held_back
            own = place[batches == batch]
            end[batches == batch] = work.total[own] + slack[own - first]
        return end - work.duration[place], end

    def _edited_work(self) -> _Work:
        plan, edits, gpu_work = self._plan, self.edits, self._plan.analyzed.gpu_work
        edits = edits[gpu_work.of_call[edits["call"]] != NONE]
        edited = gpu_work.of_call[edits["call"]]
        removed, rescaled = edited[edits["removed"]], edits["work_ns"] != NONE
        start = self._removed.applied(gpu_work.call, plan.submitted())
        start += plan.launch_lag
        # Half of the tracer's work on a launch comes after the kernel is on its way, and hid part of its lag.
        start += (plan.tracer_cost[gpu_work.call] // 2) * (self._model.untraced & ~plan.synchronous)
        queue_lag = plan.queue_lag.copy()
        # A pageable copy's lag was the driver's staging, which the fixed copy no longer needs.
        unstaged = edited[(rescaled | edits["unblocked"]) & plan.synchronous[edited]]
        start[unstaged] -= np.maximum(plan.launch_lag[unstaged] - 2 * LAUNCH_LAG_NS, 0)
        queue_lag[unstaged] = np.minimum(queue_lag[unstaged], LAUNCH_LAG_NS)
        start[removed], queue_lag[removed] = NEVER, 0
        start, queue_lag = start[plan.work], queue_lag[plan.work]
        duration: Ints = gpu_work.end - gpu_work.start
        duration[edited[rescaled]], duration[removed] = edits["work_ns"][rescaled], 0
        duration = to_int32(duration)[plan.work]
        total = np.cumsum(queue_lag + duration, dtype=np.int64)
        start += duration
        start -= total
        return _Work(duration, total, slack=start)

    def _programs(self, work: _Work) -> list[simulator.Program]:
        plan, edits = self._plan, self.edits
        names = "thread", "time", "call", "subject", "action", "first", "second"
        thread, recorded, call, subject, *editable = (column(plan.instructions, name) for name in names)
        action, first, second = (values.copy() for values in editable)
        time = self._removed.applied(plan.latest_call, recorded)

        waking = (action == simulator.WAKE) & (second != NONE)
        second[waking] = self._removed.at(thread[waking], (recorded + second)[waking]) - time[waking]
        unwaited = edits["call"][edits["removed"] | edits["unblocked"]]
        skipped = (action >= simulator.WAIT_DEVICE) & np.isin(call, unwaited)
        action[skipped], first[skipped] = simulator.SKIP, 0
        total = work.total[plan.batch_lasts]
        first[plan.batch_instruction] = np.maximum.reduceat(work.slack, plan.batch_starts) + total
        second[plan.batch_instruction] = np.diff(total, prepend=0)

        columns = [np.arange(len(thread)), action, time, subject, first, second]
        threads = pairwise([*np.flatnonzero(run_starts(thread)), len(thread)])
        # A memoryview yields plain ints one at a time, where a list would hold them all.
        return [zip(*(values[begin:end].data for values in columns), strict=True) for begin, end in threads]

    def _demands(self, work: _Work) -> dict[int, tuple[int, int, float, float]]:
        plan, demand = self._plan, self._plan.demand
        pieces, duration = plan.work[plan.batch_starts], work.duration[plan.batch_starts]
        competing = (demand.engine[pieces] != NONE) & (duration > 0)
        pieces, duration = pieces[competing], duration[competing]
        columns = [demand.engine[pieces], duration, demand.fill[pieces], demand.load[pieces] * duration]
        rows = zip(*(values.tolist() for values in columns), strict=True)
        return dict(zip(plan.batch_instruction[competing].tolist(), rows, strict=True))
