"""Searches for the solver settings with the fewest cycles that keep the converged solver's closed-loop cost."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from loopwright.checks import validate_finite, validate_integer, validate_positive
from loopwright.codegen import generate
from loopwright.codegen.bundle import create_unoptimised_design
from loopwright.control.mpc.specification import MPC
from loopwright.design.budget import should_fuse
from loopwright.design.specification import Design, check_design
from loopwright.errors import DesignError, ModelError
from loopwright.expressions.affine import is_affine_function
from loopwright.files import validate_path
from loopwright.progress import print_status
from loopwright.sim.scenario.specification import Scenario
from loopwright.timing.trace import CORE_HZ, Profile, profile
from loopwright.toolchain import build
from loopwright.tuning.evaluation import Evaluation, Evaluator
from loopwright.tuning.fingerprint import compute_digest, compute_digests
from loopwright.tuning.settings import SPECIFIED_INTEGRATOR, Tuning, get_tunable_controller

_HORIZON_FRACTIONS = (1.0, 0.8, 0.6, 0.45, 0.3)
# A stage's length grows as this power of its index. The first is the default.
_GROWTH_EXPONENTS = (0.7, 0.2, 1.4)
# Budgets are tried in a geometric sequence from the minimum up.
_BUDGET_RATIO = 1.07
_MAX_BUDGET_COUNT = 70
_TIGHT_BUDGET_COUNT = 24
_UNLIMITED_BUDGET = 2**60
# Another grid with as many stages takes at least this fraction of the cycles.
_MIN_CYCLE_FRACTION = 0.85
_MAX_LINEAR_STAGE_RATIO = 1.5
# In multiples of the tolerance. No other setting repairs an excess cost this large.
_LARGE_EXCESS_RATIO = 3.0
# Two excess costs within this ratio count as equal.
_SIMILAR_EXCESS_RATIO = 1.35
# An unoptimised build is used for this many times as long as it took to compile.
_UNOPTIMISED_TIME_RATIO = 5.0
_LOW_ORDER_INTEGRATORS = ("Midpoint", "RK3")
_TRUST_VALUES = (0.1, 0.3, 1.0, 0.0)
_QP_ITERATION_COUNTS = (1, 2, 3, 8)
_LOOSER_TOLERANCES = (0.03, 0.01, 0.003)


class _Structure(NamedTuple):
    """The settings that need a new build."""

    integrator: str
    grid: tuple[int, ...]


class Trial(NamedTuple):
    budget: float
    excess_cost: float
    passed: bool


@dataclass(frozen=True, eq=False)
class Tuned:
    """The result of `tune`. `design` is the user's with `tuning` applied, and `before` profiles it without.

    `profiles` maps `fused` to the profile of each variant that passed. `complete` is False if the search timed out.
    """

    tuning: Tuning
    design: Design
    before: Profile
    profiles: dict[bool, Profile]
    trials: tuple[Trial, ...]
    tolerance: float
    complete: bool

    @property
    def after(self) -> Profile:
        """The profile of the tuned design."""
        return self.profiles[self.tuning.fused]

    def plot(self, path: str | Path) -> Path:
        """Save a plot of excess cost against budget for all trials, and return its path."""
        from loopwright.tuning.plot import plot_trials

        return plot_trials(self.trials, self.tolerance, self.before.cycles.max(), self.design.name, validate_path(path))

    def __repr__(self) -> str:
        tuning = self.tuning
        settings = f"Integrator {tuning.integrator}, grid {list(tuning.grid)}, budget {tuning.budget:,} cycles."
        return f"{settings}\n{tuning.note}"


def tune(
    design: Design,
    scenarios: Scenario | Sequence[Scenario],
    *,
    tolerance: float = 0.01,
    copies: int = 32,
    seconds: float = 200.0,
    progress: bool = True,
) -> Tuned:
    """Find the MPC solver settings with the fewest worst-case cycles that keep the closed-loop performance.

    The search varies the integrator, grid, cycle budget, iterations, tolerance, step length control and fused
    multiply-add. A setting passes if it matches the converged solver's cost and constraint violations.

    Parameters
    ----------
    design : Design
        A design whose controller is an MPC on the native back end.
    scenarios : Scenario or list of Scenario
        The closed-loop runs that the tuning must hold for.
    tolerance : float
        The allowed excess over the converged solver's cost, as a fraction of it.
    copies : int
        The number of copies of each scenario with a perturbed initial state and another seed.
    seconds : float
        The timeout in seconds, after which the best setting so far is returned.
    progress : bool
        Whether to print progress.

    Returns
    -------
    Tuned
        Has the tuned `design`, the `tuning` to save, and the profiles `before` and `after`.

    Examples
    --------
    >>> motor = lw.plants.dc_motor()
    >>> mpc = lw.MPC(motor, dt=0.01, horizon=6, weights={"speed": 100, "voltage": 1e-3}, bounds={"voltage": (-24, 24)})
    >>> scenario = lw.Scenario(motor, duration=0.4, reference={"speed": 1})
    >>> tuned = lw.tune(lw.Design(mpc), scenario)  # doctest: +SKIP
    >>> tuned.tuning.save("motor.tuning.toml")  # doctest: +SKIP
    """
    check_design(design)
    design = design.without_tuning()
    controller = get_tunable_controller(design)
    scenarios = [scenarios] if isinstance(scenarios, Scenario) else list(scenarios)
    if not scenarios or not 0 < validate_finite(tolerance, "tolerance", DesignError) < 1:
        raise DesignError("tune needs at least one scenario, and a tolerance between 0 and 1, such as 0.01 for 1%.")
    deadline = time.monotonic() + validate_positive(seconds, "seconds", DesignError)
    print_progress = print_status if progress else lambda _: None
    print_progress("Running the converged controller")
    evaluator = Evaluator(design, controller, scenarios, tolerance, validate_integer(copies, "copies", 1000))
    search = _Search(design, controller, evaluator, deadline)
    for structure in search.order_structures():
        if search.is_timed_out:
            break
        if outcome := search.try_structure(structure):
            print_progress(f"  {structure.integrator}, grid {list(structure.grid)}: {outcome}")
    is_complete = not (search.is_timed_out or search.has_bisected)
    tuning = search.select_tuning()
    print_progress("Estimating cycles on the emulated Cortex-M4F")
    profiles: dict[bool, Profile] = {}
    evaluations = {}
    # The traces are of a Cortex-M4F, so they decide for no other core.
    is_traced_core = design.board is None or (design.board.core == "cortex-m4" and design.board.uses_fpu)
    for fused in (True, False) if is_traced_core else (should_fuse(design.board),):
        variant = replace(tuning, fused=fused).apply(design)
        evaluations[fused] = evaluator.evaluate(variant, {})
        if not profiles or evaluations[fused].passed:
            profiles[fused] = _profile_slowest_scenario(variant, scenarios)
    fused = min(profiles, key=lambda key: profiles[key].cycles.max())
    before = _profile_slowest_scenario(design, scenarios)
    note = _format_note(before, profiles[fused], evaluations[fused], len(scenarios), is_complete)
    tuning = replace(tuning, fused=fused, note=note)
    return Tuned(tuning, tuning.apply(design), before, profiles, tuple(search.trials), tolerance, is_complete)


class _Runner:
    """Evaluates one structure, with the other settings as run-time tunables.

    Most structures are rejected after one run, so it starts on an unoptimised build, which compiles sooner.
    """

    def __init__(self, design: Design, evaluator: Evaluator) -> None:
        self._design = design
        self._unoptimised_design = create_unoptimised_design(design)
        self._evaluator = evaluator
        start_time = time.monotonic()
        build(self._unoptimised_design, "sil")
        build_seconds = max(time.monotonic() - start_time, 1.0)
        self._optimisation_time = time.monotonic() + _UNOPTIMISED_TIME_RATIO * build_seconds

    def evaluate(self, tuning: Tuning, nominal_only: bool = False) -> Evaluation:
        tunables = {
            "solver.budget": tuning.budget,
            "solver.iterations": tuning.iterations,
            "solver.tolerance": tuning.tolerance,
            "solver.trust": tuning.trust,
        }
        design = self._unoptimised_design if time.monotonic() < self._optimisation_time else self._design
        return self._evaluator.evaluate(design, tunables, nominal_only)


class _Search:
    def __init__(self, design: Design, controller: MPC, evaluator: Evaluator, deadline: float) -> None:
        self._design = design
        self._controller = controller
        self._evaluator = evaluator
        self._deadline = deadline
        self._bisection_time = (time.monotonic() + deadline) / 2
        self._digests = compute_digests(design)
        self._is_linear = is_affine_function(controller.model.dynamics, 2)
        self._large_excess = _LARGE_EXCESS_RATIO * evaluator.tolerance
        self._best: Tuning | None = None
        self._best_runner: _Runner | None = None
        self._min_cycles: dict[_Structure, float] = {}
        self._nominal_excess: dict[_Structure, float] = {}
        # A higher-order integrator would not improve these.
        self._accurate_grids: set[tuple[int, ...]] = set()
        self._last_passed = _Structure("", ())
        self._longest_failed_span = 0
        self.trials: list[Trial] = []
        self.has_bisected = False

    def order_structures(self) -> Iterator[_Structure]:
        """Yield structures from few stages to many. If none has passed at half the timeout, bisect the stage count."""
        horizon = self._controller.horizon
        structures = list(_enumerate_structures(self._controller))
        while structures and (self._best or time.monotonic() < self._bisection_time):
            yield structures.pop(0)
        self.has_bisected = bool(structures)
        interval = [
            item for item in structures if item.integrator == SPECIFIED_INTEGRATOR and sum(item.grid) == horizon
        ]
        while interval:
            middle = len(interval) // 2
            structures.remove(interval[middle])
            yield interval[middle]
            has_passed = self._best is not None and self._best.grid == interval[middle].grid
            interval = interval[:middle] if has_passed else interval[middle + 1 :]
        stage_count = len(self._best.grid) if self._best else horizon
        yield from sorted(structures, key=lambda structure: abs(len(structure.grid) - stage_count))
        # With another growth exponent, the best may pass with one stage less.
        while self._best and len(self._best.grid) > 2:
            best = self._best
            for exponent in _GROWTH_EXPONENTS:
                yield _Structure(best.integrator, _create_grid(len(best.grid) - 1, sum(best.grid), exponent))
            if self._best is best:
                break

    @property
    def is_timed_out(self) -> bool:
        return time.monotonic() > self._deadline

    def try_structure(self, structure: _Structure) -> str:
        """Search the budgets of `structure`. Return a description of the outcome, or "" if it was pruned."""
        if self._can_prune(structure):
            return ""
        integrator, grid = structure
        unlimited = Tuning(
            problem=compute_digest(self._digests),
            integrator=integrator,
            grid=grid,
            budget=_UNLIMITED_BUDGET,
            iterations=self._controller.iterations,
            tolerance=float(self._controller.options.tolerance),
            trust=0.1,
            fused=True,
            specification=self._digests,
        )
        try:
            design = unlimited.apply(self._design)
            bounds = generate(design).cycles
        except (DesignError, ModelError):
            return ""
        assert bounds is not None
        min_checked_cycles = bounds.min_cycles - bounds.unbudgeted_cycles
        min_cycles = min_checked_cycles - bounds.check_cycles
        self._min_cycles[structure] = min_cycles
        budgets = [min_cycles * _BUDGET_RATIO**index for index in range(_MAX_BUDGET_COUNT)]
        budgets = [budget for budget in budgets if budget <= self._compute_max_budget(bounds.unbudgeted_cycles)]
        if not budgets:
            return ""
        runner = _Runner(design, self._evaluator)
        if not self._screen_structure(structure, runner.evaluate(unlimited, nominal_only=True)):
            return "exceeds the tolerance"
        # A tight budget can stabilise a solver that fails without one, but a loose one seldom does.
        has_loose_budgets = len(budgets) > _TIGHT_BUDGET_COUNT and len(grid) < self._controller.horizon
        if has_loose_budgets and not runner.evaluate(unlimited).passed:
            budgets = budgets[:_TIGHT_BUDGET_COUNT]
        for budget in budgets:
            if tuning := self._find_best_tuning(runner, unlimited, budget, min_checked_cycles):
                self._best = tuning
                self._best_runner = runner
                return f"{budget:,.0f} cycles, the best so far"
        if integrator in _LOW_ORDER_INTEGRATORS and runner.evaluate(unlimited).passed:
            self._accurate_grids.add(grid)
        return "no better"

    def _screen_structure(self, structure: _Structure, evaluation: Evaluation) -> bool:
        """Record the evaluation on the nominal scenarios, for pruning, and return whether it passed."""
        excess_cost = evaluation.excess_costs[-1]
        self._nominal_excess[structure] = excess_cost
        previous = self._last_passed
        is_comparable = previous.integrator == structure.integrator and len(previous.grid) == len(structure.grid)
        if evaluation.passed:
            self._last_passed = structure
        elif is_comparable and sum(previous.grid) > sum(structure.grid) and excess_cost > self._large_excess:
            self._longest_failed_span = sum(structure.grid)
        return evaluation.passed

    def _compute_max_budget(self, unbudgeted_cycles: float = 0.0) -> float:
        """A tuned step never exceeds the budget that the user specified."""
        if self._best:
            return self._best.budget / _BUDGET_RATIO
        return math.floor((self._controller.options.budget or _UNLIMITED_BUDGET) - unbudgeted_cycles)

    def _can_prune(self, structure: _Structure) -> bool:
        """Return whether the structures that were tried show that this one cannot be the best."""
        integrator, grid = structure
        if structure in self._nominal_excess or grid in self._accurate_grids or sum(grid) <= self._longest_failed_span:
            return True
        # A finer grid may save a nonlinear problem an iteration, but only adds to a linear one's work.
        if self._is_linear and self._best and len(grid) > _MAX_LINEAR_STAGE_RATIO * len(self._best.grid):
            return True
        # If two integrators have the same large excess cost, its cause is the grid.
        low, high = sorted(self._nominal_excess.get(_Structure(method, grid), 0) for method in _LOW_ORDER_INTEGRATORS)
        if self._large_excess < low <= high < _SIMILAR_EXCESS_RATIO * low:
            return True
        lower_bounds = [
            cycles * (1 if len(other.grid) < len(grid) else _MIN_CYCLE_FRACTION)
            for other, cycles in self._min_cycles.items()
            if other.integrator == integrator and len(other.grid) <= len(grid)
        ]
        return max(lower_bounds, default=0) > self._compute_max_budget()

    def _find_best_tuning(
        self, runner: _Runner, unlimited: Tuning, budget: float, min_checked_cycles: float
    ) -> Tuning | None:
        """Return the candidate that passes within `budget` with the lowest worst excess cost, if there is one."""
        # The first SQP iteration always runs, so the budget must cover it.
        trust_values = _TRUST_VALUES if budget >= min_checked_cycles else (0.0,)
        iteration_counts = [number for number in _QP_ITERATION_COUNTS if number <= unlimited.iterations]
        if self._is_linear:
            trust_values = (0.1,)
            iteration_counts = [unlimited.iterations]
        worst_excess = {}
        for trust in trust_values:
            previous_excess = None
            for iterations in iteration_counts:
                if self.is_timed_out:
                    break
                candidate = replace(unlimited, budget=math.ceil(budget), iterations=iterations, trust=trust)
                evaluation = runner.evaluate(candidate)
                nominal_excess = evaluation.excess_costs[0]
                self.trials.append(Trial(budget, nominal_excess, evaluation.passed))
                if evaluation.passed:
                    worst_excess[candidate] = max(evaluation.excess_costs)
                # An identical run shows that the iteration limit is not reached.
                if nominal_excess == previous_excess:
                    break
                previous_excess = nominal_excess
        return min(worst_excess, key=worst_excess.__getitem__, default=None)

    def select_tuning(self) -> Tuning:
        """Return the best tuning, with the loosest solver tolerance at which it passes."""
        best = self._best
        if best is None or self._best_runner is None:
            raise DesignError(
                "No cheaper solver stayed within the tolerance before the timeout. Allow more seconds or a larger "
                "tolerance or budget, shorten the scenarios, or keep the design as it is."
            )
        candidates = (replace(best, tolerance=value) for value in _LOOSER_TOLERANCES if value > best.tolerance)
        return next((candidate for candidate in candidates if self._best_runner.evaluate(candidate).passed), best)


def _enumerate_structures(controller: MPC) -> Iterator[_Structure]:
    """Yield structures in order of their stage count, up to the horizon."""
    horizon = controller.horizon
    has_exact_step = controller.model.dt is not None or is_affine_function(controller.model.dynamics)
    integrators = [SPECIFIED_INTEGRATOR] if has_exact_step else [*_LOW_ORDER_INTEGRATORS, SPECIFIED_INTEGRATOR]
    for stage_count in sorted({min(horizon, round(3 * 1.2**exponent)) for exponent in range(40)}):
        spans = dict.fromkeys(max(stage_count, round(fraction * horizon)) for fraction in _HORIZON_FRACTIONS)
        for integrator, span in product(integrators, spans):
            yield _Structure(integrator, _create_grid(stage_count, span, _GROWTH_EXPONENTS[0]))


def _create_grid(stage_count: int, span: int, exponent: float) -> tuple[int, ...]:
    """Return stage lengths that add up to `span`. The first is 1, so that the applied input is predicted exactly."""
    growth = np.cumsum(np.arange(1, stage_count) ** exponent)
    ends = np.round((span - stage_count) * growth / growth[-1]) if stage_count > 1 else []
    return (1, *sorted(1 + int(extra) for extra in np.diff(ends, prepend=0)))


def _profile_slowest_scenario(design: Design, scenarios: Sequence[Scenario]) -> Profile:
    return max((profile(design, scenario) for scenario in scenarios), key=lambda result: result.cycles.max())


def _format_note(before: Profile, after: Profile, evaluation: Evaluation, nominal_count: int, is_complete: bool) -> str:
    nominal, perturbed = np.split(100 * np.array(evaluation.excess_costs), [nominal_count])
    lines = [
        f"Worst step on a Cortex-M4F at {CORE_HZ // 10**6} MHz, estimated: {after.cycles.max():,} cycles "
        f"({1e3 * after.cycles.max() / CORE_HZ:.3g} ms), down from {before.cycles.max():,}.",
        f"Cost beyond the converged controller's: {nominal.max():+.2f}%; on {len(perturbed)} perturbed copies, "
        f"median {np.median(perturbed):+.2f}% and worst {perturbed.max():+.2f}%.",
        "It was evaluated on these scenarios only, so they should cover the controller's operating range.",
    ]
    if not is_complete:
        lines.append("The search timed out: a longer one may do better.")
    return "\n".join(lines)
