"""Convolutions as trainable parameters: one matrix for each, which is a dense layer on every window of an image."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from loopwright.learn import dense
from loopwright.nn.backends import load_jax_backend
from loopwright.nn.image_network import PictureNetwork
from loopwright.nn.layers import BaseLayer, Convolution, Filters, Padding, Pooling, Shape
from loopwright.nn.layers.convolution import extract_patches


@dataclass(frozen=True)
class Encoder:
    """A convolutional feature extractor for training in JAX with a custom loss.

    Parameters
    ----------
    shape : (int, int, int)
        The rows, columns and channels of an image.
    filters : sequence of Filters
        The convolutions, in the order of evaluation.

    Examples
    --------
    >>> from loopwright.learn.convolutional import Encoder
    >>> Encoder((8, 8, 1), (lw.Filters(2, pool=2),)).size
    32
    """

    shape: Shape
    filters: tuple[Filters, ...]

    @property
    def size(self) -> int:
        """The number of features of one image."""
        layers = self.layers(self.first_layers(np.random.default_rng(0)))
        return math.prod(PictureNetwork(self.shape, layers).shapes[-1])

    def first_layers(self, random: np.random.Generator) -> list[np.ndarray]:
        """Return the initial parameters: one matrix for each convolution, whose last column is the bias."""
        channel_counts = [self.shape[2], *(stage.count for stage in self.filters)]
        weights = []
        for stage, channel_count in zip(self.filters, channel_counts, strict=False):
            (matrix,) = dense.initialise_matrices([stage.size**2 * channel_count, stage.count], "relu", random)
            weights.append(matrix[:, :-1])
        # The first filters start with a mean of zero, and all without a bias, so that no ReLU is always inactive.
        if weights[0].shape[1] > 1:
            weights[0] -= weights[0].mean(axis=1, keepdims=True)
        return [np.c_[weight, np.zeros(len(weight))] for weight in weights]

    def forward(
        self, matrices: Sequence[Any], pictures: Any, affine: Callable[[Any, Any], Any] = dense.apply_affine
    ) -> Any:
        """Return the features of one image with pixels from 0 to 1, or of a batch of them along the leading axes."""
        backend = load_jax_backend()
        images = pictures.reshape(-1, *self.shape)
        for stage, matrix in zip(self.filters, matrices, strict=True):
            images = Padding(stage.padding_width).evaluate_batch(backend, images)
            patches = extract_patches(backend, images, (stage.size, stage.size), (stage.stride, stage.stride))
            images = backend.relu(Pooling(stage.pool).evaluate_batch(backend, affine(matrix, patches)))
        return images.reshape(*pictures.shape[:-3], -1)

    def layers(self, matrices: Sequence[Any]) -> list[BaseLayer]:
        """Return the layers that `forward` computes, rounded to float32 as in their file and their C."""
        layers: list[BaseLayer] = []
        for stage, matrix in zip(self.filters, matrices, strict=True):
            rounded = np.asarray(matrix, dtype=np.float32)
            weight = rounded[:, :-1].reshape(stage.count, stage.size, stage.size, -1).transpose(0, 3, 1, 2)
            if stage.padding_width:
                layers.append(Padding(stage.padding_width))
            layers.append(Convolution(weight, rounded[:, -1], "relu", stage.stride))
            if stage.pool > 1:
                layers.append(Pooling(stage.pool))
        return layers
