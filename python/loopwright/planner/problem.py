"""The planning problem in physical units, before any discretisation, and a trajectory of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import casadi as ca
import numpy as np

from loopwright.control.mpc.scales import compute_units
from loopwright.control.ocp import Cost, Ocp
from loopwright.expressions.affine import is_affine_function
from loopwright.signals import Array, get_names, stack_column

# With a free duration, violating a soft bound by its size costs at least this many specified durations by default.
_MIN_DEFAULT_PENALTY_RATIO = 1e4
# With weights on the stages, this many show the cost's scale, and more only take longer.
_MAX_SCALED_STAGES = 16


@dataclass(frozen=True, eq=False)
class Trajectory:
    """The Ocp's `inputs` at N stages and its `states` at N + 1, a row each. `time_scale` multiplies every duration."""

    inputs: Array
    states: Array
    time_scale: float = 1.0


class Problem:
    """`data` has a row for each stage, and `exclusive_pairs` index the inputs that are never both on.

    With a `time_cost`, the Ocp must have a free time scale. The cost is then `time_cost` times that scale,
    plus the soft constraints' penalties, plus the Ocp's own cost unless `is_time_only`.
    """

    def __init__(
        self,
        ocp: Ocp,
        data: Array,
        *,
        dt: float,
        start: Array,
        goal: Array,
        reference_names: Sequence[str],
        exclusive_pairs: Sequence[Sequence[int]],
        time_cost: float | None,
        is_time_only: bool,
    ) -> None:
        self.ocp = ocp
        self.model = ocp.model
        self.data = data
        self.start = start
        self.goal = goal
        self.exclusive_pairs = exclusive_pairs
        self.durations = dt * np.diff(ocp.steps)
        self.is_duration_free = time_cost is not None
        self.time_cost = time_cost or 0.0
        # The Ocp's own step has no integration error then.
        self.is_step_exact = self.model.dt is not None or (
            is_affine_function(self.model.dynamics) and not self.is_duration_free
        )
        self.parameter_columns = [
            reference_names.index(name) if name in reference_names else len(reference_names) + index
            for index, name in enumerate(get_names(self.model.parameters))
        ]
        self.parameters = data[:, self.parameter_columns]
        scaled_ocp = replace(ocp, steps=ocp.steps[: _MAX_SCALED_STAGES + 1]) if ocp.stage.blocks else ocp
        # The approximate change of each input and state that costs one unit.
        self.input_steps, self.state_steps = np.split(compute_units(scaled_ocp)[0], [ocp.u.numel()])
        self._read_input_bounds()
        self._read_constraints()
        self.stage_function = self._create_stage_function(ocp.stage, is_time_only, is_terminal=False)
        self.terminal_function = self._create_stage_function(ocp.terminal, is_time_only, is_terminal=True)
        self._all_stages = self.stage_function.map(ocp.horizon)
        self._applied_inputs = ocp.create_function(ocp.applied_input).map(ocp.horizon)

    def _read_input_bounds(self) -> None:
        ocp = self.ocp
        low, high, guess = ocp.create_function(ocp.input_low, ocp.input_high, ocp.input_guess)(0, 0, self.data[:-1].T)
        self.input_low: Array = low.full().T
        self.input_high: Array = high.full().T
        self.nominal_inputs: Array = guess.full().T

    def _read_constraints(self) -> None:
        """Arrays have a row for each stage and a column for each of the Ocp's limits."""
        limits = self.ocp.path_constraints
        shape = len(self.data), len(limits)
        sides = self.ocp.create_function(
            stack_column(limit.low for limit in limits), stack_column(limit.high for limit in limits)
        )
        self.constraint_low, self.constraint_high = (side.full().T.reshape(shape) for side in sides(0, 0, self.data.T))
        self.is_enforced = np.zeros(shape, dtype=bool)
        for column, limit in enumerate(limits):
            self.is_enforced[limit.first_stage : limit.last_stage + 1, column] = True
        self.is_hard = np.array([limit.is_hard for limit in limits], dtype=bool)
        self.constraint_sizes = np.array([limit.size for limit in limits])
        penalties = np.array([limit.penalty for limit in limits]) * ~self.is_hard
        is_specified = np.array([limit.has_user_penalty for limit in limits], dtype=bool)
        min_defaults = _MIN_DEFAULT_PENALTY_RATIO * self.time_cost / self.constraint_sizes
        self.specified_penalties = penalties * is_specified
        self.default_penalties = np.maximum(penalties, min_defaults) * ~self.is_hard * ~is_specified

    def _create_stage_function(self, cost: Cost, is_time_only: bool, is_terminal: bool) -> ca.Function:
        """(x, u, data, time_scale) -> (cost, constraint values)."""
        ocp = self.ocp
        time_scale = ca.SX.sym("time_scale")
        data = ca.SX.sym("data", self.data.shape[1])
        scaled_data = ca.SX(data)
        if self.is_duration_free:
            scaled_data[data.numel() - ocp.fixed.numel()] = time_scale
        value = (
            ca.SX(0) if is_time_only else ocp.residual.T @ (cost.weight @ ocp.residual / 2 + cost.linear_coefficients)
        )
        value, constraints = ocp.create_function(ca.densify(value), ca.densify(ocp.constraint_values))(
            ocp.x, ocp.u, scaled_data
        )
        scaled_value = value if is_terminal else time_scale * value
        return ca.Function("stage", [ocp.x, ocp.u, data, time_scale], [scaled_value, constraints])

    def evaluate_stages(self, trajectory: Trajectory) -> tuple[Array, Array]:
        """Return each stage's quadratic and linear cost, and its constraint values."""
        states = trajectory.states
        inputs = trajectory.inputs
        costs, values = self._all_stages(states[:-1].T, inputs.T, self.data[:-1].T, trajectory.time_scale)
        last_cost, last_values = self.terminal_function(states[-1], inputs[-1], self.data[-1], trajectory.time_scale)
        all_values = ca.horzcat(values, last_values).full().T.reshape(self.is_enforced.shape)
        return ca.horzcat(costs, last_cost).full().ravel(), all_values

    def compute_violations(self, constraint_values: Array) -> Array:
        excess = np.maximum(self.constraint_low - constraint_values, constraint_values - self.constraint_high)
        return np.where(self.is_enforced, np.maximum(excess, 0), 0)

    def compute_stage_costs(self, trajectory: Trajectory) -> Array:
        """Return each stage's specified cost. That excludes time, and the default penalties, which are internal."""
        costs, constraint_values = self.evaluate_stages(trajectory)
        return np.asarray(costs + self.compute_violations(constraint_values) @ self.specified_penalties)

    def compute_cost(self, trajectory: Trajectory) -> float:
        return float(self.compute_stage_costs(trajectory).sum() + self.time_cost * trajectory.time_scale)

    def compute_applied_inputs(self, trajectory: Trajectory) -> Array:
        """Return the model's inputs, which are held past the control horizon."""
        applied = self._applied_inputs(trajectory.states[:-1].T, trajectory.inputs.T, self.data[:-1].T)
        return np.asarray(applied.full().T)

    def compute_model_arguments(self, trajectory: Trajectory) -> tuple[Array, Array, Array]:
        """Return the model's (x, u, p) at the start of each stage, a column each."""
        states = trajectory.states[:-1, : len(self.model.states)]
        return states.T, self.compute_applied_inputs(trajectory).T, self.parameters[:-1].T
