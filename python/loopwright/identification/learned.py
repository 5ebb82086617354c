"""A model that was fitted to logs, and its predictions on other logs."""

import math
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, overload

import numpy as np

from loopwright.checks import validate_integer
from loopwright.errors import DataError, ModelError
from loopwright.files import validate_path
from loopwright.identification.dataset import Experiment
from loopwright.identification.free_run import FreeRunSimulator, unwrap_rotations
from loopwright.identification.storage import FitMetadata, StoredModel, read_model, write_model
from loopwright.identification.task import MAX_HORIZON
from loopwright.logs.sources import LogLike, ensure_log
from loopwright.model import Model
from loopwright.model.definition import ModelDefinition
from loopwright.model.integrators import MAX_SUBSTEPS
from loopwright.onnx_files.imported import load_dynamics
from loopwright.signals import Array, SignalSpec, get_names

DEFAULT_WARMUP = 50
_MAX_BATCH_SAMPLE_COUNT = 2**16
# An input that jumps by its whole range at the log's start costs as much as an error of this fraction of an output's.
_INITIAL_INPUT_REGULARISATION = 0.03


class LearnedModel(Model):
    """A Model that `fit` returned.

    Attributes
    ----------
    structure : str
        The name of its structure.
    measured : tuple of Signal
        The logged outputs. Each is a state or an output of the same name.
    sample_time : float
        The log's sample time, in s.
    validation_rmse : dict
        Each output's multi-step RMS error on held-out parts of the log, in its unit.
    covered : dict
        The training range (low, high) of each logged signal.
    notes : tuple of str
        What was done to the log, and what training found.
    weights : int
        The number of trained parameters.
    baseline : LearnedModel or None
        The best linear model of the same log, unless this model is linear.
    """

    def __init__(self, model: Model, metadata: FitMetadata, baseline: "LearnedModel | None" = None) -> None:
        fields: dict[str, Any] = ModelDefinition.get_fields(model) | {"covered": metadata.training_ranges}
        ModelDefinition.__init__(self, **fields)
        self.metadata = metadata
        self.baseline = baseline
        self.structure = metadata.structure_name
        self.weights = metadata.weight_count
        self.measured = tuple(self.signals[name] for name in metadata.measured_names)
        self.sample_time = metadata.sample_time
        self.validation_rmse = metadata.validation_rmse
        self.notes = tuple(metadata.notes)

    @classmethod
    def restore_stored(cls, stored: StoredModel) -> Self:
        """Internal: return the model that a file describes."""
        return cls(stored.model, stored.metadata, cls.restore_stored(stored.baseline) if stored.baseline else None)

    def __repr__(self) -> str:
        lines = [super().__repr__(), f"  structure: {self.structure}; trained parameters: {self.weights:,}"]
        if self.parameters:
            lines.append(f"  values: {self.format_values({signal.name: signal.nominal for signal in self.parameters})}")
        if self.validation_rmse:
            lines.append(f"  held-out RMS error: {self.format_values(self.validation_rmse)}")
        return "\n".join(lines)

    def format_values(self, values: dict[str, float]) -> str:
        """Return `values`, by signal name, as text with the signals' units."""
        return ", ".join(f"{name} {value:.4g} {self.signals[name].unit}".rstrip() for name, value in values.items())

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write an ONNX file that `load_model` and ONNX Runtime read."""
        baseline = StoredModel(self.baseline, self.baseline.metadata, None) if self.baseline else None
        return write_model(path, StoredModel(self, self.metadata, baseline))

    def predict(self, log: LogLike, *, warmup: int = DEFAULT_WARMUP, dt: float | None = None) -> dict[str, Array]:
        """Return each output in a free run on the log's inputs. Only the first `warmup` outputs set the state."""
        predictions = np.concatenate([predicted for predicted, _ in self._simulate_experiments(log, warmup, dt)])
        return dict(zip(get_names(self.measured), predictions.T, strict=True))

    def score(self, log: LogLike, *, warmup: int = DEFAULT_WARMUP, dt: float | None = None) -> dict[str, float]:
        """Return the RMS error of each output of `predict` after the warm-up. It is infinite if the run diverges."""
        with np.errstate(all="ignore"):
            errors = [(predicted - y)[warmup:] for predicted, y in self._simulate_experiments(log, warmup, dt)]
            rmse = compute_rms(np.concatenate(errors))
        return dict(zip(get_names(self.measured), rmse.tolist(), strict=True))

    def errors_ahead(
        self, log: LogLike, steps: int, *, warmup: int = DEFAULT_WARMUP, every: int = 1, dt: float | None = None
    ) -> dict[str, Array]:
        """Return each output's prediction errors 1 to `steps` samples ahead (columns), from `every` sample (rows).

        A run's state is set by the `warmup` samples that end where it starts. The log's first sample is repeated
        before its start.
        """
        validate_integer(steps, "steps", MAX_HORIZON, error=DataError)
        validate_integer(warmup, "warmup", MAX_HORIZON, error=DataError)
        validate_integer(every, "every", error=DataError)
        experiments, step = self.read_experiments(log, dt, steps, "steps")
        simulator = self.create_simulator(step)
        batch_size = max(1, _MAX_BATCH_SAMPLE_COUNT // (warmup + steps))
        errors = []
        for u, y in experiments:
            delayed_u = self._delay_inputs(simulator, u, y[:warmup], step)
            starts = np.arange(0, len(u) - steps, every)
            for first in range(0, len(starts), batch_size):
                rows = np.maximum(starts[first : first + batch_size, None] + np.arange(1 - warmup, steps + 1), 0)
                predicted = simulator.simulate_outputs(delayed_u[rows], y[rows[:, :warmup]])
                errors.append((predicted - y[rows])[:, warmup:])
        return dict(zip(get_names(self.measured), np.concatenate(errors).transpose(2, 0, 1), strict=True))

    def create_simulator(self, dt: float) -> FreeRunSimulator:
        """Internal: return a simulator for arrays that are sampled every `dt` seconds."""
        metadata = self.metadata
        integrator = metadata.integrator
        training_substeps = integrator.substeps if integrator else 1
        substeps = max(1, math.ceil(training_substeps * dt / metadata.training_step - 0.01))
        if substeps > MAX_SUBSTEPS:
            raise DataError(
                f"The log has a step of {dt:g} s, but the model was learned at {self.sample_time:g} s. "
                "Check the unit of the log's time column."
            )
        step = self.step(dt, replace(integrator, substeps=substeps) if integrator else None)
        return FreeRunSimulator(self, step, metadata.measured_names, metadata.state_deviations, metadata.observer_gain)

    def read_experiments(
        self, source: LogLike, dt: float | None, unscored_count: int, parameter_name: str
    ) -> tuple[list[Experiment], float]:
        """Internal: return the log's experiments and their step. One must be longer than `unscored_count` samples."""
        log = ensure_log(source, dt, get_names((*self.inputs, *self.measured)))
        # A discrete model, and an observer gain, are valid at one step only.
        step = self.metadata.training_step if self.dt or self.metadata.observer_gain else log.dt
        model_step = max(step, self.sample_time)
        if not 1e-3 < model_step / log.dt < 999:
            raise DataError(
                f"{log.source} has a step of {log.dt:g} s, but the model's is {model_step:g} s. Check its unit."
            )
        experiments = log.split_experiments(self.inputs, self.measured, step)
        if all(len(u) <= unscored_count for u, _ in experiments):
            raise DataError(
                f"{log.source} has no samples left to score after {unscored_count}. Shorten {parameter_name}."
            )
        return [(u, unwrap_rotations(y, get_names(self.measured), self.rotations)) for u, y in experiments], step

    def _simulate_experiments(self, source: LogLike, warmup: int, dt: float | None) -> Iterator[tuple[Array, Array]]:
        """Yield the predicted and the logged outputs of each experiment."""
        validate_integer(warmup, "warmup", minimum=0, error=DataError)
        experiments, step = self.read_experiments(source, dt, warmup, "warmup")
        simulator = self.create_simulator(step)
        for u, y in experiments:
            delayed_u = self._delay_inputs(simulator, u, y[:warmup], step)
            yield simulator.simulate_outputs(delayed_u[None], y[None, :warmup])[0], y

    def _delay_inputs(self, simulator: FreeRunSimulator, inputs: Array, warmup_outputs: Array, step: float) -> Array:
        """Return the inputs after the dead time. Those before the log are the constants that best fit its warm-up."""
        if not self.delay:
            return inputs
        from scipy.optimize import least_squares

        warmup = len(warmup_outputs)
        input_ranges = np.array([np.ptp(self.covered.get(name, (0, 1))) for name in get_names(self.inputs)])
        output_ranges = np.array([np.ptp(self.covered.get(name, (0, 1))) for name in get_names(self.measured)])

        def shift_inputs(relative_jump: Array, length: int) -> Array:
            padded = np.vstack([inputs[0] + input_ranges * relative_jump, inputs[:length]])
            times = np.arange(length) - self.delay / step
            return np.column_stack([np.interp(times, np.arange(-1, length), column) for column in padded.T])

        def compute_residuals(relative_jump: Array) -> Array:
            predicted = simulator.simulate_outputs(shift_inputs(relative_jump, warmup)[None], warmup_outputs[None])[0]
            errors = np.nan_to_num((predicted - warmup_outputs) / output_ranges)
            return np.r_[errors.ravel(), _INITIAL_INPUT_REGULARISATION * relative_jump]

        relative_jump = np.zeros(len(input_ranges))
        if warmup:
            relative_jump = least_squares(compute_residuals, relative_jump, bounds=(-1.5, 1.5), max_nfev=10).x
        return shift_inputs(relative_jump, len(inputs))


def compute_rms(errors: Array) -> Array:
    """Return the RMS along the first axis. It is infinite where a run diverged."""
    return np.nan_to_num(np.sqrt(np.mean(errors**2, axis=0)), nan=np.inf, posinf=np.inf)


@overload
def load_model(path: str | os.PathLike[str]) -> LearnedModel: ...
@overload
def load_model(path: str | os.PathLike[str], *, states: SignalSpec, inputs: SignalSpec, **options: Any) -> Model: ...
def load_model(path: str | os.PathLike[str], **options: Any) -> Model:
    """Load a dynamics model from an ONNX file.

    Parameters
    ----------
    path : path
        A file that a model from `fit` saved, or a network that was trained elsewhere.
    **options
        Only for a network trained elsewhere: `states`, `inputs` and any other argument of `Model`. The network maps
        the states and then the inputs to dx/dt or, with `dt` in s, to the next state.

    Returns
    -------
    Model
        Without `options`, a learned model like the one that `fit` returned.

    Examples
    --------
    >>> model = lw.load_model("motor.onnx")  # doctest: +SKIP
    >>> model = lw.load_model("torch.onnx", states=["speed"], inputs=["voltage"], dt=0.01)  # doctest: +SKIP
    """
    if not options:
        return LearnedModel.restore_stored(read_model(path))
    if not {"states", "inputs"} <= options.keys():
        raise ModelError("Give both states and inputs for a network trained elsewhere; a model from fit takes neither.")
    return load_dynamics(validate_path(path), options.pop("states"), options.pop("inputs"), options)
