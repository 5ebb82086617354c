"""The quadrotor model against RotorPy's, and the controllers on RotorPy's vehicle."""

import numpy as np
import pytest
from rotorpy.vehicles.crazyflie_params import quad_params
from rotorpy.vehicles.multirotor import Multirotor
from scipy.spatial.transform import Rotation

import loopwright as lw
from benchmarks.flights import compute_distance
from benchmarks.studies import outside_crazyflie as study


def test_accelerations_match_rotorpy():
    model = lw.plants.quadrotor(**study.DATA_SHEET, disturbed=True)
    random = np.random.default_rng(0)
    # RotorPy's rotor drag also damps the body rates, so it is compared at zero rates.
    vehicle = Multirotor(quad_params | {"k_z": 0, "c_Dx": 2e-3, "c_Dy": 2e-3, "c_Dz": 2e-3})
    for seed in range(10):
        state = {key: random.normal(size=3) for key in ("x", "v", "w", "wind")}
        state |= {"q": Rotation.random(random_state=seed).as_quat(), "rotor_speeds": random.uniform(500, 2500, 4)}
        vehicle.rotor_drag_matrix = np.diag([1e-6, 1e-6, 0]) * (seed % 2)
        state["w"] *= 1 - seed % 2
        groups = study.STATE | {"wind": study.WIND, "rotor_speeds": ("rotor4", "rotor1", "rotor2", "rotor3")}
        values = {name: value for key, group in groups.items() for name, value in zip(group, state[key], strict=True)}
        values |= {"body_drag": 2e-3, "rotor_drag": vehicle.rotor_drag_matrix[0, 0] * state["rotor_speeds"].sum()}
        x, u, p = (
            [values.get(s.name, s.nominal) for s in kind] for kind in (model.states, model.inputs, model.parameters)
        )
        actual = model.dynamics(x, u, p).full().ravel()
        expected = vehicle.statedot(state, {"cmd_motor_speeds": state["rotor_speeds"]}, 0.01)
        assert actual[7:10] == pytest.approx(expected["vdot"], abs=1e-6)
        # RotorPy's drag acts at the hubs, and so yaws the body a little.
        assert actual[10:12] == pytest.approx(expected["wdot"][:2], abs=1e-6)
        assert seed % 2 or actual[12] == pytest.approx(expected["wdot"][2], abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("controller", study.CONTROLLERS)
def test_controllers_track_a_path_on_the_rotorpy_crazyflie(controller):
    design = study.create_design(controller)
    run = lw.simulate(design, study.create_scenario(design, duration=2.5))
    assert run["x"].max() > 0.9
    assert compute_distance(run).max() < 0.05
