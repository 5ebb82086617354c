"""Automatic scaling of an OCP, from the diagonal of its inverse Hessian."""

import math
from dataclasses import dataclass, replace
from functools import cache

import casadi as ca
import numpy as np

from loopwright.analysis import operating_point
from loopwright.analysis.operating_point import Matrix
from loopwright.control.ocp import Ocp, PathConstraint
from loopwright.errors import DesignError
from loopwright.numerics.linear_algebra import matmul, pseudo_invert, round_significand

# A default penalty is exact for a reference up to this many times the bound's size beyond the bound.
_MAX_REFERENCE_RATIO = 1e4
_HARD_TO_SOFT_PENALTY_RATIO = 10.0
# Very wide input bounds must not determine the unit of cost.
_MAX_COST_UNIT = 1e3
# In multiples of a row's natural size, which is the change that costs one unit of cost.
_DISTANT_SIDE_RATIO = 1e2
_MAX_SIZE_RATIO = 1e4
# The span of a signal with a one-sided bound, in multiples of its response to the inputs' half-range.
_ONE_SIDED_SPAN_RATIO = 4.0
# In half-ranges. The last is for an input whose initial guess is its lower bound.
_DEAD_ZONE_PROBES = (-0.95, 0.95, 1.9)
# A thousandth of this fraction is still well above float32's rounding error.
_MIN_VIOLATION_SCALE = 2e-3


@dataclass(frozen=True, eq=False)
class Scales:
    """`sensitivity[k, i]` is the change of row i at stage k per unit of its multiplier, or zero if it is unreachable.

    The rows are u, x and the constraint values. `cost_unit` is about the cost of moving the cheapest input by its
    half-range. `max_input_cost` is the same for the most expensive input, and infinite if one is unbounded.
    """

    sensitivity: Matrix
    input_half_range: Matrix
    cost_unit: float
    max_input_cost: float


def compute_scales(ocp: Ocp) -> Scales:
    """Return the scales at the operating point, or near it for those that vanish there."""
    z = ca.vertcat(ocp.u, ocp.x)
    input_count = ocp.u.numel()
    input_range = ocp.create_function(ocp.input_high - ocp.input_low)
    half_range = (
        np.max([input_range(0, 0, ocp.get_default_data(k)).full().ravel() for k in range(ocp.horizon)], axis=0) / 2
    )
    rows = ca.vertcat(z, ocp.constraint_values)
    jacobians = [ca.jacobian(ca.densify(expression), z) for expression in (ocp.next_state, ocp.residual, rows)]
    stage = ocp.create_function(*jacobians, ocp.stage.weight, ocp.terminal.weight, ocp.stage.linear_coefficients)
    input_guess = ocp.create_function(ocp.input_guess)(0, 0, ocp.get_default_data(0)).full().ravel()
    is_bounded = np.isfinite(half_range) & (half_range > 0)
    input_radius = np.where(is_bounded, half_range, np.maximum(np.abs(input_guess), 1))
    random = np.random.default_rng(0)
    points = []
    for index, (x, u, _) in enumerate(operating_point.sample_operating_points(ocp.model)):
        input_offset = (index > 0) * 0.3 * input_radius * random.uniform(-1, 1)
        points.append(np.r_[input_guess + input_offset, ocp.initial_state(x, u).full().ravel()])
    centre, *neighbours = points

    def compute_sensitivity(point: Matrix) -> Matrix:
        return _compute_inverse_hessian_diagonal(ocp, stage, point, input_radius, is_bounded)

    def compute_input_costs(sensitivity: Matrix) -> Matrix:
        costs = half_range**2 / sensitivity[:, :input_count].max(axis=0)
        return costs[costs > 0]

    def compute_cost_unit(sensitivity: Matrix) -> float:
        return float(compute_input_costs(sensitivity).min(initial=_MAX_COST_UNIT))

    with np.errstate(all="ignore"):
        nominal = compute_sensitivity(centre)
        is_nonlinear = ca.depends_on(ca.veccat(*jacobians), z)
        reachable = nominal
        if is_nonlinear and not nominal.any(axis=0).all():
            # The initial guess may lie in a dead zone, where the inputs have no effect.
            probes = (np.r_[input_guess + offset * input_radius, centre[input_count:]] for offset in _DEAD_ZONE_PROBES)
            probed = np.nan_to_num([compute_sensitivity(point) for point in probes], posinf=0).max(axis=0)
            reachable = np.where(nominal.any(axis=0), nominal, probed)
        # Distance depends on the units, so each neighbour is clipped to the radius that costs one unit of cost.
        variable_sensitivity = reachable.max(axis=0)[: len(centre)]
        radius = np.where(variable_sensitivity > 0, np.sqrt(variable_sensitivity * compute_cost_unit(nominal)), np.inf)
        nearby = (compute_sensitivity(np.clip(point, centre - radius, centre + radius)) for point in neighbours)
        sensitivity = operating_point.select_typical_value([nominal, *(nearby if is_nonlinear else [nominal])])
        sensitivity = np.where(sensitivity.any(axis=0), sensitivity, reachable)
        max_input_cost = float(compute_input_costs(sensitivity).max(initial=0))
        return Scales(sensitivity, half_range, compute_cost_unit(sensitivity), max_input_cost)


def compute_units(ocp: Ocp) -> tuple[Matrix, Matrix, float]:
    """Return units of (u, x), of the constraint values and of cost, such that a change by one unit costs about one."""
    scales = compute_scales(ocp)
    input_count = ocp.u.numel()
    half_range = scales.input_half_range
    sensitivity = scales.sensitivity.max(axis=0)
    nominal = np.r_[np.zeros(input_count), ocp.initial_state(*ocp.model.operating_point[:2]).full().ravel()]
    default_units = np.r_[
        np.where(nominal == 0, 1, np.abs(nominal)), [constraint.size for constraint in ocp.path_constraints]
    ]
    default_units[:input_count] = np.where(np.isfinite(half_range) & (half_range > 0), half_range, 1)
    units = np.where(sensitivity > 0, np.sqrt(np.abs(sensitivity) * scales.cost_unit), default_units)
    # Powers of two scale without rounding.
    units = round_significand(units, 1)
    return units[: len(nominal)], units[len(nominal) :], scales.cost_unit


def compute_side_sizes(ocp: Ocp, low: ca.SX, high: ca.SX, size: float, natural_size: float) -> tuple[float, float]:
    """Return `size` for both sides, unless a distant side would loosen the other's tolerance, as in (-1e9, 5)."""
    if size <= _DISTANT_SIDE_RATIO * natural_size:
        return size, size
    low_size, high_size = np.clip(np.abs(_evaluate_sides(ocp, low, high)).min(axis=1), natural_size, size).tolist()
    return low_size, high_size


def compute_violation_scales(ocp: Ocp, constraint: PathConstraint) -> list[float]:
    """Return the scale of each side's violation: its size, or less for a signal that stays far from zero."""
    span = min(_compute_width(ocp, constraint), constraint.size)
    return [min(size, max(20 * span, _MIN_VIOLATION_SCALE * size)) for size in constraint.side_sizes]


def _compute_width(ocp: Ocp, constraint: PathConstraint) -> float:
    """Return high - low, or infinity for a one-sided or equality constraint."""
    low, high = _evaluate_sides(ocp, constraint.low, constraint.high)
    return float((high - low).max()) or math.inf


def _evaluate_sides(ocp: Ocp, low: ca.SX, high: ca.SX) -> Matrix:
    """Return the rows `low` and `high`, with a column for each stage."""
    data = np.array([ocp.get_default_data(k) for k in range(ocp.horizon + 1)]).T
    return ocp.create_function(ca.vertcat(low, high))(0, 0, data).full()


def scale_constraints(ocp: Ocp) -> tuple[PathConstraint, ...]:
    """Return the path constraints with their scales, and with the default penalty where they have none."""
    scales = compute_scales(ocp)
    sensitivities = scales.sensitivity.T[-len(ocp.path_constraints) :]
    constraints = [
        _scale_constraint(ocp, scales, *pair) for pair in zip(ocp.path_constraints, sensitivities, strict=True)
    ]

    def compute_scaled_penalty(constraint: PathConstraint) -> float:
        """Return the penalty in a unit that all constraints share."""
        root = math.sqrt(constraint.sensitivity)
        return constraint.penalty * root or _MAX_REFERENCE_RATIO * constraint.size / root

    # A soft constraint's multiplier is at most its penalty, which that of a hard one must exceed.
    soft_penalties = [compute_scaled_penalty(constraint) for constraint in constraints if not constraint.is_hard]
    min_hard_penalty = _HARD_TO_SOFT_PENALTY_RATIO * max(soft_penalties, default=0)

    def add_default_penalty(constraint: PathConstraint) -> PathConstraint:
        scaled_penalty = max(compute_scaled_penalty(constraint), min_hard_penalty if constraint.is_hard else 0)
        return replace(constraint, penalty=constraint.penalty or scaled_penalty / math.sqrt(constraint.sensitivity))

    return tuple(map(add_default_penalty, constraints))


def _scale_constraint(
    ocp: Ocp, scales: Scales, constraint: PathConstraint, stage_sensitivities: Matrix
) -> PathConstraint:
    sensitivity = float(stage_sensitivities[constraint.first_stage : constraint.last_stage + 1].max(initial=0))
    if sensitivity <= 0:
        raise DesignError(
            f"No input can move {constraint.label} within the horizon, so its bound could have no effect. "
            "Lengthen the horizon, or remove the bound."
        )
    natural_size = math.sqrt(sensitivity * scales.cost_unit)
    size = constraint.size or natural_size
    width = _compute_width(ocp, constraint)
    span = width if width < math.inf else _ONE_SIDED_SPAN_RATIO * math.sqrt(sensitivity * scales.max_input_cost)
    return replace(
        constraint,
        # The penalty of a bound far from zero need only be exact for a reference of zero. More converges slowly.
        size=min(size, _MAX_SIZE_RATIO * natural_size, max(span, natural_size, 3 * size / _MAX_REFERENCE_RATIO)),
        side_sizes=compute_side_sizes(ocp, constraint.low, constraint.high, size, natural_size),
        sensitivity=sensitivity,
        first_reachable_stage=max(constraint.first_stage, int(np.argmax(stage_sensitivities > 0))),
        has_user_penalty=constraint.penalty > 0,
    )


def _compute_inverse_hessian_diagonal(
    ocp: Ocp, stage: ca.Function, z: Matrix, input_radius: Matrix, is_bounded: Matrix
) -> Matrix:
    """Return the sensitivity of each row at each stage, for the OCP linearised at `z`."""
    input_count = len(input_radius)
    inputs = slice(input_count)
    states = slice(input_count, None)

    @cache
    def evaluate_stage(data: tuple[float, ...]) -> list[Matrix]:
        return [np.nan_to_num(result.full(), posinf=0, neginf=0) for result in stage(z[states], z[inputs], data)]

    stages = [evaluate_stage(tuple(ocp.get_default_data(k))) for k in range(ocp.horizon + 1)]
    _, residual, rows, _, terminal_weight, _ = stages[-1]
    cost_to_go = matmul(residual.T, terminal_weight, residual)[states, states]
    policies = [(np.zeros((input_count, len(cost_to_go))), np.zeros((input_count, input_count)))]
    for dynamics, residual, _, weight, _, linear_coefficients in reversed(stages[:-1]):
        hessian = matmul(residual.T, weight, residual) + matmul(dynamics.T, cost_to_go, dynamics)
        # A linear cost has no curvature, and nor has a feasibility problem. The inputs' range then sets the scale.
        curvature = np.abs(matmul(residual[:, inputs].T, linear_coefficients)).ravel() / input_radius
        curvature *= is_bounded | (hessian.diagonal()[inputs] == 0)
        has_no_cost = not (weight.any() or terminal_weight.any() or curvature.any())
        inverse = _invert_balanced(hessian[inputs, inputs] + np.diag(curvature + has_no_cost / input_radius**2))
        gain = -matmul(inverse, hessian[inputs, states])
        cost_to_go = hessian[states, states] + matmul(hessian[states, inputs], gain)
        cost_to_go = (cost_to_go + cost_to_go.T) / 2
        policies.append((gain, inverse))
    # The inverse Hessian of the OCP propagates through the closed loop as a covariance does.
    state_covariance = np.zeros_like(cost_to_go)
    diagonals = []
    for (gain, inverse), (dynamics, _, rows, *_) in zip(reversed(policies), stages, strict=True):
        closed_loop = np.vstack([gain, np.eye(len(state_covariance))])
        covariance = matmul(closed_loop, state_covariance, closed_loop.T)
        covariance[inputs, inputs] += inverse
        diagonals.append((matmul(rows, covariance) * rows).sum(axis=1))
        state_covariance = matmul(dynamics, covariance, dynamics.T)
    return np.array(diagonals)


def _invert_balanced(matrix: Matrix) -> Matrix:
    """Return the pseudo-inverse of a symmetric matrix, independently of the units of its rows."""
    scale = np.sqrt(np.abs(np.diag(matrix)))
    scale[scale == 0] = 1
    outer = np.outer(scale, scale)
    return pseudo_invert(np.nan_to_num(matrix / outer), 1e-9) / outer
