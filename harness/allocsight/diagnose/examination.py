"""One trace under one set of options: its scope, its causes and their grades."""

from functools import cached_property

from allocsight.analysis.replay import Replay
from allocsight.analysis.study import Study
from allocsight.analysis.totals import span_and_busy
from allocsight.diagnose.causes import Cause, find_causes, scope_of
from allocsight.diagnose.grading import Grade, grade
from allocsight.diagnose.lines import Lister
from allocsight.diagnose.options import Options


class Examination:
    def __init__(self, study: Study, options: Options) -> None:
        self.options = options
        self.study = study
        self.scope = scope_of(self.study, options)
        self.span_ns, self.gpu_busy_ns = span_and_busy(self.study, self.scope)

    @cached_property
    def replay(self) -> Replay:
        return Replay(self.study, self.scope.ranges)

    @cached_property
    def graded(self) -> list[tuple[Cause, Grade]]:
        """The causes worth a mention, largest saving first."""
        causes = find_causes(self.study, self.scope, self.options)
        graded = (
            (cause, grade(self.study, lambda: self.replay, cause, self.span_ns or 0)) for cause in causes
        )
        noticeable = [(cause, mark) for cause, mark in graded if mark]
        return sorted(noticeable, key=lambda pair: (-(pair[1].saving_ns or 0), pair[0].id))

    @cached_property
    def lister(self) -> Lister:
        return Lister(self.study, [cause for cause, _ in self.graded])
