"""Two tanks, one above the other. A pump fills the upper one, and part of what spills from it lands in the lower.

The record is that of M. Schoukens, P. Mattsson, T. Wigren and J.-P. Noël, "Cascaded tanks benchmark combining soft
and hard nonlinearities". Levels are in the volts of the lower tank's sensor.
"""

from pathlib import Path
from typing import Any

import casadi as ca

import loopwright as lw
from loopwright.identification import LearnedModel

MAX_LEVEL = 10.0
# The rate at which water above the rim overflows, in 1/s.
_SPILL_RATE = 0.4
_GUESSES = {
    "pump": 0.05,
    "dead_band": 0.0,
    "upper_outlet": 0.05,
    "upper_head": 1.0,
    "area_ratio": 1.0,
    "caught": 0.5,
    "lower_outlet": 0.05,
    "lower_head": 0.0,
}
# The sensor's nonlinearity is a Gaussian bump at each of these levels.
_SPACING = 0.75
_BUMPS = {f"bump{number}": 3.5 + _SPACING * number for number in range(9)}


def _compute_outflow(level: ca.SX, head: ca.SX, outlet: ca.SX) -> ca.SX:
    """Return the flow by Torricelli's law, for an outlet that lies `head` below the level's zero."""
    return outlet * ca.sqrt(ca.fmax(level + head, 1e-3))


def _compute_dynamics(v: Any) -> dict[str, ca.SX]:
    upper_outflow = _compute_outflow(v.upper, v.upper_head, v.upper_outlet)
    lower_outflow = _compute_outflow(v.lower, v.lower_head, v.lower_outlet)
    upper_spill, lower_spill = (_SPILL_RATE * ca.fmax(level - MAX_LEVEL, 0) for level in (v.upper, v.lower))
    return {
        "upper": v.pump * (v.u - v.dead_band) - upper_outflow - upper_spill,
        "lower": v.area_ratio * (upper_outflow + v.caught * upper_spill) - lower_outflow - lower_spill,
    }


def _compute_measurement(v: Any) -> dict[str, ca.SX]:
    bumps = sum(v[name] * ca.exp(-(((v.lower - level) / _SPACING) ** 2)) for name, level in _BUMPS.items())
    return {"y": ca.fmin(v.lower + bumps, MAX_LEVEL)}


def fit_grey_box(record: Path, seed: int) -> LearnedModel:
    tanks = lw.Model(
        name="tanks",
        states={"upper": "V", "lower": "V"},
        inputs={"u": "V"},
        outputs={"y": "V"},
        parameters=_GUESSES | dict.fromkeys(_BUMPS, 0.0),
        nominal={"upper": 5.0, "lower": 5.0},
        dynamics=_compute_dynamics,
        observe=_compute_measurement,
    )
    return lw.fit(record, inputs="u", outputs="y", structure=lw.GreyBox(tanks, [*_GUESSES, *_BUMPS]), seed=seed)
