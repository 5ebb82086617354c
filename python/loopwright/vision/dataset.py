"""Labelled images, from a directory and a CSV file or from arrays."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from loopwright.errors import DataError
from loopwright.logs.columns import NamedColumns
from loopwright.logs.table import read_text_table
from loopwright.nn.image_network import convert_to_pixels, validate_image_shape
from loopwright.progress import Progress, print_status
from loopwright.signals import Array
from loopwright.vision.image_files import GreyImage, infer_bit_depth, read_grey_image

MAX_PIXEL_COUNT = 2**30
_MISSING_VALUE_MARKERS = ("", "nan", "na", "n/a", "#n/a", "none", "null", "-")


class LabelTable(NamedColumns):
    """A table with a row for each image. The header of a file is the row that names `required_column`."""

    def __init__(self, source: Any, required_column: str) -> None:
        if isinstance(source, str | os.PathLike):
            super().__init__(read_text_table(Path(source), required_column), str(source), "line")
            return
        if not isinstance(source, Mapping | pd.DataFrame):
            raise DataError(f"labels must be a CSV file, a data frame or {{name: values}}, got {source!r:.60}.")
        try:
            frame = pd.DataFrame(source)
        except ValueError as error:
            raise DataError(f"labels must be one table, with columns of equal length ({error}).") from None
        if frame.index.name is not None and frame.index.name not in frame:
            frame = frame.reset_index()
        super().__init__(frame, "the labels")

    def read_strings(self, name: str) -> np.ndarray:
        return self._read_nonempty_text(self.find_column(name))

    def read_values(self, name: str) -> Array:
        """Return a column of numbers, with NaN where an image has none."""
        index = self.find_column(name)
        numbers = self.parse_numbers(index)
        is_missing = self._read_text(index).str.lower().isin(_MISSING_VALUE_MARKERS).to_numpy()
        self.validate_cells(index, np.where(is_missing, 0, numbers), "a number")
        if len(np.unique(numbers[~is_missing])) < 2:
            raise DataError(f"Column {name!r} of {self.source} is constant, so it cannot be learned.")
        return np.where(is_missing, np.nan, numbers)

    def read_angles(self, name: str) -> Array:
        """Return a column in radians."""
        values = self.read_values(name)
        unit = self.signal(name).unit.lower()
        if unit.startswith(("deg", "°")):
            return np.radians(values)
        if not unit.startswith("rad") and (unit or np.nanmax(np.abs(values)) > 2.01 * np.pi):
            raise DataError(f"The angle {name!r} seems not to be in radians. Head it '{name} [deg]' or '{name} [rad]'.")
        return values

    def read_images(self, directory: Path, size: Sequence[int] | None) -> list[GreyImage]:
        """Read the files that the first column of image file names lists."""
        if not directory.is_dir():
            raise DataError(f"pictures must be the directory of the images, but {directory} is not a directory.")
        file_names = self._read_nonempty_text(self._find_file_column())
        images: list[GreyImage] = []
        with Progress("Reading", len(self), "image") as progress:
            for row, name in enumerate(file_names):
                try:
                    images.append(read_grey_image(directory / PureWindowsPath(name).as_posix(), size))
                except DataError as error:
                    raise DataError(f"{error} It is named in {self.describe_row(row)}.") from None
                size = images[0].pixels.shape
                _check_pixel_count(len(self) * images[0].pixels.size)
                progress.show(len(images))
        return images

    def _find_file_column(self) -> int:
        suffixes = tuple(Image.registered_extensions())
        for index in range(len(self.signals)):
            if self._read_text(index).str.lower().str.endswith(suffixes).any():
                return index
        raise DataError(f"No column of {self.source} names image files. Add one, with names such as 001.png.")

    def _read_text(self, index: int) -> pd.Series:
        return self.frame.iloc[:, index].astype("string").fillna("").str.strip()

    def _read_nonempty_text(self, index: int) -> np.ndarray:
        text = self._read_text(index).to_numpy(dtype=str)
        self.validate_cells(index, np.where(text == "", np.nan, 0), "a name")
        return text


def load_images(
    source: Any, labels: LabelTable, size: Sequence[int] | None, bit_depth: int | None
) -> tuple[np.ndarray, int | None]:
    """Return bytes of shape (images, rows, columns, channels), and the bit depth of those that were 16-bit files."""
    size = None if size is None else validate_image_shape(size)[:2]
    if isinstance(source, str | os.PathLike):
        return _convert_to_bytes(labels.read_images(Path(source), size), bit_depth)
    if bit_depth is not None:
        raise DataError(f"bit_depth applies to image files. Divide an array by {2**bit_depth - 1} instead.")
    images = convert_to_pixels(source)
    if images.ndim not in (3, 4) or len(images) != len(labels) or size not in (None, images.shape[1:3]):
        expected_size = ", ".join(map(str, size or ("rows", "columns")))
        raise DataError(f"pictures has shape {images.shape}, but the labels need ({len(labels)}, {expected_size}).")
    _check_pixel_count(images.size)
    return images.reshape(len(images), *validate_image_shape(images.shape[1:])), None


def _convert_to_bytes(images: list[GreyImage], bit_depth: int | None) -> tuple[np.ndarray, int | None]:
    """One bit depth scales the whole data set, so that a dark image stays darker than a bright one."""
    max_sample = max(image.max_sample or 0 for image in images)
    if bit_depth is None:
        bit_depth = infer_bit_depth(images)
        if bit_depth not in (None, 16):
            print_status(
                f"The 16-bit images have samples up to {max_sample}, so they are read with bit_depth={bit_depth}."
            )
    elif max_sample >= 2**bit_depth:
        raise DataError(f"bit_depth is {bit_depth}, but the images have samples up to {max_sample}. Increase it.")
    return np.array([image.convert_to_bytes(bit_depth) for image in images])[..., None], bit_depth


def _check_pixel_count(pixel_count: int) -> None:
    if pixel_count > MAX_PIXEL_COUNT:
        raise DataError(f"The images have more than {MAX_PIXEL_COUNT:,} pixels in total. Use fewer, or reduce size.")
