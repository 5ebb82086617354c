"""Specifications copy their arguments, cannot be changed, and never take an unordered collection for a sequence."""

from collections import UserDict, deque

import casadi as ca
import numpy as np
import pandas as pd
import pytest

import loopwright as lw

MOTOR = lw.plants.dc_motor()
WEIGHTS = {"speed": 3, "voltage": 0.1}


def create_mpc(**arguments):
    return lw.MPC(MOTOR, **{"dt": 0.02, "horizon": 4, "weights": WEIGHTS} | arguments)


def get_tunables(controller):
    return {tunable.name: tunable.nominal for tunable in controller.settings.tunables}


@pytest.mark.parametrize("mapping_type", [dict, UserDict])
@pytest.mark.parametrize("sequence_type", [list, deque, np.array, pd.Series])
def test_replace_uses_the_original_arguments(mapping_type, sequence_type):
    interval = sequence_type([-5.0, 5.0])
    diagonal = sequence_type([2.0, 3.0])
    weights = mapping_type({("speed", "current"): diagonal})
    mpc = create_mpc(weights=weights, bounds=mapping_type(voltage=interval))
    scenario = lw.Scenario(MOTOR, duration=1, reference={"speed": diagonal}, saturation={"voltage": interval})
    interval[1] = diagonal[0] = weights["voltage"] = 99.0
    tunables = get_tunables(mpc.replace(horizon=5))
    assert (tunables["weight.speed"], tunables["voltage.high"], tunables.get("weight.voltage")) == (2, 5, None)
    scenario = scenario.replace(seed=1)
    assert (scenario.reference["speed"].tolist(), scenario.saturation["voltage"]) == ([2, 3], (-5, 5))


def test_casadi_matrix_and_iterators_are_copied():
    matrix = ca.DM([[2, 0], [0, 3]])
    mpc = create_mpc(weights={("speed", "current"): matrix}, bounds={"voltage": map(float, (-5, 5))})
    matrix[0, 0] = 99
    tunables = get_tunables(mpc.replace())
    assert (tunables["weight.speed"], tunables["voltage.high"]) == (2, 5)
    scenario = lw.Scenario(MOTOR, duration=1, saturation={"voltage": iter((None, 5))})
    assert scenario.replace().saturation == {"voltage": (-np.inf, 5)}


def test_native_backend_keeps_the_budget():
    assert create_mpc(budget=5e4).with_backend("native").replace().budget == 5e4


@pytest.mark.parametrize("interval", [{0, 7}, frozenset({0, 7}), {0: "off", 7: "on"}, "07", b"07"])
@pytest.mark.parametrize(
    "construct",
    [
        lambda interval: create_mpc(bounds={"voltage": interval}),
        lambda interval: create_mpc(rate_bounds={"voltage": interval}),
        lambda interval: lw.PID(MOTOR, dt=0.02, track="speed", kp=1, bounds={"voltage": interval}),
        lambda interval: lw.Supervisor(envelope={"speed": interval}),
        lambda interval: lw.Supervisor(sensor_ranges={"speed": interval}),
        lambda interval: lw.Scenario(MOTOR, duration=1, saturation={"voltage": interval}),
        lw.ByStage,
    ],
)
def test_set_mapping_or_string_is_not_a_sequence_of_numbers(construct, interval):
    with pytest.raises(lw.LoopwrightError, match=r"\(low, high\)|list of numbers"):
        construct(interval)


def test_set_of_names_has_a_reproducible_order():
    state_names = list("abcdefgh")
    model = lw.Model(states=state_names, inputs=["u"], dynamics=lambda v: v.u - v[state_names])
    assert [signal.name for signal in lw.OpenLoop(model, dt=1, measured=set(state_names)).observed] == state_names


@pytest.mark.parametrize("arguments", [{"states": {"a", "b"}}, {"dynamics": lambda v: v[{"a", "b"}]}])
def test_set_of_names_is_rejected_where_the_order_has_a_meaning(arguments):
    with pytest.raises(lw.LoopwrightError, match=r"list of names|order"):
        lw.Model(**{"states": ["a", "b"], "inputs": ["u"], "dynamics": lambda v: [v.b, v.u]} | arguments)
