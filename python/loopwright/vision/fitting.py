"""Trains a convolutional network for image classification and regression."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from loopwright.checks import convert_to_name_list, validate_integer, validate_seed
from loopwright.errors import DataError, Keyword
from loopwright.interrupts import raise_with_result
from loopwright.nn.image_network import PictureNetwork
from loopwright.nn.image_statistics import compute_image_statistics
from loopwright.nn.layers import Filters, Shape
from loopwright.onnx_files.image_file import save_picture_network
from loopwright.progress import print_status, suppress_progress
from loopwright.signals import Signal, get_names
from loopwright.vision.dataset import LabelTable, load_images
from loopwright.vision.image_files import validate_bit_depth

MIN_IMAGE_COUNT = 20
MAX_CLASS_COUNT = 100
_HELD_OUT_FRACTION = 0.1
_MAX_HELD_OUT_COUNT = 2000
_MAX_SEGMENT_LENGTH = 16
_DEFAULT_EPOCHS = 30
_DEFAULT_STEP_RANGE = (1500, 20_000)


class TrainedNetwork(PictureNetwork):
    """An image network with `held_out` metrics."""

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write an ONNX file that `load_picture_network` and any runtime read."""
        return save_picture_network(self, path)


def fit_pictures(
    pictures: Any,
    labels: Any,
    *,
    classes: str | None = None,
    values: str | Sequence[str] = (),
    angles: str | Sequence[str] = (),
    size: Sequence[int] | None = None,
    bit_depth: int | None = None,
    filters: Sequence[Filters] | None = None,
    width: int = 64,
    film: str | None = None,
    memory: int | None = None,
    steps: int | None = None,
    seed: int = 0,
    progress: bool = True,
) -> TrainedNetwork:
    """Train a convolutional neural network on labelled images, for classification and regression.

    Ctrl-C raises KeyboardInterrupt, whose `result` is the best network so far if there is one.

    Parameters
    ----------
    pictures : str, Path or array
        The directory of the image files, or an array of images: bytes, or fractions from 0 to 1.
    labels : str, Path, DataFrame or dict
        A CSV file or a table, with a row for each image. With a directory, one column has the file names.
    classes : str, optional
        The column of class labels. Each class has a probability output, such as "pad_T".
    values : str or list of str
        The columns of quantities to regress, in their units.
    angles : str or list of str
        The columns of angles, in radians unless the header says degrees. Each has a cosine and a sine output, such as
        "heading_cos".
    size : (int, int), optional
        The (rows, columns) in pixels to which the files are resized. The default is at most 32 a side.
    bit_depth : int, optional
        The number of bits that the camera uses in 16-bit files. The default is inferred from all the files.
    filters : list of Filters, optional
        The convolutional layers. The default depends on the image size.
    width : int
        The size of the dense layer after the convolutions.
    film : str, optional
        The column that identifies each row's image sequence. A sequence is held out as a whole.
    memory : int, optional
        The size of a GRU after the dense layer. It needs `film`.
    steps : int, optional
        The number of batches of 64 images. The default is 30 epochs, within 1,500 to 20,000 batches.
    seed : int
        The seed of the weights, the batches and the held-out split.
    progress : bool
        Show progress on standard error.

    Returns
    -------
    PictureNetwork
        Its outputs are the classes, the values and the angles, in that order. `held_out` has the number of held-out
        "pictures", and their "accuracy" and "rmse". `save(path)` writes it as ONNX.

    Examples
    --------
    >>> import numpy as np
    >>> x = np.linspace(1, 6, 100)
    >>> images = np.exp(-((np.arange(8) - x[:, None, None]) ** 2))
    >>> network = lw.fit_pictures(images, {"x": x}, values="x", steps=200, progress=False)  # doctest: +SKIP
    >>> network.held_out["pictures"]  # doctest: +SKIP
    10
    """
    value_names = convert_to_name_list(values, "values", DataError)
    angle_names = convert_to_name_list(angles, "angles", DataError)
    column_names = [*filter(None, [classes]), *value_names, *angle_names]
    if not column_names:
        raise DataError('Name the columns to learn, such as classes="pad" or values=["x", "y"].')
    if memory is not None and film is None:
        raise DataError("memory needs film=, the column that identifies each row's image sequence.")
    if not (filters is None or (isinstance(filters, Sequence) and {*map(type, filters)} == {Filters})):
        raise DataError(f"filters must be a list such as [lw.Filters(8, stride=2), lw.Filters(16)], got {filters!r}.")
    seed = validate_seed(seed, DataError)
    bit_depth = validate_bit_depth(bit_depth)
    step_count = None if steps is None else validate_integer(steps, "steps", 10**6)
    dense_size = validate_integer(width, "width", 1024)
    memory_size = 0 if memory is None else validate_integer(memory, "memory", 256)
    table = LabelTable(labels, column_names[0])
    if len(table) < MIN_IMAGE_COUNT:
        raise DataError(f"{table.source} has {len(table)} images, and training needs at least {MIN_IMAGE_COUNT}.")
    class_outputs, class_targets = _encode_classes(table, classes)
    value_outputs, value_targets = _encode_values(table, value_names, angle_names)
    outputs = [*class_outputs, *value_outputs]
    if len(set(get_names(outputs))) < len(outputs):
        raise DataError(f"The outputs would be {get_names(outputs)}, with one name twice. Name each column once.")
    targets = np.column_stack([class_targets, *value_targets])
    random = np.random.default_rng(seed + 1)
    training_rows, held_out_rows = split_sequences(table, film, _MAX_SEGMENT_LENGTH if memory else 1, random)

    with suppress_progress(not progress):
        images, bit_depth = load_images(pictures, table, size, bit_depth)

        from loopwright.vision.training import BATCH_SIZE, Trainer

        step_count = step_count or int(np.clip(_DEFAULT_EPOCHS * len(table) // BATCH_SIZE, *_DEFAULT_STEP_RANGE))
        shape = images.shape[1:]
        filters = tuple(filters or _choose_default_filters(shape))
        trainer = Trainer(images, targets, len(class_outputs), filters, dense_size, memory_size)
        layers, interrupt = trainer.train_layers(training_rows, held_out_rows, step_count, random)
        units = {signal.name: signal.unit for signal in outputs}
        unscored = PictureNetwork(shape, layers, units)
        metrics = _evaluate_network(unscored, images[held_out_rows], targets[held_out_rows[:, -1]], len(class_outputs))
        print_status(_format_metrics(metrics))
    statistics = compute_image_statistics(images)
    network = TrainedNetwork(shape, layers, units, image_statistics=statistics, bit_depth=bit_depth, held_out=metrics)
    if interrupt:
        raise_with_result(interrupt, network)
    return network


def _encode_classes(table: LabelTable, column: str | None) -> tuple[list[Signal], np.ndarray]:
    """Return an output for each class, and each image's one-hot target."""
    if column is None:
        return [], np.zeros((len(table), 0))
    class_names, indices, image_counts = np.unique(table.read_strings(column), return_inverse=True, return_counts=True)
    if not 2 <= len(class_names) <= MAX_CLASS_COUNT:
        raise DataError(
            f"Column {column!r} has {len(class_names)} distinct entries, and classes need 2 to {MAX_CLASS_COUNT}. "
            "Give a column of quantities as ",
            Keyword("values"),
            ".",
        )
    if image_counts.min() < 2:
        rare_name = str(class_names[image_counts.argmin()])
        raise DataError(f"Only one image has the {column} {rare_name!r}. Correct its label, or add more.")
    outputs = [Signal(f"{table.signal(column).name}_{name}") for name in class_names]
    return outputs, np.eye(len(class_names))[indices]


def _encode_values(
    table: LabelTable, value_names: Sequence[str], angle_names: Sequence[str]
) -> tuple[list[Signal], list[np.ndarray]]:
    """Return the regression outputs, and a column of targets for each."""
    targets = [table.read_values(name) for name in value_names]
    outputs = [table.signal(name) for name in value_names]
    for name in angle_names:
        angles = table.read_angles(name)
        targets += [np.cos(angles), np.sin(angles)]
        outputs += [Signal(f"{table.signal(name).name}_{part}") for part in ("cos", "sin")]
    return outputs, targets


def split_sequences(
    table: LabelTable, column: str | None, max_length: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the table rows of the training segments and of the held-out ones. No sequence is in both."""
    sequence_ids = np.arange(len(table)) if column is None else pd.factorize(table.read_strings(column))[0]
    length = min(max_length, int(np.median(np.bincount(sequence_ids))))
    if not sequence_ids.any():
        raise DataError(f"Column {column!r} names one image sequence, and at least two are needed to hold one out.")
    segments = np.lib.stride_tricks.sliding_window_view(np.argsort(sequence_ids, kind="stable"), length)
    segments = segments[sequence_ids[segments[:, 0]] == sequence_ids[segments[:, -1]]]
    segment_ids = sequence_ids[segments[:, 0]]
    usable_ids = random.permutation(np.unique(segment_ids))
    is_held_out = np.isin(segment_ids, usable_ids[: math.ceil(_HELD_OUT_FRACTION * len(usable_ids))])
    if is_held_out.all():
        raise DataError(f"Only one image sequence has {length} frames, and at least two of that length are needed.")
    return segments[~is_held_out], random.permutation(segments[is_held_out])[: _MAX_HELD_OUT_COUNT // length]


def _choose_default_filters(shape: Shape) -> list[Filters]:
    """Halve the image until it is about 4 by 4, and then add one more convolution."""
    halving_count = max(0, math.ceil(math.log2(math.sqrt(shape[0] * shape[1]) / 5)))
    if halving_count < 2:
        return [Filters(16), Filters(32, stride=1 + halving_count)]
    middle = [Filters(min(16 << index, 32), stride=2) for index in range(halving_count - 1)]
    # Global pooling makes the features invariant to translation. Only a square image fits one pooling window.
    last = Filters(64, pool=math.ceil(shape[0] / 2**halving_count)) if shape[0] == shape[1] else Filters(32)
    return [Filters(8, 5, 2), *middle, last]


def _evaluate_network(
    network: PictureNetwork, segments: np.ndarray, targets: np.ndarray, class_count: int
) -> dict[str, Any]:
    """Return the accuracy and each value's RMS error, on the last frame of each of `segments`."""
    length = segments.shape[1]
    batches = segments if length > 1 else [segments[:, 0]]
    outputs = np.vstack([np.column_stack(list(network(batch).values())) for batch in batches])
    outputs = outputs[length - 1 :: length]
    accuracy = None
    if class_count:
        accuracy = float(np.mean(outputs[:, :class_count].argmax(1) == targets[:, :class_count].argmax(1)))
    squared_errors = np.ma.masked_invalid((outputs - targets)[:, class_count:] ** 2)
    rms_errors = squared_errors.mean(axis=0).filled(np.nan) ** 0.5
    rmse = dict(zip(get_names(network.outputs[class_count:]), rms_errors.tolist(), strict=True))
    return {"pictures": len(segments), "accuracy": accuracy, "rmse": rmse}


def _format_metrics(metrics: dict[str, Any]) -> str:
    parts = [] if metrics["accuracy"] is None else [f"accuracy {metrics['accuracy']:.1%}"]
    parts += [f"RMS error of {name} {error:.3g}" for name, error in metrics["rmse"].items()]
    return f"On {metrics['pictures']:,} held-out images: {'; '.join(parts)}."
