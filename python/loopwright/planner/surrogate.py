"""The smooth dynamics that the NLP integrates, and the widths and steps that suit them."""

import casadi as ca
import numpy as np

from loopwright.model import RK4
from loopwright.planner.discretisation import Discretisation
from loopwright.planner.problem import Problem, Trajectory
from loopwright.planner.simulation import estimate_stages
from loopwright.planner.smoothing import create_smoothed_dynamics
from loopwright.signals import Array

_MIN_STEPS_PER_RANGE = 20
_MIN_WIDTH = 1e-100
# The limits of a stage's error before the first solve, in the states' units: from the blends, and from RK4.
_MAX_BLEND_ERROR = 0.1
_MAX_IMPACT_ERROR = 3e-3
_MAX_NARROWING_COUNT = 6
_MAX_IMPACT_SUBSTEPS = 32


class Surrogate:
    """`dynamics` maps (x, u, p, widths) to dx/dt. Without switches, it is the model's."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self.dynamics, self._switching = create_smoothed_dynamics(problem.model.dynamics)
        self.has_switches = bool(self._switching.numel_out(0)) and not problem.is_step_exact
        self._depends_on_inputs = ca.DM(self._switching.jac_sparsity(0, 1), 1).full().any(axis=1)
        symbols = self.dynamics.sx_in()
        rates = self.dynamics(*symbols)
        self._parametric_dynamics = ca.Function("smoothed", [*symbols[:2], ca.vertcat(*symbols[2:])], [rates])
        jacobian = ca.densify(ca.jacobian(rates, symbols[0]))
        self._jacobians = ca.Function("jacobian", symbols, [jacobian]).map(problem.ocp.horizon)

    def compute_widths(self, trajectories: list[Trajectory], step_count: int = 1) -> Array:
        """Return about what each switch's argument changes in a step, if a stage has `step_count` of them."""
        if not self.has_switches:
            return np.ones(self._switching.numel_out(0))
        arguments = [self._problem.compute_model_arguments(trajectory) for trajectory in trajectories]
        values = np.hstack([self._switching(*columns).full() for columns in arguments])
        ranges = np.ptp(np.where(np.isfinite(values), values, 0), axis=1)
        # An input can cross its range in one step, and must not start in a dead zone that has no gradient.
        steps_per_range = np.where(self._depends_on_inputs, 4, max(self._problem.ocp.horizon, _MIN_STEPS_PER_RANGE))
        widths = 2 * ranges / (steps_per_range * step_count)
        return np.asarray(np.maximum(widths, _MIN_WIDTH))

    def narrow_widths(self, widths: Array, trajectories: list[Trajectory], state_units: Array) -> Array:
        """Return `widths`, reduced until the blends no longer dominate the motion, as they may at a stiff contact."""
        problem = self._problem
        units = state_units[: len(problem.model.states)]
        true_states = [estimate_stages(problem, each, problem.model.dynamics, np.zeros(0)) for each in trajectories]
        for _ in range(_MAX_NARROWING_COUNT):
            states = [estimate_stages(problem, each, self._parametric_dynamics, widths) for each in trajectories]
            if not (np.abs(np.subtract(states, true_states)) > _MAX_BLEND_ERROR * units).any():
                break
            widths = widths / 3
        return widths

    def resolve_blends(
        self, discretisation: Discretisation, widths: Array, trajectory: Trajectory, state_units: Array
    ) -> Discretisation:
        """Add substeps for what lies between the stages' ends, such as a short impact, which eigenvalues miss."""
        problem = self._problem
        states, inputs, parameters = problem.compute_model_arguments(trajectory)
        expected = estimate_stages(problem, trajectory, self._parametric_dynamics, widths)
        dynamics = self.dynamics.map(problem.ocp.horizon)
        while not discretisation.is_implicit and discretisation.step_count < _MAX_IMPACT_SUBSTEPS:
            with np.errstate(all="ignore"):
                actual = RK4(discretisation.step_count).advance(
                    lambda x: dynamics(x, inputs, parameters, widths).full(),
                    states,
                    trajectory.time_scale * problem.durations,
                )
            is_accurate = np.abs(actual.T - expected) <= _MAX_IMPACT_ERROR * state_units[: len(states)]
            if (is_accurate | np.isnan(expected)).all():
                break
            discretisation = Discretisation(2 * discretisation.step_count)
        return discretisation

    def compute_eigenvalues(self, trajectory: Trajectory, widths: Array) -> Array:
        """Return the eigenvalues of the dynamics at every stage, each times that stage's duration."""
        problem = self._problem
        size = len(problem.model.states)
        columns = self._jacobians(*problem.compute_model_arguments(trajectory), widths).full()
        jacobians = np.where(np.isfinite(columns), columns, 0).T.reshape(-1, size, size)
        return np.ravel(np.linalg.eigvals(jacobians) * trajectory.time_scale * problem.durations[:, None])
