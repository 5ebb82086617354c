"""The data of a model: its signals, and its equations as traced CasADi functions."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import casadi as ca
import numpy as np

from loopwright.checks import validate_finite
from loopwright.errors import ModelError
from loopwright.immutable.specification import Specification
from loopwright.model.rotations import Rotations
from loopwright.signals import Array, Signal, Variables, get_names

Point = tuple[Array, Array, Array]
MAX_SIGNALS = 500
_SIGNAL_FIELDS = ("name", "dt", "delay", "states", "inputs", "parameters", "outputs")
_EQUATION_FIELDS = ("dynamics", "observe", "rotations", "disturbances", "covered")


class ModelSignals(Specification):
    """The validated name, timing and signals of a model, on which its equations are traced."""

    def __init__(
        self,
        *,
        name: str,
        dt: float | None,
        delay: float,
        states: Sequence[Signal],
        inputs: Sequence[Signal],
        parameters: Sequence[Signal],
        outputs: Sequence[Signal],
    ) -> None:
        self.name = str(name)
        self.dt = None if dt is None else validate_finite(dt, "dt", ModelError)
        self.delay = validate_finite(delay, "delay", ModelError)
        self.states = tuple(states)
        self.inputs = tuple(inputs)
        self.parameters = tuple(parameters)
        self.outputs = tuple(outputs)
        self._check_timing()
        self._check_names()

    def get_fields(self) -> dict[str, Any]:
        """Internal: return the fields by name."""
        return {name: getattr(self, name) for name in _SIGNAL_FIELDS}

    @property
    def signals(self) -> dict[str, Signal]:
        """Every state, input, parameter and output, by name."""
        return {signal.name: signal for signal in (*self.states, *self.inputs, *self.parameters, *self.outputs)}

    @property
    def operating_point(self) -> Point:
        """The nominal (x, u, p)."""
        return _get_nominal(self.states), _get_nominal(self.inputs), _get_nominal(self.parameters)

    def create_symbols(self) -> list[ca.SX]:
        """Return new symbols [x, u, p]."""
        groups = {"x": self.states, "u": self.inputs, "p": self.parameters}
        return [ca.SX.sym(letter, len(group)) for letter, group in groups.items()]

    def create_variables(self, symbols: list[ca.SX]) -> Variables:
        """Return the entries of `symbols`, which are [x, u, p], by name."""
        signal_names = get_names((*self.states, *self.inputs, *self.parameters))
        return Variables(dict(zip(signal_names, ca.vertsplit(ca.vertcat(*symbols)), strict=True)))

    def _check_timing(self) -> None:
        if self.dt is not None and self.dt <= 0:
            raise ModelError(f"dt must be a positive number of seconds, got {self.dt:g}. Omit it for dx/dt.")
        if self.delay < 0:
            raise ModelError(f"delay is the inputs' dead time in seconds, zero or more, got {self.delay:g}.")
        delay_steps = self.delay / self.dt if self.dt else 0
        if not math.isclose(delay_steps, round(delay_steps), abs_tol=1e-3):
            raise ModelError(
                f"Model {self.name!r} is discrete, so its delay must be a whole number of steps of {self.dt:g} s, "
                f"got {self.delay:g}."
            )

    def _check_names(self) -> None:
        if not self.states or not self.inputs:
            raise ModelError(f"Model {self.name!r} needs at least one state and one input.")
        counts = Counter(get_names((*self.states, *self.inputs, *self.parameters, *self.outputs)))
        if counts.total() > MAX_SIGNALS:
            raise ModelError(f"Model {self.name!r} has {counts.total()} signals; the limit is {MAX_SIGNALS}.")
        if repeated := [name for name, count in counts.items() if count > 1]:
            raise ModelError(
                f"Model {self.name!r} uses the name {repeated[0]!r} twice. Give each state, input, parameter and "
                "output its own name; a state can be measured and tracked without being an output."
            )


class ModelDefinition(ModelSignals):
    """The signals with the traced functions `dynamics` and `observe` of (x, u, p).

    `disturbances` names the states and parameters that are unmeasured disturbances, which an EKF always estimates.
    For a learned model, `covered` has the training range (low, high) of each logged signal.
    """

    def __init__(
        self,
        *,
        dynamics: ca.Function,
        observe: ca.Function,
        rotations: Rotations,
        disturbances: Sequence[str] = (),
        covered: Mapping[str, tuple[float, float]] | None = None,
        **signal_fields: Any,
    ) -> None:
        ModelSignals.__init__(self, **signal_fields)
        self.dynamics = dynamics
        self.observe = observe
        self.rotations = rotations
        self.disturbances = tuple(disturbances)
        self.covered = dict(covered or {})

    def get_fields(self) -> dict[str, Any]:
        """Internal: return the fields by name."""
        return super().get_fields() | {name: getattr(self, name) for name in _EQUATION_FIELDS}


def _get_nominal(signals: Sequence[Signal]) -> Array:
    return np.array([signal.nominal for signal in signals])
