"""The API trace as lines to read, each flagged call with its reason."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from allocsight.analysis.arrays import Ints, numbered
from allocsight.analysis.repeats import fold_repeats
from allocsight.analysis.study import Study
from allocsight.diagnose.examination import Examination
from allocsight.diagnose.lines import Lister
from allocsight.diagnose.options import Options
from allocsight.diagnose.result import ListedCall
from allocsight.errors import InputError
from allocsight.trace.model import Trace

_READ_AT_A_GLANCE = 24


@dataclass(frozen=True)
class Repeat:
    """The `calls` calls just above, folded ones included, happen `times` more times, in `duration_ns`."""

    calls: int
    times: int
    duration_ns: int


def list_calls(trace: Trace, options: Options, fold: bool = True) -> Iterator[ListedCall | Repeat]:
    if trace.calls.empty:
        raise InputError(
            f"{trace.source} has no API calls in order.", "Record an API trace: `allocsight run -- COMMAND`."
        )
    examination = Examination(Study(trace), options)
    return _lines(examination.lister, np.flatnonzero(examination.scope.calls), fold)


def _lines(lister: Lister, rows: Ints, fold: bool) -> Iterator[ListedCall | Repeat]:
    calls = lister.study.calls
    likeness = numbered(calls.name[rows], calls.kernel[rows], calls.thread[rows], lister.cause[rows])
    for start, length, times in fold_repeats(likeness) if fold else [(0, len(rows), 1)]:
        first = rows[start : start + length]
        has_inner_loop = times > 1 and length > _READ_AT_A_GLANCE
        yield from _lines(lister, first, fold) if has_inner_loop else map(lister.line, first.tolist())
        if times > 1:
            elapsed = calls.end[rows[start + length * times - 1]] - calls.start[rows[start + length]]
            yield Repeat(length, times - 1, int(elapsed))
