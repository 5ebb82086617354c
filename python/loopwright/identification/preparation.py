"""Resolves the signal names that `fit` was given, and extracts their experiments from the logs."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from loopwright.errors import DataError, suggest_name
from loopwright.identification.dataset import Experiment, count_samples
from loopwright.logs.log import Log
from loopwright.signals import Signal, get_names

MAX_SIGNALS = 16
MIN_SAMPLE_COUNT = 150
_MIN_SAMPLES_PER_SIGNAL = 40
_MIN_EXPERIMENT_LENGTH = 32

Signals = tuple[Signal, ...]


def resolve_signals(log: Log, input_names: Sequence[str], output_names: Sequence[str]) -> tuple[Signals, Signals]:
    """Return the inputs and the outputs, with the units of their columns."""
    for parameter_name, group in (("inputs", input_names), ("outputs", output_names)):
        if not 1 <= len(group) <= MAX_SIGNALS:
            raise DataError(f"fit takes from 1 to {MAX_SIGNALS} {parameter_name}, got {len(group)}.")
    inputs = tuple(map(log.signal, input_names))
    outputs = tuple(map(log.signal, output_names))
    for index, use_count in Counter(map(log.find_column, get_names(inputs + outputs))).items():
        if use_count > 1:
            raise DataError(f"Column {log.signals[index].name!r} is named twice. Make it one input or one output.")
    return inputs, outputs


def resolve_kinematics(integrates: Mapping[str, str], inputs: Signals, outputs: Signals) -> tuple[dict, Signals]:
    """Return `integrates` with the outputs' exact names, and the velocities that are not outputs."""
    if not isinstance(integrates, Mapping):
        raise DataError(f'integrates must be {{"position": "velocity"}}, got {integrates!r}.')
    outputs_by_name = {signal.name.casefold(): signal for signal in outputs} | {
        signal.name: signal for signal in outputs
    }

    def find_output(name: str) -> Signal | None:
        return outputs_by_name.get(name) or outputs_by_name.get(str(name).casefold())

    resolved: dict[str, str] = {}
    hidden_velocities = []
    for position_name, velocity_name in integrates.items():
        position = find_output(position_name)
        if position is None:
            suggestion = suggest_name(position_name, get_names(outputs))
            raise DataError(f"integrates names {position_name!r}, which is not an output. {suggestion}")
        velocity = find_output(velocity_name)
        if velocity is None:
            velocity = Signal(velocity_name, f"{position.unit}/s" if position.unit else "")
            hidden_velocities.append(velocity)
        if velocity.name in (position.name, *get_names(inputs), *resolved.values()):
            raise DataError(
                f"{position_name!r} cannot integrate {velocity_name!r}. Give it a separate velocity: an output or a "
                "new name."
            )
        resolved[position.name] = velocity.name
    return resolved, tuple(hidden_velocities)


def extract_experiments(
    logs: list[Log], inputs: Signals, outputs: Signals, dt: float
) -> tuple[list[Experiment], list[str]]:
    """Return the experiments that are long enough, resampled every `dt` seconds, and notes on what was changed."""
    experiments: list[Experiment] = []
    notes = []
    for log in logs:
        notes += [f"{log.source}: {note}" for note in log.notes]
        if log.dt < 0.99 * dt:
            notes.append(f"{log.source}: Resampled from a step of {log.dt:g} s to the slowest log's {dt:g} s.")
        segments = log.split_experiments(inputs, outputs, dt)
        long_segments = [(u, y) for u, y in segments if len(u) >= _MIN_EXPERIMENT_LENGTH]
        if dropped_count := count_samples(segments) - count_samples(long_segments):
            notes.append(f"{log.source}: Dropped {dropped_count} samples in segments too short to learn from.")
        experiments += long_segments
    source = logs[0].source if len(logs) == 1 else "the logs"
    sample_count = count_samples(experiments)
    min_sample_count = max(MIN_SAMPLE_COUNT, _MIN_SAMPLES_PER_SIGNAL * len(inputs + outputs))
    if sample_count < min_sample_count:
        raise DataError(
            f"There is too little data in {source}: {sample_count} samples in segments of {_MIN_EXPERIMENT_LENGTH} or "
            f"more, where fit needs {min_sample_count}. Record a longer log."
        )
    _reject_constant_signals([u for u, _ in experiments], inputs, source)
    _reject_constant_signals([y for _, y in experiments], outputs, source)
    return experiments, notes


def _reject_constant_signals(arrays: list[np.ndarray], signals: Signals, source: str) -> None:
    minima = np.min([values.min(axis=0) for values in arrays], axis=0)
    maxima = np.max([values.max(axis=0) for values in arrays], axis=0)
    for signal, minimum, maximum in zip(signals, minima, maxima, strict=True):
        if maximum - minimum <= 1e-9 * abs(minimum):
            raise DataError(
                f"Column {signal.name!r} is constant at {minimum:g} in {source}, so nothing can be learned about it. "
                "Omit it, or record a log in which it varies."
            )
