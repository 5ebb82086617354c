"""What a campaign varies and measures, and the evaluation of one of its runs."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

from loopwright.campaigns.draws import Case, validate_distributions
from loopwright.checks import validate_integer, validate_mapping, validate_seed
from loopwright.design.specification import Design, check_design
from loopwright.errors import DesignError
from loopwright.immutable import Immutable
from loopwright.interrupts import interruptible
from loopwright.progress import suppress_progress
from loopwright.results.run import Run
from loopwright.signals import check_names, get_names
from loopwright.sim.loop.closed_loop import simulate_until_divergence
from loopwright.sim.scenario.specification import Scenario

RunFunctions = Mapping[str, Callable[[Run], Any]]
FAILURE_COLUMN = "failure"
_DIVERGED_CAUSE = "plant diverged"
_TRIPPED_CAUSE = "supervisor tripped"


class Outcome(NamedTuple):
    """All that is kept of a run. One that diverged has no `metrics`, and one that passed has no `causes`."""

    number: int
    metrics: dict[str, float]
    causes: tuple[str, ...]
    step_count: int


class CampaignSpecification(Immutable):
    """The part of `Campaign` that concerns a single run, which is all that workers and results need."""

    def __init__(
        self,
        design: Design,
        scenario: Scenario | Callable[[Case], Scenario],
        *,
        vary: Mapping[str, Any] | None = None,
        measure: RunFunctions | None = None,
        fails: RunFunctions | None = None,
        seed: int = 0,
    ) -> None:
        check_design(design)
        self.design = design
        self.seed = validate_seed(seed)
        self.vary = dict(validate_mapping(vary, "vary"))
        validate_distributions(self.vary)
        if isinstance(scenario, Scenario):
            signals = (*scenario.plant.parameters, *scenario.plant.signals)
            check_names(self.vary, "vary", signals, "no parameter or state of the plant (for others, give a function)")
        elif not callable(scenario):
            raise DesignError(
                f"scenario must be an lw.Scenario or a function that returns one, got {type(scenario).__name__}."
            )
        self._scenario = scenario
        self._metric_functions = _validate_run_functions(measure, "measure")
        self._failure_rules = _validate_run_functions(fails, "fails")
        for name in self._metric_functions:
            if name in (*self.vary, FAILURE_COLUMN):
                raise DesignError(f"measure uses the name {name!r}, which is another column of the results. Rename it.")

    def with_design(self, design: Design) -> Self:
        """Return a campaign with the same cases, metrics and failure rules for another design."""
        return type(self)(
            design,
            self._scenario,
            vary=self.vary,
            measure=self._metric_functions,
            fails=self._failure_rules,
            seed=self.seed,
        )

    def case(self, number: int) -> Case:
        """Return the values that are drawn for run `number`."""
        return Case(self.vary, self.seed, validate_integer(number, "number", minimum=0))

    def scenario(self, number: int) -> Scenario:
        """Return the scenario of run `number`."""
        case = self.case(number)
        if isinstance(self._scenario, Scenario):
            template = self._scenario
            parameters = {name: case[name] for name in get_names(template.plant.parameters) if name in self.vary}
            initial = {name: value for name, value in case.drawn.items() if name not in parameters}
            return template.replace(
                parameters=template.parameters | parameters, initial=template.initial | initial, seed=case.seed
            )
        scenario = self._scenario(case)
        if not isinstance(scenario, Scenario):
            raise DesignError(f"The scenario function must return an lw.Scenario, got {type(scenario).__name__}.")
        return scenario.replace(seed=case.seed)

    def replay(self, number: int, **options: Any) -> Run:
        """Return run `number`, up to any divergence of its plant. `options` are `on`, `port` and `save` of simulate."""
        return simulate_until_divergence(self.design, self.scenario(number), **options)

    @interruptible
    def evaluate_run(self, number: int, on: str) -> tuple[Outcome, Run]:
        """Simulate run `number`, and return its outcome and the run. Any exception gets a note that names the run."""
        try:
            with suppress_progress():
                run = self.replay(number, on=on)
            if run.stopped:
                return Outcome(number, {}, () if run.result else (_DIVERGED_CAUSE,), len(run)), run
            return Outcome(number, self._compute_metrics(run), self._find_failure_causes(run), len(run)), run
        except Exception as error:
            error.add_note(f"That was in run {number} of the campaign: {self.case(number)}.")
            raise

    def __repr__(self) -> str:
        return f"Campaign({self.design.name!r}, varying {', '.join([*self.vary, 'the noise'])})"

    def _compute_metrics(self, run: Run) -> dict[str, float]:
        if self._metric_functions:
            return {name: _validate_metric(name, function(run)) for name, function in self._metric_functions.items()}
        errors = {f"RMS error of {run.get_signal(name).label}": run.rms_error(name) for name in run.tracked}
        return {"mean tracking cost": float(run.cost.mean())} | errors

    def _find_failure_causes(self, run: Run) -> tuple[str, ...]:
        failed_checks = run.result.failures
        # An unexpected trip is the only cause, since the other failures follow from it.
        if run.first_fault and "faults" in failed_checks:
            failed_checks = [_TRIPPED_CAUSE]
        causes = [cause for cause in failed_checks if cause not in self._failure_rules]
        causes += [cause for cause, rule in self._failure_rules.items() if _validate_boolean(cause, rule(run))]
        return tuple(causes)


def _validate_metric(name: str, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise DesignError(f"measure[{name!r}] must return one number, got {value!r:.80}.") from None


def _validate_boolean(cause: str, value: Any) -> bool:
    try:
        return bool(value)
    except ValueError:
        raise DesignError(f"fails[{cause!r}] must return True or False, got an array. Add .any().") from None


def _validate_run_functions(functions: Any, parameter_name: str) -> RunFunctions:
    if functions is None:
        return {}
    if not (isinstance(functions, Mapping) and all(map(callable, functions.values()))):
        raise DesignError(f'{parameter_name} must be {{"name": function of a run}}, got {functions!r:.80}.')
    return {str(name): function for name, function in functions.items()}
