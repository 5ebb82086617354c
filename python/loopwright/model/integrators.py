"""Fixed-step integrators, which discretise a continuous model over one period."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import casadi as ca
import numpy as np

from loopwright.errors import ModelError
from loopwright.expressions.affine import extract_affine_coefficients, is_affine
from loopwright.numerics.linear_algebra import expm
from loopwright.primitives.root import create_root_call

MAX_SUBSTEPS = 1000
Rate: TypeAlias = Callable[[ca.SX], ca.SX]


@dataclass(frozen=True)
class Integrator:
    """A method that integrates over one period in `substeps` equal steps."""

    substeps: int = 1

    def __post_init__(self) -> None:
        if not isinstance(self.substeps, int) or not 1 <= self.substeps <= MAX_SUBSTEPS:
            raise ModelError(f"substeps must be a whole number from 1 to {MAX_SUBSTEPS}, got {self.substeps!r}.")

    @property
    def evaluation_count(self) -> int:
        """The number of evaluations of the model in one period."""
        return self.substeps

    def advance(self, rate: Rate, state: ca.SX, dt: float | ca.SX) -> ca.SX:
        """Return `state` after `dt` seconds of dx/dt = rate(x)."""
        for _ in range(self.substeps):
            state = self._take_substep(rate, state, dt / self.substeps)
        return state

    def _take_substep(self, rate: Rate, state: ca.SX, h: float | ca.SX) -> ca.SX:
        raise NotImplementedError


class RungeKutta(Integrator):
    """An explicit method, given by its Butcher tableau."""

    stages: ClassVar[tuple[tuple[float, ...], ...]]
    weights: ClassVar[tuple[float, ...]]

    @property
    def evaluation_count(self) -> int:
        """The number of evaluations of the model in one period."""
        return self.substeps * len(self.stages)

    def _take_substep(self, rate: Rate, state: ca.SX, h: float | ca.SX) -> ca.SX:
        stage_rates: list[ca.SX] = []
        for row in self.stages:
            stage_rates.append(rate(state + _combine_rates(row, stage_rates, h)))
        return state + _combine_rates(self.weights, stage_rates, h)


def _combine_rates(coefficients: tuple[float, ...], stage_rates: list[ca.SX], h: float | ca.SX) -> ca.SX:
    return sum(h * weight * rate for weight, rate in zip(coefficients, stage_rates, strict=True) if weight)


class Euler(RungeKutta):
    """The explicit Euler integrator: first order, with one evaluation of the model per substep.

    Parameters
    ----------
    substeps : int, default 1
        The number of equal steps in one control period.

    Examples
    --------
    >>> step = lw.plants.cart_pole().step(0.01, lw.Euler(substeps=2))
    """

    stages = ((),)
    weights = (1.0,)


class Midpoint(RungeKutta):
    """The explicit midpoint integrator: second order, with two evaluations of the model per substep.

    Parameters
    ----------
    substeps : int, default 1
        The number of equal steps in one control period.

    Examples
    --------
    >>> step = lw.plants.cart_pole().step(0.01, lw.Midpoint(substeps=2))
    """

    stages = ((), (0.5,))
    weights = (0.0, 1.0)


class RK3(RungeKutta):
    """Kutta's third-order Runge-Kutta integrator, with three evaluations of the model per substep.

    Parameters
    ----------
    substeps : int, default 1
        The number of equal steps in one control period.

    Examples
    --------
    >>> step = lw.plants.cart_pole().step(0.01, lw.RK3(substeps=2))
    """

    stages = ((), (0.5,), (-1.0, 2.0))
    weights = (1 / 6, 2 / 3, 1 / 6)


class RK4(RungeKutta):
    """The classical fourth-order Runge-Kutta integrator, with four evaluations of the model per substep.

    Parameters
    ----------
    substeps : int, default 1
        The number of equal steps in one control period.

    Examples
    --------
    >>> step = lw.plants.cart_pole().step(0.01, lw.RK4(substeps=2))
    """

    stages = ((), (0.5,), (0.0, 0.5), (0.0, 0.0, 1.0))
    weights = (1 / 6, 1 / 3, 1 / 3, 1 / 6)


@dataclass(frozen=True)
class Trapezoid(Integrator):
    """The implicit trapezoidal rule: second order and A-stable, for stiff models.

    Parameters
    ----------
    substeps : int, default 1
        The number of equal steps in one control period.
    iterations : int, default 4
        The Newton iterations of each substep on the chip, from 1 to 20.

    Examples
    --------
    >>> step = lw.plants.cart_pole().step(0.01, lw.Trapezoid(substeps=2))
    """

    iterations: int = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.iterations, int) or not 1 <= self.iterations <= 20:
            raise ModelError(f"iterations must be a whole number from 1 to 20, got {self.iterations!r}.")

    @property
    def evaluation_count(self) -> int:
        """The number of evaluations of the model in one period."""
        return self.substeps * (1 + self.iterations)

    def _take_substep(self, rate: Rate, state: ca.SX, h: float | ca.SX) -> ca.SX:
        next_state = ca.SX.sym("after", state.numel())
        explicit_part = ca.SX.sym("known", state.numel())
        residual = next_state - explicit_part - h / 2 * rate(next_state)
        return create_root_call(
            residual,
            next_state,
            guess=state,
            substitution=(explicit_part, state + h / 2 * rate(state)),
            step_count=self.iterations,
        )


class Exact(Integrator):
    """Exact zero-order-hold discretisation by the matrix exponential, for linear models only.

    Parameters
    ----------
    substeps : int, default 1
        The number of equal steps in one control period.

    Examples
    --------
    >>> step = lw.plants.dc_motor().step(0.01, lw.Exact())
    """

    def _take_substep(self, rate: Rate, state: ca.SX, h: float | ca.SX) -> ca.SX:
        size = state.numel()
        symbol = ca.SX.sym("state", size)
        derivative = rate(symbol)
        if not isinstance(h, float) or not is_affine(derivative, symbol) or ca.symvar(ca.jacobian(derivative, symbol)):
            raise ModelError("Exact needs a linear model with constant coefficients. Use lw.RK4() or lw.Trapezoid().")
        offset = ca.substitute(derivative, symbol, 0 * symbol)
        matrix, _ = extract_affine_coefficients(ca.jacobian(derivative, symbol) @ symbol, symbol)
        transition = expm(h * np.block([[matrix, np.eye(size)], [np.zeros((size, 2 * size))]]))[:size]
        return ca.sparsify(ca.DM(transition)) @ ca.vertcat(state, offset)
