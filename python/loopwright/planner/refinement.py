"""Makes a solution of the NLP a motion of the model, by comparison with an error-controlled integration.

The discretisation is refined until its error is small, which makes the solution optimal to second order in that
error. Defect correction removes the remainder: each stage's measured error is added to its final state.
"""

import math
from dataclasses import replace

import casadi as ca
import numpy as np

from loopwright.errors import DesignError
from loopwright.model.operation_count import estimate_operation_count
from loopwright.planner.discretisation import Discretisation, choose_discretisation
from loopwright.planner.problem import Problem, Trajectory
from loopwright.planner.scaling import Scaling, fit_scaling
from loopwright.planner.shooting import ShootingNlp, Solution, SolveOptions
from loopwright.planner.simulation import integrate_stages
from loopwright.planner.surrogate import Surrogate
from loopwright.signals import Array

# IPOPT's exact Hessian of this many operations takes minutes and gigabytes to build.
MAX_PLAN_OPERATIONS = 3_000_000
MAX_COLLOCATION_VARIABLES = 100_000
# Errors are in the states' units. These two limit the discretisation's error, summed over the stages.
_MAX_DISCRETISATION_ERROR = 1e-3
_MAX_SWITCHING_ERROR = 3e-2
# The error at a switch falls only in proportion to the step, so from this count on the second limit applies.
_SWITCHING_STEP_COUNT = 8
# A solution with a larger error in one stage is no useful guess for a finer discretisation.
_MAX_WARM_START_ERROR = 0.3
# A stage's final defect, which may be larger where corrections converge slowly, and where they stall.
_TARGET_DEFECT = 1e-9
_SLOW_DEFECT = 5e-8
_STALLED_DEFECT = 1e-6
_SLOW_RATE = 0.05
_STALLED_RATE = 0.7
# Keeps later corrections from jumping among the points of a flat optimum.
_PROXIMAL_WEIGHT = 1.0
_MAX_SCALING_MISMATCH = 30.0
_MAX_ITERATIONS = 60
_MAX_REFINEMENTS = 8
_MAX_GROWTH = 8


class SizeLimitError(DesignError):
    """The discretisation that a trajectory needs is too large."""


class Refiner:
    """Solves the problem on any discretisation, and verifies solutions."""

    def __init__(self, problem: Problem, surrogate: Surrogate) -> None:
        self._problem = problem
        self._surrogate = surrogate
        self._nlps: dict[Discretisation, ShootingNlp] = {}
        model = problem.model
        ocp = problem.ocp
        step = ocp.next_state if problem.is_step_exact else model.dynamics(*model.create_symbols())
        self._step_operation_count = estimate_operation_count(step)
        self._cost_operation_count = estimate_operation_count(ca.vertcat(ocp.residual, ocp.constraint_values))

    def check_size(self, discretisation: Discretisation) -> None:
        problem = self._problem
        horizon = problem.ocp.horizon
        evaluation_count = 1 if problem.is_step_exact else discretisation.evaluation_count
        operation_count = horizon * (evaluation_count * self._step_operation_count + self._cost_operation_count)
        variable_count = horizon * len(discretisation.node_fractions) * len(problem.model.states)
        for size, max_size, unit in (
            (operation_count, MAX_PLAN_OPERATIONS, "operations"),
            (variable_count, MAX_COLLOCATION_VARIABLES, "collocation variables"),
        ):
            if size > max_size:
                raise SizeLimitError(
                    f"Integrating the plan's {horizon} stages accurately takes {size:,} {unit}, and the limit is "
                    f"{max_size:,}. Use a shorter horizon, or simplify the model's equations or its fastest modes."
                )

    def solve(self, guess: Trajectory | Solution, options: SolveOptions) -> Solution:
        discretisation = options.discretisation
        if discretisation not in self._nlps:
            self.check_size(discretisation)
            self._nlps[discretisation] = ShootingNlp(self._problem, self._surrogate.dynamics, discretisation)
        return self._nlps[discretisation].solve(guess, options)

    def solve_warm(self, solution: Solution, options: SolveOptions, proximal_weight: float = 0.0) -> Solution:
        """Solve from `solution`. A change of options may make the hard constraints infeasible or degenerate."""
        result = self.solve(solution, replace(options, proximal_weight=proximal_weight))
        if not (result.is_converged or options.is_elastic):
            result = self.solve(solution, replace(result.options, is_elastic=True))
        return replace(result, options=replace(result.options, proximal_weight=0.0))

    def refine_solution(self, solution: Solution, first_scaling: Scaling, guess: Trajectory) -> Solution:
        """Return a converged solution only if its states are the model's response to its inputs.

        The solver restarts from `guess` if `solution` is an artefact of the discretisation.
        """
        previous_defect = math.inf
        uncorrected_objective = solution.uncorrected_objective
        refinement_count = 0
        for _ in range(_MAX_ITERATIONS):
            if not solution.is_converged:
                return solution
            trajectory = solution.trajectory
            scaling = fit_scaling(self._problem, trajectory, first_scaling)
            defects = integrate_stages(self._problem, trajectory, scaling.state_units) - trajectory.states[1:]
            errors = defects + solution.options.corrections
            defect = float(np.nan_to_num(np.abs(defects) / scaling.state_units, nan=math.inf).max())
            is_scaled = scaling.compute_mismatch(solution.options.scaling) <= _MAX_SCALING_MISMATCH
            rate = defect / previous_defect if previous_defect else 1.0
            is_stalled = is_scaled and rate > _STALLED_RATE
            max_defect = _STALLED_DEFECT if is_stalled else _SLOW_DEFECT if rate > _SLOW_RATE else _TARGET_DEFECT
            if not np.any(solution.options.corrections):
                uncorrected_objective = solution.objective
            if is_scaled and defect <= max_defect:
                return replace(solution, uncorrected_objective=uncorrected_objective)
            options = solution.options if is_scaled else replace(solution.options, scaling=scaling)
            error_ratio = self._compute_error_ratio(errors / scaling.state_units, options.discretisation)
            if self._problem.is_step_exact:
                previous_defect = defect
                solution = self.solve_warm(solution, options)
            elif error_ratio <= 1 and not is_stalled:
                proximal_weight = _PROXIMAL_WEIGHT if is_scaled and previous_defect < math.inf else 0.0
                previous_defect = defect
                solution = self.solve_warm(solution, replace(options, corrections=errors), proximal_weight)
            elif refinement_count < _MAX_REFINEMENTS:
                refinement_count += 1
                previous_defect = math.inf
                restart = guess if defect > _MAX_WARM_START_ERROR else None
                solution = self._solve_finer(solution, options, error_ratio, restart, first_scaling)
            else:
                break
        return replace(solution, status="Integration_Error_Too_Large", is_feasible=False)

    def _compute_error_ratio(self, scaled_errors: Array, discretisation: Discretisation) -> float:
        """Return the discretisation's error as a multiple of its limit."""
        is_limited_by_switches = self._surrogate.has_switches and discretisation.step_count >= _SWITCHING_STEP_COUNT
        max_error = _MAX_SWITCHING_ERROR if is_limited_by_switches else _MAX_DISCRETISATION_ERROR
        return float(np.nan_to_num(np.abs(scaled_errors).sum(axis=0) / max_error, nan=math.inf).max())

    def _solve_finer(
        self,
        solution: Solution,
        options: SolveOptions,
        error_ratio: float,
        restart: Trajectory | None,
        first_scaling: Scaling,
    ) -> Solution:
        trajectory = solution.trajectory
        previous = options.discretisation
        # RK4's error falls with the fourth power of its step, but not across a switch.
        growth = math.ceil(np.clip(1.2 * error_ratio**0.25, 2, 2 if self._surrogate.has_switches else _MAX_GROWTH))
        widths = self._surrogate.compute_widths([trajectory], growth * previous.step_count)
        widths = np.clip(widths, options.widths / growth**2, options.widths / growth)
        discretisation = choose_discretisation(
            self._surrogate.compute_eigenvalues(trajectory, widths), previous, growth
        )
        options = replace(options, discretisation=discretisation, widths=widths, corrections=0.0)
        if restart is None:
            result = self.solve_warm(solution, options)
            if result.is_converged:
                return result
        restart = replace(restart or trajectory, time_scale=trajectory.time_scale)
        return self.solve(restart, replace(options, scaling=first_scaling, input_high=self._problem.input_high))
