"""Speed control of a motor with friction, on a network that was learned from the motor's log."""

import math
from pathlib import Path

import loopwright as lw
from loopwright.examples.demo import MOTOR

model = lw.load_model(Path(__file__).with_name("motor.onnx"))

design = lw.Design(
    controller=lw.MPC(
        model,
        dt=0.01,
        horizon=15,
        weights={"speed": 100, "voltage": 1e-3},
        bounds={"voltage": (-24, 24), "current": lw.Soft(-6.5, 6.5)},
    ),
    estimator=lw.EKF(model, measured={"speed": 0.005}),
    name="learned_motor",
)


def compute_speed_reference(t: float) -> float:
    """A smooth start, a plateau, then ever quicker reversals, at each of which the friction changes sign."""
    if t < 2:
        return 1 - math.cos(math.pi * min(max(t - 0.25, 0) / 0.75, 1))
    return 2 * math.cos(1.2 * (t - 2) + 0.4 * (t - 2) ** 2)


# The plant, an lw.plants.dc_motor, simulates the real motor. The controller has only the learned model.
scenario = lw.Scenario(
    MOTOR,
    duration=6,
    reference={"speed": compute_speed_reference},
    noise={"speed": 0.005},
)
