"""The interface of every controller, as a Design uses it."""

import inspect
from typing import Any, Self

import casadi as ca
import numpy as np

from loopwright.checks import validate_finite
from loopwright.control.tunables.settings import Settings
from loopwright.errors import DesignError
from loopwright.immutable import freeze
from loopwright.immutable.specification import Specification
from loopwright.model import Model
from loopwright.signals import Signal

_MIN_PERIOD = 1e-6
_MAX_PERIOD = 3600.0
MAX_HORIZON = 1000


class Controller(Specification):
    """Every `dt` seconds it takes the `observed` signals, and `references` up to `horizon` steps ahead.

    `references` ends with the parameters that are previewed. `input_bounds` is [low, high] in the symbols of
    `settings`, and `bounds` gives the widest (low, high) of every input and of each other bounded signal.
    """

    backend = "native"
    horizon = 0
    # Whether it can remove offsets by integrating errors.
    integrates = False
    # Whether it is derived from the model's equations, and so needs compensation of the model's dead time.
    model_based = True
    # Whether its inputs depend on the observed signals, so that a step needs a sample.
    uses_measurements = True
    observed: tuple[Signal, ...]
    references: tuple[Signal, ...]
    settings: Settings
    input_bounds: list[ca.SX]
    bounds: dict[str, tuple[float, float]]
    _arguments: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        instance = super().__new__(cls)
        instance._arguments = freeze((arguments, keywords))
        return instance

    def __init__(self, model: Model, dt: float | None) -> None:
        class_name = type(self).__name__
        if not isinstance(model, Model):
            raise DesignError(
                f"{class_name} needs an lw.Model, got {type(model).__name__}. Make one with lw.Model.from_function, "
                "from_matrices or from_system."
            )
        if dt is None and model.dt is None:
            raise DesignError(
                f"Model {model.name!r} is continuous, so {class_name} needs dt, the control period in seconds."
            )
        self.model = model
        self.dt = validate_finite(model.dt if dt is None else dt, "dt", DesignError)
        if not _MIN_PERIOD <= self.dt <= _MAX_PERIOD:
            raise DesignError(f"dt is the control period, from {_MIN_PERIOD:g} to {_MAX_PERIOD:g} s, got {dt!r}.")

    def get_content(self) -> dict[str, Any]:
        """Return what equality and the hash cover: the traced equations, and not the Python functions behind them."""
        return {name: value for name, value in super().get_content().items() if name != "_arguments"}

    def with_bounds(self, bounds: dict[str, tuple[float, float]]) -> Self:
        """Internal: construct this controller again with `bounds` added, if its constructor takes any."""
        constructor = type(self)
        parameters = inspect.signature(constructor.__init__).parameters
        takes_any_keyword = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
        if "bounds" not in parameters and not takes_any_keyword:
            return self
        arguments, keywords = self._arguments
        keywords = keywords | {"bounds": {**(keywords.get("bounds") or {}), **bounds}}
        return constructor(*arguments, **keywords)

    @property
    def tracking_weight(self) -> np.ndarray:
        """The weight on the errors from `references` in a run's tracking cost."""
        return np.eye(len(self.references))
