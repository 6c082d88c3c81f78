"""Puts a Diagnosis together."""

from dataclasses import replace

import numpy as np

from allocsight import progress
from allocsight.analysis.api import Role, behaviour
from allocsight.analysis.cycles import busiest_loop
from allocsight.analysis.edits import combine
from allocsight.analysis.study import Study
from allocsight.diagnose import tables
from allocsight.diagnose.budgets import check_budgets
from allocsight.diagnose.census import take_census
from allocsight.diagnose.examination import Examination
from allocsight.diagnose.excerpts import cycle_excerpt
from allocsight.diagnose.findings import word_finding
from allocsight.diagnose.limits import gaps_in
from allocsight.diagnose.options import Options
from allocsight.diagnose.peers import peer_limits
from allocsight.diagnose.result import Diagnosis, Excerpt, Finding
from allocsight.diagnose.suspicions import suspect
from allocsight.diagnose.verdict import word_gpu_note, word_verdict
from allocsight.errors import NoActivityError
from allocsight.trace.model import Trace

FAITHFUL = 0.01
"""A replay with no fix should land this close to the recording."""


def diagnose(trace: Trace, options: Options) -> Diagnosis:
    require_activity(trace)
    return conclude(Examination(Study(trace), options))


def conclude(examination: Examination) -> Diagnosis:
    study, scope, options = examination.study, examination.scope, examination.options
    trace = study.trace
    progress.report("Finding patterns and replaying their fixes", 0.6)
    findings = _findings(examination)
    progress.report("Adding up", 0.9)
    saving = _joint_saving(examination)
    error = round(examination.replay.error(), 6) if findings and study.has_gpu_rows else None
    limits = [*trace.limits, *gaps_in(study, bool(findings)), *peer_limits(trace)]
    limits += [cause.match.limit for cause, _ in examination.graded if cause.match.limit]
    if error and error > FAITHFUL:
        limits.append(
            f"With no fix the replay is {error:.1%} off the recording, so its savings are less sure."
        )
    api = tables.api_rows(study, scope)
    return Diagnosis(
        source=trace.source,
        format=trace.format,
        gpu=trace.gpu.name if trace.gpu else None,
        verdict=word_verdict(examination, findings, saving),
        gpu_note=word_gpu_note(examination, findings),
        span_ns=examination.span_ns,
        gpu_busy_ns=examination.gpu_busy_ns,
        saving_ns=saving,
        replay_error=error,
        counts=tables.count_work(study, scope),
        api=api,
        findings=findings,
        suspicions=suspect(trace, api),
        limits=tuple(dict.fromkeys(limits)),
        range=options.range,
        ranges=tables.range_rows(study, scope),
        work=tables.work_rows(study, scope),
        capture=dict(trace.capture),
        budgets=check_budgets(study, options.budgets),
        census=take_census(examination),
        memory=tables.memory_curves(study, scope) if options.illustrate else (),
        excerpt=_typical_cycle(examination) if options.illustrate else None,
    )


def require_activity(trace: Trace) -> None:
    names = [*trace.calls["name"].unique(), *trace.totals["name"].unique()]
    active = (Role.LAUNCH, Role.COPY, Role.ALLOCATE)
    if (
        len(trace.ops)
        or trace.totals["kind"].notna().any()
        or any(behaviour(name).role in active for name in names)
    ):
        return
    raise NoActivityError(
        f"{trace.source} holds no GPU activity: no launch, copy or allocation.",
        " ".join(trace.limits)
        or "Check that the program uses the GPU, that it was recorded with `-t cuda`, "
        "and that its workers are started by spawn, not fork.",
    )


def _findings(examination: Examination) -> tuple[Finding, ...]:
    findings = []
    for cause, grade in examination.graded:
        finding = word_finding(examination.study, cause, grade)
        if examination.options.illustrate:
            excerpt = cycle_excerpt(examination.lister, cause.match.cycles, cause.match.calls, grade.outcome)
            finding = replace(finding, excerpt=excerpt)
        findings.append(finding)
    return tuple(findings)


def _joint_saving(examination: Examination) -> int | None:
    """One replay with every fix, since fixes hide and uncover each other's waits."""
    if not len(examination.study.calls):
        return None
    fixes = [
        (cause.match.calls, cause.match.edits, grade.saving_ns)
        for cause, grade in examination.graded
        if cause.match.edits is not None
        and (cause.match.confident or cause.named_in(examination.options.select))
    ]
    if len(fixes) < 2:
        return fixes[0][2] if fixes else 0
    calls, edits, _ = zip(*fixes, strict=True)
    return examination.replay.saving(examination.replay.apply(combine(*edits)), np.concatenate(calls))


def _typical_cycle(examination: Examination) -> Excerpt | None:
    cycles = busiest_loop(examination.study.calls, examination.scope.calls)
    if not len(cycles):
        return None
    return cycle_excerpt(examination.lister, cycles, np.flatnonzero(examination.lister.cause >= 0))
