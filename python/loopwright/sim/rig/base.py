"""The plant's side of the loop: the arrays of its signals, and the three calls of each step."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType

import numpy as np

from loopwright.design.specification import Design
from loopwright.signals import Array, Signal
from loopwright.sim.rig.camera import CameraSimulator


class Rig:
    """Each step calls `measure_signals`, `apply_inputs` and `advance_plant`. Each array has one row per step."""

    plant_name: str
    # The columns of `signals`, of `inputs` and `applied`, and of `parameters`.
    plant_signals: Sequence[Signal]
    plant_inputs: Sequence[Signal]
    plant_parameters: Sequence[Signal]
    signals: Array
    inputs: Array
    applied: Array
    parameters: Array
    measurements: Array

    imperfect_inputs: Sequence[str] = ()
    is_replay = False
    camera: CameraSimulator | None = None
    expect: Mapping[str, str] = MappingProxyType({})
    # The steps from which a sensor or an actuator is stuck or missing until the end of the run.
    failure_steps: tuple[int, ...] = ()

    def measure_signals(self, step: int) -> Array:
        """Return the row of `measurements`, in the design's order."""
        return self.measurements[step]

    def apply_inputs(self, step: int, inputs: Array) -> None:
        """`inputs` are in the design's order."""
        self.inputs[step] = inputs

    def advance_plant(self, step: int) -> None:
        """Advance to the next step. A plant that is not simulated needs no action."""

    def close(self) -> None:
        """Release the simulator, if there is one."""


class PassiveRig(Rig):
    """A recorded or a real plant. It is not simulated, so the inputs are only stored."""

    def __init__(
        self,
        design: Design,
        plant_name: str,
        signals: Mapping[Signal, Array],
        parameters: Mapping[Signal, Array],
        measurements: Array,
    ) -> None:
        step_count = len(measurements)
        self.plant_name = plant_name
        self.plant_signals = tuple(signals)
        self.plant_inputs = design.inputs
        self.plant_parameters = tuple(parameters)
        self.signals = stack_columns(list(signals.values()), step_count)
        self.inputs = self.applied = np.empty((step_count, len(design.inputs)))
        self.parameters = stack_columns(list(parameters.values()), step_count)
        self.measurements = measurements


def stack_columns(columns: list[Array], row_count: int) -> Array:
    """Unlike np.column_stack, this accepts an empty list."""
    return np.array(columns).reshape(len(columns), row_count).T.copy()
