import math

import numpy as np
import pytest
from firmware.probe import PREVIEW, Probe
from hypothesis import given, settings
from hypothesis import strategies as st

from loopwright.errors import DesignError, LinkError
from loopwright_hil import Status, open_target


@pytest.mark.parametrize(
    ("on", "name", "clock"),
    [
        ("sil", "software in the loop", "nanoseconds"),
        ("host", "host firmware", "nanoseconds"),
        ("stm32f405", "emulated STM32F405", "instructions"),
    ],
)
def test_every_target_carries_all_fields_of_a_step(on, name, clock):
    with open_target(Probe(), on) as target:
        assert (target.name, target.clock, target.image.board.name) == (name, clock, on)
        target.set_parameters([0.25])
        target.set_reference(0, [1.0])
        target.set_reference(2, np.array([3.0]))
        results = [target.step(np.array([step, -0.5])) for step in range(3)]
        assert [result.inputs.tolist() for result in results] == [[1, 1, 0.25, 0], [2, 1, 0.25, 0], [3, 3, 0.25, 0]]
        assert (results[2].estimate.tolist(), results[2].iterations) == ([2, -0.5], 6)
        assert results[2].status is Status.SOLVED
        assert target.step([math.nan, 0]).status.words == "bad measurement"


def test_two_sil_targets_have_separate_states():
    with open_target(Probe()) as first, open_target(Probe()) as second:
        for _ in range(70_000):  # past the wrap of the sequence number
            first.step([0, 0])
        assert (first.step([0, 0]).inputs[0], second.step([0, 0]).inputs[0]) == (70_001, 1)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.lists(st.tuples(st.integers(0, PREVIEW), st.integers(-9, 9)), max_size=4), max_size=10))
def test_deferring_a_reference_point_never_changes_the_preview(points_by_step):
    preview = [0] * (PREVIEW + 1)
    with open_target(Probe()) as target:
        for points in points_by_step + [[]] * PREVIEW:
            for ahead, value in points:
                target.set_reference(ahead, [value])
                preview[ahead:] = [value] * (PREVIEW + 1 - ahead)
            assert target.step([0, 0]).inputs[1] == preview[0]
            preview = preview[1:] + preview[-1:]


def test_a_measurement_beyond_float32_is_invalid():
    with open_target(Probe()) as target:
        assert target.step([1e300, 0]).status is Status.BAD_MEASUREMENT


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("step", ([1.0],), r"each measurement \(sensor0, sensor1\)"),
        ("step", (["fast", 1],), "each measurement"),
        ("step", (None,), "each measurement"),
        ("set_reference", (PREVIEW + 1, [1.0]), "from 0 to 3"),
        ("set_reference", (0.5, [1.0]), "integer"),
        ("set_reference", (0, [1.0, 2.0]), r"each reference \(speed\)"),
        ("set_reference", (0, [math.nan]), "'speed' must be finite"),
        ("set_parameters", ([1e39],), "'load' must be finite"),
    ],
)
def test_invalid_values_raise_design_error_and_change_nothing(method, arguments, message):
    with open_target(Probe()) as target:
        target.set_reference(0, [7.0])
        with pytest.raises(DesignError, match=message):
            getattr(target, method)(*arguments)
        assert target.step([0, 0]).inputs.tolist() == [1, 7, 0, 0]


@pytest.mark.parametrize("options", [{"baud": 0}, {"baud": "fast"}, {"timeout": -1}, {"timeout": math.nan}])
def test_invalid_link_settings_raise_link_error(options):
    with pytest.raises(LinkError, match=f"{next(iter(options))} must be"), open_target(Probe(), "host", **options):
        pass
