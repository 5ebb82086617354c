"""MPC and the adaptive controller on the emulated STM32F405 fly RotorPy's Crazyflie, from its IMU and position."""

from pathlib import Path
from typing import Any

import numpy as np
from rotorpy.sensors.imu import Imu
from rotorpy.vehicles.crazyflie_params import quad_params
from rotorpy.vehicles.multirotor import Multirotor

import loopwright as lw
from benchmarks.flights import (
    ACCELEROMETER,
    GYRO,
    NOISE,
    POSITION,
    SENSOR_NOISE,
    compute_distance,
    compute_rms,
    compute_tilt,
    create_mpc,
)

DT = 0.01
CONTROLLERS: dict[str, Any] = {"mpc": create_mpc, "adaptive": lw.AdaptiveFlight}
PATH = lw.Trajectory.figure_of_eight(reach=1.0, period=5.0)
# RotorPy starts at the front left rotor, and puts w last in a quaternion.
ROTORS = ("speed4", "speed1", "speed2", "speed3")
STATE = {"x": POSITION, "v": ("vx", "vy", "vz"), "q": ("qx", "qy", "qz", "qw"), "w": GYRO}
WIND = ("wind_x", "wind_y", "wind_z")
HOVER_SPEED = float(np.sqrt(quad_params["mass"] * 9.81 / 4 / quad_params["k_eta"]))

# Its rotors' drag and the wind are unknown to the controllers.
DATA_SHEET: dict[str, Any] = {
    "mass": quad_params["mass"],
    "inertia": (quad_params["Ixx"], quad_params["Iyy"], quad_params["Izz"]),
    "arm": quad_params["rotor_pos"]["r1"][0],
    "torque_per_thrust": quad_params["k_m"] / quad_params["k_eta"],
    "rotor_lag": quad_params["tau_m"],
    "hover_speed": HOVER_SPEED,
}
model = lw.plants.quadrotor(**DATA_SHEET, imu=True)


class RotorPyCrazyflie:
    def __init__(self, dt: float, initial: dict[str, float]) -> None:
        self._dt = dt
        self._vehicle = Multirotor(quad_params)
        self._imu = Imu()
        initial_state = {state.name: state.nominal for state in model.states} | initial
        self._state = {key: np.array([initial_state[name] for name in group]) for key, group in STATE.items()}
        self._state |= {"wind": np.zeros(3), "rotor_speeds": np.full(4, HOVER_SPEED)}

    def read(self) -> dict[str, float]:
        derivatives = self._vehicle.statedot(self._state, {"cmd_motor_speeds": self._state["rotor_speeds"]}, self._dt)
        specific_force = self._imu.measurement(self._state, derivatives, with_noise=False)["accel"]
        groups = {group: self._state[key] for key, group in STATE.items()} | {ACCELEROMETER: specific_force}
        return {name: value for group, values in groups.items() for name, value in zip(group, values, strict=True)}

    def advance(self, values: dict[str, float]) -> None:
        self._state["wind"] = np.array([values[name] for name in WIND])
        command = {"cmd_motor_speeds": np.array([values[name] for name in ROTORS])}
        self._state = self._vehicle.step(self._state, command, self._dt)


plant = lw.ExternalPlant(
    RotorPyCrazyflie,
    inputs=dict.fromkeys(ROTORS, "rad/s"),
    signals={name: model.signals[name].unit for group in (*STATE.values(), ACCELEROMETER) for name in group},
    parameters=dict.fromkeys(WIND, (0.0, "m/s")),
)


def create_design(controller: str) -> lw.Design:
    bounds = dict.fromkeys(ROTORS, (0.0, quad_params["rotor_speed_max"]))
    estimator = lw.InertialEKF(model, **NOISE)
    return lw.Design(
        CONTROLLERS[controller](model, dt=DT, bounds=bounds), estimator, board="stm32f405", name=controller
    )


def create_scenario(design: lw.Design, duration: float = 15.0) -> lw.Scenario:
    return lw.Scenario(
        plant,
        duration=duration,
        initial=PATH.initial,
        reference=PATH.reference(design),
        parameters={"wind_x": lw.gusts(0.5, mean=1.0, seed=1), "wind_y": lw.gusts(0.5, seed=2)},
        noise=SENSOR_NOISE,
    )


def run(data: Path | None) -> dict[str, Any]:
    metrics: dict[str, Any] = {}
    for name in CONTROLLERS:
        design = create_design(name)
        result = lw.simulate(design, create_scenario(design), on="stm32f405")
        metrics["target"] = result.target
        metrics[name] = {
            "rms": compute_rms(result),
            "farthest": float(compute_distance(result).max()),
            "steepest_degrees": float(compute_tilt(result).max()),
            "max_instructions": int(result.ticks.max()),
        }
    return metrics
