"""A model's derivatives and stiffness near its operating point, from which default settings are derived."""

import math
from collections.abc import Iterator, Sequence

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike, NDArray

from loopwright.errors import DesignError
from loopwright.expressions.affine import is_affine_function
from loopwright.model import RK4, Exact, Integrator, Model, Trapezoid
from loopwright.model.definition import Point
from loopwright.model.integrators import RungeKutta
from loopwright.numerics.linear_algebra import expm
from loopwright.signals import get_names

Matrix = NDArray[np.float64]
# RK4 is stable up to |eigenvalue| * step = 2.78, and within 7% of the true decay per step up to this.
_MAX_RATE_PER_SUBSTEP = 1.5
_MAX_AUTOMATIC_SUBSTEPS = 16
# Euler's method amplifies a lightly damped mode slightly in each step, which feedback tolerates.
_MAX_GROWTH = 1.5
_NEIGHBOUR_COUNT = 5
_NEIGHBOUR_FRACTION = 0.3


def compute_jacobians(function: ca.Function, point: Point) -> list[Matrix]:
    """Return the Jacobians of f(x, u, p) by x, u and p."""
    return [block.full() for block in function.jacobian().call([*point, 0])]


def sample_operating_points(model: Model) -> Iterator[Point]:
    """Yield the operating point, then seeded neighbours, for properties that vanish at the point itself."""
    yield model.operating_point
    random = np.random.default_rng(0)

    def perturb_values(nominal: Matrix) -> Matrix:
        radius = _NEIGHBOUR_FRACTION * np.where(nominal == 0, 1, nominal)
        return nominal + radius * random.uniform(-1, 1, len(nominal))

    state, inputs, parameters = model.operating_point
    for _ in range(_NEIGHBOUR_COUNT):
        yield perturb_values(state), perturb_values(inputs), parameters


def select_typical_value(values: Sequence[Matrix]) -> Matrix:
    """Return a non-negative property's value at the operating point or, where that vanishes, its neighbours' median."""
    nominal, *others = np.nan_to_num(values, posinf=0)
    nearby = np.median(others, axis=0)
    return np.where(nominal > 1e-4 * nearby, nominal, nearby)


def check_finite(model: Model, function: ca.Function, rows: Sequence[str], kind: str) -> None:
    """Raise DesignError if a function of (x, u, p), or its Jacobian, is not finite at the operating point."""
    point = model.operating_point
    advice = (
        "is not finite at the model's operating point. Set nominal={...} to a point where the equations hold, "
        "or guard the term, as in ca.sqrt(ca.fmax(s, 0))."
    )
    for row in np.flatnonzero(~np.isfinite(function(*point).full())).tolist():
        raise DesignError(f"In model {model.name!r}, {kind} {rows[row]!r} {advice}")
    columns = get_names((*model.states, *model.inputs))
    for row, column in np.argwhere(~np.isfinite(np.hstack(compute_jacobians(function, point)[:2]))):
        raise DesignError(f"In model {model.name!r}, the slope of {kind} {rows[row]!r} by {columns[column]!r} {advice}")


def choose_integrator(model: Model, dt: float, integrator: Integrator | None) -> Integrator:
    """Return `integrator`, else a linear model's exact step, else RK4 with enough substeps for the fastest mode."""
    check_finite(model, model.dynamics, get_names(model.states), "the equation of")
    if integrator is not None and not isinstance(integrator, Integrator):
        raise DesignError(f"integrator is {integrator!r}. Give lw.RK4(), lw.Midpoint(), lw.Euler() or lw.Trapezoid().")
    if isinstance(integrator, RungeKutta) and model.dt is None:
        _check_stable(model, dt, integrator)
    if integrator is not None or model.dt is not None:
        return integrator or RK4()
    if is_affine_function(model.dynamics):
        return Exact()
    substeps = compute_substep_count(model, dt)
    if is_stiff(model, dt):
        raise DesignError(
            f"Model {model.name!r} has a time constant of {1 / _compute_max_rate(model):.2g} s, too fast to "
            f"integrate over dt = {dt:g} s on a chip. Give integrator=lw.Trapezoid(), which is stable at any "
            f"step, or accept the cost with integrator=lw.RK4(substeps={substeps})."
        )
    return RK4(substeps)


def choose_stable_integrator(model: Model, dt: float, integrator: Integrator | None) -> Integrator:
    """As choose_integrator, but a stiff model gets the implicit method. It suits a filter or a prediction."""
    check_finite(model, model.dynamics, get_names(model.states), "the equation of")
    return Trapezoid() if integrator is None and is_stiff(model, dt) else choose_integrator(model, dt, integrator)


def is_stiff(model: Model, dt: float) -> bool:
    """Whether the model has no default integrator at this step."""
    needs_substeps = model.dt is None and not is_affine_function(model.dynamics)
    return needs_substeps and compute_substep_count(model, dt) > _MAX_AUTOMATIC_SUBSTEPS


def _check_stable(model: Model, dt: float, method: RungeKutta) -> None:
    """Raise DesignError if `method` turns a decaying mode into a diverging one."""
    modes = np.linalg.eigvals(compute_jacobians(model.dynamics, model.operating_point)[0])
    decaying = modes[modes.real < 0]
    with np.errstate(all="ignore"):
        growth = np.abs(method.advance(lambda z: decaying * z, np.ones_like(decaying), dt))
    if not (growth <= _MAX_GROWTH).all():
        substep_count = compute_substep_count(model, dt)
        raise DesignError(
            f"{method} is unstable on model {model.name!r}: a step of {dt:g} s is too long for its time constant of "
            f"{1 / _compute_max_rate(model):.2g} s. Give lw.RK4(substeps={substep_count}) or lw.Trapezoid()."
        )


def compute_substep_count(model: Model, dt: float) -> int:
    """Return the number of RK4 substeps that is stable over `dt` at the operating point."""
    return max(1, math.ceil(_compute_max_rate(model) * dt / _MAX_RATE_PER_SUBSTEP))


def _compute_max_rate(model: Model) -> float:
    return float(np.abs(np.linalg.eigvals(compute_jacobians(model.dynamics, model.operating_point)[0])).max())


def discretise_jacobian(jacobian: Matrix, dt: float) -> list[Matrix]:
    """The matrices a and g of x[k + 1] = a x + g w, for dx/dt = jacobian x + w with w held over `dt`."""
    size = len(jacobian)
    block = np.block([[jacobian, np.eye(size)], [np.zeros((size, 2 * size))]])
    return np.hsplit(expm(dt * block)[:size], 2)


def find_reachable(transition: Matrix, is_start: ArrayLike) -> NDArray[np.bool_]:
    """Which states depend, through any number of steps, on those of `is_start`."""
    is_reached = np.asarray(is_start, bool)
    for _ in transition:
        is_reached = is_reached | (transition[:, is_reached] != 0).any(axis=1)
    return is_reached


def find_feedthrough_signals(model: Model) -> set[str]:
    """Return the names of the inputs, and of the outputs with direct feedthrough."""
    signal_names = list(model.signals)
    return {signal_names[row] for row in model.select(signal_names).jac_sparsity(0, 1).row()}
