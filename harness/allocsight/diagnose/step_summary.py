"""The steady step as a result: its time, where that goes, and what the fixes would leave."""

import numpy as np

from allocsight.analysis.arrays import NONE
from allocsight.analysis.steps import Steps
from allocsight.diagnose.call_details import int_or_none
from allocsight.diagnose.result import SlowStep, Step
from allocsight.diagnose.scoped import ScopedAnalysis

MAX_SLOW, CHART_POINTS = 20, 240


def main_loop(scoped: ScopedAnalysis) -> int | None:
    """Among the steps of several processes, those with the most to gain; else those that take longest."""
    saved = np.zeros(len(scoped.steps))
    for _, grade in scoped.graded:
        if grade.in_step and grade.severity != "low" and grade.loop is not None:
            saved[grade.loop] += grade.untraced_saving_ns
    return int(saved.argmax()) if len(saved) else None


def summarise_step(scoped: ScopedAnalysis, loop: int) -> Step:
    analyzed, predictor, steps = scoped.analyzed, scoped.grader.predictor, scoped.grader.loops[loop]
    calls, steady, count = analyzed.calls, steps.steady, steps.count
    measured_ns = predictor.measured_ns if loop == 0 else None
    untraced = measured_ns or round(predictor.untraced_ns[loop] / count)
    gain, low, high = _joint_gain(scoped, loop)
    stalls = round(gain * untraced)
    gpu = min(round(scoped.grader.busy_ns[loop] / count), untraced - stalls)
    host = untraced - stalls - gpu
    launches = analyzed.launches[steps.process].rows
    q1, median, q3 = (int(time) for time in np.quantile(steps.duration[steady], [0.25, 0.5, 0.75]))
    slowest = np.sort(np.flatnonzero(steps.slow)[np.argsort(-steps.duration[steps.slow])[:MAX_SLOW]])
    return Step(
        count=count,
        start_ns=int(steps.start[steady][0]),
        end_ns=int(steps.done[steady][-1]),
        traced_ns=round(steps.duration[steady].mean()),
        untraced_ns=untraced,
        measured=measured_ns is not None,
        gpu_ns=gpu,
        stalls_ns=stalls,
        host_ns=host,
        bound="gpu" if gpu >= max(stalls, host) else "stalls" if stalls >= host else "host",
        gain=round(gain, 4),
        gain_low=round(low, 4),
        gain_high=round(high, 4),
        slow=tuple(SlowStep(int(steps.start[at]), int(steps.duration[at])) for at in slowest),
        warm_up=steps.warm_up,
        range=steps.range,
        pid=int_or_none(calls.pid[launches[0]]),
        launches=round(np.count_nonzero(steps.holding(calls.start[launches]) != NONE) / count, 2),
        q1_ns=q1,
        median_ns=median,
        q3_ns=q3,
        deviation_ns=int(steps.duration[steady].std()),
        between_ns=int(np.median(steps.begun[1:] - steps.done[:-1])),
        calls=calls.count_by_name(np.flatnonzero(steps.holds(calls))),
        history=_history(steps) if scoped.options.illustrate else (),
    )


def _joint_gain(scoped: ScopedAnalysis, loop: int) -> tuple[float, float, float]:
    """With every finding fixed. Beside sure fixes, the low end counts only those."""
    own = [grade for _, grade in scoped.graded if grade.loop == loop]
    if not own or not (every := scoped.joint()):
        return 0, 0, 0
    low = sum(grade.gain_low for grade in own)
    if (sure := scoped.joint(conditional=False)) and not all(grade.condition for grade in own):
        low = sure.low[loop]
    return float(every.likely[loop]), float(min(low, every.low[loop])), float(every.high[loop])


def _history(steps: Steps) -> tuple[tuple[int, bool], ...]:
    """Of many steps, the longest of each group."""
    parts = np.array_split(np.arange(len(steps.start)), min(CHART_POINTS, len(steps.start)))
    longest = np.array([part[steps.duration[part].argmax()] for part in parts])
    return tuple(zip(steps.duration[longest].tolist(), steps.steady[longest].tolist(), strict=True))
