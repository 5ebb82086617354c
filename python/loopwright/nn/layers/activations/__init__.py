"""The activations. Each module defines `ACTIVATION`, and is found without being listed anywhere."""

import importlib
import pkgutil
from collections.abc import Mapping
from types import MappingProxyType

from loopwright.errors import ModelError, suggest_name
from loopwright.nn.layers.activation import Activation


def _load_activations() -> Mapping[str, Activation]:
    modules = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    return MappingProxyType({module.ACTIVATION.name: module.ACTIVATION for module in modules})


ACTIVATIONS = _load_activations()
# The activations that are imported, and that image networks may use.
LIPSCHITZ_NAMES = tuple(name for name, activation in ACTIVATIONS.items() if activation.is_lipschitz)


def get_activation(name: str) -> Activation:
    if name not in ACTIVATIONS:
        raise ModelError(f"There is no activation {name!r}. {suggest_name(name, ACTIVATIONS)}")
    return ACTIVATIONS[name]


def get_image_activation(name: str) -> Activation:
    if name not in LIPSCHITZ_NAMES:
        raise ModelError(f"An image network has no activation {name!r}. {suggest_name(name, LIPSCHITZ_NAMES)}")
    return ACTIVATIONS[name]
