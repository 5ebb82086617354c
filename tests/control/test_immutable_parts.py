"""No part of a design or a scenario can change after it was checked."""

import numpy as np
import pytest

import loopwright as lw

MOTOR = lw.plants.dc_motor()
MPC = lw.MPC(MOTOR, dt=0.02, horizon=4, weights={"speed": 3, "voltage": 0.1})
LQR = lw.LQR(MOTOR, dt=0.02, weights={"speed": 3, "voltage": 0.1})
SCENARIO = lw.Scenario(MOTOR, duration=1, reference={"speed": [1, 2]})
NETWORK = lw.Network([lw.Layer(np.eye(2), np.zeros(2))])
BRIDGE = lw.Bridge("voltage", supply=12)


@pytest.mark.parametrize(
    ("instance", "attribute"),
    [
        (MOTOR, "delay"),
        (MOTOR.with_disturbance("voltage"), "disturbances"),
        (MPC, "horizon"),
        (MPC.with_backend("acados"), "backend"),
        (LQR, "gain"),
        (LQR, "kp"),
        (SCENARIO, "duration"),
        (SCENARIO.plant, "model"),
        (NETWORK, "layers"),
        (lw.ByStage([1]), "values"),
        (lw.Campaign(lw.Design(LQR), SCENARIO), "design"),
    ],
)
def test_assignment_is_rejected(instance, attribute):
    with pytest.raises(AttributeError, match="immutable"):
        setattr(instance, attribute, 1)


@pytest.mark.parametrize(
    ("container", "key"),
    [
        (MPC.bounds, "voltage"),
        (MPC.formulation.weights, "speed"),
        (LQR.gain, 0),
        (SCENARIO.noise, "speed"),
        (SCENARIO.reference["speed"], 0),
        (lw.Standalone(bridge=BRIDGE).reference, "speed"),
        (lw.GreyBox(MOTOR, ["load"]).unknown, "load"),
    ],
)
def test_mutation_is_rejected(container, key):
    with pytest.raises((TypeError, ValueError), match="read-only"):
        container[key] = 1


def test_campaign_and_standalone_copy_their_arguments():
    choices = [0.1]
    reference = {"speed": 1}
    campaign = lw.Campaign(lw.Design(LQR), SCENARIO, vary={"load": choices})
    standalone = lw.Standalone(bridge=BRIDGE, reference=reference)
    choices[0] = reference["speed"] = 99
    assert (campaign.case(0).load, standalone.reference["speed"]) == (0.1, 1)


def test_quaternion_as_a_set_is_rejected():
    with pytest.raises(lw.LoopwrightError, match="in order"):
        lw.Model(states=list("wxyz"), inputs=["u"], dynamics=lambda v: [v.u] * 4, quaternions=[set("wxyz")])
