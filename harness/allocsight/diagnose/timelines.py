"""Cuts a short stretch out of a trace, as a listing and as timelines."""

from collections.abc import Iterator

import numpy as np

from allocsight.analysis.analyzed import AnalyzedTrace
from allocsight.analysis.arrays import NONE, Ints, Mask, distinct
from allocsight.analysis.cuda_api import Role
from allocsight.analysis.edits import removed_calls
from allocsight.analysis.loops import typical_iteration
from allocsight.analysis.replay import ReplayResult
from allocsight.diagnose.call_details import CallFormatter, detail_of
from allocsight.diagnose.result import Bar, BarKind, Excerpt
from allocsight.trace.model import Trace

MOST_LINES, MOST_CALLS_DRAWN, MOST_LANES = 40, 240, 6
_CONTEXT_LINES = 2


def excerpt_between(formatter: CallFormatter, start_ns: int, end_ns: int) -> Excerpt:
    """Everything that happens in a window, with its NVTX ranges."""
    calls = formatter.analyzed.calls
    rows = calls.non_queries.rows
    rows = rows[(calls.end[rows] > start_ns) & (calls.start[rows] < end_ns)][:MOST_CALLS_DRAWN]
    bars = [
        *_range_bars(formatter.analyzed.trace, start_ns, end_ns),
        *_recorded(formatter.analyzed, rows, formatter.cause[rows] != NONE, start_ns, end_ns),
    ]
    listed = tuple(map(formatter.line, rows[:MOST_LINES].tolist()))
    return Excerpt(listed, len(rows) - len(listed), _arranged(bars, start_ns, end_ns))


def iteration_excerpt(
    formatter: CallFormatter, iterations: Ints, flagged: Ints, outcome: ReplayResult | None = None
) -> Excerpt:
    """An iteration of typical length. Of a long one, the part around the flagged calls."""
    analyzed, calls = formatter.analyzed, formatter.analyzed.calls
    first, following = typical_iteration(calls, iterations)
    if following == NONE:
        following = first + MOST_LINES
    iteration = calls.non_queries.rows[slice(*np.searchsorted(calls.non_queries.rows, [first, following]))]
    iteration = iteration[calls.process[iteration] == calls.process[first]]
    own = iteration[(calls.thread[iteration] == calls.thread[first]) | np.isin(iteration, flagged)]
    listed = _around(own, np.isin(own, flagged))
    drawn = _densest(iteration, np.isin(iteration, flagged))
    start, end = int(calls.start[drawn[0]]), int(calls.end[drawn].max())
    if len(drawn) == len(iteration) and following < len(calls):
        end = max(end, int(calls.start[following]))
    recorded = list(_recorded(analyzed, drawn, np.isin(drawn, flagged), start, end))
    done = int(analyzed.gpu_work.end_of(analyzed.gpu_work.of_call[drawn]).max())
    end = max(end, min(done, 3 * end - 2 * start))
    # Beside recorded work that is cut off, the whole of the predicted work would look like a loss.
    comparable = analyzed.capabilities.gpu_times and done <= end
    predicted = _predicted(analyzed, drawn, outcome) if outcome and comparable else ()
    lines = tuple(map(formatter.line, listed.tolist()))
    return Excerpt(lines, len(own) - len(lines), _arranged(recorded, start, end), predicted)


def _around(rows: Ints, flagged: Mask) -> Ints:
    if len(rows) > MOST_LINES and flagged.any():
        near = np.convolve(flagged, np.ones(2 * _CONTEXT_LINES + 1), "same") > 0
        rows = rows[near]
    half = MOST_LINES // 2
    return rows if len(rows) <= MOST_LINES else np.concatenate([rows[:half], rows[-half:]])


def _densest(rows: Ints, flagged: Mask) -> Ints:
    if len(rows) <= MOST_CALLS_DRAWN:
        return rows
    so_far = np.append(0, np.cumsum(flagged))
    first = int((so_far[MOST_CALLS_DRAWN:] - so_far[:-MOST_CALLS_DRAWN]).argmax())
    return rows[first : first + MOST_CALLS_DRAWN]


def _recorded(analyzed: AnalyzedTrace, rows: Ints, flagged: Mask, start: int, end: int) -> Iterator[Bar]:
    calls, gpu_work = analyzed.calls, analyzed.gpu_work
    for row, is_flagged in zip(rows.tolist(), flagged, strict=True):
        lane, name, began = _host_lane(analyzed, row), calls.names[calls.name[row]], int(calls.start[row])
        waited = began + int(analyzed.split.wait[row])
        kind: BarKind = "flagged" if is_flagged else "call"
        if waited > began:
            yield Bar(lane, began, waited, "wait", name)
        yield Bar(lane, waited, int(calls.end[row]), "startup" if analyzed.split.startup[row] else kind, name)
    of_same_process = np.isin(calls.process[gpu_work.call], calls.process[rows])
    running = of_same_process & (gpu_work.end > start) & (gpu_work.start < end)
    enqueued = gpu_work.of_call[rows]
    work = distinct(np.flatnonzero(running)[:MOST_CALLS_DRAWN], enqueued[enqueued != NONE])
    yield from _work_bars(analyzed, work, gpu_work.start[work], gpu_work.end[work])


def _predicted(analyzed: AnalyzedTrace, rows: Ints, outcome: ReplayResult) -> tuple[Bar, ...]:
    """The same calls and their work, after the fix."""
    # Groups of threads that never wait for each other drift apart in a replay: each starts where it did.
    teams = outcome.teams(analyzed.calls.thread[rows])
    bars = [bar for team in distinct(teams) for bar in _replayed(analyzed, rows[teams == team], outcome)]
    return _arranged(bars, int(analyzed.calls.start[rows[0]]), max((bar.end_ns for bar in bars), default=0))


def _replayed(analyzed: AnalyzedTrace, rows: Ints, outcome: ReplayResult) -> Iterator[Bar]:
    """The bars of one such group. A host that now runs ahead is drawn beside the work it enqueues."""
    calls = analyzed.calls
    start, end = (outcome.host_time(calls.thread[rows], times[rows]) for times in (calls.start, calls.end))
    kept = ~np.isin(rows, removed_calls(outcome.edits))
    shift = calls.start[rows[0]] - start[0]
    rows, start, end = rows[kept], start[kept] + shift, end[kept] + shift
    for row, began, ended in zip(rows.tolist(), start.tolist(), end.tolist(), strict=True):
        kind: BarKind = "wait" if calls.role[row] == Role.SYNC else "call"
        yield Bar(_host_lane(analyzed, row), began, ended, kind, calls.names[calls.name[row]])
    work = analyzed.gpu_work.of_call[rows]
    if (enqueues := work != NONE).any():
        work_start, work_end = outcome.work_times(work[enqueues])
        shift -= max(0, work_start.min() + shift - end[enqueues][work_start.argmin()])
        yield from _work_bars(analyzed, work[enqueues], work_start + shift, work_end + shift)


def _host_lane(analyzed: AnalyzedTrace, row: int) -> str:
    return "host" if analyzed.calls.tid[row] == NONE else f"thread {analyzed.calls.tid[row]}"


def _work_bars(analyzed: AnalyzedTrace, work: Ints, start: Ints, end: Ints) -> Iterator[Bar]:
    gpu_work = analyzed.gpu_work
    for piece, began, ended in zip(work.tolist(), start.tolist(), end.tolist(), strict=True):
        row = int(gpu_work.call[piece])
        kind: BarKind = "kernel" if analyzed.calls.role[row] == Role.LAUNCH else "copy"
        lane = f"stream {gpu_work.stream_id[gpu_work.stream[piece]]}"
        yield Bar(lane, began, ended, kind, detail_of(analyzed, row))


def _range_bars(trace: Trace, start: int, end: int) -> Iterator[Bar]:
    ranges = trace.ranges
    touching = (ranges["end"] > start) & (ranges["start"] < end)
    enclosing = (ranges["start"] <= start) & (ranges["end"] >= end)
    shown = ranges[touching & ~enclosing].head(MOST_CALLS_DRAWN)
    for tid, began, ended, name in shown[["tid", "start", "end", "name"]].itertuples(index=False):
        yield Bar(f"thread {tid}", int(began), int(ended), "range", str(name))


def _arranged(bars: list[Bar], start: int, end: int) -> tuple[Bar, ...]:
    """Cut to the window and counted from its start, with host lanes first and only so many of each kind."""
    bars = [bar for bar in bars if bar.start_ns < end and bar.end_ns >= start]
    streams = list(dict.fromkeys(bar.lane for bar in bars if bar.kind in ("kernel", "copy")))
    threads = list(dict.fromkeys(bar.lane for bar in bars if bar.lane not in streams))
    return tuple(
        Bar(lane, max(bar.start_ns, start) - start, min(bar.end_ns, end) - start, bar.kind, bar.label)
        for lane in sorted(threads[:MOST_LANES]) + sorted(streams[:MOST_LANES])
        for bar in bars
        if bar.lane == lane
    )
