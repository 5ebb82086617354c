"""A scenario's plant with its sensors and actuators."""

import math
from collections.abc import Mapping

import numpy as np

from loopwright.design.specification import Design
from loopwright.errors import SimulationError
from loopwright.model.ode import IntegrationError
from loopwright.results.record import DIVERGENCE_MARKER
from loopwright.schedules.base import FLOAT32_MAX, ValidatedSchedule, tabulate_schedules
from loopwright.signals import Array, get_names
from loopwright.sim.plant.base import is_continuous
from loopwright.sim.rig.base import Rig
from loopwright.sim.rig.camera import CameraSimulator
from loopwright.sim.rig.converters import Converters
from loopwright.sim.rig.period import start_simulation
from loopwright.sim.scenario.faults import Missing, Stuck
from loopwright.sim.scenario.specification import Scenario


class SimulatedRig(Rig):
    def __init__(
        self, design: Design, scenario: Scenario, schedules: Mapping[str, ValidatedSchedule], step_count: int
    ) -> None:
        """`schedules` are those of the plant's parameters."""
        plant = scenario.plant
        dt = self._dt = design.dt
        self.plant_name = plant.name
        self.plant_signals = plant.signals
        self.plant_inputs = plant.inputs
        self.plant_parameters = plant.parameters
        input_names = get_names(plant.inputs)
        measured_names = get_names(design.measurements)
        self._input_indices = np.array([get_names(design.inputs).index(name) for name in input_names])
        # A camera's measurement need not be a signal of the plant. Its value is overwritten, so any index will do.
        self._signal_indices = np.array(
            [0 if name in get_names(design.seen) else get_names(plant.signals).index(name) for name in measured_names]
        )
        if design.camera:
            self.camera = CameraSimulator(design, design.camera, scenario, step_count, self._get_scene)

        self._active_inputs = np.array(
            [np.clip(signal.nominal, *design.bounds[signal.name]) for signal in plant.inputs]
        )
        self._sensors = Converters(scenario, measured_names, step_count, dt)
        self.imperfect_inputs = [name for name in input_names if scenario.is_imperfect(name)]
        self._actuators = None
        if self.imperfect_inputs:
            self._actuators = Converters(
                scenario, input_names, step_count, dt, self._active_inputs, is_continuous(plant)
            )

        self.parameters = tabulate_schedules(schedules, plant.parameters, "parameters", step_count, dt)
        self.signals = np.empty((step_count, len(plant.signals)))
        self.inputs = np.empty((step_count, len(input_names)))
        self.measurements = self._sensors.values
        self._simulation, self._period = start_simulation(
            scenario, dt, self.parameters, self._active_inputs, self._actuators, measured_names, self._signal_indices
        )
        self._read_signals = self._simulation.read
        self.applied = self._actuators.values if self._actuators else self.inputs
        if self._period:
            self.applied = np.empty_like(self.inputs)

        self.expect = scenario.expect
        outages = [fault.find_steps(step_count, dt) for fault in scenario.faults if isinstance(fault, Missing | Stuck)]
        self.failure_steps = tuple(outage.start for outage in outages if outage.start < outage.stop == step_count)

    def measure_signals(self, step: int) -> Array:
        """The sensors are read under the previous input."""
        self._active_parameters = self.parameters[step]
        signals = self._read_signals(self._active_inputs, self._active_parameters)
        if not math.hypot(*signals.tolist()) <= FLOAT32_MAX:
            raise self._create_overflow_error(step, signals)
        values = self._period.sample_sensors(step, signals) if self._period else signals[self._signal_indices]
        return self._sensors.convert_samples(step, values)

    def apply_inputs(self, step: int, inputs: Array) -> None:
        """The plant's outputs are recorded under the new input."""
        self.inputs[step] = self._active_inputs = inputs[self._input_indices]
        if self._actuators:
            self._active_inputs = self._actuators.convert_samples(step, self._active_inputs)
        if self._period:
            self.applied[step] = self._active_inputs = self._period.queue_commands(step, self._active_inputs)
        self.signals[step] = self._read_signals(self._active_inputs, self._active_parameters)

    def advance_plant(self, step: int) -> None:
        try:
            if self._period:
                self._active_inputs = self._period.advance_plant(step)
            else:
                self._simulation.advance(self._active_inputs, self._active_parameters)
        except IntegrationError as error:
            raise self._create_divergence_error(step, str(error)) from None

    def close(self) -> None:
        if hasattr(self._simulation, "close"):
            self._simulation.close()

    def _get_scene(self, step: int, scene_step: int) -> Array:
        is_current = scene_step == step
        signals = (
            self._read_signals(self._active_inputs, self._active_parameters) if is_current else self.signals[scene_step]
        )
        return np.concatenate([signals, self.parameters[scene_step]])

    def _create_overflow_error(self, step: int, signals: Array) -> SimulationError:
        index = int(np.argmax(np.abs(signals)))
        reason = f"{self.plant_signals[index].name!r} is {signals[index]:.3g}"
        if not step:
            return SimulationError(f"The plant {self.plant_name!r} cannot start: {reason}. Give another initial state.")
        return self._create_divergence_error(step, reason)

    def _create_divergence_error(self, step: int, reason: str) -> SimulationError:
        return SimulationError(
            f"The plant {self.plant_name!r}{DIVERGENCE_MARKER}{step * self._dt:g} s: {reason}. The loop is unstable, "
            "or the plant left the domain of its equations, or it oscillates too fast for the control period. Check "
            "the signs and constants in both models, the input bounds and the horizon."
        )
