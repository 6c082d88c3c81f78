"""Says how much each cause matters: by what fixing it gains in the steady step, or in its own loop."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from allocsight.analysis.analyzed import AnalyzedTrace
from allocsight.analysis.arrays import NONE, among, commonest
from allocsight.analysis.cuda_api import Role
from allocsight.analysis.replay import ReplayResult
from allocsight.analysis.stalls import Stalls
from allocsight.analysis.steps import Steps, steps_between
from allocsight.diagnose.causes import Cause
from allocsight.diagnose.gains import Prediction, Predictor, edits_of
from allocsight.diagnose.result import Severity
from allocsight.rules.base import HIGH_SHARE, MEDIUM_SHARE, NOTICEABLE

NEGLIGIBLE = 0.002
"""Outside the steady step, a saving below this part of the steps' time is low, however wasteful its loop."""
REPLAYED_ALONE = 0.1
"""A cause with this share of its rule's flagged time gets its own replay. Smaller ones share one."""
IN_STEP = 0.25
"""A cause belongs to the steps if they hold this share of its iterations; the rest may be warm-up."""
PART_OF_SUM = 0.25
"""Of small causes that matter by their sum, one with less than this part of their mean gain stays low."""
NARROW = 1 / 16
"""A grid that fills less of the device has a block or two per multiprocessor, and leaves bandwidth too."""
_OVERLAP = "kernels and copies on different streams can overlap more than they did"
_NO_LOST_WAIT = "the time in these calls is not a wait for GPU work that the trace has lost"


@dataclass(frozen=True)
class Grade:
    severity: Severity = "low"
    loop: int | None = None
    """Its place among the grader's loops. None for a cause whose fix cannot be replayed."""
    in_step: bool = False
    saving_ns: int | None = None
    untraced_saving_ns: float = 0
    traced: float = 0
    gain: float = 0
    gain_low: float = 0
    gain_high: float = 0
    condition: str | None = None
    outcome: ReplayResult | None = None


class Grader:
    """`loops` begins with the `steps` of each process. The loops of the other causes follow."""

    def __init__(
        self,
        analyzed: AnalyzedTrace,
        steps: Mapping[int, Steps],
        causes: Sequence[Cause],
        ranges: pd.DataFrame | None,
        illustrate: bool,
    ) -> None:
        self._analyzed, self._steps, self._causes = analyzed, steps, causes
        self.loops = list(steps.values())
        fixable = (cause for cause in causes if cause.match.edits is not None)
        self._loops_of = {cause: list(self._loops_for(cause)) for cause in fixable}
        self.busy_ns = _busy_ns(analyzed, self.loops)
        """For each loop, how long the GPU worked in all its steady steps."""
        self.predictor = Predictor(analyzed, ranges, self.loops, illustrate)

    def grades(self) -> list[tuple[Cause, Grade]]:
        """The causes worth a mention, the most important first."""
        grades = {cause: Grade() for cause in self._causes if cause.match.edits is None}
        for group in self._groups():
            grades |= self._grade_together(group)
        graded = self._with_severity(_noticeable(grades))
        return sorted(graded, key=lambda pair: (*_rank(pair[1]), pair[0].id))

    def _loops_for(self, cause: Cause) -> Iterator[int]:
        """The steps that hold it. Else, or if it is on another thread than they are, also its own loop."""
        calls, match = self._analyzed.calls, cause.match
        process = commonest(calls.process[match.calls])
        iterations = match.iterations[calls.process[match.iterations] == process]
        iterations = iterations if len(iterations) else match.calls[:1]
        steps = self._steps.get(process)
        if steps and (steps.holding(calls.start[iterations]) != NONE).mean() >= IN_STEP:
            yield list(self._steps).index(process)
            on_steps_thread = among(calls.thread[match.calls], steps.thread).any()
            launches = among(calls.thread[iterations], self._analyzed.launches[process].threads).any()
            if on_steps_thread or not launches:
                return
        last = int(match.calls[calls.process[match.calls] == process][-1])
        self.loops.append(steps_between(self._analyzed.launches[process], iterations, last))
        yield len(self.loops) - 1

    def _flagged_ns(self, cause: Cause) -> int:
        rows, split = cause.match.calls, self._analyzed.split
        return int(split.own[rows].sum() + split.transfer[rows].sum()) + 1

    def _groups(self) -> Iterator[list[Cause]]:
        by_rule = defaultdict(list)
        for cause in self._loops_of:
            by_rule[cause.rule.name].append(cause)
        for causes in by_rule.values():
            loops = [loop for cause in causes for loop in self._loops_of[cause]]
            shortest = self.predictor.traced_ns[loops].min()
            if self.predictor.most_saved_ns(causes) < min(cause.min_share for cause in causes) * shortest:
                continue
            least = REPLAYED_ALONE * sum(map(self._flagged_ns, causes))
            yield from ([cause] for cause in causes if self._flagged_ns(cause) >= least)
            if small := [cause for cause in causes if self._flagged_ns(cause) < least]:
                yield small

    def _grade_together(self, causes: Sequence[Cause]) -> dict[Cause, Grade]:
        """Those of one loop share its gain in proportion to their time."""
        prediction = self.predictor.predict(*causes)
        weights = {cause: self._flagged_ns(cause) for cause in causes}
        by_loop = defaultdict(list)
        for cause in causes:
            first, *own = self._loops_of[cause]
            # A worker thread can gain much while the step takes just as long.
            apart = own and prediction.likely[first] < MEDIUM_SHARE <= prediction.likely[own[0]]
            by_loop[own[0] if apart else first].append(cause)
        grades, total = {}, sum(weights.values())
        for loop, members in by_loop.items():
            low, condition = self._low_end(loop, members, prediction)
            in_loop = sum(weights[cause] for cause in members)
            for cause in members:
                part = weights[cause] / in_loop
                gain = part * float(prediction.likely[loop])
                grades[cause] = Grade(
                    loop=loop,
                    in_step=loop < len(self._steps),
                    saving_ns=round(prediction.saving_ns * weights[cause] / total),
                    untraced_saving_ns=gain * float(self.predictor.untraced_ns[loop]),
                    traced=part * float(prediction.traced[loop]),
                    gain=gain,
                    gain_low=part * low,
                    gain_high=part * float(prediction.high[loop]),
                    condition=condition,
                    outcome=prediction.outcome,
                )
        return grades

    def _low_end(self, loop: int, causes: list[Cause], prediction: Prediction) -> tuple[float, str | None]:
        """The least that these causes gain together, and the condition that the trace puts on more."""
        if self._analyzed.capabilities.gpu_times and self._analyzed.capabilities.lost_launches:
            return 0, _NO_LOST_WAIT
        low, room = float(prediction.low[loop]), self._room(loop, causes)
        if prediction.traced[loop] > room + NOTICEABLE and not self._surely_overlaps(causes):
            return min(low, room), _OVERLAP
        return low, None

    def _room(self, loop: int, causes: Sequence[Cause]) -> float:
        """The most that fixes gain without more overlap on the GPU: its idle time and the removed work."""
        gpu_work, edits = self._analyzed.gpu_work, edits_of(causes)
        work = gpu_work.of_call[edits["call"][edits["removed"] | (edits["work_ns"] != NONE)]]
        staying = self.busy_ns[loop] - int(gpu_work.duration_of(work[work != NONE]).sum())
        return 1 - max(staying, 0) / float(self.predictor.traced_ns[loop])

    def _surely_overlaps(self, causes: Sequence[Cause]) -> bool:
        """Narrow kernels do, unless what kept them apart was the program's own wait, which may order them."""
        calls, work = self._analyzed.calls, self._analyzed.gpu_work
        if any(calls.has_role(cause.match.calls, Role.SYNC).any() for cause in causes):
            return False
        duration = work.end - work.start
        return bool(np.dot(work.of_op("fill"), duration) < NARROW * duration.sum())

    def _with_severity(self, grades: Mapping[Cause, Grade]) -> Iterator[tuple[Cause, Grade]]:
        """Causes that are each too small to matter count by their sum."""
        small = {cause for cause in grades if grades[cause].gain < MEDIUM_SHARE and not cause.match.risk}
        sums, counts = defaultdict[int | None, float](float), Counter[int | None]()
        for grade in (grades[cause] for cause in grades if cause in small):
            sums[grade.loop] += grade.gain
            counts[grade.loop] += 1
        steady_ns = max(self.predictor.untraced_ns[: len(self._steps)], default=0)
        elsewhere_ns = sum(grade.untraced_saving_ns for grade in grades.values() if not grade.in_step)
        for cause, grade in grades.items():
            gain = grade.gain
            if cause in small and gain * counts[grade.loop] >= PART_OF_SUM * sums[grade.loop]:
                gain = sums[grade.loop]
            if not grade.in_step and elsewhere_ns < NEGLIGIBLE * steady_ns:
                gain = 0
            by_gain: Severity = "high" if gain >= HIGH_SHARE else "medium" if gain >= MEDIUM_SHARE else "low"
            condition = cause.match.condition or grade.condition
            yield cause, replace(grade, severity=cause.match.risk or by_gain, condition=condition)


def _busy_ns(analyzed: AnalyzedTrace, loops: Sequence[Steps]) -> list[int]:
    # Not `analyzed.stalls`, which would stay in memory through the replays, when memory is at its peak.
    stalls = Stalls(analyzed.calls, analyzed.gpu_work)
    steady = ((each.process, each.begun[each.steady], each.done[each.steady]) for each in loops)
    return [int(stalls.busy_ns(*windows).sum()) for windows in steady]


def _rank(grade: Grade) -> tuple[bool, bool, float]:
    return grade.severity == "low", not grade.in_step and grade.loop is not None, -grade.untraced_saving_ns


def _noticeable(grades: Mapping[Cause, Grade]) -> dict[Cause, Grade]:
    """Without the causes of a rule that gains next to nothing in their loop, even with all of them fixed."""
    traced, likely = defaultdict[object, float](float), defaultdict[object, float](float)
    for cause, grade in grades.items():
        traced[cause.rule.name, grade.loop] += grade.traced
        likely[cause.rule.name, grade.loop] += grade.gain
    return {
        cause: grade
        for cause, grade in grades.items()
        if traced[key := (cause.rule.name, grade.loop)] >= cause.min_share or likely[key] >= MEDIUM_SHARE
    }
