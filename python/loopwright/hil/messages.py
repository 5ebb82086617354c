"""The firmware's messages as Python values: their layouts, the validation of arguments, and the decoded replies."""

import math
import struct
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from loopwright import protocol
from loopwright.design.specification import Design
from loopwright.errors import DesignError
from loopwright.nn.image_network import convert_to_pixels
from loopwright.protocol import Fault, Mode, Size, Status
from loopwright.signals import Signal, get_names

FLOAT32_MAX = float(np.finfo(np.float32).max)
# Indexing these is ten times as fast as calling the enum.
STATUSES = tuple(Status)
MODES = tuple(Mode)
FAULTS = tuple(Fault)


class StepResult(NamedTuple):
    """The outputs of one control step.

    Attributes
    ----------
    inputs : ndarray
        The plant's inputs, ordered as `design.inputs` and in their units.
    estimate : ndarray
        Ordered as `design.estimates`. NaN if the main controller did not run.
    status : Status
        The result code of the controller that ran, or IDLE.
    iterations : int
        The solver's iteration count.
    ticks : int
        The controller's execution time, in the unit that `Target.clock` names.
    mode : Mode
        The supervisor's mode after the step.
    fault : Fault
        The latched fault after the step.
    seen : ndarray
        The camera's measurements, ordered as `design.seen`.

    Examples
    --------
    >>> from loopwright_hil import open_target
    >>> pid = lw.PID(lw.plants.dc_motor(), dt=0.01, track="speed", kp=10)
    >>> with open_target(lw.Design(pid)) as target:
    ...     target.step([0.5]).inputs
    array([-5.])
    """

    inputs: NDArray[np.float64]
    estimate: NDArray[np.float64]
    status: Status
    iterations: int
    ticks: int
    mode: Mode
    fault: Fault
    seen: NDArray[np.float64]


class State(NamedTuple):
    """The state of the supervisor.

    Attributes
    ----------
    mode : Mode
        The source of the outputs.
    fault : Fault
        The latched fault.
    step : int
        The step in which the fault was latched, or without one the next step.
    signal : str or None
        The fault's source, for a sensor or envelope fault.

    Examples
    --------
    >>> from loopwright_hil import Fault, Mode, State
    >>> State(Mode.ARMED, Fault.NONE, 0, None).words
    'armed'
    """

    mode: Mode
    fault: Fault
    step: int
    signal: str | None

    @property
    def words(self) -> str:
        """A description of the mode and of the fault's cause."""
        if not self.fault:
            return self.mode.words
        source = f" ({self.signal})" if self.signal else ""
        time = "" if self.fault in (Fault.CPU, Fault.WATCHDOG) else f" in step {self.step}"
        return f"{self.mode.words}, because {self.fault.words}{source}{time}"


def create_idle_result(design: Design, mode: Mode, fault: Fault) -> StepResult:
    """Return the result of a step that the firmware did not run."""
    inputs = np.array(design.lowered.supervision.fault_output)
    estimate = np.full(len(design.estimates), np.nan)
    return StepResult(inputs, estimate, Status.IDLE, 0, 0, mode, fault, np.full(len(design.seen), np.nan))


def create_layouts(design: Design, standalone: bool = False) -> dict[int, struct.Struct]:
    """Return the layout of each kind of message."""
    sizes = {
        Size.ODOMETERS: len(design.odometers),
        Size.MEASUREMENTS: len(design.measurements),
        Size.REFERENCES: len(design.references),
        Size.PARAMETERS: len(design.parameters),
        Size.INPUTS: len(design.inputs),
        Size.ESTIMATES: len(design.estimates),
        Size.CAMERA_MEASUREMENTS: len(design.seen),
        Size.TELEMETRY_VALUES: len(design.sensed) + len(design.references) if standalone else 0,
        Size.CHUNK_BYTES: protocol.CHUNK_PIXELS if design.camera else 0,
    }
    return {message.kind: message.create_layout(sizes) for message in protocol.REQUESTS + protocol.REPLIES}


def split_image(image: ArrayLike, design: Design) -> list[list[int]]:
    """Return an image of the design's camera as the link's chunks. The last is padded with zeros."""
    if design.camera is None:
        raise DesignError("The design has no camera to receive an image. Pass camera=lw.Camera(network).")
    pixels = convert_to_pixels(image, DesignError)
    rows, columns = design.camera.shape
    if pixels.shape not in ((rows, columns), (rows, columns, 1)):
        raise DesignError(f"The camera takes {rows} rows of {columns} grey pixels, got an array of {pixels.shape}.")
    padded = np.pad(pixels.ravel(), (0, -pixels.size % protocol.CHUNK_PIXELS))
    return padded.reshape(-1, protocol.CHUNK_PIXELS).tolist()


def convert_to_float32(values: Any, signals: Sequence[Signal], kind: str) -> list[float]:
    """Return one number for each signal. A value that float32 cannot hold becomes infinite."""
    with suppress(TypeError, ValueError, OverflowError), np.errstate(over="ignore"):
        numbers: list[float] = np.asarray(values, dtype=np.float32).ravel().tolist()
        if len(numbers) == len(signals):
            return numbers
    expected = ", ".join(get_names(signals)) or "there are none"
    raise DesignError(f"Expected one number for each {kind} ({expected}), got {values!r}.")


def convert_to_float64(values: Any, signals: Sequence[Signal], kind: str) -> Sequence[float]:
    """Return one number for each signal, at full precision. A value that float32 cannot hold becomes infinite."""
    numbers: Sequence[float] = values.tolist() if isinstance(values, np.ndarray) else values
    try:
        # The common case, without NumPy's overhead. NaN fails the comparison.
        if isinstance(numbers, list | tuple) and len(numbers) == len(signals) and math.hypot(*numbers) <= FLOAT32_MAX:
            return numbers
    except (TypeError, OverflowError):
        pass
    rounded = convert_to_float32(values, signals, kind)
    return np.where(np.isfinite(rounded), np.asarray(values, dtype=float).ravel(), rounded).tolist()


def validate_finite_values(values: Any, signals: Sequence[Signal], kind: str) -> Sequence[float]:
    """Return one number for each signal, or raise DesignError if one is not finite in float32."""
    numbers = convert_to_float64(values, signals, kind)
    for index, number in enumerate(numbers):
        if not abs(number) <= FLOAT32_MAX:
            raise DesignError(f"The {kind} {signals[index].name!r} must be finite in float32, got {number}.")
    return numbers
