"""Dataset aggregation (DAgger): trains a network on a teacher's runs, and then on the states that it visits itself."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from loopwright.checks import validate_integer
from loopwright.design.specification import Design, check_design
from loopwright.errors import DataError, DesignError
from loopwright.imitation.features import Features
from loopwright.imitation.metrics import IterationMetrics
from loopwright.imitation.noise_injection import generate_noisy_runs
from loopwright.imitation.options import TrainingOptions
from loopwright.imitation.recording import Examples, Recorder, join_examples
from loopwright.imitation.student import Imitation
from loopwright.interrupts import ENTRY_POINT_FRAMES, interruptible, raise_with_result
from loopwright.progress import Progress, suppress_progress
from loopwright.results.run import Run
from loopwright.signals import get_names
from loopwright.sim.loop.closed_loop import simulate, simulate_until_divergence
from loopwright.sim.loop.validation import check_wiring, count_steps
from loopwright.sim.scenario.specification import Scenario

MAX_ITERATIONS = 20
MAX_DATASET_VALUES = 50_000_000
MIN_EXAMPLE_COUNT = 100
_DEFAULT_ITERATION_RANGE = (1, 5)
# Fractions of the teacher's tracking cost: the excess that ends the iterations, and the one that causes a warning.
_TARGET_EXCESS_COST = 0.01
_WARNING_EXCESS_COST = 0.1
# A feature whose range is below this fraction of its magnitude is constant apart from rounding.
_CONSTANT_TOLERANCE = 1e-6


def imitate(
    design: Design,
    cases: Scenario | Run | Sequence[Scenario | Run],
    *,
    sees: Sequence[str] | None = None,
    layers: Sequence[int] = (50, 50, 50),
    activation: str = "relu",
    pretrain: str | None = None,
    dropout: float = 0.0,
    epochs: int | None = None,
    learning_rate: float = 3e-3,
    shaken_steps: int = 20_000,
    revisits: int | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Imitation:
    """Train a network to replace a design's controller, by imitation learning with noise injection and DAgger.

    Ctrl-C raises KeyboardInterrupt, whose `result` is the best network so far if there is one.

    Parameters
    ----------
    design : Design
        The design whose controller is the teacher.
    cases : Scenario, Run or a list of them
        Scenarios for the design to run, or its recorded runs. They must cover the network's operating range.
    sees : list of str, optional
        The network's features. The default is all that the teacher's inputs depend on.
    layers : list of int
        The sizes of the hidden layers.
    activation : str
        The hidden layers' activation, such as "relu", "tanh", "gelu" or "silu".
    pretrain : {"rbm", "autoencoder"}, optional
        Unsupervised layer-wise pre-training.
    dropout : float
        The fraction of hidden units that is dropped in each example.
    epochs : int, optional
        The passes over the teacher's recording. The default is 20,000 batches of 128.
    learning_rate : float
        Adam's peak learning rate.
    shaken_steps : int
        Noise injection: the number of additional control steps that are recorded with noise on the actuators.
    revisits : int, optional
        The number of DAgger iterations. The default is 1 to 5, until the tracking cost is within 1% of the teacher's.
    seed : int
        The seed of the weights, the batches and the injected noise.
    progress : bool
        Show progress on standard error.

    Returns
    -------
    Imitation
        A controller for `design.with_controller`. Outside its training range it switches to the teacher, or trips the
        supervisor if the teacher is an MPC.

    Examples
    --------
    >>> motor = lw.plants.dc_motor()
    >>> teacher = lw.Design(lw.PID(motor, dt=0.01, track="speed", kp=10, ki=30, bounds={"voltage": (-24, 24)}))
    >>> scenario = lw.Scenario(motor, duration=6, reference={"speed": lw.steps({1: 2, 3: -2})})
    >>> network = lw.imitate(teacher, scenario, layers=[16], epochs=100)  # doctest: +SKIP
    >>> run = lw.simulate(teacher.with_controller(network), scenario)  # doctest: +SKIP
    """
    check_design(design)
    options = TrainingOptions(layers, activation, pretrain, dropout, epochs, learning_rate, seed)
    min_iterations, max_iterations = _DEFAULT_ITERATION_RANGE
    if revisits is not None:
        min_iterations = max_iterations = validate_integer(revisits, "revisits", MAX_ITERATIONS, minimum=0)
    noisy_step_count = validate_integer(shaken_steps, "shaken_steps", MAX_DATASET_VALUES, minimum=0)
    scenarios, runs = _split_cases(design, cases)
    tuned_names = [name for scenario in scenarios for name in scenario.tunables]
    tuned_names += [name for run in runs for name in run.setup.tuned]
    features = Features(design.controller, sees, tuned_names)

    recorded_count = sum(map(len, runs))
    simulated_count = sum(count_steps(design, scenario) for scenario in scenarios) + noisy_step_count * bool(scenarios)
    example_count = recorded_count + (1 + max_iterations) * simulated_count
    max_example_count = MAX_DATASET_VALUES // (len(features.names) + len(design.inputs))
    if example_count > max_example_count:
        raise DataError(
            f"cases and revisits give {example_count:,} examples, and the limit is {max_example_count:,}. Give fewer."
        )
    options.count_batches(recorded_count + simulated_count)

    iterations: list[IterationMetrics] = []
    with suppress_progress(not progress):
        dagger = _Dagger(design, features, scenarios, runs, noisy_step_count, options)
        student = dagger.train_student()
        try:
            while scenarios and not dagger.trainer.interrupt:
                metrics = dagger.evaluate_student(student)
                iterations.append(metrics)
                is_converged = not (metrics.strayed or metrics.excess_cost > _TARGET_EXCESS_COST)
                if len(iterations) > (min_iterations if is_converged else max_iterations):
                    _warn_if_poor(metrics, len(scenarios))
                    break
                dagger.run_noisy_scenarios(student)
                student = dagger.train_student()
            interrupt = dagger.trainer.interrupt
        except KeyboardInterrupt as error:
            interrupt = error
    imitation = Imitation(student.teacher, student.network, student.sees, ranges=student.ranges, lessons=iterations)
    if interrupt:
        raise_with_result(interrupt, imitation)
    return imitation


def _warn_if_poor(metrics: IterationMetrics, scenario_count: int) -> None:
    if metrics.strayed:
        problem = f"lost control in {metrics.strayed} of {scenario_count} scenarios"
    elif metrics.excess_cost > _WARNING_EXCESS_COST:
        problem = f"has a tracking cost {metrics.excess_cost:.0%} above the teacher's"
    else:
        return
    advice = "Use more varied scenarios, or increase revisits, epochs or layers."
    warnings.warn(f"The network {problem}. {advice}", stacklevel=3 + ENTRY_POINT_FRAMES)


class _UnguardedStudent(Imitation):
    """DAgger needs the states beyond the training ranges, so neither a fallback nor the supervisor may intervene."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords, fallback=None)
        self.flag = None


class _Dagger:
    """Holds the aggregated data set, to which every run of the teacher or the student is added."""

    def __init__(
        self,
        design: Design,
        features: Features,
        scenarios: list[Scenario],
        runs: list[Run],
        noisy_step_count: int,
        options: TrainingOptions,
    ) -> None:
        self._design = design
        self._feature_names = features.names
        self._scenarios = scenarios
        self._recorder = Recorder(design, features)
        self._random = np.random.default_rng(options.seed)
        self._dataset = [self._recorder.label_run(run) for run in runs]
        self._noisy_scenarios: list[Scenario] = []
        self._teacher_cost = 0.0
        self._teacher_fault_scenarios: set[Scenario] = set()
        self._record_teacher(noisy_step_count, options.seed)
        examples = join_examples(self._dataset)
        self._columns = _find_varying_columns(examples)
        values = examples.features[:, self._columns]
        bounds = np.array([design.bounds[name] for name in get_names(design.inputs)])
        # A state further out than the width of the teacher's range has diverged, and is not worth network capacity.
        self._min_features = values.min(axis=0) - np.ptp(values, axis=0)
        self._max_features = values.max(axis=0) + np.ptp(values, axis=0)

        from loopwright.imitation.training import Trainer

        self.trainer = Trainer(options, values, examples.inputs, bounds)

    def _record_teacher(self, noisy_step_count: int, seed: int) -> None:
        design = self._design
        max_step_cost = 0.0
        for scenario in _iterate_with_progress("Recording the teacher", self._scenarios):
            run = simulate(design, scenario)
            self._dataset.append(self._recorder.label_run(run))
            self._teacher_cost += run.cost.sum()
            max_step_cost = max(max_step_cost, run.cost.max())
            if run.first_fault:
                self._teacher_fault_scenarios.add(scenario)
        examples = join_examples(self._dataset)
        _check_examples(examples)
        input_stds = dict(
            zip(get_names(design.inputs), (examples.inputs - examples.inputs[0]).std(axis=0), strict=True)
        )
        noisy_runs = generate_noisy_runs(design, self._scenarios, noisy_step_count, input_stds, max_step_cost, seed)
        with Progress("Recording the teacher with noise", noisy_step_count) as progress:
            step_count = 0
            for scenario, run in noisy_runs:
                self._noisy_scenarios.append(scenario)
                self._dataset.append(self._recorder.label_run(run))
                step_count += len(run)
                progress.show(step_count)

    @interruptible
    def train_student(self) -> Imitation:
        examples = join_examples(self._dataset)
        self._dataset = [examples]
        self._trained_example_count = len(examples)
        network = self.trainer.fit_network(examples.features[:, self._columns], examples.inputs)
        columns = zip(self._feature_names, examples.features.T, strict=True)
        ranges = {name: (column.min(), column.max()) for name, column in columns}
        input_features = [self._feature_names[index] for index in self._columns]
        return _UnguardedStudent(self._design.controller, network, input_features, ranges=ranges)

    @interruptible
    def evaluate_student(self, student: Imitation) -> IterationMetrics:
        """Run the student on the teacher's scenarios, with the same noise."""
        design = self._design.with_controller(student)
        first_index = len(self._dataset)
        scenarios = _iterate_with_progress("Evaluating the network", self._scenarios)
        results = [self._run_student(design, scenario) for scenario in scenarios]
        costs, failures = zip(*results, strict=True)
        examples = join_examples(self._dataset[first_index:])
        errors = np.sqrt(((examples.run_inputs - examples.inputs) ** 2).sum(axis=0) / max(len(examples), 1))
        rms_errors = dict(zip(get_names(design.inputs), errors.tolist(), strict=True))
        excess_cost = float(sum(costs) / self._teacher_cost - 1) if self._teacher_cost else 0.0
        return IterationMetrics(self._trained_example_count, rms_errors, sum(failures), excess_cost)

    @interruptible
    def run_noisy_scenarios(self, student: Imitation) -> None:
        design = self._design.with_controller(student)
        for scenario in _iterate_with_progress("Running the network with noise", self._noisy_scenarios):
            self._run_student(design, scenario.replace(seed=int(self._random.integers(2**31))))

    def _run_student(self, design: Design, scenario: Scenario) -> tuple[float, bool]:
        """Add the examples before any divergence. Return the tracking cost, and whether the run failed."""
        run = simulate_until_divergence(design, scenario)
        examples = self._recorder.label_run(run)
        values = examples.features[:, self._columns]
        is_diverged = ((values < self._min_features) | (values > self._max_features)).any(axis=1)
        self._dataset.append(examples[~np.logical_or.accumulate(is_diverged)])
        has_new_fault = run.first_fault and scenario not in self._teacher_fault_scenarios
        return run.cost.sum(), bool(is_diverged.any() or run.stopped or has_new_fault)


def _split_cases(design: Design, cases: object) -> tuple[list[Scenario], list[Run]]:
    case_list = list(cases) if isinstance(cases, list | tuple | Iterator) else [cases]
    scenarios = [case for case in case_list if isinstance(case, Scenario)]
    runs = [case for case in case_list if isinstance(case, Run)]
    if not case_list or len(scenarios) + len(runs) < len(case_list):
        raise DesignError(
            f"cases must be a list of lw.Scenario or lw.Run, got {cases!r:.80}. lw.Run.load reads a saved run."
        )
    for scenario in scenarios:
        check_wiring(design, scenario)
    return scenarios, runs


def _iterate_with_progress(title: str, scenarios: list[Scenario]) -> Iterator[Scenario]:
    # The first run builds the firmware, which would distort the estimate of the remaining time.
    yield from scenarios[:1]
    with Progress(title, len(scenarios), "run") as progress:
        for run_count, scenario in enumerate(scenarios[1:], 2):
            yield scenario
            progress.show(run_count)


def _check_examples(examples: Examples) -> None:
    if len(examples) < MIN_EXAMPLE_COUNT:
        raise DataError(f"cases give {len(examples)} usable steps, and training needs at least {MIN_EXAMPLE_COUNT}.")
    if not _find_varying_columns(examples) or not np.ptp(examples.inputs, axis=0).any():
        raise DataError("The features or inputs are constant in cases. Add references, initial states or disturbances.")


def _find_varying_columns(examples: Examples) -> list[int]:
    is_varying = np.ptp(examples.features, axis=0) > _CONSTANT_TOLERANCE * np.abs(examples.features).max(axis=0)
    return np.flatnonzero(is_varying).tolist()
