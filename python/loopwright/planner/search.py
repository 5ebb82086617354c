"""Searches over initial guesses, durations and turn counts for the best verified solution."""

import math
from dataclasses import replace
from functools import cache, partial
from itertools import islice, product

import numpy as np

from loopwright.planner import initial_guesses
from loopwright.planner.discretisation import Discretisation, choose_discretisation
from loopwright.planner.problem import Problem, Trajectory
from loopwright.planner.refinement import Refiner, SizeLimitError
from loopwright.planner.scaling import Scaling
from loopwright.planner.shooting import Solution, SolveOptions
from loopwright.planner.surrogate import Surrogate
from loopwright.planner.turns import TerminalRotations, add_turns
from loopwright.progress import Progress

# A duration that leaves this factor of the specified one has no optimum.
MAX_TIME_SCALE = 1e9
# One solve changes the duration by at most these factors, so that its discretisation and scaling remain valid.
_MAX_SHRINK = 20.0
_MAX_EXTENSION = 4.0
_FIRST_RADIUS = 1.25
_MIN_RADIUS = 1.0005
# When nothing is feasible near the specified duration, these multiples of it are tried.
_LONGER_TIME_SCALES = tuple(_MAX_EXTENSION**power for power in range(1, 11))
_SHORTER_TIME_SCALES = tuple(_MAX_SHRINK**-power for power in range(1, 5))
_MAX_TRIAL_EVALUATIONS = 20_000
_MIN_RECOVERY_GUESSES = 6
# When nothing is feasible, the switches' widths are divided by this.
_RECOVERY_SHARPNESS = 8
# A violation up to this, in the constraint's unit, may be the discretisation's error.
_MAX_DISCRETISATION_VIOLATION = 1e-3
_OBJECTIVE_TOLERANCE = 1e-5
# The search over neighbouring turn counts ends after this many improvements.
_MAX_TURN_MOVES = 100


class Search:
    """After `run_starts`, `best` is the best feasible solution. Without one, `nearest` has the smallest violation.

    Both are verified. `searched_time_scales` is the range of the durations that were searched.
    """

    def __init__(self, problem: Problem, seed: int) -> None:
        self._problem = problem
        self._seed = seed
        self._surrogate = Surrogate(problem)
        self._refiner = Refiner(problem, self._surrogate)
        self._rotations = TerminalRotations(problem)
        self._refiner.check_size(Discretisation())
        self._get_responses = cache(partial(initial_guesses.simulate_responses, problem))
        self._get_options = cache(self._create_options)
        self._get_scaling = cache(
            lambda time_scale: initial_guesses.estimate_scaling(problem, self._get_responses(time_scale))
        )
        # The options and time scale of the next start, and the objective that it reaches if it agrees with the best.
        self._options = self._get_options(1.0)
        self._time_scale = 1.0
        self._agreeing_objective = math.inf
        self._nearest_unverified: Solution | None = None
        self._nearest_guess: Trajectory | None = None
        self.best: Solution | None = None
        self.nearest: Solution | None = None
        self.agreeing_count = 0
        self.last_status = ""
        self.size_error: SizeLimitError | None = None
        self.searched_time_scales = self._options.time_scale_bounds

    def run_starts(self, start_count: int) -> None:
        is_duration_free = self._problem.is_duration_free
        with Progress("Planning", start_count) as progress:
            for index, guess in enumerate(self._create_guesses(start_count)):
                self._try_guess(replace(guess, time_scale=self._time_scale), self._options)
                progress.show(index + 1)
        if self.best is None and self._rotations.groups:
            self._try_unconstrained_turns()
        if is_duration_free and (self.best is None or self.best.trajectory.time_scale > 1):
            # A free duration can shrink into a local minimum of the violation, or settle on a later optimum.
            self._try_specified_duration(start_count if self.best is None else 2)
        if self.best is None:
            self._try_elastic_constraints(max(start_count, _MIN_RECOVERY_GUESSES))
        if self.best is None and is_duration_free:
            self._try_other_durations()
        if self.best is None and self._nearest_unverified and self._nearest_guess:
            self._verify_solution(self._nearest_unverified, self._nearest_guess)
        if self.best is None and self._surrogate.has_switches:
            self._try_sharper_switches()
        if self.best is not None and self._rotations.groups:
            self._try_unconstrained_turns()
            self._try_neighbouring_turns()
        self.agreeing_count = min(self.agreeing_count, start_count)

    def _create_guesses(self, count: int) -> list[Trajectory]:
        free_response = self._get_responses(1.0)[0]
        return list(
            islice(
                initial_guesses.generate_guesses(self._problem, self._get_scaling(1.0), free_response, self._seed),
                count,
            )
        )

    def _create_options(self, time_scale: float, sharpness: int = 1) -> SolveOptions:
        """Return the options for a cold start at `time_scale`, from the dynamics on the way to the goal."""
        problem = self._problem
        surrogate = self._surrogate
        scaling = self._get_scaling(time_scale)
        samples = [initial_guesses.create_line(problem, problem.goal, time_scale), *self._get_responses(time_scale)]
        widths = surrogate.compute_widths(samples, sharpness)
        if surrogate.has_switches:
            widths = surrogate.narrow_widths(widths, samples[1:], scaling.state_units)
        discretisation = Discretisation()
        if not problem.is_step_exact:
            # Random inputs may reach states that no plan visits, but they also find what lies beyond a switch.
            samples = samples if surrogate.has_switches else samples[:2]
            eigenvalues = np.concatenate([surrogate.compute_eigenvalues(sample, widths) for sample in samples])
            discretisation = choose_discretisation(eigenvalues, growth=sharpness)
        for response in samples[1:] if surrogate.has_switches else ():
            discretisation = surrogate.resolve_blends(discretisation, widths, response, scaling.state_units)
        time_scale_bounds = self._compute_time_scale_bounds(time_scale)
        return SolveOptions(discretisation, scaling, widths, time_scale_bounds, problem.input_high)

    def _compute_time_scale_bounds(self, time_scale: float) -> tuple[float, float]:
        return (time_scale / _MAX_SHRINK, time_scale * _MAX_EXTENSION) if self._problem.is_duration_free else (1.0, 1.0)

    def _try_specified_duration(self, guess_count: int) -> None:
        options = replace(self._get_options(1.0), time_scale_bounds=(1.0, 1.0))
        for guess in self._create_guesses(guess_count):
            if self._try_guess(guess, options):
                return

    def _try_elastic_constraints(self, guess_count: int) -> None:
        """Elastic constraints converge where hard ones are redundant, or are violated on the way to a solution."""
        other_turns = initial_guesses.generate_other_turns(self._problem)
        for guess in (*self._create_guesses(guess_count), *other_turns, *self._get_responses(1.0)[1:]):
            options = replace(self._options, is_elastic=True)
            self._try_guess(replace(guess, time_scale=self._time_scale), options)
            is_explicit = not (self._problem.is_step_exact or options.discretisation.is_implicit)
            if is_explicit and not (self.best or self._nearest_unverified or self._surrogate.has_switches):
                # No solve has converged. RK4 may overflow where the dynamics are stiffer than on the first guess.
                self._try_guess(guess, replace(options, discretisation=Discretisation(2, is_implicit=True)))

    def _try_sharper_switches(self) -> None:
        """A wide blend can hide a feasible motion."""
        options = replace(self._get_options(1.0, _RECOVERY_SHARPNESS), is_elastic=True)
        for guess in self._get_responses(1.0)[:2]:
            if self._try_guess(guess, options, is_always_verified=True):
                return

    def _try_other_durations(self) -> None:
        problem = self._problem
        for time_scale in (*_LONGER_TIME_SCALES, *_SHORTER_TIME_SCALES):
            line = initial_guesses.create_line(problem, problem.goal, time_scale)
            discretisation = choose_discretisation(self._surrogate.compute_eigenvalues(line, self._options.widths))
            if problem.ocp.horizon * discretisation.evaluation_count > _MAX_TRIAL_EVALUATIONS:
                continue
            options = replace(self._get_options(time_scale), is_elastic=True)
            min_time_scale = time_scale / (_MAX_EXTENSION if time_scale > 1 else _MAX_SHRINK)
            self.searched_time_scales = (
                min(self.searched_time_scales[0], min_time_scale),
                max(self.searched_time_scales[1], time_scale),
            )
            for time_scale_bounds in ((time_scale, time_scale), (min_time_scale, time_scale)):
                if self._try_guess(line, replace(options, time_scale_bounds=time_scale_bounds)):
                    return

    def _try_unconstrained_turns(self) -> None:
        """Try the turn counts at which the plan ends without its terminal rotations, however distant those are."""
        problem = self._problem
        rotations = self._rotations
        guess = (
            self.best.trajectory if self.best else initial_guesses.create_line(problem, problem.goal, self._time_scale)
        )
        relaxed = self._refiner.solve(guess, replace(self._options, is_ignored=rotations.is_dependent, is_elastic=True))
        if not relaxed.is_converged:
            return
        rounded = rotations.round_final_angles(relaxed.trajectory, guess.states[-1])
        if self.best is None or not rotations.has_same_turns(rounded, guess):
            self._try_turns(rounded)
        for indices, direction in product(rotations.groups, (-1, 1)):
            if self.best is None:
                self._try_turns(add_turns(rounded, indices, direction))

    def _try_neighbouring_turns(self) -> None:
        """Add or remove one turn of one terminal rotation, until no such move lowers the objective."""
        moves = list(product(self._rotations.groups, (-1, 1)))
        pending_moves = moves.copy()
        improvement_count = 0
        while self.best and pending_moves and improvement_count < _MAX_TURN_MOVES:
            indices, direction = pending_moves.pop()
            if self._try_turns(add_turns(self.best.trajectory, indices, direction)):
                improvement_count += 1
                pending_moves = [move for move in moves if move[0] != indices] + [(indices, direction)]

    def _try_turns(self, guess: Trajectory) -> bool:
        """Solve within the turn counts of `guess`. Return whether the result is the new best."""
        previous_best = self.best
        agreeing_count = self.agreeing_count
        # Elastic constraints converge also where the turn is unreachable, or a quaternion has only one free axis.
        options = replace(self._options, final_bounds=self._rotations.compute_final_bounds(guess), is_elastic=True)
        self._try_guess(replace(guess, time_scale=self._time_scale), options)
        if self.best is previous_best:
            # This solve is not one of the starts.
            self.agreeing_count = agreeing_count
        return self.best is not previous_best

    def _try_guess(self, guess: Trajectory, options: SolveOptions, is_always_verified: bool = False) -> bool:
        """Solve from `guess`, and verify the result if it may be the best. Return whether it is feasible."""
        try:
            solution = self._refiner.solve(guess, options)
        except SizeLimitError as error:
            self.size_error = error
            return False
        self.last_status = solution.status
        if not solution.is_converged:
            return False
        violations = solution.violations * self._problem.is_hard / options.scaling.constraint_units
        if violations.max(initial=0) > _MAX_DISCRETISATION_VIOLATION and not is_always_verified:
            if self._is_nearer(solution, self._nearest_unverified):
                self._nearest_unverified = solution
                self._nearest_guess = guess
            return False
        if self.best is not None and not _is_at_time_scale_bound(self._problem, solution):
            if _has_objective(solution, self._agreeing_objective):
                self.agreeing_count += 1
                return True
            if solution.objective > max(self.best.objective, self._agreeing_objective):
                return True
        return self._verify_solution(solution, guess)

    def _is_nearer(self, solution: Solution, other: Solution | None) -> bool:
        weights = self._problem.is_hard / self._problem.constraint_sizes
        return other is None or bool((solution.violations @ weights).sum() < 0.99 * (other.violations @ weights).sum())

    def _verify_solution(self, unrefined: Solution, guess: Trajectory) -> bool:
        first_scaling = unrefined.options.scaling
        try:
            solution = self._refiner.refine_solution(unrefined, first_scaling, guess)
        except SizeLimitError as error:
            self.size_error = error
            return False
        self.last_status = solution.status
        if not solution.is_feasible:
            if solution.is_converged and self._is_nearer(solution, self.nearest):
                self.nearest = solution
            return False
        solution = self._optimise_duration(solution, first_scaling)
        if self.best is not None and _has_objective(solution, self.best.objective):
            self.agreeing_count += 1
        elif self.best is None or solution.objective < self.best.objective:
            self._set_best_solution(solution, unrefined)
        return True

    def _set_best_solution(self, solution: Solution, unrefined: Solution) -> None:
        """Make `solution` the best. Later starts begin at its duration, and on its discretisation."""
        self.best = solution
        self.agreeing_count = 1
        self._time_scale = solution.trajectory.time_scale
        if self._surrogate.has_switches:
            # A cold start converges only on wide blends, so every start narrows them anew.
            self._options = self._get_options(self._time_scale)
            self._agreeing_objective = unrefined.objective
        else:
            self._options = replace(
                self._options,
                discretisation=solution.options.discretisation,
                scaling=self._get_scaling(self._time_scale),
                time_scale_bounds=self._compute_time_scale_bounds(self._time_scale),
            )
            self._agreeing_objective = solution.uncorrected_objective

    def _optimise_duration(self, solution: Solution, first_scaling: Scaling) -> Solution:
        """Move the bounds on the duration as a trust region until they are inactive."""
        radius = _FIRST_RADIUS
        while _is_at_time_scale_bound(self._problem, solution) and radius > _MIN_RADIUS:
            time_scale = solution.trajectory.time_scale
            if not 1 / MAX_TIME_SCALE < time_scale < MAX_TIME_SCALE:
                break
            options = replace(solution.options, time_scale_bounds=(time_scale / radius, time_scale * radius))
            candidate = self._refiner.solve_warm(solution, replace(options, is_elastic=False))
            if candidate.is_converged:
                candidate = self._refiner.refine_solution(candidate, first_scaling, solution.trajectory)
            is_no_worse = candidate.objective < solution.objective or _has_objective(candidate, solution.objective)
            if candidate.is_feasible and is_no_worse:
                solution = candidate
                radius = min(radius**2, _MAX_SHRINK)
            else:
                radius = math.sqrt(radius)
        return solution


def _is_at_time_scale_bound(problem: Problem, solution: Solution) -> bool:
    is_active = np.isclose(solution.trajectory.time_scale, solution.options.time_scale_bounds, rtol=1e-4, atol=0)
    return problem.is_duration_free and bool(is_active.any())


def _has_objective(solution: Solution, objective: float) -> bool:
    size = max(abs(objective), _OBJECTIVE_TOLERANCE * solution.options.scaling.cost_unit)
    return abs(solution.objective - objective) <= _OBJECTIVE_TOLERANCE * size
