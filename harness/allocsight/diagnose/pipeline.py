"""Puts a Diagnosis together."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from allocsight import progress
from allocsight.analysis.analyzed import AnalyzedTrace
from allocsight.analysis.arrays import Mask, distinct
from allocsight.analysis.cuda_api import Role, behaviour
from allocsight.analysis.steps import Steps
from allocsight.analysis.totals import Totals
from allocsight.diagnose import tables
from allocsight.diagnose.budgets import check_budget
from allocsight.diagnose.coverage import coverage_of
from allocsight.diagnose.findings import word_finding
from allocsight.diagnose.limits import trace_limits
from allocsight.diagnose.lines import memory_peak, stalling_sites
from allocsight.diagnose.options import Options
from allocsight.diagnose.result import Diagnosis, Excerpt, Finding, Run
from allocsight.diagnose.scoped import ScopedAnalysis
from allocsight.diagnose.step_summary import main_loop, summarise_step
from allocsight.diagnose.timelines import iteration_excerpt
from allocsight.diagnose.verdict import word_gpu_note, word_verdict
from allocsight.errors import NoActivityError
from allocsight.rules import RULES
from allocsight.trace.model import Limit, Trace

MAX_ILLUSTRATED = 30
"""No report shows more findings than this."""
_CHECK_THE_RECORDING = (
    "Check that the program uses the GPU, that it was recorded with `-t cuda`, "
    "and that its workers are started by spawn, not fork."
)


def diagnose(trace: Trace, options: Options) -> Diagnosis:
    require_activity(trace)
    return build_diagnosis(ScopedAnalysis(AnalyzedTrace(trace), options))


def build_diagnosis(scoped: ScopedAnalysis) -> Diagnosis:
    analyzed, scope, options = scoped.analyzed, scoped.scope, scoped.options
    trace = analyzed.trace
    progress.report("Finding patterns and replaying their fixes", 0.6)
    loop = main_loop(scoped)
    steps = None if loop is None else scoped.grader.loops[loop]
    in_steps = scope.calls & steps.holds(analyzed.calls) if steps else scope.calls
    findings = tuple(_findings(scoped, in_steps))
    progress.report("Adding up", 0.9)
    step = None if loop is None else summarise_step(scoped, loop)
    peak = memory_peak(analyzed, scope.calls)
    limits = list(trace_limits(analyzed, bool(findings), step, peak))
    limits += [Limit(cause.rule.name, text) for cause, _ in scoped.graded if (text := cause.match.assumption)]
    limits = list(dict.fromkeys(limits))
    hints = _hints(analyzed)
    joint = scoped.joint(conditional=False)
    run = trace.run
    diagnosis = Diagnosis(
        source=trace.source,
        format=trace.format,
        gpu=trace.gpu.name if trace.gpu else None,
        verdict="",
        gpu_note=None,
        span_ns=scoped.span_ns,
        gpu_busy_ns=scoped.gpu_busy_ns,
        saving_ns=joint.saving_ns if joint else 0 if len(analyzed.calls) else None,
        replay_error=0.0 if findings and analyzed.capabilities.gpu_times else None,
        counts=tables.count_work(analyzed, scope),
        api=tables.api_rows(analyzed, scope),
        findings=findings,
        suspicions=tuple(f"Possibly {rule}: {hint}" for rule, hint in hints),
        hint_rules=tuple(rule for rule, _ in hints),
        limits=tuple(map(str, limits)),
        limit_codes=tuple(limit.code for limit in limits),
        range=options.range,
        ranges=tables.range_rows(analyzed, scope),
        work=tables.work_rows(analyzed, scope),
        capture=dict(trace.capture),
        budgets=tuple(check_budget(analyzed, budget) for budget in options.budgets),
        census=coverage_of(scoped),
        memory=tables.memory_curves(analyzed, scope) if options.illustrate else (),
        excerpt=_typical_step(scoped, steps) if options.illustrate and steps else None,
        step=step,
        sites=stalling_sites(analyzed, in_steps),
        peak=peak,
        run=Run(run.command, run.date, run.exit_status) if run else None,
    )
    verdict, gpu_note = word_verdict(scoped, diagnosis), word_gpu_note(scoped, diagnosis, steps)
    return replace(diagnosis, verdict=verdict, gpu_note=gpu_note)


def _hints(analyzed: AnalyzedTrace) -> list[tuple[str, str]]:
    """Each rule that a file's totals suggest, and why. Calls in order need no guess."""
    if len(analyzed.calls):
        return []
    totals = Totals(analyzed.trace)
    return [(name, hint) for name, rule in RULES.items() for hint in rule.hint(totals)]


def require_activity(trace: Trace) -> None:
    names = [*trace.calls["name"].unique(), *trace.totals["name"].unique()]
    is_active = any(behaviour(name).role in (Role.LAUNCH, Role.COPY, Role.ALLOCATE) for name in names)
    if not (is_active or len(trace.ops) or trace.totals["kind"].notna().any()):
        cause = f"{trace.source} holds no GPU activity: no launch, copy or allocation."
        raise NoActivityError(cause, " ".join(trace.limits) or _CHECK_THE_RECORDING)


def _findings(scoped: ScopedAnalysis, in_steps: Mask) -> Iterator[Finding]:
    for place, (cause, grade) in enumerate(scoped.graded):
        match, excerpt = cause.match, None
        if scoped.options.illustrate and place < MAX_ILLUSTRATED:
            excerpt = iteration_excerpt(scoped.formatter, match.iterations, match.calls, grade.outcome)
        yield replace(word_finding(scoped.analyzed, cause, grade, in_steps), excerpt=excerpt)


def _typical_step(scoped: ScopedAnalysis, steps: Steps) -> Excerpt:
    rows = scoped.analyzed.launches[steps.process].actions
    first = np.searchsorted(scoped.analyzed.calls.start[rows], steps.start[steps.steady])
    first_calls = distinct(rows[np.minimum(first, len(rows) - 1)])
    return iteration_excerpt(scoped.formatter, first_calls, np.flatnonzero(scoped.formatter.cause >= 0))
