"""`fit`: validates its arguments, prepares the data and runs the structure's search."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from loopwright.checks import convert_to_name_list, validate_finite, validate_integer, validate_seed
from loopwright.errors import DataError
from loopwright.identification.dataset import (
    Dataset,
    Experiment,
    choose_decimation_factor,
    count_samples,
    decimate_experiment,
    delay_inputs,
)
from loopwright.identification.free_run import unwrap_rotations
from loopwright.identification.grey_box import GreyBox, match_signals
from loopwright.identification.learned import LearnedModel
from loopwright.identification.preparation import (
    MIN_SAMPLE_COUNT,
    extract_experiments,
    resolve_kinematics,
    resolve_signals,
)
from loopwright.identification.storage import StoredModel, decode_model, encode_model
from loopwright.identification.structure import Structure
from loopwright.identification.structures import load_structure
from loopwright.identification.task import LINEAR_STRUCTURE, Task, Training
from loopwright.interrupts import interruptible, raise_with_result
from loopwright.logs.sources import LogLike, ensure_log
from loopwright.progress import Progress, print_status, suppress_progress
from loopwright.signals import get_names

MAX_WIDTH = 64
MAX_LAYERS = 8
MAX_LAYER_WIDTH = 256
MAX_LAGS = 16


def fit(
    logs: LogLike | Sequence[LogLike],
    *,
    inputs: str | Sequence[str],
    outputs: str | Sequence[str],
    structure: str | GreyBox = "neural",
    integrates: Mapping[str, str] | None = None,
    hidden_states: int | None = None,
    width: int | None = None,
    layers: Sequence[int] | None = None,
    lags: int | None = None,
    delay: float | None = None,
    training: Training | None = None,
    dt: float | None = None,
    seed: int = 0,
    name: str | None = None,
    progress: bool = True,
) -> LearnedModel:
    """Identify a state-space model from measured logs, by minimising its simulation error.

    `hidden_states`, `width`, `lags` and `delay` are selected on held-out data unless they are given. Ctrl-C raises
    KeyboardInterrupt, whose `result` is the best model so far if there is one.

    Parameters
    ----------
    logs : log or sequence of logs
        Anything that `read_log` takes or returns. Faster logs are resampled to the slowest.
    inputs, outputs : str or sequence of str
        The names of the columns, up to 16 of each.
    structure : str or GreyBox
        "neural", "linear", "rbf", "next_state", "difference", "window" (NARX), "rnn", "gru", or a grey box.
    integrates : mapping, optional
        ``{"position": "velocity"}``. A velocity that is not an output becomes a state of that name.
    hidden_states : int, optional
        The number of states beyond the outputs, or of recurrent units.
    width : int, optional
        The number of units in a network with one hidden layer.
    layers : sequence of int, optional
        The widths of a deep network, such as ``(32, 32, 32)``.
    lags : int, optional
        The number of past samples in a "window" model.
    delay : float, optional
        The dead time of all inputs, in s.
    training : Training, optional
        The options of the optimisers.
    dt : float, optional
        The sample time of logs without a time column, in s.
    seed : int
        The same seed gives the same model on the same machine.
    name : str, optional
        The model's name. The default is "learned", or that of a grey box's model.
    progress : bool
        Whether to show progress and notes on standard error.

    Returns
    -------
    LearnedModel
        A `Model` that also has `score`, `predict`, `save`, `validation_rmse`, `notes` and a linear `baseline`.

    Examples
    --------
    >>> model = lw.fit("motor.csv", inputs="voltage", outputs=["speed", "current"])  # doctest: +SKIP
    >>> model.score("another run.csv")  # doctest: +SKIP
    """
    physical_model = structure.model if isinstance(structure, GreyBox) else None
    model_structure = load_structure(structure)
    training = Training() if training is None else training
    layers = _validate_options(model_structure, integrates, hidden_states, width, layers, lags, training)
    seed = validate_seed(seed, DataError)
    if delay is None and physical_model:
        delay = physical_model.delay
    if delay is not None and validate_finite(delay, "delay", DataError) < 0:
        raise DataError(f"delay is the inputs' dead time in seconds, zero or more, got {delay!r}.")
    input_names = list(map(str, convert_to_name_list(inputs, "inputs", DataError)))
    output_names = list(map(str, convert_to_name_list(outputs, "outputs", DataError)))
    sources = logs if isinstance(logs, list | tuple) else [logs]
    if not sources:
        raise DataError("fit needs at least one log.")
    # The matrices are small, and BLAS threads that wait for each other on a busy machine are many times slower.
    with suppress_progress(not progress), Progress("fit") as display, threadpool_limits(1), np.errstate(all="ignore"):
        loaded_logs = [ensure_log(source, dt, input_names + output_names) for source in sources]
        u, y = resolve_signals(loaded_logs[0], input_names, output_names)
        if physical_model:
            u, y = match_signals(physical_model, u, y)
        kinematics, velocities = resolve_kinematics(integrates or {}, u, y)
        sample_time = max(log.dt for log in loaded_logs)
        task = Task(
            inputs=u,
            outputs=y,
            velocities=velocities,
            integrates=kinematics,
            sample_time=sample_time,
            dt=(physical_model and physical_model.dt) or sample_time,
            structure_name=model_structure.name,
            parameterisation=model_structure.parameterisation,
            hidden_states=hidden_states,
            layers=layers,
            lags=lags,
            training=training,
        )
        experiments, notes = extract_experiments(loaded_logs, u, y, task.dt)
        del loaded_logs
        if physical_model:
            rotations = physical_model.rotations
            experiments = [
                (driven, unwrap_rotations(measured, get_names(y), rotations)) for driven, measured in experiments
            ]
        task, dataset = _build_dataset(model_structure, task, experiments, delay, notes, display.show_stage)
        stored, interrupt = _train_model(model_structure, task, dataset, seed, notes, display.show_stage)
    name = name or (physical_model.name if physical_model else "learned")
    stored = stored._replace(model=stored.model.replace(name=name))
    # Encoding rounds the weights, so the returned model is the one that a later process will load.
    model = LearnedModel.restore_stored(decode_model(*encode_model(stored)))
    if interrupt:
        raise_with_result(interrupt, model)
    return model


def _build_dataset(
    structure: Structure,
    task: Task,
    experiments: list[Experiment],
    delay: float | None,
    notes: list[str],
    report_progress: Callable[[str, float], None],
) -> tuple[Task, Dataset]:
    """Decimate and delay the experiments, and print `notes`. Return the task with its final step and dead time."""
    # This imports JAX.
    from loopwright.identification.training.dead_time import select_delay

    # A specified dead time is applied before decimation, which would round it further.
    if delay:
        delay_samples = round(delay / task.dt)
        experiments = delay_inputs(experiments, delay_samples)
        if count_samples(experiments) < MIN_SAMPLE_COUNT // 2:
            raise DataError(f"A delay of {delay:g} s leaves too little of the log. Give it in seconds, or omit it.")
        task = replace(task, delay=delay_samples * task.dt)
    factor = 1 if structure.has_fixed_step or task.training.horizon else choose_decimation_factor(experiments)
    if factor > 1:
        notes.append(f"Merged every {factor} samples for training, as the signals change little in that time.")
        experiments = [decimate_experiment((u, y), factor) for u, y in experiments if len(u) > 4 * factor]
        task = replace(task, dt=factor * task.dt)
    for note in notes:
        print_status(note)
    task = structure.apply_defaults(task, min(len(u) for u, _ in experiments))
    dataset = Dataset(experiments)
    if delay is None:
        report_progress("Dead time", 0.05)
        if delay_samples := select_delay(task, experiments, dataset):
            return replace(task, delay=delay_samples * task.dt), Dataset(delay_inputs(experiments, delay_samples))
    return task, dataset


def _train_model(
    structure: Structure,
    task: Task,
    dataset: Dataset,
    seed: int,
    data_notes: list[str],
    report_progress: Callable[[str, float], None],
) -> tuple[StoredModel, KeyboardInterrupt | None]:
    """Return the best model, and the interrupt that ended the search early, if any."""
    # These import JAX.
    from loopwright.identification.training.search import Search
    from loopwright.identification.training.trainer import Trainer

    trainer = Trainer(task, dataset, np.random.default_rng(seed))
    search = Search(trainer, report_progress)
    interrupt = None
    try:
        best = interruptible(structure.train_model)(search)
    except KeyboardInterrupt as error:
        if math.isinf(trainer.best_so_far.error):
            raise
        best = trainer.best_so_far
        interrupt = error
    if math.isinf(best.error):
        raise DataError(
            "No model could predict the held-out parts of the log. Check that the inputs drive the outputs, and "
            "record a longer log in which they vary more."
        )
    model = trainer.export_model(best.candidate)
    notes = []
    if task.delay:
        notes.append(f"The inputs act after a dead time of {task.delay:.6g} s, which is the model's delay.")
    if model.structure != task.structure_name:
        notes.append("No network did clearly better, so the model is linear.")
    if not task.training.horizon and trainer.horizon < dataset.segment_length:
        notes.append(
            f"The plant seems unstable, so the model was validated on runs of {trainer.horizon} samples. A longer free "
            "run diverges."
        )
    if interrupt:
        notes.append("Training was interrupted; this is its best model so far.")
    for note in notes:
        print_status(note)
    metadata = replace(
        model.metadata,
        validation_rmse=dict(zip(get_names(task.outputs), best.rmse.tolist(), strict=True)),
        training_ranges=dict(zip(get_names(task.inputs + task.outputs), dataset.ranges, strict=True)),
        notes=data_notes + notes,
        is_interrupted=interrupt is not None,
    )
    baseline = None
    if search.baseline.candidate and model.structure != LINEAR_STRUCTURE:
        linear = trainer.export_model(search.baseline.candidate)
        baseline = StoredModel(linear, linear.metadata, None)
    return StoredModel(model, metadata, baseline), interrupt


def _validate_options(
    structure: Structure,
    integrates: object,
    hidden_states: int | None,
    width: int | None,
    layers: Sequence[int] | None,
    lags: int | None,
    training: Training,
) -> tuple[int, ...] | None:
    """Reject options that are invalid or that `structure` would ignore. Return any specified widths of the layers."""
    if not isinstance(training, Training):
        raise DataError(f"training must be an lw.Training, such as lw.Training(horizon=50), got {training!r}.")
    for name, value, (minimum, maximum) in (
        ("hidden_states", hidden_states, structure.hidden_state_range),
        ("width", width, (2, MAX_WIDTH)),
        ("lags", lags, (1, MAX_LAGS)),
    ):
        if value is not None:
            validate_integer(value, name, maximum, minimum=minimum, error=DataError)
    if layers is not None:
        if not isinstance(layers, list | tuple) or not 1 <= len(layers) <= MAX_LAYERS:
            raise DataError(f"layers lists the widths of 1 to {MAX_LAYERS} hidden layers, as (32, 32), got {layers!r}.")
        for layer_width in layers:
            validate_integer(layer_width, "Each width in layers", MAX_LAYER_WIDTH, minimum=2, error=DataError)
        if width is not None:
            raise DataError("layers gives the width of every layer. Omit width.")
    options = {
        "integrates": integrates,
        "hidden_states": hidden_states,
        "width": width,
        "layers": layers,
        "lags": lags,
        "pretrain": training.pretrain,
        "steps": training.steps,
    }
    for name, option in options.items():
        if option and name not in structure.options:
            raise DataError(f"{name} has no meaning for {structure.description}. Omit it.")
    if width:
        return (width,)
    return tuple(layers) if layers else None
