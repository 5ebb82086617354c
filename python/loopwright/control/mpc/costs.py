"""Lowers an MPC's quadratic weights and linear costs to one residual, with a cost on it at each stage."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import casadi as ca
import numpy as np

from loopwright.analysis import operating_point
from loopwright.analysis.heading import compute_state_deviations
from loopwright.analysis.regulator import Regulator
from loopwright.checks import validate_finite
from loopwright.control.mpc.ignored_states import find_ignored_states
from loopwright.control.mpc.stage_signals import StageSignals, validate_names
from loopwright.control.ocp import Cost, Ocp, PathConstraint, is_open
from loopwright.control.tunables.bounds import OPEN
from loopwright.control.tunables.settings import ByStage, Tunable
from loopwright.control.tunables.weights import WeightBlock, create_weight_matrix, declare_weights
from loopwright.errors import DesignError
from loopwright.model import Integrator
from loopwright.model.rotations import wrap_angle
from loopwright.numerics.linear_algebra import matmul
from loopwright.signals import get_names, stack_column

_WEIGHT_PREFIXES = ("weight", "terminal_weight", "rate_weight")


class Costs:
    """The `residual` begins with the tracking errors. `fuel_constraints` carry the L1 cost of signed inputs."""

    def __init__(self, signals: StageSignals, dt: float, integrator: Integrator) -> None:
        self._signals = signals
        self._dt = dt
        self._integrator = integrator
        self._formulation = signals.formulation
        self._stages = signals.stages
        self._settings = signals.settings
        self._errors = signals.alignment.compute_errors(signals.value, signals.reference)
        self._rows: list[ca.SX] = []
        self.fuel_constraints: list[PathConstraint] = []
        stage_blocks, terminal_blocks = self._lower_tracking_weights()
        stage_blocks += self._lower_rate_weights()
        linear_terms = self._lower_linear_costs() | self._lower_fuel()
        stage_coefficients = ca.SX(len(self._rows), 1)
        terminal_coefficients = ca.SX(len(self._rows), 1)
        for row, (coefficient, has_feedthrough) in linear_terms.items():
            stage_coefficients[row] = coefficient * self._stages.get_quadrature_weight(has_feedthrough)
            if not has_feedthrough:
                terminal_coefficients[row] = stage_coefficients[row]
        self.residual = stack_column(self._rows)
        self.stage = Cost(tuple(stage_blocks), stage_coefficients)
        self.terminal = Cost(tuple(terminal_blocks), terminal_coefficients)
        weights = [tunable.nominal for tunable in self._settings.tunables if tunable.name.startswith(_WEIGHT_PREFIXES)]
        self.is_empty = not (any(weights) or linear_terms or self.fuel_constraints)

    def _add_row(self, expression: ca.SX) -> int:
        self._rows.append(expression)
        return len(self._rows) - 1

    def _lower_tracking_weights(self) -> tuple[list[WeightBlock], list[WeightBlock]]:
        """Return the blocks of the stage cost and of the terminal cost."""
        row_by_name = {name: self._add_row(error) for name, error in self._errors.items()}
        feedthrough_rows = {row for name, row in row_by_name.items() if name in self._signals.feedthrough_names}
        stage_blocks = []
        state_blocks = []
        for block in declare_weights(self._formulation.weights or {}, "weights", self._settings, row_by_name):
            kept = [index for index, row in enumerate(block.rows) if row not in feedthrough_rows]
            quadrature_weight = self._stages.get_quadrature_weight(has_feedthrough=len(kept) < len(block.rows))
            stage_blocks.append(replace(block, scale=block.scale * quadrature_weight))
            if kept:
                kept_rows = [block.rows[index] for index in kept]
                state_blocks.append(WeightBlock(kept_rows, block.matrix[np.ix_(kept, kept)], block.scale))
        terminal_weights = self._formulation.terminal_weights
        if terminal_weights is None:
            terminal_blocks = state_blocks
        elif isinstance(terminal_weights, str):
            terminal_blocks = [self._compute_riccati_block()]
        else:
            terminal_blocks = declare_weights(terminal_weights, "terminal_weights", self._settings, row_by_name)
        # The terminal state also represents half of the steps within the last stage.
        if inner_steps := (self._stages.lengths[-1] - 1) / 2:
            inner_blocks = [replace(block, scale=inner_steps * block.scale) for block in state_blocks]
            terminal_blocks = terminal_blocks + inner_blocks
        return stage_blocks, terminal_blocks

    def _lower_rate_weights(self) -> list[WeightBlock]:
        signals = self._signals
        row_by_name = {name: self._add_row(signals.rate[name]) for name in signals.rate_weighted_names}
        blocks = declare_weights(self._formulation.rate_weights or {}, "rate_weights", self._settings, row_by_name)
        blocks = [replace(block, scale=block.scale * self._stages.get_previous_length()) for block in blocks]
        if not signals.is_input_free.is_one():
            # Past the control horizon the solver's input has no effect. This regularises it, and keeps the optimum.
            unused_change = (1 - signals.is_input_free) * (signals.inputs.symbols - signals.previous_input)
            for group, row in zip(signals.inputs.groups, ca.vertsplit(unused_change), strict=True):
                size = signals.bounds.get(signals.input_names[group[0]], OPEN).size or 1.0
                blocks.append(WeightBlock([self._add_row(row)], np.ones((1, 1)), ca.SX(1e-6 / size**2)))
        return blocks

    def _compute_riccati_block(self) -> WeightBlock:
        """Return the unconstrained infinite-horizon cost of the model linearised at its operating point."""
        signals = self._signals
        rate_names = signals.rate_weighted_names
        rate_count = len(rate_names)
        linear = Regulator(signals.model, signals.model.step(self._dt, self._integrator))
        state_count, input_count = linear.b.shape
        tracked = [name for name in signals.reference if name in signals.value]
        weight = create_weight_matrix(_get_last_stage_weights(self._formulation.weights), "weights", tracked)
        rate_indices = [signals.input_names.index(name) for name in rate_names]
        input_selection = np.eye(input_count)[rate_indices]
        # The regulator's state is the steered states, then the last value of each input with a rate weight.
        transition = np.pad(linear.a, (0, rate_count))
        nominal = {name: signals.model.signals[name].nominal for name in tracked}
        error_jacobian = matmul(
            signals.model.rotations.compute_error_jacobian(nominal), linear.compute_free_jacobian(tracked)
        )
        error_jacobian = np.insert(error_jacobian, [state_count] * rate_count, 0, axis=1)
        rate_jacobian = np.hstack([np.zeros((rate_count, state_count)), -np.eye(rate_count), input_selection])
        rate_weight = create_weight_matrix(
            _get_last_stage_weights(self._formulation.rate_weights), "rate_weights", rate_names
        )
        hessian = matmul(error_jacobian.T, weight, error_jacobian) + matmul(rate_jacobian.T, rate_weight, rate_jacobian)
        cost_to_go, _ = linear.solve_riccati(transition, np.vstack([linear.b, input_selection]), hessian)
        is_weighted = ~find_ignored_states(transition, hessian)
        cost_to_go = cost_to_go * np.outer(is_weighted, is_weighted)
        diagonal_weights = dict(zip(tracked, np.diag(weight), strict=True))
        errors, target_inputs = self._compute_target_deviations(linear, diagonal_weights)
        previous_input = signals.inputs.to_model_inputs(signals.previous_input)
        errors += [previous_input[index] - target_inputs[index] for index in rate_indices]
        diagonal = np.diag(cost_to_go)
        cost_to_go[np.abs(cost_to_go) < 1e-9 * np.sqrt(np.abs(np.outer(diagonal, diagonal)))] = 0
        factor = self._settings.add(Tunable("terminal_weight_factor", "", 1.0, least=0))
        return WeightBlock([self._add_row(error) for error in errors], cost_to_go, factor)

    def _compute_target_deviations(self, linear: Regulator, weights: dict[str, float]) -> tuple[list[ca.SX], ca.SX]:
        """Return the steered states' deviations from the steady state nearest to the references, and its inputs."""
        signals = self._signals
        model = signals.model
        state_vector, *inputs_and_parameters = signals.arguments
        state = dict(zip(get_names(model.states), ca.vertsplit(state_vector), strict=True))
        # The steady state is that at the nominal attitude. The deviations are then taken from the reference attitude.
        attitude = {
            name: signals.reference[name] for name in model.rotations.select(state).components if name in weights
        }
        nominal_attitude = {name: model.signals[name].nominal for name in model.rotations.components if name in weights}
        references = signals.reference | nominal_attitude
        for name in model.rotations.select(weights).select(get_names(model.outputs)).angles:
            nominal = model.signals[name].nominal
            jacobian = operating_point.compute_jacobians(model.select([name]), model.operating_point)[0]
            linearised = nominal + ca.sparsify(ca.DM(jacobian)) @ (state_vector - model.operating_point[0])
            # The linearised output does not wrap. Its error must have the same direction as that of the stage cost.
            references[name] = wrap_angle(references[name], linearised - self._errors[name])
        known = stack_column(nominal_attitude.get(name, value) for name, value in state.items())
        target = linear.compute_targets(weights, references, ca.vertcat(known, *inputs_and_parameters))
        steered = [model.states[index].name for index in linear.steered]
        target_state = {name: target[index] for index, name in enumerate(steered)} | attitude
        deviations = compute_state_deviations(model, state, target_state, weights)
        return [deviations[name] for name in steered], target[len(steered) :]

    def _lower_linear_costs(self) -> dict[int, tuple[ca.SX, bool]]:
        """Return {row of the residual: (its linear coefficient, whether it has feedthrough)}."""
        signals = self._signals
        coefficients = self._formulation.prices or {}
        terms = {}
        for name in validate_names(coefficients, "prices", signals.names, needs_mapping=True):
            values = [
                validate_finite(value, f"prices[{name!r}]", DesignError) for value in _get_values(coefficients[name])
            ]
            symbol = self._settings.add(Tunable(f"price.{name}", "", values[0]), values if values[1:] else None)
            terms[self._add_row(signals.value[name])] = symbol, name in signals.feedthrough_names
        return terms

    def _lower_fuel(self) -> dict[int, tuple[ca.SX, bool]]:
        """Return the linear terms of the non-negative inputs, and add a fuel constraint for each other one."""
        signals = self._signals
        stages = self._stages
        fuel = self._formulation.fuel or {}
        terms = {}
        for name in validate_names(fuel, "fuel", signals.input_names, needs_mapping=True):
            coefficient = validate_finite(fuel[name], f"fuel[{name!r}]", DesignError)
            if coefficient <= 0:
                raise DesignError(f"fuel[{name!r}] must be positive, got {coefficient!r}.")
            index = signals.inputs.get_solver_index(name)
            group = signals.inputs.groups[index]
            box = signals.input_box.get(name, OPEN)
            if len(group) == 1 and box.widest_range[0] >= 0:
                symbol = self._settings.add(Tunable(f"fuel.{name}", "", coefficient, least=0))
                terms[self._add_row(signals.value[name])] = symbol, True
                continue
            # The absolute value of a signed input is its violation of a soft bound at zero.
            sign = -1 if group[1:] == (signals.input_names.index(name),) else 1
            value = sign * signals.effective_input[index] * stages.get_quadrature_weight(True) * stages.time_scale
            low = ca.SX(-math.inf if group[1:] else 0)
            constraint = PathConstraint(
                repr(name), value, low, ca.SX(0), 0, stages.horizon - 1, False, coefficient, box.size
            )
            self.fuel_constraints.append(constraint)
        return terms


def check_linear_costs_bounded(ocp: Ocp, signals: StageSignals) -> None:
    """Raise DesignError if an input's linear cost is unbounded below, as no other cost or constraint depends on it."""
    z = ca.vertcat(ocp.u, ocp.x)

    def get_dependencies(rows: ca.SX) -> np.ndarray:
        return ca.DM(ca.jacobian(ca.densify(rows), z).sparsity(), 1).full() != 0

    for name, coefficient in (signals.formulation.prices or {}).items():
        if name not in signals.input_names:
            continue
        index = signals.inputs.get_solver_index(name)
        values = np.array(_get_values(coefficient))
        is_unbounded_below = is_open(ocp.input_low[index]) and values.max() > 0
        is_unbounded_above = is_open(ocp.input_high[index]) and values.min() < 0
        if not (is_unbounded_below or is_unbounded_above):
            continue
        state_dependencies = get_dependencies(ocp.next_state)
        is_affected = np.arange(z.numel()) == index
        for _ in range(ocp.horizon):
            is_affected[ocp.u.numel() :] |= state_dependencies @ is_affected
        # The row of the linear cost itself is always affected.
        if (get_dependencies(ca.vertcat(ocp.residual, ocp.constraint_values)) @ is_affected).sum() == 1:
            raise DesignError(
                f"prices[{name!r}] would drive {name!r} to infinity, as no other cost or constraint depends on it. "
                "Give it a bound, or weight it or a signal that it affects."
            )


def _get_values(value: Any) -> tuple[Any, ...]:
    return value.values if isinstance(value, ByStage) else (value,)


def _get_last_stage_weights(weights: Mapping[Any, Any] | None) -> dict[Any, Any]:
    return {key: _get_values(value)[-1] for key, value in (weights or {}).items()}
