"""The flying robot follows its plan on a 32-32-32 tanh neural ODE, learned from simulated flights when this runs."""

import numpy as np
import pandas as pd

import loopwright as lw
from loopwright.examples.flying_robot import robot, scenario, states, thrusters, tracker

__all__ = ["design", "scenario"]

DT = 0.4
FLIGHT_COUNT = 300
SAMPLE_COUNT = 32
rng = np.random.default_rng(0)
integrate_flight = robot.step(DT, lw.RK4(substeps=4)).mapaccum(SAMPLE_COUNT)


def simulate_flight() -> pd.DataFrame:
    """From a random state, with each thruster off half of the time."""
    initial_state = rng.uniform([-12, -12, -0.5, -1.5, -1.5, -0.4], [2, 2, 2, 1.5, 1.5, 0.4])
    thrust = rng.uniform(-1.2, 1.2, (4, SAMPLE_COUNT)).clip(0, 1)
    trajectory = np.column_stack([initial_state, integrate_flight(initial_state, thrust, []).full()[:, :-1]])
    return pd.DataFrame(np.vstack([trajectory, thrust]).T, columns=[*states, *thrusters])


learned = lw.fit(
    [simulate_flight() for _ in range(FLIGHT_COUNT)],
    dt=DT,
    inputs=thrusters,
    outputs=states,
    integrates={"x": "vx", "y": "vy", "heading": "heading_rate"},
    hidden_states=0,
    layers=(32, 32, 32),
    training=lw.Training(horizon=4),
)
design = tracker(learned)
