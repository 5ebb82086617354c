"""A Problem on one Discretisation as a nonlinear programme (NLP) for IPOPT, by multiple shooting."""

from dataclasses import dataclass, replace

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from loopwright.planner.discretisation import Discretisation
from loopwright.planner.problem import Problem, Trajectory
from loopwright.planner.scaling import Scaling
from loopwright.planner.stagewise_nlp import StageGroup, StagewiseNlp, create_selection, create_stagewise_nlp
from loopwright.signals import Array

_CASADI_OPTIONS = {"print_time": False, "show_eval_warnings": False, "calc_lam_p": False, "no_nlp_grad": True}
_IPOPT_OPTIONS = {"print_level": 0, "sb": "yes", "tol": 1e-9, "max_iter": 500, "bound_relax_factor": 1e-10}
# A small barrier keeps the iterates near a guess that is almost a solution.
_WARM_START_OPTIONS = {
    "max_iter": 300,
    "mu_init": 1e-5,
    "bound_push": 1e-5,
    "bound_frac": 1e-5,
    "bound_mult_init_method": "mu-based",
}
_CONVERGED_STATUSES = ("Solve_Succeeded", "Solved_To_Acceptable_Level")
# The product of an exclusive pair's scaled inputs may reach this, until the smaller one is fixed at zero.
_MAX_OVERLAP = 1e-4
# The scaled penalty of an elastic hard constraint, and its minimum ratio to that of any soft constraint.
_ELASTIC_PENALTY = 1e4
_HARD_TO_SOFT_RATIO = 10.0
_FEASIBILITY_TOLERANCE = 1e-7


@dataclass(frozen=True, eq=False)
class SolveOptions:
    """`widths` smooth the switches in the dynamics, and `corrections` add to each stage's final state.

    With `is_elastic`, hard constraints may be violated at a penalty, so the NLP is feasible and regular.
    `proximal_weight` is on the scaled inputs' squared distance from the guess. `is_ignored` marks the Ocp's limits
    that the solver omits, and `final_bounds` are the (low, high) of the final state.
    """

    discretisation: Discretisation
    scaling: Scaling
    widths: Array
    time_scale_bounds: tuple[float, float]
    input_high: Array
    corrections: Array | float = 0.0
    is_elastic: bool = False
    proximal_weight: float = 0.0
    is_ignored: NDArray[np.bool_] | bool = False
    final_bounds: tuple[Array | float, Array | float] = (-np.inf, np.inf)


@dataclass(frozen=True, eq=False)
class Solution:
    """`nodes` are the states at the collocation nodes, and `violations` has a column for each of the Ocp's limits.

    `objective` is the specified cost plus the default penalties of soft bounds. `uncorrected_objective` is what it
    was on the same discretisation before any corrections, so what another start reaches if it agrees.
    """

    options: SolveOptions
    trajectory: Trajectory
    nodes: Array
    violations: Array
    objective: float
    status: str
    is_feasible: bool
    uncorrected_objective: float

    @property
    def is_converged(self) -> bool:
        return self.status in _CONVERGED_STATUSES


class ShootingNlp:
    """`dynamics` maps (x, u, p, widths) to dx/dt. All of SolveOptions but the discretisation can change per solve."""

    def __init__(self, problem: Problem, dynamics: ca.Function, discretisation: Discretisation) -> None:
        self._problem = problem
        self._dynamics = dynamics
        self._discretisation = discretisation
        self._state_count = len(problem.model.states)
        _, self._columns = np.nonzero(problem.is_enforced)
        self._nlp = self._create_nlp()
        self._solvers: dict[bool, ca.Function] = {}

    def _get_solver(self, is_warm: bool) -> ca.Function:
        if is_warm not in self._solvers:
            ipopt_options = _IPOPT_OPTIONS | (_WARM_START_OPTIONS if is_warm else {})
            options = _CASADI_OPTIONS | self._nlp.derivatives | {"ipopt": ipopt_options}
            self._solvers[is_warm] = ca.nlpsol("plan", "ipopt", self._nlp.nlp, options)
        return self._solvers[is_warm]

    def _create_stage_functions(self) -> tuple[ca.Function, ca.Function]:
        """Return the scaled functions of a StageGroup, for the stages and for the final state.

        A stage's rows are its next state, its collocation residuals, its exclusive products and its constraints.
        """
        problem = self._problem
        ocp = problem.ocp
        state = ca.SX.sym("state", ocp.x.numel())
        inputs = ca.SX.sym("inputs", ocp.u.numel())
        nodes = ca.SX.sym("nodes", self._state_count, len(self._discretisation.node_fractions))
        relative_time_scale = ca.SX.sym("time_scale")
        data = ca.SX.sym("data", problem.data.shape[1])
        duration = ca.SX.sym("duration")
        state_units = ca.SX.sym("state_units", state.numel())
        input_offsets, input_units = ca.SX.sym("input_scaling", inputs.numel(), 1, 2)
        constraint_offsets, constraint_units = ca.SX.sym("constraint_scaling", len(ocp.path_constraints), 1, 2)
        cost_unit, time_scale_unit, proximal_weight = ca.SX.sym("scalar", 1, 1, 3)
        widths = ca.SX.sym("widths", self._dynamics.numel_in(3))
        settings = ca.vertcat(
            state_units,
            input_offsets,
            input_units,
            constraint_offsets,
            constraint_units,
            cost_unit,
            time_scale_unit,
            proximal_weight,
            widths,
        )

        time_scale = time_scale_unit * relative_time_scale if problem.is_duration_free else ca.SX(1)
        physical_inputs = input_offsets + input_units * inputs
        arguments = problem.start + state_units * state, physical_inputs, data
        next_state, applied = ocp.create_function(ocp.next_state, ocp.applied_input)(*arguments)
        next_state = ca.densify((next_state - problem.start) / state_units)
        residuals = ca.SX(0, 1)
        if not problem.is_step_exact:
            count = self._state_count
            parameters = ca.vec(data[problem.parameter_columns])

            def compute_rate(scaled_state: ca.SX) -> ca.SX:
                model_state = problem.start[:count] + state_units[:count] * scaled_state
                return self._dynamics(model_state, applied, parameters, widths) / state_units[:count]

            next_state[:count], residuals = self._discretisation.integrate_stage(
                compute_rate, state[:count], nodes, time_scale * duration
            )
        magnitudes = physical_inputs / input_units
        products = [magnitudes[first] * magnitudes[second] for first, second in problem.exclusive_pairs]
        cost, values = problem.stage_function(*arguments, time_scale)
        rows = ca.vertcat(next_state, residuals, *products, (values - constraint_offsets) / constraint_units)
        stage = ca.Function(
            "stage",
            [ca.veccat(inputs, state, nodes, relative_time_scale), ca.vertcat(data, duration), settings],
            [cost / cost_unit + proximal_weight * ca.sumsqr(inputs) / 2, ca.densify(rows)],
        )
        cost, values = problem.terminal_function(*arguments, time_scale)
        last_stage = ca.Function(
            "last_stage",
            [ca.vertcat(inputs, state, relative_time_scale), data, settings],
            [(cost + problem.time_cost * time_scale) / cost_unit, (values - constraint_offsets) / constraint_units],
        )
        return stage, last_stage

    def _create_nlp(self) -> StagewiseNlp:
        """The variables are the inputs, states, nodes, time scale and slacks, in the order of `_run_solver`."""
        problem = self._problem
        ocp = problem.ocp
        horizon = ocp.horizon
        stage, last_stage = self._create_stage_functions()
        node_size = self._state_count * len(self._discretisation.node_fractions)
        shapes = [(horizon, ocp.u.numel()), (horizon + 1, ocp.x.numel()), (horizon, node_size), (1, 1)]
        variable_blocks = _create_index_blocks([*shapes, (2, len(self._columns))])
        inputs, states, nodes, time_scale, (low_slacks, high_slacks) = variable_blocks
        variable_count = sum(block.size for block in variable_blocks)
        stage_indices = np.hstack([inputs, states[:-1], nodes, time_scale.repeat(horizon, axis=0)])
        groups = [
            StageGroup(stage, stage_indices, np.column_stack([problem.data[:-1], problem.durations])),
            StageGroup(last_stage, np.hstack([inputs[-1:], states[-1:], time_scale]), problem.data[-1:]),
        ]

        stage_rows, last_rows = _create_index_blocks([(horizon, stage.numel_out(1)), (1, len(ocp.path_constraints))])
        row_offsets = np.cumsum([ocp.x.numel(), node_size, len(problem.exclusive_pairs)])
        next_states, residuals, products, values = np.hsplit(stage_rows, row_offsets)
        enforced_values = np.vstack([values, last_rows])[problem.is_enforced]
        row_indices = np.concatenate([next_states.ravel(), residuals.ravel(), products.ravel(), enforced_values])
        row_matrix = create_selection(row_indices, stage_rows.size + last_rows.size)
        # A constraint adds at most one variable to its row and subtracts at most one. -1 stands for none.
        added = np.r_[np.full(next_states.size + residuals.size + products.size, -1), low_slacks]
        subtracted = np.r_[states[1:].ravel(), np.full(residuals.size + products.size, -1), high_slacks]
        variable_matrix = create_selection(added, variable_count) - create_selection(subtracted, variable_count)
        return create_stagewise_nlp(groups, row_matrix, variable_matrix)

    def solve(self, guess: Trajectory | Solution, options: SolveOptions) -> Solution:
        """Solve from an initial guess, or with a warm start from an earlier solution."""
        is_warm = isinstance(guess, Solution)
        trajectory = guess.trajectory if isinstance(guess, Solution) else guess
        is_reusable = isinstance(guess, Solution) and guess.options.discretisation == self._discretisation
        nodes = guess.nodes if isinstance(guess, Solution) and is_reusable else self._interpolate_nodes(trajectory)
        solution = self._run_solver(self._get_solver(is_warm), trajectory, nodes, options)
        if not (solution.is_converged and self._problem.exclusive_pairs) or is_warm:
            return solution
        input_high = options.input_high.copy()
        magnitudes = solution.trajectory.inputs / options.scaling.input_units
        for first, second in self._problem.exclusive_pairs:
            smaller = np.where(magnitudes[:, first] < magnitudes[:, second], first, second)
            input_high[np.arange(len(input_high)), smaller] = 0
        return self.solve(solution, replace(options, input_high=input_high))

    def _interpolate_nodes(self, trajectory: Trajectory) -> Array:
        states = trajectory.states[:, None, : self._state_count]
        return np.asarray(states[:-1] + self._discretisation.node_fractions[:, None] * np.diff(states, axis=0))

    def _compute_penalties(self, scaling: Scaling) -> Array:
        """Return the scaled penalty of each of the Ocp's limits."""
        problem = self._problem
        physical_penalties = problem.specified_penalties + problem.default_penalties
        soft_penalties = physical_penalties * scaling.constraint_units / scaling.cost_unit
        hard_penalty = max(_ELASTIC_PENALTY, _HARD_TO_SOFT_RATIO * soft_penalties.max(initial=0))
        return np.where(problem.is_hard, hard_penalty, soft_penalties)

    def _run_solver(self, solver: ca.Function, guess: Trajectory, nodes: Array, options: SolveOptions) -> Solution:
        problem = self._problem
        scaling = options.scaling
        columns = self._columns
        node_offsets = problem.start[: self._state_count]
        node_units = scaling.state_units[: self._state_count]
        offsets = scaling.constraint_offsets[columns]
        units = scaling.constraint_units[columns]
        has_slack = options.is_elastic | ~problem.is_hard[columns]
        max_slacks = np.where(has_slack, np.inf, 0)

        def pack_variables(inputs: Array, states: Array, nodes: Array, time_scale: float, slacks: Array) -> Array:
            parts: list[Array | float] = [
                (inputs - scaling.input_offsets) / scaling.input_units,
                (states - problem.start) / scaling.state_units,
                (nodes - node_offsets) / node_units,
                time_scale / guess.time_scale,
                slacks,
            ]
            return np.concatenate([np.ravel(part) for part in parts])

        def pack_constraints(sides: Array, overlap: float) -> Array:
            corrections = np.broadcast_to(options.corrections, guess.states[1:].shape) / scaling.state_units
            overlaps = np.full(len(problem.exclusive_pairs) * len(guess.inputs), overlap)
            scaled_sides = (sides[problem.is_enforced] - offsets) / units
            return np.concatenate([-corrections.ravel(), np.zeros(nodes.size), overlaps, scaled_sides])

        low_states = np.full_like(guess.states, -np.inf)
        high_states = np.full_like(guess.states, np.inf)
        low_states[-1], high_states[-1] = options.final_bounds
        low_states[0] = high_states[0] = problem.start
        infinite_nodes = np.full_like(nodes, np.inf)
        min_time_scale, max_time_scale = options.time_scale_bounds
        _, values = problem.evaluate_stages(guess)
        excesses = np.array([problem.constraint_low - values, values - problem.constraint_high])
        slacks = np.fmax(excesses[:, problem.is_enforced], 0) / units * has_slack
        settings = [
            scaling.state_units,
            scaling.input_offsets,
            scaling.input_units,
            scaling.constraint_offsets,
            # An infinite unit makes an ignored row zero, so that a wrapped angle's jumps do not stall the line search.
            np.where(options.is_ignored, np.inf, scaling.constraint_units),
            [scaling.cost_unit, guess.time_scale, options.proximal_weight],
            options.widths,
        ]
        sizes = [guess.inputs.size, guess.states.size, nodes.size, 1]
        penalties = self._compute_penalties(scaling)[columns] * has_slack
        variables = pack_variables(guess.inputs, guess.states, nodes, guess.time_scale, slacks)
        proximal_coefficients = -options.proximal_weight * variables[: sizes[0]]
        result = solver(
            x0=variables,
            p=np.concatenate([*settings, proximal_coefficients, np.zeros(sum(sizes[1:])), penalties, penalties]),
            lbx=pack_variables(problem.input_low, low_states, -infinite_nodes, min_time_scale, np.zeros_like(slacks)),
            ubx=pack_variables(options.input_high, high_states, infinite_nodes, max_time_scale, np.tile(max_slacks, 2)),
            lbg=pack_constraints(np.where(options.is_ignored, -np.inf, problem.constraint_low), -np.inf),
            ubg=pack_constraints(np.where(options.is_ignored, np.inf, problem.constraint_high), _MAX_OVERLAP),
        )
        inputs, states, new_nodes, time_scale, _ = np.split(result["x"].full().ravel(), np.cumsum(sizes))
        inputs = scaling.input_offsets + scaling.input_units * inputs.reshape(guess.inputs.shape)
        trajectory = Trajectory(
            np.clip(inputs, problem.input_low, options.input_high),
            problem.start + scaling.state_units * states.reshape(guess.states.shape),
            float(np.clip(guess.time_scale * time_scale.item(), min_time_scale, max_time_scale)),
        )
        new_nodes = node_offsets + node_units * new_nodes.reshape(nodes.shape)
        return self._create_solution(options, trajectory, new_nodes, solver.stats()["return_status"])

    def _create_solution(self, options: SolveOptions, trajectory: Trajectory, nodes: Array, status: str) -> Solution:
        problem = self._problem
        _, values = problem.evaluate_stages(trajectory)
        violations = problem.compute_violations(values)
        violations[violations <= _FEASIBILITY_TOLERANCE * options.scaling.constraint_units] = 0
        objective = problem.compute_cost(trajectory) + float((violations @ problem.default_penalties).sum())
        is_feasible = status in _CONVERGED_STATUSES and not violations[:, problem.is_hard].any()
        return Solution(options, trajectory, nodes, violations, objective, status, is_feasible, objective)


def _create_index_blocks(shapes: list[tuple[int, int]]) -> list[NDArray[np.intp]]:
    """Return arrays of `shapes` with consecutive indices."""
    sizes = [row_count * column_count for row_count, column_count in shapes]
    blocks = np.split(np.arange(sum(sizes)), np.cumsum(sizes[:-1]))
    return [block.reshape(shape) for block, shape in zip(blocks, shapes, strict=True)]
