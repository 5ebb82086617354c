"""Compares the closed loop of a candidate solver setting with that of the converged solver."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import casadi as ca
import numpy as np

from loopwright.control.mpc.specification import MPC
from loopwright.control.ocp import Ocp, is_open
from loopwright.design.specification import Design
from loopwright.errors import SimulationError
from loopwright.results.run import Run
from loopwright.signals import get_names
from loopwright.sim.loop.closed_loop import simulate
from loopwright.sim.plant.base import ModelPlant
from loopwright.sim.scenario.specification import Scenario

# Each state of a perturbed scenario starts up to this fraction of its range away.
_PERTURBATION_FRACTION = 0.05
# Limits on the excess cost, in multiples of the tolerance. They leave a margin for initial states that were not tried.
_MAX_NOMINAL_EXCESS = 0.95
_MAX_MEDIAN_EXCESS = 0.8
_MAX_PERTURBED_EXCESS = 3.0
# As a fraction of a constraint's size, beyond the converged controller's violation.
_MAX_EXCESS_VIOLATION = 0.01


@dataclass(frozen=True)
class _Score:
    cost: float
    late_cost: float
    violations: np.ndarray


@dataclass(frozen=True)
class Evaluation:
    """`excess_costs` has, for each run made, its cost beyond the converged controller's as a fraction of it."""

    passed: bool
    excess_costs: tuple[float, ...]


class Evaluator:
    """Holds the nominal scenarios, `copies` perturbed ones of each, and the converged controller's score on all."""

    def __init__(
        self, design: Design, controller: MPC, scenarios: Sequence[Scenario], tolerance: float, copies: int
    ) -> None:
        converged = controller.replace(
            grid=None, budget=None, trust=0.1, tolerance=1e-5, linearisations=100, iterations=60
        )
        converged_design = design.with_tuning(converged)
        self.tolerance = tolerance
        self._nominal_count = len(scenarios)
        self._ocp = converged.ocp
        self._score_step = _create_step_score_function(converged.ocp)
        runs = [simulate(converged_design, scenario) for scenario in scenarios]
        random = np.random.default_rng(0)
        perturbed = [_perturb_scenario(*pair, random) for pair in list(zip(scenarios, runs, strict=True)) * copies]
        runs += [simulate(converged_design, scenario) for scenario in perturbed]
        self._scenarios = [*scenarios, *perturbed]
        self._converged_scores = [self._score_run(run) for run in runs]
        self._perturbed_indices = list(range(self._nominal_count, len(runs)))

    def evaluate(self, design: Design, tunables: Mapping[str, float], nominal_only: bool = False) -> Evaluation:
        """Run `design` until it fails. The perturbed scenario on which it fails is the first for the next call."""
        excess_costs = []
        above_median_count = 0
        unsettled_count = 0
        for index in [*range(self._nominal_count), *([] if nominal_only else self._perturbed_indices)]:
            scenario = self._scenarios[index]
            converged = self._converged_scores[index]
            is_nominal = index < self._nominal_count
            try:
                score = self._score_run(simulate(design, scenario.replace(tunables={**scenario.tunables, **tunables})))
            except SimulationError:
                score = replace(converged, cost=np.inf)
            excess_cost = (score.cost - converged.cost) / max(abs(converged.cost), 1e-30)
            excess_costs.append(excess_cost)
            late_cost_margin = self.tolerance * (10 * abs(converged.late_cost) + 0.01 * abs(converged.cost))
            above_median_count += not is_nominal and excess_cost > _MAX_MEDIAN_EXCESS * self.tolerance
            unsettled_count += score.late_cost > converged.late_cost + late_cost_margin
            if not (
                excess_cost <= self.tolerance * (_MAX_NOMINAL_EXCESS if is_nominal else _MAX_PERTURBED_EXCESS)
                and (score.violations <= converged.violations + _MAX_EXCESS_VIOLATION).all()
                and max(above_median_count, unsettled_count) <= (0 if is_nominal else len(self._perturbed_indices) // 2)
            ):
                self._perturbed_indices.sort(key=lambda other: other != index)
                return Evaluation(False, tuple(excess_costs))
        return Evaluation(True, tuple(excess_costs))

    def _score_run(self, run: Run) -> _Score:
        ocp = self._ocp
        states = np.array([run[name] for name in get_names(ocp.model.states)])
        inputs = np.array([run[name] for name in get_names(ocp.model.inputs)])
        last_inputs = np.hstack([ocp.model.operating_point[1][:, None], inputs[:, :-1]])
        references = np.reshape([run.references[name] for name in ocp.reference_names], (-1, len(run)))
        settings = ocp.get_default_data(0)[len(references) :]
        results = self._score_step(states, inputs, last_inputs, references, settings)
        cost, violations = (result.full() for result in results)
        return _Score(cost.sum(), cost[0, len(run) // 2 :].sum(), violations.max(axis=1))


def _create_step_score_function(ocp: Ocp) -> ca.Function:
    """Return (state, input, last input, references, other data) -> the stage cost, and each side's violation."""
    x, u, _ = ocp.model.create_symbols()
    last_input = ca.SX.sym("last_input", u.numel())
    reference = ca.SX.sym("reference", ocp.reference.numel())
    settings = ca.SX.sym("settings", ocp.data.numel() - reference.numel())
    state, (aligned_reference,) = ocp.align_rotations(x, [reference], settings[: ocp.settings.shared.numel()])
    cost = ca.bilin(ocp.stage.weight, ocp.residual) / 2 + ca.dot(
        ca.densify(ocp.stage.linear_coefficients), ocp.residual
    )
    violations = [ca.SX(0)]
    for constraint in ocp.path_constraints:
        if constraint.first_stage == ocp.horizon > 1:
            continue
        for sign, side in ((-1, constraint.low), (1, constraint.high)):
            if not is_open(side):
                violation = ca.fmax(sign * (constraint.value - side), 0)
                # A violation with a user's penalty, such as fuel, is a trade-off and counts as cost.
                cost += constraint.has_user_penalty * constraint.penalty * violation
                violations.append((not constraint.has_user_penalty) * violation / constraint.size)
    results = ocp.create_function(cost, ca.vertcat(*violations))(
        ocp.initial_state(state, last_input), ocp.solver_input(u), ca.vertcat(aligned_reference, settings)
    )
    return ca.Function("score", [x, u, last_input, reference, settings], [ca.densify(result) for result in results])


def _perturb_scenario(scenario: Scenario, converged_run: Run, random: np.random.Generator) -> Scenario:
    """Return `scenario` with another seed, and each initial state moved within its range in `converged_run`."""
    initial = dict(scenario.initial)
    if isinstance(scenario.plant, ModelPlant):
        model = scenario.plant.model
        state = {
            name: converged_run[name][0] + _PERTURBATION_FRACTION * np.ptp(converged_run[name]) * random.uniform(-1, 1)
            for name in get_names(model.states)
        }
        initial = {name: float(value) for name, value in model.rotations.normalise_quaternions(state).items()}
    return scenario.replace(initial=initial, seed=int(random.integers(2**31)))
