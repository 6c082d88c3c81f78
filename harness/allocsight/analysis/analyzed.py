"""One trace with its analyses, each worked out once and only if asked for."""

from functools import cached_property

import numpy as np
from pandas.api.extensions import ExtensionArray

from allocsight.analysis.arrays import NONE, Ints, Mask, without
from allocsight.analysis.calls import Calls
from allocsight.analysis.capabilities import Capabilities
from allocsight.analysis.clocks import align_clocks
from allocsight.analysis.copies import Copies, find_copies
from allocsight.analysis.cuda_api import Resource
from allocsight.analysis.gpu_work import GpuWork
from allocsight.analysis.host_speed import HostSpeed, measure_host
from allocsight.analysis.libraries import LIBRARIES
from allocsight.analysis.lifetimes import Lifetimes, find_null_frees, pair_lifetimes
from allocsight.analysis.loops import SteadyLoops
from allocsight.analysis.ranges import Ranges
from allocsight.analysis.split import Split, split_calls
from allocsight.analysis.stacks import Stacks
from allocsight.analysis.stalls import Stalls
from allocsight.analysis.steps import Launches, Steps, find_steps, marked_steps, prefer_range
from allocsight.analysis.waits import Waits, find_waits
from allocsight.trace.model import Trace


class AnalyzedTrace:
    def __init__(self, trace: Trace) -> None:
        self.calls = Calls(trace)
        self.gpu_work = GpuWork(trace, self.calls)
        self.trace, self.clock_shift_ns, clocks_agree = align_clocks(trace, self.calls, self.gpu_work)
        if self.clock_shift_ns:
            self.calls = Calls(self.trace)
            self.gpu_work = GpuWork(self.trace, self.calls)
        self.capabilities = Capabilities(self.trace, self.calls, self.gpu_work, clocks_agree)

    @cached_property
    def copies(self) -> Copies:
        return find_copies(self.calls, self.gpu_work)

    @cached_property
    def null_frees(self) -> Mask:
        return find_null_frees(self.trace, self.calls)

    @cached_property
    def waits(self) -> Waits:
        no_op = self.null_frees | (not self.capabilities.gpu_times)
        return find_waits(self.calls, self.gpu_work, self.copies, no_op)

    @cached_property
    def lifetimes(self) -> Lifetimes:
        return pair_lifetimes(self.trace, self.calls, self.null_frees)

    def lifetimes_of(self, *resources: Resource) -> Lifetimes:
        return self.lifetimes[np.isin(self.calls.resource[self.lifetimes.opened], resources)]

    @cached_property
    def bytes_of_call(self) -> Ints:
        """How much each call allocates or frees."""
        size, memory = np.full(len(self.calls), NONE), self.lifetimes
        ended = memory[memory.closed != NONE]
        size[memory.opened], size[ended.closed] = memory.bytes, ended.bytes
        return size

    @cached_property
    def split(self) -> Split:
        setup = self.lifetimes_of(Resource.MODULE, Resource.CONTEXT)
        once = setup.opened
        for loop, _ in self.loops.of_lifetimes(setup):
            once = without(once, self.loops.with_last_made(loop, setup).opened)
        return split_calls(self.calls, self.gpu_work, self.waits, once)

    @cached_property
    def op_details(self) -> list[ExtensionArray]:
        """Kind, bytes, direction and host memory, as arrays that are quick to index one at a time."""
        return [self.trace.ops[name].array for name in ("kind", "bytes", "direction", "host_memory")]

    @cached_property
    def stacks(self) -> Stacks:
        return Stacks(self.trace, self.calls)

    @cached_property
    def kernel_libraries(self) -> list[list[int]]:
        """For each of LIBRARIES, its kernels, as positions in `calls.kernel_names`."""
        kernels = list(enumerate(self.calls.kernel_names))
        return [[code for code, name in kernels if each.shows_in("kernels", name)] for each in LIBRARIES]

    @cached_property
    def stalls(self) -> Stalls:
        return Stalls(self.calls, self.gpu_work)

    @cached_property
    def ranges(self) -> Ranges:
        return Ranges(self.trace.ranges)

    @cached_property
    def launches(self) -> dict[int, Launches]:
        """By process."""
        processes = range(self.calls.process.max(initial=NONE) + 1)
        return {each: Launches(self.calls, self.gpu_work, self.lifetimes, each) for each in processes}

    @cached_property
    def steps(self) -> dict[int, Steps]:
        """The finest steps of each process that has any."""
        launching = filter(len, self.launches.values())
        every = (marked_steps(own, self.ranges) or find_steps(own) for own in launching)
        return {steps.process: steps for steps in every if steps}

    @cached_property
    def steady_steps(self) -> dict[int, Steps]:
        """Like `steps`, but by the user's own range even if that repeats seldom."""
        launching, every_call = filter(len, self.launches.values()), np.ones(len(self.calls), bool)
        every = (prefer_range(own, self.ranges, self.steps.get(own.process), every_call) for own in launching)
        return {steps.process: steps for steps in every if steps}

    @cached_property
    def loops(self) -> SteadyLoops:
        return SteadyLoops(self.calls, self.stacks, self.launches, self.steps)

    @cached_property
    def host_speed(self) -> HostSpeed:
        return measure_host(self.calls, self.split.own)
