"""Events between two samples: delayed inputs arrive, parameters change and delayed sensors take their samples."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from loopwright.errors import DesignError
from loopwright.estimation.delay import Delay
from loopwright.schedules.base import SAMPLE_TOLERANCE
from loopwright.signals import Array, get_names
from loopwright.sim.plant.base import Simulation, is_continuous
from loopwright.sim.plant.continuous import ContinuousSimulation, Extension
from loopwright.sim.rig.converters import Converters
from loopwright.sim.rig.lags import LaggedSimulation
from loopwright.sim.rig.timeline import Timeline
from loopwright.sim.scenario.faults import Stuck
from loopwright.sim.scenario.specification import Scenario

# (fraction of the period, a function of the step's index). At equal times they occur in the order of their list.
Event = tuple[float, Callable[[int], None]]
# Fractions that differ by less than this are the same time.
_TIME_RESOLUTION = 1e-10


def start_simulation(
    scenario: Scenario,
    dt: float,
    parameters: Array,
    inputs: Array,
    actuators: Converters | None,
    measured: Sequence[str],
    signal_indices: Any,
) -> tuple[Simulation, "Period | None"]:
    """Return the plant's simulation, and a Period unless nothing happens between the samples.

    `inputs` act before the first command. `signal_indices` locate the `measured` signals among the plant's.
    """
    plant = scenario.plant
    sensor_names = [name if name in measured else "" for name in get_names(plant.signals)]
    extension = Extension(_list_lags(scenario, get_names(plant.inputs)), _list_lags(scenario, sensor_names))
    simulation: Simulation
    lagged: ContinuousSimulation | LaggedSimulation
    if is_continuous(plant):
        time_resolution = 0.0
        timeline = Timeline(scenario, parameters, dt, time_resolution)
        extension = extension._replace(curve_columns=timeline.curve_columns)
        lagged = simulation = plant.start_continuous(dt, scenario.initial, extension)
    else:
        simulation = plant.start(dt, scenario.initial)
        time_resolution = getattr(simulation, "time_resolution", dt)
        timeline = Timeline(scenario, parameters, dt, time_resolution)
        lagged = LaggedSimulation(simulation, dt, extension)
    has_delay = any(scenario.get_delay(name) for name in (*get_names(plant.inputs), *measured))
    has_stuck_actuator = actuators is not None and actuators.unstuck_values is not None
    if not (has_delay or has_stuck_actuator or timeline or any(extension)):
        return simulation, None
    period = Period(simulation, lagged, timeline, parameters, inputs, dt)
    period.add_actuators(_split_delays(scenario, get_names(plant.inputs), dt, time_resolution))
    period.add_sensors(_split_delays(scenario, measured, dt, time_resolution), signal_indices)
    if actuators and actuators.unstuck_values is not None:
        period.add_stuck_actuators(scenario, actuators.unstuck_values)
    return simulation, period


class Period:
    """Each step calls `sample_sensors`, `queue_commands`, then `advance_plant`, which stops at every event."""

    def __init__(
        self, simulation: Simulation, lagged: Any, timeline: Timeline, parameters: Array, inputs: Array, dt: float
    ) -> None:
        self._read = simulation.read
        self._lagged = lagged
        self._timeline = timeline
        self._parameter_table = parameters
        self._dt = dt
        # The inputs after their delays and before their lags.
        self._inputs = inputs.copy()
        self._parameters = parameters[0].copy()
        self._regular_events: list[Event] = []
        self._single_events: dict[int, list[Event]] = {}

    def add_actuators(self, delays: list[tuple[int, float]]) -> None:
        """`delays` has integer periods and a fraction for each input."""
        # The first rows stand for the commands before the start of the run.
        self._history_length = max(steps for steps, _ in delays) + 1
        self._commands = np.tile(self._inputs, (self._history_length + len(self._parameter_table), 1))
        arrivals = [
            (fraction, partial(self._receive_command, column, steps)) for column, (steps, fraction) in enumerate(delays)
        ]
        self._arrivals = [arrival for fraction, arrival in arrivals if not fraction]
        self._regular_events += [(fraction, arrival) for fraction, arrival in arrivals if fraction]

    def add_sensors(self, delays: list[tuple[int, float]], signal_indices: Any) -> None:
        self._signal_indices = signal_indices
        self._sensor_steps = np.array([steps for steps, _ in delays], dtype=int)
        fractions = np.array([fraction for _, fraction in delays])
        self._is_on_sample = fractions == 0
        self._has_sensor_delay = bool(self._sensor_steps.any() or fractions.any())
        self._samples = np.empty((len(self._parameter_table) + 1 if self._has_sensor_delay else 0, len(delays)))
        self._sensor_columns = np.arange(len(delays))
        # Sensors are read before an input that arrives at the same time acts.
        self._regular_events[:0] = [
            (round(1 - fraction, 12), partial(self._take_samples, fractions == fraction))
            for fraction in np.unique(fractions[fractions > 0]).tolist()
        ]

    def add_stuck_actuators(self, scenario: Scenario, unstuck_values: Array) -> None:
        """The converters apply lw.Stuck at the samples. This adds a start or an end between two of them."""
        input_names = get_names(scenario.plant.inputs)
        for fault in scenario.faults:
            if not isinstance(fault, Stuck) or fault.signal not in input_names:
                continue
            column = input_names.index(fault.signal)
            delay = scenario.get_delay(fault.signal) / self._dt
            for time, is_start in ((fault.start, True), (fault.end or math.inf, False)):
                step, fraction = _split_periods(min(time / self._dt, len(self._parameter_table)))
                if not fraction or (is_start and fault.value is None):
                    continue
                values = np.array([fault.value]) if is_start else unstuck_values[step, column : column + 1]
                arrival_step, arrival_fraction = _split_periods(step + fraction + delay)
                event = (arrival_fraction, partial(self._set_input, column, values))
                self._single_events.setdefault(arrival_step, []).append(event)

    def sample_sensors(self, step: int, signals: Array) -> Array:
        """Return the measured signals after their lags and delays."""
        if not step:
            self._lagged.initialise_lags(self._inputs, signals)
        values = self._lagged.get_lagged_signals(signals)[self._signal_indices]
        if not self._has_sensor_delay:
            return values
        np.copyto(self._samples[step], values, where=self._is_on_sample if step else True)
        return self._samples[np.maximum(step - self._sensor_steps, 0), self._sensor_columns]

    def queue_commands(self, step: int, commands: Array) -> Array:
        """Return the inputs that act at the start of the period."""
        self._commands[self._history_length + step] = commands
        for receive_command in self._arrivals:
            receive_command(step)
        return self._lagged.get_lagged_inputs(self._inputs)

    def advance_plant(self, step: int) -> Array:
        """Return the inputs that act at the end of the period."""
        self._parameters[:] = self._parameter_table[step]
        events = self._regular_events + self._single_events.get(step, [])
        for fraction, column, change in self._timeline.list_changes(step):
            events.append((fraction, partial(self._change_parameter, column, change)))
        elapsed = 0.0
        for fraction, handle_event in sorted(events, key=itemgetter(0)):
            if fraction > elapsed + _TIME_RESOLUTION:
                self._lagged.advance_by((fraction - elapsed) * self._dt, self._inputs, self._parameters)
                elapsed = fraction
            handle_event(step)
        self._lagged.advance_by((1 - elapsed) * self._dt, self._inputs, self._parameters)
        return self._lagged.get_lagged_inputs(self._inputs)

    def _receive_command(self, column: int, delay_steps: int, step: int) -> None:
        self._inputs[column] = self._commands[self._history_length + step - delay_steps, column]

    def _set_input(self, column: int, values: Array, step: int) -> None:
        self._inputs[column] = values.item()

    def _change_parameter(self, column: int, change: float | Array, step: int) -> None:
        if isinstance(change, np.ndarray):
            self._lagged.set_curve(column, change)
        else:
            self._parameters[column] = change

    def _take_samples(self, is_due: Array, step: int) -> None:
        if self._timeline.curve_columns:
            self._lagged.read_curves(self._parameters)
        signals = self._read(self._lagged.get_lagged_inputs(self._inputs), self._parameters)
        np.copyto(self._samples[step + 1], self._lagged.get_lagged_signals(signals)[self._signal_indices], where=is_due)


def _list_lags(scenario: Scenario, channels: Sequence[str]) -> tuple[tuple[int, float], ...]:
    return tuple((index, scenario.lag[name]) for index, name in enumerate(channels) if scenario.lag.get(name))


def _split_periods(periods: float) -> tuple[int, float]:
    """Return the integer periods and the remaining fraction."""
    if abs(periods - round(periods)) <= SAMPLE_TOLERANCE:
        return round(periods), 0.0
    return math.floor(periods), round(periods % 1, 12)


def _split_delays(
    scenario: Scenario, channels: Sequence[str], dt: float, time_resolution: float
) -> list[tuple[int, float]]:
    delays = []
    for name in channels:
        seconds = scenario.get_delay(name)
        # This raises DesignError if the delay is too long.
        Delay.from_seconds(seconds, dt)
        if time_resolution:
            if not math.isclose(
                seconds / time_resolution, round(seconds / time_resolution), rel_tol=1e-4, abs_tol=1e-3
            ):
                raise DesignError(
                    f"The plant {scenario.plant.name!r} has steps of {time_resolution:g} s, so delay[{name!r}] must "
                    f"be a multiple of that, got {seconds:g} s."
                )
            seconds = round(seconds / time_resolution) / round(dt / time_resolution) * dt
        delays.append(_split_periods(seconds / dt))
    return delays
