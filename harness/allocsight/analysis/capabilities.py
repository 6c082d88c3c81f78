"""What a trace can tell. Rules say what they need, and everything else asks here whether it is there."""

import re
from enum import StrEnum
from functools import cached_property

import numpy as np
import pandas as pd

from allocsight.analysis.arrays import NONE, Ints, column, distinct
from allocsight.analysis.calls import Calls
from allocsight.analysis.cuda_api import FAULTS, LAUNCH_QUEUE, Resource, Role
from allocsight.analysis.gpu_work import GpuWork
from allocsight.trace.model import Trace

TEXT_FORMATS = ("nvprof-text", "nsys-stats")
_COLLECTIVE = re.compile(r"\bnccl(?:[A-Z]\w*)?Kernel")


class Evidence(StrEnum):
    """Something that a rule may need. The values are the codes that saved results give for its absence."""

    CALLS = "no API calls in order"
    CALLS_IN_SCOPE = "no CUDA call in the chosen part"
    ALL_CALLS = "lost-calls"
    CLOCKS = "clocks-disagree"
    GPU_ACTIVITY = "GPU rows are missing"
    RETURN_CODES = "no return codes"


ALWAYS_NEEDED = Evidence.CALLS, Evidence.ALL_CALLS, Evidence.CLOCKS


def is_optional(evidence: str, trace_format: str) -> bool:
    """Whether files of this format often lack it by design, and not through a faulty recording."""
    in_text = evidence == Evidence.GPU_ACTIVITY and trace_format in TEXT_FORMATS
    return in_text or evidence == Evidence.RETURN_CODES


class Capabilities:
    def __init__(self, trace: Trace, calls: Calls, gpu_work: GpuWork, clocks_agree: bool) -> None:
        self._clocks_agree = clocks_agree
        self._trace, self._calls, self._gpu_work = trace, calls, gpu_work

    @cached_property
    def gpu_times(self) -> bool:
        """Whether waits can be measured. Copies alone will not do where kernels were launched."""
        return self._clocks_agree and bool((self._gpu_work.of_call[self._calls.launches.rows] != NONE).any())

    @cached_property
    def _unrecorded(self) -> Ints:
        """The launches that succeeded and have no GPU activity record, outside any graph capture."""
        calls = self._calls
        launched = (calls.role == Role.LAUNCH) & (calls.result <= 0) & ~calls.capturing
        return np.flatnonzero(launched & (self._gpu_work.of_call == NONE))

    @cached_property
    def fault(self) -> int | None:
        """The code of the first error that ends a context, such as an illegal address."""
        codes = self._calls.result[self._calls.result > 0]
        codes = codes[np.isin(codes, FAULTS)]
        return int(codes[0]) if len(codes) else None

    @cached_property
    def queued_launches(self) -> int:
        """How many had not run when the recording ended: no later work is recorded, and no wait returned."""
        calls, rows = self._calls, self._unrecorded
        if not len(rows) or not self.gpu_times:
            return 0
        waiting = calls.having(Role.SYNC, Role.FREE) & (calls.resource != Resource.POOL_MEMORY)
        last = np.full(calls.process.max() + 1, NONE)
        settled = np.flatnonzero((waiting & (calls.result <= 0)) | (self._gpu_work.of_call != NONE))
        last[calls.process[settled]] = settled
        return int(np.count_nonzero(rows > last[calls.process[rows]]))

    @property
    def lost_launches(self) -> int:
        return len(self._unrecorded) - self.queued_launches

    @cached_property
    def lost_calls(self) -> int:
        """How much GPU work has no call, beyond what was already queued when the recording began."""
        ops, calls = self._trace.ops, self._calls
        orphans = ops[(column(ops, "call") == NONE) & (ops["kind"] != "migration").to_numpy()]
        if orphans.empty or not len(calls):
            return 0
        began = pd.Series(self._gpu_work.start).groupby(calls.pid[self._gpu_work.call]).min()
        earlier = orphans["start"] < orphans["pid"].map(began)
        return int((~earlier).sum() + (earlier.sum() if earlier.sum() > LAUNCH_QUEUE else 0))

    @cached_property
    def managed_processes(self) -> Ints:
        """Those that use managed memory, which the host can touch with no call to show for it."""
        calls, ops = self._calls, self._trace.ops
        migrating = np.isin(calls.pid, ops["pid"][ops["kind"] == "migration"].unique())
        managing = calls.by_name(lambda name: "Managed" in name or "Prefetch" in name)
        return distinct(calls.process[migrating | managing])

    @cached_property
    def nccl(self) -> bool:
        """Whether kernels wait for other ranks, which no replay of this trace alone can know about."""
        return any(_COLLECTIVE.search(str(name)) for name in self._calls.kernel_names)

    @cached_property
    def missing(self) -> list[Evidence]:
        """The most basic first."""
        calls = self._calls
        absent = {
            Evidence.CALLS: not len(calls),
            Evidence.ALL_CALLS: self.lost_calls,
            Evidence.CLOCKS: not self._clocks_agree,
            Evidence.GPU_ACTIVITY: len(calls.launches.rows) and (not self.gpu_times or self.lost_launches),
            Evidence.RETURN_CODES: (calls.result == NONE).all(),
        }
        return [evidence for evidence, is_absent in absent.items() if is_absent]
