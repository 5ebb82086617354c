from fractions import Fraction
from math import ceil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import loopwright as lw
from loopwright.errors import DesignError
from loopwright.schedules.base import tabulate_schedules, validate_schedule
from loopwright.signals import Signal


def sample_values(schedule, step_count, dt=0.01):
    return tabulate_schedules(
        {"r": validate_schedule(schedule, "r")}, [Signal("r", nominal=7.0)], "reference", step_count, dt
    )[:, 0]


@settings(derandomize=True)
@given(st.integers(0, 20_000), st.sampled_from([1, 2, 3, 7, 10, 20, 50, 300]))
def test_step_index_matches_exact_arithmetic(time_ms, dt_ms):
    expected = ceil(Fraction(time_ms, dt_ms))
    time = time_ms / 1000
    dt = dt_ms / 1000
    assert sample_values(lw.steps({time: 1}), expected + 2, dt).tolist() == [7.0] * expected + [1, 1]
    assert sample_values(lambda t: t >= time, expected + 2, dt).tolist() == [0] * expected + [1, 1]


def test_each_form_of_schedule():
    assert sample_values(2, 3).tolist() == [2, 2, 2]
    assert sample_values([1, 2], 4).tolist() == [1, 2, 2, 2]
    assert sample_values(np.arange(9)[:, None], 3).tolist() == [0, 1, 2]
    assert sample_values(lw.steps({0.02: 5, -1: 3, 1e300: 9}), 4).tolist() == [3, 3, 5, 5]
    assert sample_values(lw.steps({}), 2).tolist() == [7, 7]


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ([1, np.nan], "nan at index 1"),
        ([], "one value per control step"),
        (np.ones((3, 2)), r"shape \(3, 2\)"),
        ({1: 2}, "lw.steps"),
        (1e39, "float32"),
        (lambda t: np.nan if t > 0.015 else 0, "nan at 0.02 s"),
        (lambda t: 1 / (t - 0.01), "at 0.01 s .ZeroDivisionError"),
        (lambda t: None, "no number at 0 s"),
    ],
)
def test_invalid_schedule_raises_design_error(schedule, message):
    with pytest.raises(DesignError, match=message):
        sample_values(schedule, 5)
