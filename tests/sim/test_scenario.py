"""Scenarios and trajectories are immutable, and `replace` derives nothing twice."""

import numpy as np
import pytest

import loopwright as lw

PLANT = lw.Model(states=["x"], inputs=["u"], dynamics=lambda v: [v.u], delay=0.25)


def test_scenario_copies_its_arguments_and_rejects_changes():
    reference = np.zeros(10)
    noise = {"x": 0.1}
    scenario = lw.Scenario(PLANT, duration=1, reference={"x": reference, "u": lw.steps({0: 1})}, noise=noise)
    reference[:] = 1
    noise.clear()
    for specification in (scenario, scenario.replace(seed=1)):
        assert not specification.reference["x"].any()
        assert specification.noise == {"x": 0.1}
        with pytest.raises(AttributeError, match="immutable"):
            specification.duration = 2
        with pytest.raises(TypeError, match="read-only"):
            specification.noise["x"] = 1
        with pytest.raises(ValueError, match="read-only"):
            specification.reference["u"].columns[1] = 2


def test_trajectory_rejects_changes():
    with pytest.raises(AttributeError, match="immutable"):
        lw.Trajectory.hover().yaw = 1


def test_dead_time_of_the_model_is_added_once():
    scenario = lw.Scenario(PLANT, duration=1, delay={"u": 0.5})
    assert scenario.delay == {"u": 0.5}
    assert scenario.replace(delay=scenario.delay).get_delay("u") == 0.75
    assert scenario.get_delay("x") == 0
