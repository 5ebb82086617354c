"""The wiring of a board that drives a motor itself: the signals of its encoder, current sensor and H-bridge."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

from loopwright.checks import validate_finite, validate_integer, validate_positive
from loopwright.design.supervisor import Ranges
from loopwright.errors import DesignError, suggest_name
from loopwright.immutable import freeze
from loopwright.model import Model
from loopwright.signals import Signal, check_names, get_names

ADC_VOLTS = 3.3
_MAX_EDGE_COUNT = 2**15 - 1  # per period, since the timer has 16 bits
_UNITS_PER_TURN = {
    "": math.tau,
    "rad": math.tau,
    "deg": 360.0,
    "°": 360.0,
    "rev": 1.0,
    "turn": 1.0,
    "rps": 1.0,
    "rpm": 60.0,
}


@dataclass(frozen=True)
class Encoder:
    """A quadrature encoder on a standalone board.

    Parameters
    ----------
    counts_per_turn : int
        Edges per turn: four for each line.
    speed, angle : str, optional
        The signals that the encoder measures. At least one is required. The angle is zero at start-up.
    smoothing : float, optional
        The time constant of the speed's low-pass filter in seconds. The default is one control period.
    travel : float, optional
        The distance per turn in the signal's unit. Required unless that unit is rad, deg, rev or rpm.
    reverse : bool, default False
        Whether to invert the sign.

    Examples
    --------
    >>> encoder = lw.Encoder(2048, speed="speed")
    """

    counts_per_turn: int
    _: KW_ONLY
    speed: str | None = None
    angle: str | None = None
    smoothing: float | None = None
    travel: float | None = None
    reverse: bool = False

    def __post_init__(self) -> None:
        validate_integer(self.counts_per_turn, "counts_per_turn", 1 << 24)
        if self.speed == self.angle:
            raise DesignError('Name the signals that the encoder gives, as speed="speed", angle="position" or both.')
        if self.smoothing is not None and validate_finite(self.smoothing, "smoothing", DesignError) < 0:
            raise DesignError(f"smoothing must be zero or more seconds, got {self.smoothing!r}.")
        if self.travel is not None:
            validate_positive(self.travel, "travel", DesignError)

    def get_units_per_turn(self, signal: Signal) -> float:
        """Return the change of an angle in one turn, or the value of a speed at one turn per second."""
        unit = re.sub(r"\s|/\s*s$", "", signal.unit.lower())
        if self.travel is None and unit not in _UNITS_PER_TURN:
            raise DesignError(
                f"{signal.name!r} is in {signal.unit}, so the encoder needs travel: how far one turn moves."
            )
        return _UNITS_PER_TURN[unit] if self.travel is None else self.travel

    def check_speed(self, speed: Signal, dt: float, envelope: Ranges) -> None:
        """Raise DesignError if the counter would overflow within the speed's envelope."""
        max_speed = _MAX_EDGE_COUNT / self.counts_per_turn / dt * self.get_units_per_turn(speed)
        for limit in envelope.get(speed.name, ()):
            if max_speed <= abs(limit) < math.inf:
                raise DesignError(
                    f"The envelope of {speed.name!r} ends at {limit:g}, but the encoder reads only up to "
                    f"±{max_speed:g}: a board counts {_MAX_EDGE_COUNT:,} edges in a period. Shorten dt, "
                    "narrow the envelope, or use a coarser encoder."
                )


@dataclass(frozen=True)
class CurrentSensor:
    """An analogue current sensor on a standalone board's ADC.

    Parameters
    ----------
    signal : str
        The state or output that it measures.
    sensitivity : float
        Volts at the ADC per unit of `signal`.
    zero : float, default 1.65
        Volts at the ADC at zero current.

    Examples
    --------
    >>> sensor = lw.CurrentSensor("current", sensitivity=0.1)
    """

    signal: str
    _: KW_ONLY
    sensitivity: float
    zero: float = ADC_VOLTS / 2

    def __post_init__(self) -> None:
        if validate_finite(self.sensitivity, "sensitivity", DesignError) == 0:
            raise DesignError("sensitivity is in volts per unit of current, and cannot be zero.")
        if not 0 <= validate_finite(self.zero, "zero", DesignError) <= ADC_VOLTS:
            raise DesignError(
                f"zero, the ADC's voltage at no current, must be from 0 to {ADC_VOLTS}, got {self.zero!r}."
            )

    @property
    def measurement_range(self) -> list[float]:
        """The lowest and the highest current that the sensor can measure."""
        return sorted((volts - self.zero) / self.sensitivity for volts in (0, ADC_VOLTS))


@dataclass(frozen=True)
class Bridge:
    """An H-bridge that a standalone board drives by PWM.

    Parameters
    ----------
    signal : str
        The design's input that it applies.
    supply : float
        The value of that input at full duty cycle, usually the supply voltage in V.
    reverse : bool, default False
        Whether to invert the sign.

    Examples
    --------
    >>> bridge = lw.Bridge("voltage", supply=24)
    """

    signal: str
    _: KW_ONLY
    supply: float
    reverse: bool = False

    def __post_init__(self) -> None:
        validate_positive(self.supply, "supply", DesignError)


@dataclass(frozen=True, kw_only=True)
class Standalone:
    """The wiring of firmware that drives a motor itself.

    Parameters
    ----------
    bridge : Bridge
        The actuator.
    encoder : Encoder, optional
        The speed or angle sensor.
    current : CurrentSensor, optional
        The current sensor. The supervisor's envelope applies to it even if the controller does not read the current.
    arm_after : float, optional
        Seconds after power-on at which the firmware arms itself. By default it waits for a PC to arm it.
    reference : mapping of str to float, optional
        The references until a PC sets others. One that is not named is zero, or for an input the fault output.

    Examples
    --------
    >>> wiring = lw.Standalone(bridge=lw.Bridge("voltage", supply=24), encoder=lw.Encoder(2048, speed="speed"))
    """

    bridge: Bridge
    encoder: Encoder | None = None
    current: CurrentSensor | None = None
    arm_after: float | None = None
    reference: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, part_type in (("bridge", Bridge), ("encoder", Encoder), ("current", CurrentSensor)):
            part = getattr(self, name)
            if not isinstance(part, part_type) and (part is not None or part_type is Bridge):
                raise DesignError(f"{name} must be an lw.{part_type.__name__}, got {type(part).__name__}.")
        if self.arm_after is not None and not 0 <= validate_finite(self.arm_after, "arm_after", DesignError) <= 3600:
            raise DesignError(f"arm_after must be from 0 to 3600 seconds, got {self.arm_after!r}.")
        if not isinstance(self.reference, Mapping):
            raise DesignError(f'reference must be given by name, as {{"speed": 2}}, got {self.reference!r}.')
        for name, value in self.reference.items():
            validate_finite(value, f"reference[{name!r}]", DesignError)
        vars(self)["reference"] = freeze({name: float(value) for name, value in self.reference.items()})

    def list_sensed_signals(self, model: Model, measurements: Sequence[Signal]) -> tuple[Signal, ...]:
        """Return the measurements, then the current if it is not among them."""
        encoder_names = list(filter(None, (self.encoder.speed, self.encoder.angle))) if self.encoder else []
        measured = get_names(measurements)
        current = [self.current.signal] if self.current else []
        for name in measured:
            if name not in (*encoder_names, *current):
                raise DesignError(
                    f"The design measures {name!r}, which neither the encoder nor the current sensor gives. Name it "
                    "in one of them, or estimate it with an lw.EKF."
                )
        for name in encoder_names:
            if name not in measured:
                raise DesignError(
                    f"The encoder gives {name!r}, which the design does not measure. {suggest_name(name, measured)}"
                )
        signals = {signal.name: signal for signal in (*model.states, *model.outputs, *measurements)}
        for name in current:
            if name not in signals or name in encoder_names:
                other_names = sorted({*signals} - {*encoder_names})
                raise DesignError(f"The current sensor cannot give {name!r}. {suggest_name(name, other_names)}")
        return (*measurements, *(signals[name] for name in current if name not in measured))

    def check_signals(self, input_bounds: Ranges, references: Sequence[str], envelope: Ranges) -> None:
        """Raise DesignError unless the wiring fits a design with these signals."""
        input_name = self.bridge.signal
        supply = self.bridge.supply
        if list(input_bounds) != [input_name]:
            raise DesignError(
                f"A standalone board has one bridge, which gives {input_name!r}, but the design's inputs are "
                f"{list(input_bounds)}. Name the design's one input."
            )
        low, high = input_bounds[input_name]
        if not -supply <= low <= high <= supply:
            raise DesignError(
                f"{input_name!r} is bounded from {low:g} to {high:g}, but the bridge gives only ±{supply:g}. Bound it "
                "within the supply."
            )
        check_names(self.reference, "reference", references, "no reference")
        if self.current:
            min_current, max_current = self.current.measurement_range
            for limit in envelope.get(self.current.signal, ()):
                if math.isfinite(limit) and not min_current < limit < max_current:
                    raise DesignError(
                        f"The envelope of {self.current.signal!r} ends at {limit:g}, which its sensor cannot show: "
                        f"it reads from {min_current:g} to {max_current:g}. Narrow the envelope, or use another sensor."
                    )
