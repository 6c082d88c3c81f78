"""Reads call stacks: which library a call came through, and from which frame of the user's code."""

import re
from collections.abc import Callable
from functools import cached_property, partial
from itertools import takewhile
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from allocsight.analysis.arrays import NONE, Ints, Mask, column, distinct, group_ids, take
from allocsight.analysis.calls import Calls, short_name
from allocsight.analysis.cuda_api import Role
from allocsight.analysis.libraries import LIBRARIES, Clue, recognise
from allocsight.trace.installed import is_installed
from allocsight.trace.model import Trace

_NOT_THE_USERS = re.compile(
    r"^(0x|\[|cu(da)?[A-Z]|libcudart|__cudart|__device_stub|_start$|std::|__gnu_cxx::)"
)
_PACKAGE = re.compile(r"(site|dist)-packages/(?!cuda/|triton/|numpy/).*\.py$")
_SCRIPT = re.compile(r"/bin/[^/.]+$")
_ABSOLUTE = re.compile(r"/|~|[A-Za-z]:")
_FLUSH = re.compile(r"empty_?[Cc]ache|free_all|release_cached_blocks")
_LIBRARY_CLUES: list[tuple[str, Clue]] = [("file", "sources"), ("file", "binaries"), ("binary", "binaries")]
_LAMBDA_IN = re.compile(r"([\w:]+)\([^()]*\)::[{<]lambda")


def function_name(symbol: str) -> str:
    """A lambda, and the std::function that wraps it, go by the function that it is written in."""
    name = short_name(symbol)
    if (name.startswith("std::") or "{lambda" in name) and (outer := _LAMBDA_IN.search(symbol)):
        return outer[1]
    return name


class Frame(NamedTuple):
    """A place in the user's code."""

    function: str
    file: str | None
    line: int | None
    path: str | None = None
    source: str | None = None


class Stacks:
    def __init__(self, trace: Trace, calls: Calls) -> None:
        self._frames, self._calls = trace.frames, calls
        self._native, self._python = column(trace.calls, "native_stack"), column(trace.calls, "python_stack")
        stack = column(trace.frames, "stack")
        count = max(ids.max(initial=0) for ids in (stack, self._native, self._python)) + 1
        library = self._by_label("function", lambda symbol: recognise("symbols", function_name(symbol)))
        for name, clue in _LIBRARY_CLUES:
            library = np.minimum(library, self._by_label(name, partial(recognise, clue)))
        plumbing = self._matching("function", lambda symbol: _NOT_THE_USERS.search(function_name(symbol)))
        possible = (library == len(LIBRARIES)) & ~plumbing
        own, script = ~self._matching("file", is_installed), self._matching("file", _SCRIPT.search)
        self._site = np.full(count, NONE)
        # The last choice wins. A line of an installed application says more than the script that starts it.
        for choice in (own, self._matching("file", _PACKAGE.search), own & ~script):
            rows = np.flatnonzero(possible & choice)[::-1]
            self._site[stack[rows]] = rows
        inside = (self._site[stack] == NONE) | (np.arange(len(stack)) < self._site[stack])
        self._library = np.full(count, len(LIBRARIES))
        np.minimum.at(self._library, stack[inside], library[inside])
        self._flushes = np.zeros(count, bool)
        self._flushes[stack[inside & self._matching("function", _FLUSH.search)]] = True

    def _matching(self, name: str, test: Callable[[str], object]) -> Mask:
        return self._by_label(name, test).astype(bool)

    def _by_label(self, name: str, describe: Callable[[str], Any]) -> NDArray[Any]:
        labels = [*self._frames[name].cat.categories, "[unknown]"]  # the last answers for a missing one
        return np.array([describe(label) for label in labels])[column(self._frames, name)]

    def library(self, rows: Ints) -> Ints:
        """The outermost library between the user's code and each call, as a position in LIBRARIES."""
        ranks = (take(self._library, kind[rows], len(LIBRARIES)) for kind in (self._native, self._python))
        rank = np.minimum(*ranks)
        return np.where(rank == len(LIBRARIES), NONE, rank)

    @cached_property
    def site(self) -> Ints:
        """Each call's innermost frame of the user's own, as a row of `frames`: one row for one line."""
        calls, frames = self._calls, self._frames
        if frames.empty:
            return np.broadcast_to(NONE, len(calls))
        same = group_ids(*(column(frames, name) for name in ("function", "file", "line")))
        first = np.unique(same, return_index=True)[1][same]
        native, python = (take(first, take(self._site, kind)) for kind in (self._native, self._python))
        has_line = take(column(frames, "line"), native) != NONE
        site = np.where(has_line | (python == NONE), native, python).astype(np.int32)
        # A framework waits straight after its copy, and nsys may have taken the stack of only one of the two.
        copies = np.flatnonzero(calls.role == Role.COPY)
        waits = calls.non_queries.after(copies)
        has_python_stack = (self._python[copies] != NONE) | (self._python[waits] != NONE)
        paired = (take(calls.role, waits) == Role.SYNC) & has_python_stack
        for one, other in ((copies[paired], waits[paired]), (waits[paired], copies[paired])):
            site[one] = np.where(site[one] == NONE, site[other], site[one])
        return self._with_helper_threads(site)

    def _with_helper_threads(self, site: Ints) -> Ints:
        """A thread with no user frame, such as the backward pass, works for the launch just before it."""
        calls = self._calls
        on_users_thread = np.isin(calls.thread, calls.thread[site != NONE])
        rows = np.flatnonzero(~on_users_thread & (self._native != NONE))
        starter = calls.subset(on_users_thread & (calls.role != Role.OTHER)).before_in_process(rows)
        site[rows] = np.where(take(calls.role, starter) == Role.LAUNCH, take(site, starter), NONE)
        return site

    def frame(self, row: int) -> Frame:
        function, file, line, source = (values[row] for values in self._columns)
        if line == NONE or not isinstance(file, str):
            return Frame(function_name(function), None, None if line == NONE else int(line))
        name = function if file.endswith(".py") or function.startswith("<") else function_name(function)
        if function == "operator()":  # an inlined lambda, whose type only its caller spells out
            outer = _LAMBDA_IN.search(" ".join(map(str, self._columns[0][row + 1 : row + 2])))
            name = outer[1] if outer else name
        path = PureWindowsPath(file.removeprefix(self._root).rpartition("-packages/")[2]).as_posix()
        text = source if isinstance(source, str) else None
        return Frame(name, PureWindowsPath(file).name, int(line), path, text)

    @cached_property
    def _columns(self) -> list[Any]:
        return [self._frames[name].to_numpy() for name in ("function", "file", "line", "source")]

    @cached_property
    def _root(self) -> str:
        """The folder that the user's files share. It can name the user, and differs between machines."""
        sites = self._frames.iloc[distinct(self._site[self._site != NONE])]
        files = sites["file"][sites["line"] != NONE].unique().tolist()
        files = [file for file in map(str, files) if _ABSOLUTE.match(file) and not is_installed(file)]
        folders = zip(*(re.findall(r"[^/\\]*[/\\]", file) for file in files), strict=False)
        return "".join(parts[0] for parts in takewhile(lambda parts: len(set(parts)) == 1, folders))

    def owner(self, rows: Ints) -> Ints:
        """A number for who makes each call: its library, else the user's function in its file."""
        library, site = self.library(rows), self.site[rows]
        site = np.where(library == NONE, site, NONE)
        return group_ids(library, *(take(column(self._frames, name), site) for name in ("function", "file")))

    def flushes_a_cache(self, rows: Ints) -> Mask:
        """Which calls come from a library's function that gives its cached memory back."""
        return take(self._flushes, self._native[rows], False) | take(self._flushes, self._python[rows], False)

    def kind(self, rows: Ints) -> str:
        return "Python stack" if (self._python[rows] != NONE).any() else "native stack"
