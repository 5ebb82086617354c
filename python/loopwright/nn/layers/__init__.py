"""The layer types, one in each module. An image's axes are rows, columns and channels."""

from loopwright.nn.layers.base import BaseLayer, Shape
from loopwright.nn.layers.convolution import Convolution, Filters
from loopwright.nn.layers.dense import Layer
from loopwright.nn.layers.padding import Padding
from loopwright.nn.layers.pooling import Pooling
from loopwright.nn.layers.recurrent import Recurrent
from loopwright.nn.layers.scaling import Scaling
from loopwright.nn.layers.softmax import Softmax

__all__ = [
    "LAYER_TYPES",
    "BaseLayer",
    "Convolution",
    "Filters",
    "Layer",
    "Padding",
    "Pooling",
    "Recurrent",
    "Scaling",
    "Shape",
    "Softmax",
]

LAYER_TYPES: tuple[type[BaseLayer], ...] = (Convolution, Layer, Padding, Pooling, Recurrent, Scaling, Softmax)
