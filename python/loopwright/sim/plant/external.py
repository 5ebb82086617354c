"""An adapter for a plant that another simulator implements."""

import math
import warnings
import weakref
from collections.abc import Callable, Mapping
from typing import Protocol

import numpy as np

from loopwright.checks import validate_positive
from loopwright.errors import DesignError
from loopwright.immutable import Immutable
from loopwright.signals import Array, ParameterSpec, SignalSpec, declare_parameters, declare_signals, get_names
from loopwright.sim.plant.base import Simulation

# A simulator may round or normalise its initial state by this fraction.
_INITIAL_STATE_TOLERANCE = 0.05


class Simulator(Protocol):
    def read(self) -> Mapping[str, float]:
        """Return the current value of every declared signal."""

    def advance(self, values: dict[str, float]) -> None:
        """Advance by one step, with these inputs and parameters held constant."""


class ExternalPlant(Immutable):
    """A plant for co-simulation with another simulator.

    Parameters
    ----------
    start : callable
        `start(dt, initial)` creates a simulator for each run. Its `read()` returns {name: value} for every signal,
        and its `advance(values)` advances by `dt` with the named inputs and parameters held constant. An optional
        `close()` is called when the run ends.
    inputs : sequence of str, or mapping of str to unit
        The inputs that the controller drives.
    signals : sequence of str, or mapping of str to unit
        The signals that can be measured and recorded.
    parameters : mapping of str to float or (float, unit), optional
        The parameters that a scenario may schedule, with their nominal values.
    dt : float, optional
        The simulator's step in seconds, which must divide the control period. By default it is that period.
    name : str, optional
        The name in messages and reports. By default it is that of `start`.

    Examples
    --------
    >>> class Flywheel:
    ...     def __init__(self, dt, initial):
    ...         self.dt = dt
    ...         self.speed = initial.get("speed", 0.0)
    ...     def read(self):
    ...         return {"speed": self.speed}
    ...     def advance(self, values):
    ...         self.speed += self.dt * (2.5 * values["voltage"] - 10 * self.speed)
    >>> plant = lw.ExternalPlant(Flywheel, inputs={"voltage": "V"}, signals={"speed": "rad/s"}, dt=0.001)
    """

    def __init__(
        self,
        start: Callable[[float, dict[str, float]], Simulator],
        *,
        inputs: SignalSpec,
        signals: SignalSpec,
        parameters: ParameterSpec | None = None,
        dt: float | None = None,
        name: str | None = None,
    ) -> None:
        if not callable(start):
            raise DesignError(f"start must be a class or function of (dt, initial), got {type(start).__name__}.")
        self._create_simulator = start
        self.name = str(name or getattr(start, "__name__", "plant"))
        self.inputs = tuple(declare_signals(inputs, "inputs"))
        self.signals = tuple(declare_signals(signals, "signals"))
        self.parameters = tuple(declare_parameters(parameters or {}))
        all_names = get_names((*self.inputs, *self.signals, *self.parameters))
        if duplicates := [name for name in all_names if all_names.count(name) > 1]:
            raise DesignError(f"The plant {self.name!r} uses the name {duplicates[0]!r} twice. Rename one.")
        self.dt = None if dt is None else validate_positive(dt, "dt", DesignError)

    def start(self, dt: float, initial: Mapping[str, float]) -> Simulation:
        """Create a simulator for a run with the control period `dt`, from the `initial` state."""
        step_size = self.dt or dt
        if not math.isclose(round(dt / step_size) * step_size, dt, rel_tol=1e-6):
            raise DesignError(
                f"The plant {self.name!r} has steps of {step_size:g} s, which do not divide the control period of "
                f"{dt:g} s. Change the dt of the plant or of the controller."
            )
        simulator = self._create_simulator(step_size, dict(initial))
        if not all(callable(getattr(simulator, method, None)) for method in ("read", "advance")):
            raise DesignError(
                f"The simulator of the plant {self.name!r} needs the methods read() and advance(values), got "
                f"{type(simulator).__name__}."
            )
        simulation = _ExternalSimulation(self, simulator, dt, step_size)
        for name, value in zip(get_names(self.signals), simulation.signals, strict=True):
            expected = initial.get(name)
            if expected is None or math.isclose(value, expected, rel_tol=_INITIAL_STATE_TOLERANCE, abs_tol=1e-6):
                continue
            warnings.warn(
                f"The plant {self.name!r} started with {name!r} at {value:g}, not at {expected:g}. Make its "
                "simulator start from `initial`.",
                stacklevel=1,
            )
        return simulation

    def __repr__(self) -> str:
        return (
            f"ExternalPlant({self.name!r}: {', '.join(get_names(self.inputs))} -> {', '.join(get_names(self.signals))})"
        )


class _ExternalSimulation:
    def __init__(self, plant: ExternalPlant, simulator: Simulator, period: float, time_resolution: float) -> None:
        self._plant_name = plant.name
        self._simulator = simulator
        self._period = period
        self.time_resolution = time_resolution
        # A finalizer also closes the simulator if the run never starts.
        self.close = weakref.finalize(self, getattr(simulator, "close", lambda: None))
        self._argument_names = get_names((*plant.inputs, *plant.parameters))
        self._signal_names = get_names(plant.signals)
        self.signals = self._read_signals()

    def read(self, inputs: Array, parameters: Array) -> Array:
        return self.signals

    def advance(self, inputs: Array, parameters: Array) -> None:
        self.advance_by(self._period, inputs, parameters)

    def advance_by(self, seconds: float, inputs: Array, parameters: Array) -> None:
        values = dict(zip(self._argument_names, [*inputs.tolist(), *parameters.tolist()], strict=True))
        for _ in range(round(seconds / self.time_resolution)):
            self._simulator.advance(values)
        self.signals = self._read_signals()

    def _read_signals(self) -> Array:
        values = self._simulator.read()
        signals = np.empty(len(self._signal_names))
        for index, name in enumerate(self._signal_names):
            try:
                signals[index] = float(values[name])
            except (LookupError, TypeError, ValueError):
                raise DesignError(
                    f"The plant {self._plant_name!r} read {values!r:.200}, which has no single number for {name!r}. "
                    "read() must return {name: number} for every signal."
                ) from None
        return signals
