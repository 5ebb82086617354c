"""One wrong sample does not throw a multirotor off, nor erase what it has learned."""

import numpy as np
import pytest

import loopwright as lw


@pytest.mark.slow
@pytest.mark.parametrize("controller_type", [lw.AdaptiveFlight, lw.CascadedPID])
def test_hover_with_a_payload_survives_an_outlier(controller_type):
    design = lw.Design(controller_type(lw.plants.quadrotor(), dt=0.005))
    heavy = lw.plants.quadrotor(mass=0.04)
    for signal in ("z", "vx", "wx", "qx"):
        for size in (2, -30, 1e4, 3e38):
            faults = [lw.Spike(signal, time=2, size=size)]
            scenario = lw.Scenario(heavy, duration=3.5, initial={"z": 1}, reference={"z": 1}, faults=faults)
            run = lw.simulate(design, scenario)
            distance = np.linalg.norm([run["x"], run["y"], run["z"] - 1], axis=0)
            assert distance[run.time >= 2].max() < 0.05, (signal, size)
