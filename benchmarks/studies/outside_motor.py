"""Offset-free MPC on the emulated STM32F405 drives the permanent-magnet DC motor of gym-electric-motor."""

from pathlib import Path
from typing import Any

import gym_electric_motor as gem
import numpy as np

import loopwright as lw

SUPPLY = 60.0


class GemMotor:
    """Its states are fractions of their limits, and its action is the bridge's duty."""

    def __init__(self, dt: float, initial: dict[str, float]) -> None:
        load = {
            "load_parameter": {"a": 2.0, "b": 0.01, "c": 1e-4, "j_load": 0.005},
            "load_initializer": {"states": {"omega": initial.get("speed", 0.0)}},
        }
        motor = {"motor_initializer": {"states": {"i": initial.get("current", 0.0)}}}
        self._environment = gem.make("Cont-SC-PermExDc-v0", tau=dt, motor=motor, load=load, visualization=()).unwrapped
        (self._state, _), _ = self._environment.reset(seed=0)

    def read(self) -> dict[str, float]:
        states = dict(zip(self._environment.state_names, self._state * self._environment.limits, strict=True))
        return {"speed": states["omega"], "current": states["i"]}

    def advance(self, values: dict[str, float]) -> None:
        (self._state, _), _, is_terminated, *_ = self._environment.step(np.array([values["voltage"] / SUPPLY]))
        if is_terminated:
            raise lw.SimulationError("The motor passed its current limit.")

    def close(self) -> None:
        self._environment.close()


plant = lw.ExternalPlant(GemMotor, inputs={"voltage": "V"}, signals={"speed": "rad/s", "current": "A"})
# The motor's data sheet. The load's inertia and drag are unknown to the controller.
motor = lw.plants.dc_motor(inertia=0.025, damping=0, motor_constant=0.165, resistance=16e-3, inductance=19e-6)
design = lw.Design(
    lw.MPC(
        motor,
        dt=0.002,
        horizon=10,
        weights={"speed": 1, "current": 1e-4},
        bounds={"voltage": (-SUPPLY, SUPPLY), "current": lw.Soft(-97, 97)},
    ),
    lw.EKF(motor, measured={"speed": 0.05, "current": 0.5}, estimate=["load"]),
    board="stm32f405",
    name="gem_motor",
)
scenario = lw.Scenario(
    plant, duration=1.4, reference={"speed": lw.steps({0.05: 150, 0.7: -50})}, noise={"speed": 0.05, "current": 0.5}
)


def run(data: Path | None) -> dict[str, Any]:
    result = lw.simulate(design, scenario, on="stm32f405")
    return {
        "target": result.target,
        "settled_rms_error": result.rms_error("speed", start=1.25),
        "settling_time": result.settling_time("speed"),
        "peak_current": float(np.abs(result["current"]).max()),
        "max_instructions": int(result.ticks.max()),
        "difference_from_sil": result.difference(lw.simulate(design, scenario))["voltage"].worst,
    }
