"""A host callback holds up its stream, but has no row: its time shows only in the wait that follows it."""

import numpy as np
import pandas as pd

from allocsight.analysis import api
from allocsight.analysis.api import Role
from allocsight.analysis.arrays import NONE, Ints
from allocsight.analysis.calls import Series
from allocsight.analysis.edits import combine, edit, removed_calls
from allocsight.analysis.split import LAUNCH_NS
from allocsight.analysis.study import Study


def keep_callback_time(study: Study, edits: pd.DataFrame) -> pd.DataFrame:
    """When such a wait goes, the work before the callback takes over its time."""
    calls, queues, waits = study.calls, study.queues, study.waits
    is_callback = calls.by_name(api.is_callback)
    if not is_callback.any():
        return edits
    removed = np.isin(waits.call, removed_calls(edits))
    going = removed & (calls.role[waits.call] == Role.SYNC) & (waits.awaited != NONE)
    rows, work = waits.call[going], waits.awaited[going]
    callback = Series(calls, is_callback).before(rows)
    between = callback > queues.call[work]
    rows, work, callback = rows[between], work[between], callback[between]
    in_line = _stream_of(study, callback) == queues.stream[work]
    rows, work = rows[in_line], work[in_line]
    held = np.maximum(study.split.own[rows] - LAUNCH_NS, 0)
    return combine(edits, edit(queues.call[work], work_ns=queues.duration_of(work) + held))


def _stream_of(study: Study, callbacks: Ints) -> Ints:
    """A trace does not say, so take the stream that the thread last put something in."""
    enqueues = (study.queues.of_call != NONE) | (study.calls.role == Role.STREAM_WAIT)
    previous = Series(study.calls, enqueues).before(callbacks)
    return study.queues.stream_of(np.where(previous == NONE, callbacks, previous))
