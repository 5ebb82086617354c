"""Models with named signals, from equations or networks, as CasADi functions."""

from loopwright.model.disturbances import Constant, Decaying, Disturbance, Ramp, Sine
from loopwright.model.integrators import RK3, RK4, Euler, Exact, Integrator, Midpoint, Trapezoid
from loopwright.model.model import Model
from loopwright.signals import Variables

__all__ = [
    "RK3",
    "RK4",
    "Constant",
    "Decaying",
    "Disturbance",
    "Euler",
    "Exact",
    "Integrator",
    "Midpoint",
    "Model",
    "Ramp",
    "Sine",
    "Trapezoid",
    "Variables",
]
