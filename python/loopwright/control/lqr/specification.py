"""The linear-quadratic regulator, with integral action."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import casadi as ca
import numpy as np
from scipy.linalg import block_diag

from loopwright.analysis import operating_point as local
from loopwright.analysis.controllability import check_controllable, check_integrators
from loopwright.analysis.equilibration import multiply_without_noise
from loopwright.analysis.heading import compute_state_deviations
from loopwright.analysis.operating_point import Matrix
from loopwright.analysis.regulator import Regulator
from loopwright.analysis.steady_state import SteadyState
from loopwright.control.controller import Controller
from loopwright.control.law import Law, Symbols, get_bound_vectors
from loopwright.control.lqr.integral_action import Integral, pair_inputs
from loopwright.control.lqr.target import Target
from loopwright.control.tunables.bounds import OPEN, parse_bounds
from loopwright.control.tunables.settings import Tunable
from loopwright.control.tunables.weights import Weights, create_weight_matrix, list_weighted_names
from loopwright.errors import DesignError
from loopwright.model import RK4, Integrator, Model, Trapezoid
from loopwright.model.integrators import MAX_SUBSTEPS
from loopwright.numerics.linear_algebra import matmul
from loopwright.signals import Variables, get_names

_STABILITY_TOLERANCE = 1e-9
_ROUNDING_TOLERANCE = 1e-14


class _Cost(NamedTuple):
    """The weight on `signals`, and that on the integrals of `integrated` @ their errors."""

    signals: list[str]
    weight: Matrix
    integrated: Matrix
    integral_weight: Matrix


class LQR(Law):
    """A linear-quadratic regulator, with optional integral action, anti-windup and control allocation.

    It applies input = steady input - gain @ (state - steady state, integrals), from the model linearised at its
    operating point. The steady state is the one within `bounds` that is nearest to the references.

    Parameters
    ----------
    model : Model
        The plant.
    dt : float, optional
        The control period in seconds. The default is that of a discrete model.
    weights : mapping
        The quadratic weight of each state, output or input, or a matrix for a tuple of names, as in MPC. Each
        weighted state or output has a reference.
    integral : mapping of str to float, optional
        The weights on the integrals of errors, which remove steady-state offsets. At most one for each input.
    bounds : mapping of str to (low, high), optional
        The range of each input. An integral stops while it drives its inputs into saturation.
    continuous : bool, default False
        Whether the gain is that of the continuous model instead of the sampled one.

    Attributes
    ----------
    gain : numpy.ndarray
        The feedback gain, with a row for each input and a column for each of `regulated`.
    regulated : list of str
        The states and integrals that are fed back.
    riccati : numpy.ndarray
        The solution of the Riccati equation.

    Examples
    --------
    >>> lqr = lw.LQR(lw.plants.dc_motor(), dt=0.01, weights={"speed": 10, "voltage": 0.01}, integral={"speed": 100})
    >>> lqr.gain.shape
    (1, 3)
    """

    model_based = True
    # An output is computed from the states, so that it needs no sensor of its own.
    aligns_output_references = False

    def __init__(
        self,
        model: Model,
        *,
        dt: float | None = None,
        weights: Weights,
        integral: Mapping[str, float] | None = None,
        bounds: Mapping[str, Any] | None = None,
        continuous: bool = False,
    ) -> None:
        Controller.__init__(self, model, dt)
        if continuous and model.dt is not None:
            raise DesignError(f"Model {model.name!r} is discrete, so its LQR cannot be continuous.")
        inputs = get_names(model.inputs)
        self._integrated, cost, tracking_weights = _parse_cost(model, weights, integral or {})
        references = list(tracking_weights)
        self._weight = np.diag(list(tracking_weights.values()))
        integral_names = [f"integral.{name}" for name in self._integrated]
        self.integrates = bool(integral_names)

        sampled = Regulator(model, model.step(self.dt, _choose_integrator(model, self.dt)))
        linear = Regulator(model, None) if continuous else sampled
        offset_weight = matmul(cost.integrated.T, cost.integral_weight, cost.integrated)
        check_controllable(linear, self.dt, cost.signals, cost.weight + offset_weight)
        reference_indices = [cost.signals.index(name) for name in references]
        tracked = np.ix_(reference_indices, reference_indices)
        input_weight = cost.weight[-len(inputs) :, -len(inputs) :]
        steady_state = SteadyState(linear, references, [offset_weight[tracked], cost.weight[tracked]], input_weight)
        self.regulated = [model.states[index].name for index in linear.steered] + integral_names

        # The Riccati equation is solved without the integrators that the cost ignores, so their gain is exactly zero.
        kept, projection = steady_state.compute_projection()
        kept += range(len(linear.steered), len(self.regulated))
        if not kept:
            raise DesignError(f"weights must name a state or an output to regulate, such as {self.regulated[0]!r}.")
        projection = block_diag(projection, np.eye(len(integral_names)))
        integrated = matmul(cost.integrated, linear.compute_free_jacobian(cost.signals)[:, : len(linear.steered)])
        rates = _reduce_system(linear.rates[np.ix_(linear.steered, linear.free)], integrated, None, kept, projection)
        check_integrators(np.hstack(rates), [self.regulated[index] for index in kept], model.rotations.components)
        a, b = _reduce_system(np.hstack([sampled.a, sampled.b]), integrated, self.dt, kept, projection)
        riccati, gain = linear.solve_riccati(*(rates if continuous else (a, b)), _compute_weight(linear, cost, kept))
        _check_stable(a - b @ gain, self.dt)
        self.riccati = matmul(projection.T, riccati, projection)
        self.gain = matmul(gain, projection)

        input_scales = np.sqrt(input_weight.diagonal() + matmul(b.T, riccati, b).diagonal())
        input_bounds = parse_bounds(bounds, "bounds", inputs)
        self._target = Target(linear, steady_state, input_bounds, input_scales)
        if integral_names:
            self._target.enable_load_estimate(a - matmul(b, gain), gain, projection)
        lows, highs = np.array([input_bounds.get(name, OPEN).widest_range for name in inputs]).T
        is_one_sided = (model.operating_point[1] <= lows) | (model.operating_point[1] >= highs)
        gain_fractions = pair_inputs(a, b, gain, len(integral_names))
        self._integrals = [
            Integral(name, inputs, fractions, is_one_sided, self.dt)
            for name, fractions in zip(integral_names, gain_fractions.T, strict=True)
        ]
        gains = {}
        for (row, column), value in np.ndenumerate(self.gain):
            name = f"gain.{inputs[row]}.{self.regulated[column]}"
            # The gain of an integrator that the cost ignores is fixed.
            limits = () if column in kept else (float(value), float(value))
            gains[name] = Tunable(name, "", float(value), *limits)
        super().__init__(
            model,
            dt=self.dt,
            step=self._compute_step,
            references=references,
            gains=gains,
            memory=dict.fromkeys(integral_names, 0.0) | self._target.memory,
            bounds=bounds,
        )

    def _compute_step(self, v: Variables, reference: Variables) -> dict[str, Any]:
        model = self.model
        inputs = get_names(model.inputs)
        references = {name: reference[name] for name in get_names(self.references)}
        deviations, steady_inputs, memory = self._target.compute_deviations(v, references)
        gain = ca.vertcat(*(v[[f"gain.{row}.{column}" for column in self.regulated]].T for row in inputs))
        commands = steady_inputs - gain @ ca.vertcat(deviations, v[[integral.name for integral in self._integrals]])

        low, high = get_bound_vectors(v, inputs)
        applied = ca.fmin(ca.fmax(commands, low), high)
        excess = commands - applied
        memory |= self._target.update_load_estimate(v, steady_inputs, applied)
        errors = self._compute_errors(v, references) if self._integrals else {}
        for name, integral in zip(self._integrated, self._integrals, strict=True):
            memory[integral.name] = integral.compute_next_value(v, errors[name], excess)
        return dict(zip(inputs, ca.vertsplit(commands), strict=True)) | memory

    def _compute_errors(self, v: Variables, references: Symbols) -> dict[str, ca.SX]:
        """Return the errors to integrate. Those of a vehicle's position are rotated to the heading of the gain."""
        model = self.model
        values = model.select(list(references))(v[get_names(model.states)], 0, v[get_names(model.parameters)])
        signals = dict(zip(references, ca.vertsplit(values), strict=True))
        errors = model.rotations.compute_errors(signals, references)
        state_references = {name: references[name] for name in get_names(model.states) if name in references}
        deviations = compute_state_deviations(model, signals, state_references, references)
        return errors | {name: value for name, value in deviations.items() if name not in model.rotations.components}

    def adjust_memory(self, previous: Symbols, settings: Symbols, values: Symbols) -> dict[str, ca.SX]:
        """Return the integrals within narrowed input bounds."""
        return {integral.name: integral.follow_bounds(previous, settings, values) for integral in self._integrals}

    @property
    def tracking_weight(self) -> np.ndarray:
        """The weight on the errors from `references` in a run's tracking cost."""
        return self._weight


def _parse_cost(
    model: Model, weights: Weights, integral: Mapping[str, float]
) -> tuple[list[str], _Cost, dict[str, float]]:
    """Return the integrated signals, the cost, and the weight of each reference in a run's tracking cost."""
    inputs = get_names(model.inputs)
    all_signals = get_names((*model.states, *model.outputs, *model.inputs))
    feedthrough_names = local.find_feedthrough_signals(model)
    weighted = list_weighted_names(weights, "weights", all_signals)
    integrated = list_weighted_names(
        integral, "integral", [name for name in all_signals if name not in feedthrough_names]
    )
    integral_weight = create_weight_matrix(integral, "integral", integrated)
    # Integrals that no input can bring to rest together would grow for ever, and cancel in the gain.
    if np.count_nonzero(integral_weight.diagonal()) > len(inputs):
        raise DesignError(
            f"integral names {len(integrated)} signals, but {len(inputs)} input(s) can remove the offsets of at most "
            f"{len(inputs)}. Integrate fewer signals."
        )
    diagonal = zip(weighted, create_weight_matrix(weights, "weights", weighted).diagonal(), strict=True)
    tracking_weights = dict.fromkeys(integrated, 1.0) | {name: value for name, value in diagonal if value > 0}
    quaternions = [group for group in model.rotations.quaternions if tracking_weights.keys() & set(group)]
    tracking_weights = {name: 0.0 for group in quaternions for name in group} | tracking_weights
    tracking_weights = {
        name: tracking_weights[name] for name in all_signals if name in tracking_weights and name not in inputs
    }

    signals = [*tracking_weights, *inputs]
    indices = [all_signals.index(name) for name in signals]
    weight = create_weight_matrix(weights, "weights", all_signals)[np.ix_(indices, indices)]
    # A weight on a quaternion is one on its attitude error, whose scalar part is of second order.
    error_jacobian = model.rotations.compute_error_jacobian({name: model.signals[name].nominal for name in signals})
    error_jacobian[[signals.index(group[0]) for group in quaternions]] = 0
    weight = matmul(error_jacobian.T, weight, error_jacobian)
    integrated_rows = error_jacobian[[signals.index(name) for name in integrated]]
    return integrated, _Cost(signals, weight, integrated_rows, integral_weight), tracking_weights


def _choose_integrator(model: Model, period: float) -> Integrator:
    """The gain is computed once, so a stiff model can have all the substeps that it needs."""
    integrator = local.choose_stable_integrator(model, period, None)
    if isinstance(integrator, Trapezoid) and (substeps := local.compute_substep_count(model, period)) <= MAX_SUBSTEPS:
        return RK4(substeps)
    return integrator


def _reduce_system(
    system: Matrix, integrated: Matrix, period: float | None, kept: list[int], projection: Matrix
) -> tuple[Matrix, Matrix]:
    """Add the integrals of `integrated` @ state to `system`, which is [A, B], and return A and B of the `kept` states.

    `period` is None in continuous time.
    """
    size = len(system)
    a = block_diag(system[:, :size], np.eye(len(integrated)) * (period is not None))
    a[size:, :size] = (period or 1) * integrated
    b = np.pad(system[:, size:], [(0, len(integrated)), (0, 0)])
    return multiply_without_noise(projection, a[:, kept], _ROUNDING_TOLERANCE), multiply_without_noise(
        projection, b, _ROUNDING_TOLERANCE
    )


def _compute_weight(linear: Regulator, cost: _Cost, kept: list[int]) -> Matrix:
    """Return the weight on the `kept` ones among the steered states and the integrals, then on the inputs."""
    size, input_count = linear.b.shape
    integral_count = len(cost.integrated)
    jacobian = np.insert(linear.compute_free_jacobian(cost.signals), [size] * integral_count, 0, axis=1)
    weight = matmul(jacobian.T, cost.weight, jacobian)
    weight += block_diag(np.zeros((size, size)), cost.integral_weight, np.zeros((input_count, input_count)))
    indices = [*kept, *range(size + integral_count, len(weight))]
    return weight[np.ix_(indices, indices)]


def _check_stable(closed_loop: Matrix, period: float) -> None:
    growth = np.abs(np.linalg.eigvals(closed_loop)).max()
    if growth > 1 + _STABILITY_TOLERANCE:
        raise DesignError(
            f"Sampled every {period:g} s, this gain is unstable: errors grow {growth:.3g} times a step. "
            "Shorten dt, weight the inputs more, or omit continuous=True."
        )
