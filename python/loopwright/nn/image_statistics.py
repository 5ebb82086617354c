"""Statistics of a network's training images, and the limits on a working camera's images that follow from them."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_MAX_LEVEL = 255
_CHUNK_PIXEL_COUNT = 2**22
# In grey levels: sensor noise that is accepted even if the training images had none.
_NOISE_ALLOWANCE = 8.0
# Without training statistics, in grey levels: an image is uniform below the first span, and may be noise below the
# second. With fewer pixels than _MIN_PIXEL_COUNT it is a light meter, for which any reading is valid.
_UNIFORM_SPAN = 8.0
_NOISE_SPAN = 77.0
_MIN_PIXEL_COUNT = 8


class ImageLimits(NamedTuple):
    """The members of lw_image_limits_t in firmware/controller/camera, in its order. The defaults accept every image."""

    min_brightness: float = 0.0
    max_brightness: float = _MAX_LEVEL
    min_span: float = 0.0
    max_roughness: float = _MAX_LEVEL
    min_correlation: float = -_MAX_LEVEL
    # An image of at least this span is exempt from min_correlation.
    exempt_span: float = 0.0


@dataclass(frozen=True)
class ImageStatistics:
    """The extremes over a set of images, in grey levels from 0 to 255.

    An image's brightness is its mean, and its span is its maximum minus its minimum. Its roughness is the RMS
    difference of consecutive pixels, row by row. Its correlation is that of consecutive pixels, near 0 for noise.
    """

    min_brightness: float
    max_brightness: float
    min_span: float
    max_roughness: float
    min_correlation: float


def compute_image_statistics(images: np.ndarray) -> ImageStatistics:
    """`images` holds bytes, with shape (images, rows, columns, channels). Each channel counts as an image."""
    chunks = np.array_split(images, math.ceil(images.size / _CHUNK_PIXEL_COUNT))
    brightness, span, roughness, correlation = np.hstack([_compute_features(chunk) for chunk in chunks])
    extremes = (brightness.min(), brightness.max(), span.min(), roughness.max(), correlation.min())
    return ImageStatistics(*map(float, extremes))


def _compute_features(images: np.ndarray) -> np.ndarray:
    pixel_count = images.shape[1] * images.shape[2]
    pixels = np.moveaxis(images, 3, 1).reshape(-1, pixel_count).astype(float)
    mean_square_difference = np.sum(np.diff(pixels) ** 2, axis=1) / pixel_count
    variance = pixels.var(axis=1)
    ratio = np.divide(mean_square_difference, 2 * variance, out=np.ones(len(pixels)), where=variance > 0)
    return np.array([pixels.mean(axis=1), np.ptp(pixels, axis=1), np.sqrt(mean_square_difference), 1 - ratio])


def derive_image_limits(statistics: ImageStatistics | None, pixel_count: int) -> ImageLimits:
    """Return limits a factor of two outside `statistics`. Without those, only featureless images are rejected."""
    # The standard deviation of the correlation of white noise.
    correlation_std = 1 / math.sqrt(pixel_count)
    if statistics is None:
        if pixel_count < _MIN_PIXEL_COUNT:
            return ImageLimits()
        min_correlation = float(np.clip(4 * correlation_std, 0.2, 0.5))
        return ImageLimits(min_span=_UNIFORM_SPAN, min_correlation=min_correlation, exempt_span=_NOISE_SPAN)
    correlation_margin = max(abs(statistics.min_correlation) / 2, 2 * correlation_std)
    return ImageLimits(
        min_brightness=statistics.min_brightness / 2,
        max_brightness=(statistics.max_brightness + _MAX_LEVEL) / 2,
        min_span=statistics.min_span / 2,
        max_roughness=max(2 * statistics.max_roughness, 2 * _NOISE_ALLOWANCE),
        min_correlation=statistics.min_correlation - correlation_margin,
        exempt_span=_MAX_LEVEL + 1,
    )
