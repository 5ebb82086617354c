"""The features of an imitating network. One CasADi function computes them in training and in the generated C."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import casadi as ca
import numpy as np

from loopwright.checks import convert_to_name_list
from loopwright.control.controller import Controller
from loopwright.control.law import ELAPSED_STEPS, HELD_STEPS, RESERVED_PREFIX, Law, Symbols
from loopwright.control.mpc.specification import MPC
from loopwright.control.pid import PID
from loopwright.errors import DesignError, suggest_name
from loopwright.results.run import Run
from loopwright.signals import Array, get_names, stack_column

MAX_FEATURES = 1000
# A preview is reduced to its means over this many segments, which keeps a long horizon cheap.
_PREVIEW_SEGMENT_COUNT = 4


class Features:
    """`function` maps (memory, arguments) to (next memory, the features in `names`, a Law teacher's inputs).

    Its arguments are the observed signals, `previews`, `settings` and `last_inputs`, concatenated. `memory` is the
    teacher's, so that an integral has the teacher's anti-windup. The features in `tuned` are always included.
    """

    def __init__(self, teacher: Controller, requested_names: Sequence[str] | None, tuned: Sequence[str] = ()) -> None:
        model = teacher.model
        reference_names = get_names(teacher.references)
        self.teacher = teacher
        self.memory = teacher.memory if isinstance(teacher, Law) else {}
        self._input_names = get_names(model.inputs)
        self._observed_names = get_names(teacher.observed)
        self.previews = [
            [format_preview_name(name, step) for name in reference_names] for step in range(teacher.horizon + 1)
        ]
        settings = _create_symbols(get_names(teacher.settings.tunables))
        signals = _create_symbols(self._observed_names)
        last_inputs = _create_symbols(self._input_names)
        memory = _create_symbols(self.memory)
        reference_rows = [_create_symbols(reference_names) for _ in self.previews]
        references = [symbol for row in reference_rows for symbol in row.values()]

        law_results = []
        if isinstance(teacher, Law):
            law_results = call_law(teacher, signals.values(), references, settings.values(), memory.values())
        next_memory = dict(zip(self.memory, law_results[len(last_inputs) :], strict=True))
        rotations = model.rotations
        nominal_signals = {signal.name: signal.nominal for signal in teacher.observed}
        signal_features = rotations.normalise_quaternions(rotations.wrap_to_nearest(signals, nominal_signals))
        aligned_rows = [rotations.wrap_to_nearest(row, signal_features) for row in reference_rows]
        reference_features = _compute_reference_features(signal_features, aligned_rows)
        memory_features = {f"{name}.last": memory[name] for name in memory if not name.startswith(RESERVED_PREFIX)}
        input_features = {f"{name}.last": symbol for name, symbol in last_inputs.items()}
        available = settings | signal_features | reference_features | next_memory | memory_features | input_features

        if requested_names is None:
            # A teacher that is an Imitation has its own list.
            requested_names = getattr(teacher, "sees", None)
        if requested_names is None and isinstance(teacher, PID):
            requested_names = _list_pid_features(teacher)
        if requested_names is None:
            parameter_names = [name for name in get_names(model.parameters) if name not in reference_names]
            if law_results:
                results = stack_column(law_results)
                parameter_names = [name for name in parameter_names if ca.depends_on(results, settings[name])]
            untracked_names = [name for name in signal_features if name not in reference_names]
            requested_names = [*untracked_names, *reference_features, *memory_features, *parameter_names]
            if isinstance(teacher, MPC) and teacher.ocp.x.numel() > len(model.states):
                requested_names += input_features
        self.names = list(dict.fromkeys([*convert_to_name_list(requested_names, "sees", DesignError), *tuned]))
        _check_feature_names(self.names, available)

        # The network has learned the teacher's other gains and weights, so those are frozen at their initial values.
        free_names = {*get_names(model.parameters), *list_bound_names(teacher), *self.names}
        self.settings = [tunable for tunable in teacher.settings.tunables if tunable.name in free_names]
        frozen_tunables = [tunable for tunable in teacher.settings.tunables if tunable.name not in free_names]
        self.last_inputs = [name for name in self._input_names if f"{name}.last" in self.names]
        arguments = [
            *signals.values(),
            *references,
            *(settings[tunable.name] for tunable in self.settings),
            *(last_inputs[name] for name in self.last_inputs),
        ]
        outputs = ca.substitute(
            [
                stack_column(next_memory.values()),
                stack_column(available[name] for name in self.names),
                stack_column(law_results[: len(last_inputs)]),
            ],
            [stack_column(settings[tunable.name] for tunable in frozen_tunables)],
            [stack_column(tunable.nominal for tunable in frozen_tunables)],
        )
        self.function = ca.Function("features", [stack_column(memory.values()), stack_column(arguments)], outputs)

    def compute_table(self, run: Run, inputs: Array) -> Array:
        """Return the features at each step of `run`, whose controller gave `inputs`. A missing sample gives NaN."""
        teacher = self.teacher
        step_count = len(run)
        observed, settings = self.extract_arguments(run)
        references = _extend_references(run, teacher)
        offsets = range(teacher.horizon + 1) if run.setup.preview else [0] * (teacher.horizon + 1)
        last_inputs = np.vstack([compute_initial_inputs(teacher), inputs[:-1]]).T
        arguments = np.array(
            [
                *observed.values(),
                *(column[offset : offset + step_count] for offset in offsets for column in references),
                *settings.values(),
                *(last_inputs[self._input_names.index(name)] for name in self.last_inputs),
            ]
        )
        table = np.full((step_count, len(self.names)), np.nan)
        steps = np.flatnonzero(np.isfinite(arguments).all(axis=0))
        if len(steps):
            values = np.reshape(list(settings.values()), (len(settings), step_count))[:, steps]
            previous_values = np.column_stack([values[:, :1], values[:, :-1]])
            skipped_counts = np.diff(steps, prepend=steps[0] - 1)[None] - 1
            replay = self._create_replay_step().mapaccum(len(steps))
            columns = (arguments[:, steps], previous_values, values, last_inputs[:, steps], skipped_counts)
            table[steps] = replay(list(self.memory.values()), *columns)[1].full().T
        return table

    def _create_replay_step(self) -> ca.Function:
        """Return `function`, preceded by the firmware's memory update for changed tunables and missing samples."""
        previous = _create_symbols(get_names(self.settings))
        settings = _create_symbols(get_names(self.settings))
        memory = _create_symbols(self.memory)
        last_inputs = _create_symbols(self._input_names)
        arguments = ca.SX.sym("arguments", self.function.numel_in(1))
        skipped_count = ca.SX.sym("skipped_count")
        adjusted = memory | self.adjust_memory(previous, settings, memory | last_inputs)
        updated_memory = [
            value + skipped_count * name.endswith((ELAPSED_STEPS, HELD_STEPS)) for name, value in adjusted.items()
        ]
        columns = [stack_column(group.values()) for group in (memory, previous, settings, last_inputs)]
        symbols = [columns[0], arguments, *columns[1:], skipped_count]
        return ca.Function("replay", symbols, self.function(stack_column(updated_memory), arguments))

    def adjust_memory(self, previous: Symbols, settings: Symbols, values: Symbols) -> dict[str, ca.SX]:
        """Call the teacher's `adjust_memory`. Its tunables that are not in `settings` keep their initial values."""
        if not isinstance(self.teacher, Law):
            return {}
        return adjust_law_memory(self.teacher, previous, settings, values)

    def extract_arguments(self, run: Run) -> tuple[dict[str, Array], dict[str, Array]]:
        """Return the teacher's observed signals and its `settings`, as the controller of `run` received them."""
        model = self.teacher.model
        signals = run.signals | run.measurements | run.estimates
        tunables = run.tunables | run.estimates | {name: run.references[name] for name in run.setup.previewed}
        settings = {
            tunable.name: tunables.get(tunable.name, np.full(len(run), tunable.nominal)) for tunable in self.settings
        }
        state_names = get_names(model.states)
        if all(name in run.estimates for name in state_names) and not set(self._observed_names) <= set(state_names):
            # With an estimator, a controller receives the outputs of the estimated state.
            last_inputs = {name: np.r_[values[:1], values[:-1]] for name, values in run.inputs.items()}
            groups = ((signals, state_names), (last_inputs, self._input_names), (settings, get_names(model.parameters)))
            point = [np.reshape([source[name] for name in group], (len(group), len(run))) for source, group in groups]
            outputs = model.select(self._observed_names)(*point).full()
            signals |= dict(zip(self._observed_names, outputs, strict=True))
        missing_names = [name for name in self._observed_names if name not in signals]
        missing_names += [name for name in get_names(self.teacher.references) if name not in run.references]
        if missing_names:
            raise DesignError(
                f"The teacher needs {missing_names[0]!r}, which the run lacks. Record it with the teacher."
            )
        return {name: signals[name] for name in self._observed_names}, settings


def format_preview_name(name: str, step: int) -> str:
    return f"{name}[{step}]" if step else name


def list_bound_names(controller: Controller) -> list[str]:
    """Return the names of the tunables that bound the inputs."""
    return [f"{name}.{side}" for name in get_names(controller.model.inputs) for side in ("low", "high")]


def compute_initial_inputs(controller: Controller) -> list[float]:
    """Return the inputs before the first step: the nominal ones, clipped to their bounds."""
    return [float(np.clip(signal.nominal, *controller.bounds[signal.name])) for signal in controller.model.inputs]


def call_law(law: Law, *arguments: Any) -> list[ca.SX]:
    """Map (observed signals, references, settings, memory) to the inputs and next memory. Learners output zero."""
    *columns, memory = map(stack_column, arguments)
    learner_outputs = ca.SX.zeros(sum(learner.outputs for learner in law.learners.values()))
    result = law.function(*columns, ca.vertcat(memory, learner_outputs))
    return ca.vertsplit(result)[: len(law.model.inputs) + len(law.memory)]


def adjust_law_memory(law: Law, previous: Symbols, settings: Symbols, values: Symbols) -> dict[str, ca.SX]:
    """Call `law.adjust_memory`, with the initial value for each tunable that is not in `settings`."""
    initial = {tunable.name: ca.SX(tunable.nominal) for tunable in law.settings.tunables}
    return law.adjust_memory({**initial, **previous}, {**initial, **settings}, values)


def _create_symbols(symbol_names: Iterable[str]) -> dict[str, ca.SX]:
    return {name: ca.SX.sym("symbol") for name in symbol_names}


def _check_feature_names(feature_names: list[str], available: Symbols) -> None:
    for name in feature_names:
        if name not in available:
            raise DesignError(f"There is no feature {name!r} of this teacher. {suggest_name(name, available)}")
    if not 0 < len(feature_names) <= MAX_FEATURES:
        raise DesignError(f"sees must name 1 to {MAX_FEATURES} features, got {len(feature_names)}.")


def _compute_reference_features(signals: Mapping[str, ca.SX], rows: list[dict[str, ca.SX]]) -> dict[str, ca.SX]:
    """`rows` are the references at each step of the horizon."""
    current = rows[0]
    future_steps = np.arange(1, len(rows))
    features = {f"{name}.error": current[name] - signals[name] for name in current if name in signals}
    features |= {f"{name}.reference": value for name, value in current.items()}
    segments = np.array_split(future_steps, _PREVIEW_SEGMENT_COUNT)[: len(future_steps)]
    for number, steps in enumerate(segments, 1):
        for name in current:
            features[f"{name}.ahead{number}"] = sum(rows[step][name] - current[name] for step in steps) / len(steps)
    return features


def _list_pid_features(pid: PID) -> list[str]:
    (tracked_name,) = get_names(pid.references)
    feature_names = [f"{tracked_name}.error", "pid.integral", "pid.rate"]
    setpoint_weight = next(tunable for tunable in pid.settings.tunables if tunable.name == "pid.setpoint_weight")
    if setpoint_weight.nominal != 1:
        feature_names.append(f"{tracked_name}.reference")
    return feature_names


def _extend_references(run: Run, teacher: Controller) -> list[Array]:
    """Return each reference, continued past the end of `run` with the controller's last preview."""
    last_preview = dict(run.setup.reference_previews).get(len(run), {})
    columns = [np.r_[run.references[name], last_preview.get(name, ())] for name in get_names(teacher.references)]
    return [np.pad(column, (0, teacher.horizon), mode="edge") for column in columns]
