"""A fallback needs no settings of its own to be safe."""

import numpy as np
import pytest

import loopwright as lw
from loopwright.errors import DesignError

SERVO = lw.Model(
    states=["angle", "speed", "current"],
    inputs=["voltage"],
    nominal={"speed": 100, "current": 2, "voltage": 14},
    dynamics=lambda v: [v.speed, 100 * v.current - 2 * v.speed, 50 * (v.voltage - 2 * v.current - 0.1 * v.speed)],
)
SENSORS = lw.EKF(SERVO, measured={"angle": 0.01, "speed": 0.1, "current": 0.01})
BOUNDS = {"voltage": (-20, 20)}


def create_design(track, fallback):
    controller = lw.PID(SERVO, dt=0.01, track=track, kp=0.1, ki=0.5, bounds=BOUNDS)
    return lw.Design(controller, SENSORS, supervisor=lw.Supervisor(fault_output={"voltage": 0}, fallback=fallback))


@pytest.mark.parametrize(("track", "fallback_track", "gain"), [("angle", "speed", 0), ("speed", "current", 0.02)])
def test_a_reference_of_the_fallback_alone_is_the_equilibrium_value(track, fallback_track, gain):
    design = create_design(track, lw.PID(SERVO, dt=0.01, track=fallback_track, kp=1))
    matrix = design.lowered.fallback.reference_matrix
    offset = design.lowered.fallback.reference_offset
    np.testing.assert_allclose(matrix, [[gain]], atol=1e-12)
    np.testing.assert_allclose(offset, [0], atol=1e-9)


def test_an_undetermined_reference_is_rejected():
    with pytest.raises(DesignError, match="tracks 'angle', but the design has no reference"):
        create_design("speed", lw.PID(SERVO, dt=0.01, track="angle", kp=1))


@pytest.mark.parametrize(
    "create_fallback",
    [
        lambda bounds: lw.PID(SERVO, dt=0.01, track="speed", kp=0.1, ki=0.5, bounds=bounds),
        lambda bounds: lw.MPC(SERVO, dt=0.01, horizon=3, weights={"speed": 1, "voltage": 1}, bounds=bounds),
    ],
)
def test_a_fallback_inherits_open_bounds(create_fallback):
    all_bounds = (BOUNDS, None, {"voltage": (None, 20)})
    assert len({lw.generate(create_design("speed", create_fallback(bounds))).hash for bounds in all_bounds}) == 1
