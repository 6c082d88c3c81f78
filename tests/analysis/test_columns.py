"""The column arithmetic against plain loops."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from allocsight.analysis.arrays import GroupedRunningMax, GroupedSearch, distinct, without
from allocsight.analysis.calls import short_name
from allocsight.analysis.intervals import Intervals
from allocsight.analysis.repeats import fold_repeats
from allocsight.analysis.stacks import function_name

points = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 40)), unique=True, max_size=25)


def columns(pairs):
    return np.array(pairs, np.int64).reshape(-1, 2).T


@given(points)
def test_distinct_values_are_those_of_a_set(pairs):
    first, second = columns(pairs)
    assert distinct(first, second).tolist() == sorted({*first, *second})
    assert without(second, first).tolist() == sorted({*second} - {*first})


@given(points, points)
def test_lanes_find_the_nearest_point(filed, asked):
    lanes = GroupedSearch(*columns(filed))
    for found, (lane, at) in zip(lanes.before(*columns(asked)), asked, strict=True):
        earlier = [point for point in filed if point[0] == lane and point[1] < at]
        assert found == (filed.index(max(earlier)) if earlier else -1)
    for found, (lane, at) in zip(lanes.after(*columns(asked)), asked, strict=True):
        later = [point for point in filed if point[0] == lane and point[1] > at]
        assert found == (filed.index(min(later)) if later else -1)


@given(points, points, st.randoms())
def test_peaks_find_the_largest_value_so_far(filed, asked, random):
    values = random.sample(range(100), len(filed))
    peaks = GroupedRunningMax(*columns(filed), np.array(values, np.int64))
    for found, (lane, at) in zip(peaks.before(*columns(asked)), asked, strict=True):
        earlier = [
            value for point, value in zip(filed, values, strict=True) if point[0] == lane and point[1] < at
        ]
        assert found == (values.index(max(earlier)) if earlier else -1)


@given(st.lists(st.tuples(st.integers(0, 60), st.integers(0, 12))), st.integers(0, 70), st.integers(0, 30))
def test_intervals_count_overlap_once(spans, start, length):
    covered = {time for begin, size in spans for time in range(begin, begin + size)}
    begins, sizes = columns(spans)
    union = Intervals.union(begins, begins + sizes)
    assert union.length == len(covered)
    assert union.holds(np.array([start]))[0] == (start in covered)
    assert union.overlap(np.array([start]), np.array([start + length]))[0] == len(
        covered & set(range(start, start + length))
    )


@given(st.lists(st.tuples(st.lists(st.integers(0, 4), min_size=1, max_size=5), st.integers(1, 6))))
def test_folding_loses_nothing(stretches):
    items = [item for block, times in stretches for item in block * times]
    folded = fold_repeats(np.array(items, np.int64))
    assert [
        item for start, length, times in folded for item in items[start : start + length] * times
    ] == items


def test_a_loop_folds_to_one_cycle():
    assert list(fold_repeats(np.array([9, *[1, 2, 1, 2, 3] * 50, 8]))) == [(0, 1, 1), (1, 5, 50), (251, 1, 1)]


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("void at::native::fill<float, std::array<char*, 1>>(int, T1)", "at::native::fill"),
        ("void (anonymous namespace)::step(float*)", "step"),
        ("elemwiseops_dvadd_", "elemwiseops_dvadd_"),
        ("void cut_off<int, pair<", "cut_off"),
    ],
)
def test_short_name(symbol, name):
    assert short_name(symbol) == name


def test_a_wrapped_lambda_goes_by_its_function():
    wrapper = (
        "std::_Function_handler<void (), solver::run(bool)::{lambda()#1}>::_M_invoke(std::_Any_data const&)"
    )
    assert function_name(wrapper) == "solver::run"
