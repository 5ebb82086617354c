"""The scenarios of the adaptive-quadrotor study: a figure of eight, flown by a vehicle with model mismatch."""

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import loopwright as lw

DT = 0.005
SECONDS = 30.0
FIX_PERIOD = 0.01
POSITION = ("x", "y", "z")
GYRO = ("wx", "wy", "wz")
ACCELEROMETER = ("accel_x", "accel_y", "accel_z")
NOISE = {"position": 0.001, "gyro": 0.01, "accelerometer": 0.1}
SENSOR_NOISE = {
    name: size for group, size in zip((POSITION, GYRO, ACCELEROMETER), NOISE.values(), strict=True) for name in group
}
PATH = lw.Trajectory.figure_of_eight(reach=1.0, period=4.0)
ENVELOPE = {name: (-limit, limit) for name, limit in {"x": 1.2, "y": 0.6, "vx": 2, "vy": 2, "ax": 3, "ay": 6}.items()}

ROTOR_LAG = 0.03
HOVER_SPEED = 1800.0
create_vehicle = partial(lw.plants.quadrotor, rotor_lag=ROTOR_LAG, hover_speed=HOVER_SPEED, imu=True)
MODEL = create_vehicle()
PLANT = create_vehicle(disturbed=True)
ESTIMATOR = lw.InertialEKF(MODEL, sample_time=dict.fromkeys(POSITION, FIX_PERIOD), **NOISE)
CONTROLLERS: dict[str, Any] = {
    "pid": partial(lw.CascadedPID, MODEL, dt=DT),
    "adaptive": partial(lw.AdaptiveFlight, MODEL, dt=DT, envelope=ENVELOPE),
}
GAINS = Path(__file__).with_name("flight_gains.json")
TUNED = json.loads(GAINS.read_text(encoding="utf-8"))

# The vehicle weighs 33 g. The largest rotor drag is that of RotorPy's Crazyflie in hover.
RANGES = {
    "mass_factor": (0.7, 1.3),
    "inertia_factor": (0.7, 1.3),
    "rotor_drag": (0.0, 0.0073),
    "body_drag": (0.0, 0.002),
    "payload": (0.0, 0.005),
    "payload_x": (-0.01, 0.01),
    "payload_y": (-0.01, 0.01),
    "dropped_at": (10.0, 20.0),
    "wind_x": (-1.0, 1.0),
    "wind_y": (-1.0, 1.0),
    "gusts": (0.0, 0.5),
}
HEAVY = {name: high for name, (_, high) in RANGES.items()} | {"dropped_at": 15.0}
LIGHT = HEAVY | {"mass_factor": 0.7, "inertia_factor": 0.7}


def create_mpc(model: lw.Model, dt: float, bounds: Mapping[str, Any] | None = None) -> lw.MPC:
    """Return offset-free MPC with reference preview: its model has the estimated acceleration disturbances."""
    rotors = tuple(rotor.name for rotor in model.inputs)
    hover = model.inputs[0].nominal
    return lw.MPC(
        model,
        dt=dt,
        horizon=35,
        grid=[1, 2, 4, 4, 4, 4, 4, 4, 4, 4],
        weights={POSITION: 1e4, ("vx", "vy", "vz"): 100, "qz": 100, GYRO: [0.05, 0.05, 1], rotors: 0.1 / hover**2},
        rate_weights={rotors: 100 / hover**2},
        bounds=bounds or dict.fromkeys(rotors, (0, 2**0.5 * hover)),
    )


def create_scenario(design: lw.Design, case: Mapping[str, float], seed: int, path: lw.Trajectory = PATH) -> lw.Scenario:
    parameters: dict[str, Any] = {name: case[name] for name in RANGES if name in PLANT.signals}
    parameters["payload"] = lw.steps({0: case["payload"], case["dropped_at"]: 0})
    for index, (name, factor) in enumerate({"wind_x": 1, "wind_y": 1, "wind_z": 0.5}.items()):
        parameters[name] = lw.gusts(factor * case["gusts"], mean=parameters.get(name, 0), seed=3 * seed + index)
    return lw.Scenario(
        PLANT,
        duration=SECONDS,
        initial=path.initial,
        reference=path.reference(design),
        parameters=parameters,
        noise=SENSOR_NOISE,
        sample_time=ESTIMATOR.sample_time,
        seed=seed,
        substeps=1,
    )


def compute_distance(run: lw.Run) -> np.ndarray:
    return np.linalg.norm([run.error(name) for name in POSITION], axis=0)


def compute_rms(*runs: lw.Run) -> float:
    """Return the RMS distance from the reference over whole flights, including the start and the payload's drop."""
    return float(np.sqrt(np.mean([compute_distance(run) ** 2 for run in runs])))


def compute_jitter(run: lw.Run) -> float:
    """Return the RMS change of a rotor's command from one step to the next, as a fraction of the hover speed."""
    return float(np.diff(list(run.inputs.values())).std() / HOVER_SPEED)


def compute_tilt(run: lw.Run) -> np.ndarray:
    return np.degrees(2 * np.arcsin(np.minimum(1, np.hypot(run["qx"], run["qy"]))))
