"""A Crazyflie 2.1 Brushless as a rigid body, with a network for the residual dynamics.

The flights and the initial guesses are those of R. Busetto, E. Cereda, M. Forgione, G. Maroni, D. Piga and D. Palossi,
"Nonlinear system identification for a nano-drone benchmark" (2026).
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import casadi as ca
import numpy as np
import pandas as pd

import loopwright as lw
from loopwright.identification import LearnedModel

MOTORS = [f"m{number}_rads" for number in range(1, 5)]
GROUPS = {
    "position": ["x", "y", "z"],
    "velocity": ["vx", "vy", "vz"],
    "attitude": ["roll", "pitch", "yaw"],
    "angular_velocity": ["wx", "wy", "wz"],
}
STATES = [name for group in GROUPS.values() for name in group]
GRAVITY = 9.81
MASS = 0.045
THRUST = 3.72e-8
HOVER = math.sqrt(MASS * GRAVITY / (4 * THRUST))
DT = 0.01
STEPS = 50
# Thrust, then the torques about x, y and z, from the squared speeds.
_MIXER = np.array([[1, 1, 1, 1], [-1, -1, 1, 1], [-1, 1, 1, -1], [1, -1, 1, -1]]) / (4 * HOVER**2)
_MIXES = ["lift", "roll_mix", "pitch_mix", "yaw_mix"]
_BODY_SPEEDS = ["forward", "left", "up"]
# What the network adds: accelerations, rates of the angles, and angular accelerations.
_ACCELERATIONS, _ANGLE_RATES, _ANGULAR_ACCELERATIONS = (
    [f"{kind}_{axis}" for axis in "xyz"] for kind in ("acceleration", "angle_rate", "angular_acceleration")
)
# Slow torques, as from a battery that sits differently in each flight, in units of _TRIM rad/s^2.
_TRIMS = ["trim_x", "trim_y", "trim_z"]
_TRIM = 5.0
# The drone is mirror-symmetric about both axes: the columns that change sign, and the permutation of the motors.
_MIRRORS = (
    (["y", "vy", "roll", "yaw", "wx", "wz"], [3, 2, 1, 0]),
    (["x", "vx", "pitch", "yaw", "wy", "wz"], [1, 0, 3, 2]),
)
_FEATURES = [*_MIXES, *_BODY_SPEEDS, "roll", "pitch", *GROUPS["angular_velocity"], *_TRIMS]


def _compute_rotation_matrix(v: Any) -> ca.SX:
    rotations = []
    for angle, (a, b) in ((v.yaw, (0, 1)), (v.pitch, (2, 0)), (v.roll, (1, 2))):
        rotation = ca.SX.eye(3)
        rotation[a, a] = rotation[b, b] = ca.cos(angle)
        rotation[a, b] = -ca.sin(angle)
        rotation[b, a] = ca.sin(angle)
        rotations.append(rotation)
    return ca.mtimes(rotations)


def _compute_outputs(v: Any) -> list[ca.SX]:
    return [ca.DM(_MIXER) @ v[MOTORS] ** 2, _compute_rotation_matrix(v).T @ v[GROUPS["velocity"]]]


def _compute_dynamics(v: Any) -> list[ca.SX]:
    mixes, body_speed = _compute_outputs(v)
    acceleration = v[_ACCELERATIONS] + ca.vertcat(0, 0, v.thrust * mixes[0]) - v.drag * body_speed
    heading_term = v.wy * ca.sin(v.roll) + v.wz * ca.cos(v.roll)
    euler_rates = (
        v.wx + heading_term * ca.tan(v.pitch),
        v.wy * ca.cos(v.roll) - v.wz * ca.sin(v.roll),
        heading_term / ca.cos(v.pitch),
    )
    torque = v["rolling", "pitching", "yawing"] * mixes[1:] + v.flapping * ca.vertcat(body_speed[1], -body_speed[0], 0)
    return [
        v[GROUPS["velocity"]],
        _compute_rotation_matrix(v) @ acceleration - ca.DM([0, 0, GRAVITY]),
        ca.vertcat(*euler_rates) + v[_ANGLE_RATES],
        torque - v.damping * v[GROUPS["angular_velocity"]] + _TRIM * v[_TRIMS] + v[_ANGULAR_ACCELERATIONS],
        -0.5 * v[_TRIMS],
    ]


def fit_grey_box(flights: Sequence[Path], seed: int) -> LearnedModel:
    """The model is discrete, so that the network runs once a step, not once in each stage of an integrator."""
    unknown = {"thrust": GRAVITY, "drag": 0.3, "rolling": 300.0, "pitching": 300.0, "yawing": 20.0}
    unknown |= {"flapping": 10.0, "damping": 1.0}
    residual = [*_ACCELERATIONS, *_ANGLE_RATES, *_ANGULAR_ACCELERATIONS]
    signals: dict[str, Any] = {
        "states": dict(zip(STATES, np.repeat(["m", "m/s", "rad", "rad/s"], 3).tolist(), strict=True))
        | dict.fromkeys(_TRIMS, ""),
        "inputs": dict.fromkeys(MOTORS, "rad/s"),
        "parameters": unknown | dict.fromkeys(residual, 0.0),
        "outputs": _MIXES + _BODY_SPEEDS,
        "nominal": dict.fromkeys(MOTORS, HOVER),
        "observe": _compute_outputs,
    }
    step = lw.Model(dynamics=_compute_dynamics, **signals).step(DT, lw.Midpoint())
    body = lw.Model(name="nanodrone", dt=DT, dynamics=step, **signals)
    box = lw.GreyBox(body, list(unknown), residual=residual, features=_FEATURES)
    training = lw.Training(horizon=STEPS, huber=0.3, steps=6000, batch=48, weight_decay=0.3)
    return lw.fit(
        _add_mirror_images(flights),
        inputs=MOTORS,
        outputs=STATES,
        structure=box,
        training=training,
        seed=seed,
        hidden_states=6,
        layers=(48, 48),
    )


def _add_mirror_images(flights: Sequence[Path]) -> list[pd.DataFrame]:
    logs = [pd.read_csv(flight).rename(columns={"t": "time [s]"}) for flight in flights]
    for flipped, order in _MIRRORS:
        swapped = dict(zip(MOTORS, np.array(MOTORS)[order].tolist(), strict=True))
        logs += [log.assign(**-log[flipped]).rename(columns=swapped) for log in logs]
    return logs


def score_model(model: LearnedModel, flights: Sequence[Path], warmup: int = STEPS) -> dict[str, float]:
    """Return the mean absolute error 1 to 50 samples ahead of every row, whose state the last `warmup` rows set."""
    errors = [model.errors_ahead(flight, STEPS, warmup=warmup) for flight in flights]
    return {
        group: float(np.mean([np.abs(np.concatenate([e[name] for e in errors])).mean() for name in channels]))
        for group, channels in GROUPS.items()
    }


def simulate_flight(model: LearnedModel) -> dict[str, Any]:
    """MPC on the emulated STM32F405 moves the drone, for which the model itself stands in, by 0.3 m along each axis."""
    weights = {"position": 100.0, "velocity": 5.0, "attitude": 5.0, "angular_velocity": 0.1}
    controller = lw.MPC(
        model,
        horizon=5,
        weights={name: weights[group] for group, names in GROUPS.items() for name in names}
        | dict.fromkeys(MOTORS, 1e-5),
        terminal_weights="riccati",
        bounds={name: model.covered[name] for name in MOTORS},
        linearisations=1,
    )
    noise = dict.fromkeys(STATES, 0.002)
    design = lw.Design(controller, lw.EKF(model, measured=noise), fused=False)
    scenario = lw.Scenario(model, duration=3, initial=dict.fromkeys(GROUPS["position"], 0.3), noise=noise)
    run = lw.simulate(design, scenario, on="stm32f405")
    return {
        "final_distance": math.hypot(*(run[name][-1] for name in GROUPS["position"])),
        "mean_instructions": round(run.ticks.mean()),
        "ram_bytes": run.ram_bytes,
        "flash_bytes": run.flash_bytes,
        "target": run.target,
    }
