"""What a trace cannot tell, and which recording would. Every such limit is worded here, under a code."""

from collections.abc import Iterator

import numpy as np

from allocsight.analysis.analyzed import AnalyzedTrace
from allocsight.analysis.arrays import NONE, column, distinct
from allocsight.analysis.capabilities import Evidence
from allocsight.analysis.cuda_api import DEVICE_MEMORY, OUT_OF_MEMORY, Role
from allocsight.analysis.libraries import LIBRARIES
from allocsight.diagnose.result import Peak, Step
from allocsight.diagnose.tables import MOST_RANGES
from allocsight.trace.model import Limit, Trace
from allocsight.units import counted, duration

_RUN = "Record with `allocsight run -- COMMAND`."
_RECORD_AGAIN = (
    "Record again with an nsys at least as new as the driver and no other profiler running. "
    "In a sandbox, set NSYS_CONFIG_DIRECTIVES=CuptiUseRawGpuTimestamps=false."
)
_WORDING = {
    "summary-only": "A summary does not give the order of calls, so it shows no loop or wait.",
    "no-calls": "The file has no API calls, so it shows no allocation or wait.",
    "no-gpu-activity": "The trace has no GPU activity records, so a wait looks like API overhead. "
    "Each saving is an upper bound, and copies and waits are not checked.",
    "lost-gpu-activity": "{launches} have no GPU activity record, so a wait for them looks like overhead.",
    "lost-calls": "The trace lacks the calls behind {work}, so other calls may be missing too.",
    "clock-offset": "The GPU's clock was {offset} off the host's. That constant offset was removed.",
    "clocks-disagree": "The GPU's clock and the host's disagree: work starts before its launch, or ends "
    "after the wait for it. GPU times were not used.",
    "gpu-fault": "A kernel failed with CUDA error {code}, which ends its context, so later work is missing. "
    "compute-sanitizer finds the cause.",
    "queued-launches": "The recording ended with {launches} still queued, whose GPU time is unknown.",
    "no-step": "Nothing repeats steadily, so there is no step, and each gain is for its own loop. "
    "If the program has a main loop, record more of it.",
    "no-launches": "The trace has no kernel launch or copy, so it has no step.",
    "warm-up": "{calls} during autotuning, compilation or loading counted as warm-up, and not as a fault.",
    "many-ranges": "Only the {most} range names that hold the most time are listed.",
    "cached-memory": "A framework's cache reuses its blocks. The line named for a block is the one that "
    "made the cache grow, and another line may be using it by now.",
    "failed-calls": "{calls} returned an error (the first has code {code}), so the run may not have done "
    "its usual work.",
    "no-return-codes": "The trace has no return codes, so a failed allocation goes unnoticed.",
    "no-sizes": "The trace has no allocation sizes.",
    "no-event-links": "The trace does not say which events its streams wait for, so the prediction may "
    "overlap work that has to run in order.",
    "no-stacks": "The trace has no call stacks, so it names no line of your code.",
    "no-python-stacks": "The program runs Python, but the trace has only native stacks.",
    "stack-overhead": "nsys takes host time to record stacks, so this run was slower than usual.",
    "nccl": "NCCL kernels include the time spent waiting for other ranks, and the prediction keeps their "
    "length. The job gains only what its slowest rank gains.",
}
_LOSSES = ("no-gpu-activity", "lost-gpu-activity", "lost-calls", "clocks-disagree")
_OMISSIONS = ("summary-only", "no-calls", "no-return-codes", "no-stacks", "no-python-stacks")
_REMEDIES = {
    "": dict.fromkeys((*_LOSSES, *_OMISSIONS, "no-sizes", "no-event-links"), _RUN),
    "nsys-sqlite": dict.fromkeys(_LOSSES, _RECORD_AGAIN)
    | {
        "no-sizes": "Record with --cuda-memory-usage=true, as `allocsight run` does.",
        "no-event-links": "Record with --cuda-event-trace=true.",
    },
    "pytorch-json": {
        "no-event-links": "Profile with "
        "experimental_config=_ExperimentalConfig(enable_cuda_sync_events=True).",
        "no-stacks": "Profile with with_stack=True, or record with `allocsight run -- COMMAND`.",
    },
}
"""By the format, since each tool has its own switches. The first entry is for any format."""
MISSING: dict[str, str] = {
    Evidence.CALLS: "it has no API calls in order",
    Evidence.CALLS_IN_SCOPE: "the chosen part holds no CUDA call",
    Evidence.ALL_CALLS: "some of its calls are missing",
    Evidence.CLOCKS: "the GPU's clock and the host's disagree",
    Evidence.GPU_ACTIVITY: "GPU activity records are missing",
    Evidence.RETURN_CODES: "it has no return codes",
}
"""Why a rule could not be checked."""


def trace_limits(
    analyzed: AnalyzedTrace, has_findings: bool, step: Step | None, peak: Peak | None
) -> Iterator[Limit]:
    trace = analyzed.trace
    # Only the probe's are stored in the trace, as bare sentences.
    yield from (text if isinstance(text, Limit) else Limit("probe", text) for text in trace.limits)
    if len(analyzed.calls):
        found = [*_about_gpu_records(analyzed), *_about_calls(analyzed)]
    else:
        found = [_limit("summary-only" if trace.ops.empty else "no-calls")]
    if len(analyzed.calls) and step is None:
        found.append(_limit("no-step" if len(analyzed.calls.launches.rows) else "no-launches"))
    if set_aside := len(analyzed.loops.set_aside):
        found.append(_limit("warm-up", calls=counted(set_aside, "repeated call")))
    if len(analyzed.ranges.family.categories) > MOST_RANGES:
        found.append(_limit("many-ranges", most=MOST_RANGES))
    if peak and any(holder.site for holder in peak.holders) and _has_framework_cache(analyzed):
        found.append(_limit("cached-memory"))
    if has_findings:
        found += _about_stacks(trace)
    if analyzed.capabilities.nccl:
        found.append(_limit("nccl"))
    remedies = _REMEDIES[""] | _REMEDIES.get(trace.format, {})
    yield from (Limit(each.code, f"{each} {remedies.get(each.code, '')}".rstrip()) for each in found)


def _limit(name: str, **figures: object) -> Limit:
    return Limit(name, _WORDING[name].format(**figures))


def _about_gpu_records(analyzed: AnalyzedTrace) -> Iterator[Limit]:
    capabilities, missing = analyzed.capabilities, analyzed.capabilities.missing
    if analyzed.clock_shift_ns:
        yield _limit("clock-offset", offset=duration(analyzed.clock_shift_ns))
    if Evidence.CLOCKS in missing:
        yield _limit("clocks-disagree")
    if capabilities.lost_calls:
        yield _limit("lost-calls", work=counted(capabilities.lost_calls, "GPU operation"))
    if capabilities.fault:
        yield _limit("gpu-fault", code=capabilities.fault)
        return
    if capabilities.queued_launches:
        yield _limit("queued-launches", launches=counted(capabilities.queued_launches, "launch", "launches"))
    if Evidence.GPU_ACTIVITY in missing and Evidence.CLOCKS not in missing:
        lost = counted(capabilities.lost_launches, "launch", "launches")
        yield _limit("lost-gpu-activity" if capabilities.gpu_times else "no-gpu-activity", launches=lost)


def _about_calls(analyzed: AnalyzedTrace) -> Iterator[Limit]:
    calls = analyzed.calls
    errors = calls.result[(calls.result > 0) & calls.having(Role.LAUNCH, Role.COPY)]
    if len(errors := errors[errors != OUT_OF_MEMORY]):
        failed = counted(len(errors), "launch or copy", "launches or copies")
        yield _limit("failed-calls", calls=failed, code=errors[0])
    if Evidence.RETURN_CODES in analyzed.capabilities.missing:
        yield _limit("no-return-codes")
    if (calls.role == Role.ALLOCATE).any() and analyzed.trace.memory.empty:
        yield _limit("no-sizes")
    if len(analyzed.gpu_work.stream_event_waits) < np.count_nonzero(calls.role == Role.STREAM_WAIT) / 2:
        yield _limit("no-event-links")


def _about_stacks(trace: Trace) -> Iterator[Limit]:
    if trace.frames.empty:
        yield _limit("no-stacks")
        return
    interpreted = trace.frames["function"].cat.categories.str.startswith("_PyEval_Eval").any()
    if interpreted and (column(trace.calls, "python_stack") == NONE).all():
        yield _limit("no-python-stacks")
    if trace.capture.get("stacks", "off") != "off":
        yield _limit("stack-overhead")


def _has_framework_cache(analyzed: AnalyzedTrace) -> bool:
    ranks = distinct(analyzed.stacks.library(analyzed.lifetimes_of(*DEVICE_MEMORY).opened))
    return any(LIBRARIES[rank].framework for rank in ranks if rank != NONE)
