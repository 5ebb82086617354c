"""Validates the arguments of `plan`, and turns the search's result into a Plan or an error."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import casadi as ca
import numpy as np

from loopwright.checks import validate_finite, validate_integer, validate_mapping, validate_seed
from loopwright.control.mpc.lowering import Lowering
from loopwright.control.mpc.specification import MPC
from loopwright.control.ocp import Ocp
from loopwright.errors import DesignError
from loopwright.expressions.affine import is_affine_function
from loopwright.model import Exact, Trapezoid
from loopwright.model.rotations import wrap_angle
from loopwright.planner.problem import Problem
from loopwright.planner.result import Plan
from loopwright.planner.search import MAX_TIME_SCALE, Search
from loopwright.planner.shooting import Solution
from loopwright.schedules.base import (
    Schedule,
    Steps,
    ValidatedSchedule,
    compute_sample_times,
    sample_schedule,
    tabulate_schedules,
    validate_schedule,
)
from loopwright.signals import Array, Signal, check_names, get_names

MAX_STARTS = 1000
# A prime number of intervals, so that a periodic function is not sampled at one phase only.
_SCHEDULE_PROBE_COUNT = 1010


def plan(
    mpc: MPC,
    *,
    initial: Mapping[str, float] | None = None,
    reference: Mapping[str, Schedule] | None = None,
    parameters: Mapping[str, float] | None = None,
    minimum_time: bool = False,
    time_price: float | None = None,
    starts: int = 8,
    seed: int = 0,
) -> Plan:
    """Optimise an open-loop trajectory: solve an MPC's optimal control problem once, offline, with IPOPT.

    The plan's states are the model's response to the plan's inputs, whatever the MPC's `integrator`.

    Parameters
    ----------
    mpc : MPC
        The model, horizon, cost and constraints.
    initial : dict, optional
        The initial states, and the inputs just before the plan begins, in their units. The default is nominal.
    reference : dict, optional
        A schedule for each reference and previewed parameter, as in a `Scenario`. The default is nominal.
    parameters : dict, optional
        The values of the other parameters.
    minimum_time : bool
        Minimise the duration instead of the MPC's cost. All stages are scaled by one factor.
    time_price : float, optional
        A linear cost coefficient on the duration, per second. The duration is then free, and its cost is added.
    starts : int
        The number of initial guesses of the multi-start search.
    seed : int
        The seed of the random initial guesses.

    Returns
    -------
    Plan
        The feasible local minimum with the lowest cost.

    Examples
    --------
    >>> cart = lw.Model(states=["x", "v"], inputs=["force"], dynamics=lambda s: [s.v, s.force])
    >>> mpc = lw.MPC(cart, dt=0.1, horizon=20, bounds={"force": (-1, 1)}, terminal_state={"x": 1, "v": 0})
    >>> round(lw.plan(mpc, minimum_time=True, starts=1).duration, 3)
    2.0
    """
    if not isinstance(mpc, MPC):
        raise DesignError(f"mpc must be an lw.MPC, which specifies the problem, got {type(mpc).__name__}.")
    start_count = validate_integer(starts, "starts", MAX_STARTS)
    time_cost = _compute_time_cost(mpc, minimum_time, time_price)
    references = _read_mapping(reference, "reference", mpc.references, "not weighted by the MPC")
    schedules = {name: validate_schedule(value, f"reference[{name!r}]") for name, value in references.items()}
    problem = _create_problem(mpc, initial, schedules, parameters, time_cost, minimum_time)
    search = Search(problem, validate_seed(seed))
    search.run_starts(start_count)
    if problem.is_duration_free:
        time_scale = search.best.trajectory.time_scale if search.best else 1.0
        # Without an optimum, a schedule that changes within the specified duration is the likely cause.
        checked_time_scale = time_scale if 1 / MAX_TIME_SCALE < time_scale < MAX_TIME_SCALE else 1.0
        _check_constant_schedules(mpc, schedules, checked_time_scale * problem.durations.sum(), minimum_time)
    if search.best is None:
        raise _create_failure_error(problem, search)
    _check_duration(problem, search.best.trajectory.time_scale)
    return _create_plan(mpc, problem, search.best, start_count, search.agreeing_count)


def _compute_time_cost(mpc: MPC, minimum_time: bool, time_price: float | None) -> float | None:
    """Return the cost of the specified duration, or None if that is fixed."""
    if not minimum_time and time_price is None:
        return None
    if minimum_time and time_price is not None:
        raise DesignError("minimum_time and time_price are mutually exclusive. Specify only one.")
    if mpc.model.dt is not None:
        raise DesignError(
            f"Model {mpc.model.name!r} is discrete, so its duration cannot be free. Try shorter horizons."
        )
    if not mpc.formulation.terminal_state:
        raise DesignError('A plan of free duration needs a goal. Give the MPC a terminal_state, as {"position": 1}.')
    cost_per_second = 1.0 if time_price is None else validate_finite(time_price, "time_price", DesignError)
    if cost_per_second <= 0:
        raise DesignError(f"time_price is the cost per second and must be positive, got {time_price!r}.")
    return cost_per_second * mpc.dt * sum(mpc.grid)


def _create_problem(
    mpc: MPC,
    initial: Any,
    schedules: Mapping[str, ValidatedSchedule],
    parameters: Any,
    time_cost: float | None,
    is_time_only: bool,
) -> Problem:
    model = mpc.model
    ocp = _lower_mpc(mpc, time_cost is not None, is_time_only)
    values = _read_numbers(initial, "initial", (*model.states, *model.inputs), "no state or input of the model")
    constants = tuple(signal for signal in model.parameters if signal not in mpc.references)
    values |= _read_numbers(parameters, "parameters", constants, "no constant parameter of the model")
    references = tabulate_schedules(schedules, mpc.references, "reference", mpc.horizon + 1, mpc.dt)
    if time_cost is not None:
        # The stages' times are unknown. _check_constant_schedules confirms these values for the resulting duration.
        references[1:] = references[0]
    state, references = _align_rotations(ocp, values, references)
    data = np.array([ocp.get_default_data(stage, references[step]) for stage, step in enumerate(ocp.steps)])
    for index, signal in enumerate(model.parameters):
        data[:, len(mpc.references) + index] = values.get(signal.name, signal.nominal)
    start = ocp.initial_state(state, [values[name] for name in get_names(model.inputs)]).full().ravel()
    return Problem(
        ocp,
        data,
        dt=mpc.dt,
        start=start,
        goal=_compute_goal(mpc, start, references[ocp.steps[-1]]),
        reference_names=get_names(mpc.references),
        exclusive_pairs=[[get_names(model.inputs).index(name) for name in pair] for pair in mpc.formulation.exclusive],
        time_cost=time_cost,
        is_time_only=is_time_only,
    )


def _lower_mpc(mpc: MPC, is_duration_free: bool, is_time_only: bool) -> Ocp:
    """Unless the Ocp's step is exact, it only sets default penalties and the Riccati terminal cost."""
    integrator = mpc.integrator
    if is_affine_function(mpc.model.dynamics) and not is_duration_free:
        integrator = Exact()
    elif is_duration_free and isinstance(integrator, Exact):
        integrator = Trapezoid()
    # Exclusive pairs stay two inputs, because IPOPT does not converge at the kink of a signed one.
    formulation = replace(mpc.formulation, exclusive=(), fuel=None if is_time_only else mpc.formulation.fuel)
    ocp = Lowering(mpc.model, mpc.dt, mpc.horizon, mpc.grid, integrator, formulation, is_duration_free).build_ocp()
    # The vector part of an attitude error fixes its scalar part, whose constraint would make the Jacobian singular.
    quaternions = mpc.model.rotations.select(mpc.formulation.terminal_state).quaternions
    redundant_labels = [f"the terminal {scalar_name!r}" for scalar_name, *_ in quaternions]
    limits = [limit for limit in ocp.path_constraints if limit.label not in redundant_labels]
    if not isinstance(mpc.formulation.terminal_state, Mapping):
        # The Ocp fixes the turn count of a state's terminal reference, and the search must be free to choose it.
        angles = mpc.model.rotations.select(get_names(mpc.model.states)).angles
        angle_labels = [f"the terminal {name!r}" for name in angles]
        limits = [
            replace(limit, value=wrap_angle(limit.value, limit.low)) if limit.label in angle_labels else limit
            for limit in limits
        ]
    return replace(ocp, path_constraints=tuple(limits))


def _read_mapping(argument: Any, parameter_name: str, signals: tuple[Signal, ...], reason: str) -> Mapping[str, Any]:
    values = validate_mapping(argument, parameter_name)
    check_names(values, parameter_name, signals, reason)
    return values


def _read_numbers(argument: Any, parameter_name: str, signals: tuple[Signal, ...], reason: str) -> dict[str, float]:
    values = _read_mapping(argument, parameter_name, signals, reason)
    return {
        signal.name: validate_finite(
            values.get(signal.name, signal.nominal), f"{parameter_name}[{signal.name!r}]", DesignError
        )
        for signal in signals
    }


def _check_constant_schedules(
    mpc: MPC, schedules: Mapping[str, ValidatedSchedule], duration: float, is_time_only: bool
) -> None:
    """Reject a schedule that affects a plan of free duration and changes within `duration`."""
    terminal_state = mpc.formulation.terminal_state
    terminal_names = [] if isinstance(terminal_state, Mapping) else np.atleast_1d(terminal_state).tolist()
    for name, schedule in schedules.items():
        signal = mpc.model.signals[name]
        if is_time_only and signal not in mpc.model.parameters and name not in terminal_names:
            continue
        if isinstance(schedule, Steps):
            times = np.r_[0, np.maximum(schedule.columns[0], 0)]
        elif isinstance(schedule, np.ndarray):
            times = compute_sample_times(len(schedule), mpc.dt)
        else:
            times = np.linspace(0, duration, _SCHEDULE_PROBE_COUNT)
        label = f"reference[{name!r}]"
        values = sample_schedule(schedule, signal, label, mpc.dt, times[times <= duration])
        for index in np.flatnonzero(values != values[0])[:1]:
            raise DesignError(
                f"{label} must be constant with {'minimum_time' if is_time_only else 'time_price'}, which moves the "
                f"stages' times, but it changes from {values[0]:g} to {values[index]:g} at {times[index]:.3g} s. Plan "
                "fixed durations with several horizons, or add time as a state and write the schedule in the model."
            )


def _align_rotations(ocp: Ocp, initial: Mapping[str, float], references: Array) -> tuple[Array, Array]:
    """Return the model's first state and the references, with their rotations wrapped as the firmware wraps them."""
    model = ocp.model
    if not model.rotations:
        return np.array([initial[name] for name in get_names(model.states)]), references
    settings = ocp.settings.get_defaults(0)[: ocp.settings.shared.numel()]
    # Aligning a row is slow, and most rows repeat the one before.
    is_new = np.r_[True, np.diff(references, axis=0).any(axis=1)]
    state, rows = ocp.align_rotations(
        [initial[name] for name in get_names(model.states)], list(references[is_new]), settings
    )
    aligned_rows = np.array([ca.DM(row).full().ravel() for row in rows])
    return ca.DM(state).full().ravel(), aligned_rows[np.cumsum(is_new) - 1]


def _compute_goal(mpc: MPC, start: Array, last_references: Array) -> Array:
    """Return the Ocp's final state as far as it is specified, and otherwise its first."""
    terminal_state = mpc.formulation.terminal_state
    first_states = dict(zip(get_names(mpc.model.states), start, strict=False))
    targets = dict(zip(get_names(mpc.references), last_references, strict=True))
    if isinstance(terminal_state, Mapping):
        targets |= mpc.model.rotations.wrap_to_nearest(terminal_state, first_states)
    goal = start.copy()
    goal[: len(first_states)] = [float(targets.get(name, value)) for name, value in first_states.items()]
    return goal


def _check_duration(problem: Problem, time_scale: float) -> None:
    duration = time_scale * problem.durations.sum()
    if time_scale <= 1 / MAX_TIME_SCALE:
        raise DesignError(
            f"The duration has no positive optimum: the cost still falls at {duration:.3g} s. Check that the inputs "
            "have bounds and that initial differs from terminal_state."
        )
    if time_scale >= MAX_TIME_SCALE:
        raise DesignError(
            f"The duration has no finite optimum: the cost still falls at {duration:.3g} s. Raise time_price, or "
            "check the signs of prices."
        )


def _create_failure_error(problem: Problem, search: Search) -> DesignError:
    if search.nearest is None:
        return search.size_error or DesignError(
            f"IPOPT found no plan ({search.last_status.replace('_', ' ').lower()}). Check that the equations are "
            "finite between initial and the goal and that every signal with a linear cost is bounded, or raise starts."
        )
    violations = search.nearest.violations
    time_scale = search.nearest.trajectory.time_scale
    relative_violations = violations / problem.constraint_sizes * problem.is_hard
    stage, column = np.unravel_index(relative_violations.argmax(), violations.shape)
    durations = ""
    advice = "Lengthen the horizon, widen the bounds,"
    if problem.is_duration_free:
        shortest, longest = problem.durations.sum() * np.array(search.searched_time_scales)
        durations = f" of {shortest:.3g} s to {longest:.3g} s"
        advice = "Change dt to search other durations, widen the bounds,"
    unverified = f" Another candidate was too large to verify. {search.size_error}" if search.size_error else ""
    return DesignError(
        f"No plan{durations} was found that satisfies every hard constraint. The nearest misses the limit on "
        f"{problem.ocp.path_constraints[column].label} by {violations[stage, column]:.3g} at "
        f"{time_scale * problem.durations[:stage].sum():.3g} s. {advice} or make that constraint lw.Soft.{unverified}"
    )


def _create_plan(mpc: MPC, problem: Problem, solution: Solution, start_count: int, agreeing_count: int) -> Plan:
    model = mpc.model
    trajectory = solution.trajectory
    inputs = problem.compute_applied_inputs(trajectory)
    states = trajectory.states[:, : len(model.states)]
    signal_names = get_names((*model.states, *model.outputs))
    signals = model.select(signal_names)(states.T, np.vstack([inputs, inputs[-1]]).T, problem.parameters.T)
    return Plan(
        model=model,
        time=np.array(problem.ocp.steps) * mpc.dt * trajectory.time_scale,
        signals=dict(zip(signal_names, signals.full(), strict=True)),
        inputs=dict(zip(get_names(model.inputs), inputs.T, strict=True)),
        bounds=mpc.bounds,
        cost=problem.compute_cost(trajectory),
        starts=start_count,
        agreeing=agreeing_count,
    )
