"""A positioning stage: a mass, driven against friction that differs with the direction.

The record is that of A. Janot, M. Gautier and M. Brunot, "Data Set and Reference Models of EMPS" (2019).
"""

from pathlib import Path
from typing import Any

import casadi as ca

import loopwright as lw
from loopwright.identification import LearnedModel

NEWTONS_PER_VOLT = 35.15065
# In m/s: Coulomb friction changes sign within about this speed.
_FRICTION_SMOOTHING_SPEED = 1e-3
_GUESSES = {"mass": 100.0, "coulomb": 20.0, "offset": 0.0, "viscous_forward": 200.0, "viscous_backward": 200.0}


def _compute_dynamics(v: Any) -> dict[str, ca.SX]:
    forward = ca.fmax(v.velocity, 0)
    backward = ca.fmin(v.velocity, 0)
    viscous = v.viscous_forward * forward + v.viscous_backward * backward
    friction = v.coulomb * ca.tanh(v.velocity / _FRICTION_SMOOTHING_SPEED) + viscous + v.offset
    return {"y": v.velocity, "velocity": (NEWTONS_PER_VOLT * v.u - friction) / v.mass}


def fit_grey_box(record: Path, seed: int) -> LearnedModel:
    stage = lw.Model(
        name="emps",
        states={"y": "m", "velocity": "m/s"},
        inputs={"u": "V"},
        parameters=_GUESSES,
        dynamics=_compute_dynamics,
    )
    return lw.fit(record, inputs="u", outputs="y", structure=lw.GreyBox(stage, list(_GUESSES)), seed=seed)
