"""Renders landing pads on the ground for a quadrotor's downward camera."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation

from loopwright import checks
from loopwright.errors import DesignError, suggest_name
from loopwright.nn.image_network import convert_to_pixels
from loopwright.progress import Progress
from loopwright.signals import Array, Variables
from loopwright.vision.dataset import MAX_PIXEL_COUNT
from loopwright.vision.fitting import TrainedNetwork, fit_pictures

IMAGE_SIZE = 32  # pixels a side
PAD_RADIUS = 0.2  # m
TAN_HALF_FOV = 0.7  # the tangent of half the field of view
LETTERS = ("L", "T", "U")
DECOYS = ("+", "-", "")
HEIGHTS = (0.25, 0.9)  # m, the range of the camera's height in the samples
TRAINED = Path(__file__).with_name("pads.onnx")  # the result of `train`, with the statistics of 5,000 images
# Strokes from one point to another, in radii, as up + left * 1j.
_MARKS = {
    "L": ((0.5 + 0.3j, -0.45 + 0.3j), (-0.45 + 0.3j, -0.45 - 0.4j)),
    "T": ((0.45 + 0.45j, 0.45 - 0.45j), (0.45, -0.55)),
    "U": ((0.45 + 0.4j, -0.45 + 0.4j), (-0.45 + 0.4j, -0.45 - 0.4j), (-0.45 - 0.4j, 0.45 - 0.4j)),
    "+": ((0.55, -0.55), (0.55j, -0.55j)),
    "-": ((0.5j, -0.5j),),
    "": (),
}
_STROKE_HALF_WIDTH = 0.15
_PIXEL_TANGENTS = TAN_HALF_FOV * (1 - (2 * np.arange(IMAGE_SIZE) + 1) / IMAGE_SIZE)
# Each pixel's direction in the body frame. The image's top is forward.
_RAYS = np.stack(np.broadcast_arrays(_PIXEL_TANGENTS[:, None], _PIXEL_TANGENTS, -1.0), axis=-1)


class Pad(NamedTuple):
    """A bright disc at (`x`, `y`) metres with a dark `mark`, whose top points along `heading` radians."""

    mark: str
    x: float
    y: float
    heading: float = 0.0


class Field:
    """Pads on the ground. The ground's texture, the lighting, the blur and the noise are drawn from `seed`."""

    def __init__(self, pads: Sequence[Pad], seed: int | np.random.Generator = 0) -> None:
        self.pads = tuple(pads)
        for pad in self.pads:
            if pad.mark not in _MARKS:
                raise DesignError(f"There is no pad with the mark {pad.mark!r}. {suggest_name(pad.mark, _MARKS)}")
        random = np.random.default_rng(seed)
        self._ground_brightness = random.uniform(0.15, 0.6)
        self._disc_brightness, self._mark_brightness = random.uniform([0.7, 0], [1, 0.25])
        self._wave_vectors = np.exp(random.uniform(1, 4, 6) + 2j * np.pi * random.random(6))
        self._wave_phases = random.uniform(0, 2 * np.pi, 6)
        self._wave_amplitudes = random.uniform(0, 0.08, 6)
        self._illumination = random.uniform(0.35, 1.15)
        self._illumination_gradient = random.uniform(-0.3, 0.3, 2)
        self._blur_std = random.uniform(0, 0.9)
        self._noise_std = random.uniform(0, 0.04)

    def picture(self, v: Variables, random: np.random.Generator) -> Array:
        """Render the image at the state `v` of lw.plants.quadrotor. This is a Scenario's `picture`."""
        attitude = Rotation.from_quat([v.qx, v.qy, v.qz, v.qw]).as_matrix()
        return self.render_image(v.x + 1j * v.y, v.z, attitude, random)

    def render_image(self, position: complex, height: float, attitude: Array, random: np.random.Generator) -> Array:
        """Render the image from `height` metres above `position` x + iy, with the rotation matrix `attitude`."""
        height = max(height, 0.01)
        points = position + height * _project_to_ground(_RAYS, attitude)
        pixel_size = height * 2 * TAN_HALF_FOV / IMAGE_SIZE / PAD_RADIUS
        waves = np.sin((points[..., None] * self._wave_vectors).real + self._wave_phases)
        # The first three waves are clipped into patches and stripes.
        image = self._ground_brightness + np.clip(waves * [6, 6, 6, 1, 1, 1], -1, 1) @ self._wave_amplitudes
        for pad in self.pads:
            local_points = (points - pad.x - 1j * pad.y) * np.exp(-1j * pad.heading) / PAD_RADIUS
            image += _compute_coverage(np.abs(local_points) - 1, pixel_size) * (self._disc_brightness - image)
            for start, end in _MARKS[pad.mark]:
                fraction = np.clip(((local_points - start) / (end - start)).real, 0, 1)
                distance = np.abs(local_points - start - fraction * (end - start)) - _STROKE_HALF_WIDTH
                image += _compute_coverage(distance, pixel_size) * (self._mark_brightness - image)
        image *= self._illumination * (1 + _RAYS[..., :2] @ self._illumination_gradient)
        return np.clip(gaussian_filter(image, self._blur_std) + random.normal(0, self._noise_std, image.shape), 0, 1)


def sample_pictures(count: int, seed: int = 0) -> tuple[np.ndarray, dict[str, Any]]:
    """Return `count` images, each of another field, and their labels for `fit_pictures`.

    "pad" is the letter of the pad whose centre is within the middle 70% of the image, or "none". The centre lies
    along ("ahead", "left", -1) in the body frame, and "heading" is relative to the camera's. Another pad may be
    visible at the edge, with its centre outside. Half of the images labelled "none" have a decoy.
    """
    checks.validate_integer(count, "count", MAX_PIXEL_COUNT // IMAGE_SIZE**2)
    random = np.random.default_rng(seed)
    samples = []
    with Progress("Rendering", count, "image") as progress:
        for _ in range(count):
            samples.append(_draw_sample(random))
            progress.show(len(samples))
    images, *columns = map(np.array, zip(*samples, strict=True))
    return images, dict(zip(("pad", "ahead", "left", "heading"), columns, strict=True))


def train(count: int = 100_000, seed: int = 0) -> TrainedNetwork:
    """Train a network whose outputs are pad_L, pad_T, pad_U, pad_none, ahead, left, heading_cos and heading_sin."""
    images, labels = sample_pictures(count, seed)
    return fit_pictures(images, labels, classes="pad", values=["ahead", "left"], angles="heading", seed=seed)


def _draw_sample(random: np.random.Generator) -> tuple[Any, ...]:
    """Return (image, pad, ahead, left, heading)."""
    height = random.uniform(*HEIGHTS)
    heading, edge_heading, edge_bearing = random.uniform(-np.pi, np.pi, 3)
    attitude = Rotation.from_rotvec([*random.normal(0, 0.08, 2), 0]).as_matrix()
    offset = random.uniform(-0.7, 0.7, 2) * TAN_HALF_FOV
    edge_offset = np.array([math.cos(edge_bearing), math.sin(edge_bearing)])
    edge_offset *= random.uniform(1, 2) * TAN_HALF_FOV / np.abs(edge_offset).max()
    centre = height * _project_to_ground(np.r_[offset, -1], attitude)
    edge_centre = height * _project_to_ground(np.r_[edge_offset, -1], attitude)
    label = random.choice([*LETTERS, "none"])
    mark = random.choice(DECOYS) if label == "none" else label
    pads = [Pad(mark, centre.real, centre.imag, heading)] if label != "none" or random.random() < 0.5 else []
    if not pads or abs(edge_centre - centre) > 2.2 * PAD_RADIUS:
        pads.append(Pad(random.choice(LETTERS), edge_centre.real, edge_centre.imag, edge_heading))
    image = convert_to_pixels(Field(pads, random).render_image(0, height, attitude, random))
    pose = [math.nan] * 3 if label == "none" else [*offset, heading]
    return image, label, *pose


def _project_to_ground(rays: Array, attitude: Array) -> Any:
    """Return where rays from a height of 1 meet the ground, as x + iy. Those above the horizon meet it far away."""
    world_rays = rays @ attitude.T
    return (world_rays[..., 0] + 1j * world_rays[..., 1]) / np.maximum(-world_rays[..., 2], 1e-3)


def _compute_coverage(distance: Array, pixel_size: float) -> Array:
    """Return the fraction of a pixel that a shape covers, from the signed distance to its edge."""
    return np.clip(0.5 - distance / pixel_size, 0, 1)
