"""What the supervisor needs to detect a stuck, unplugged or reversed sensor: the model's response, and thresholds."""

import math
from dataclasses import dataclass, field, replace

import casadi as ca
import numpy as np

from loopwright.analysis.operating_point import Matrix
from loopwright.control.open_loop import OpenLoop
from loopwright.design.specification import Design
from loopwright.design.supervisor import Supervisor
from loopwright.errors import LoopwrightError
from loopwright.estimation.filter_tuning import LinearLoop, compute_preferred_horizon
from loopwright.estimation.linear_controller import LinearController
from loopwright.estimation.noise_model import LinearSystem
from loopwright.model import Model
from loopwright.monitor.observer import (
    MAX_GAIN,
    WAIT_COUNT,
    WAIT_RATIO,
    SensorObserver,
    compute_step_responses,
    create_observer,
)
from loopwright.monitor.responses import ForcedPlant, ResponseBuilder
from loopwright.signals import get_names

# By default, an input may move by this fraction of its range without an effect, as it does under static friction.
_DEADBAND_FRACTION = 0.1
# As fractions of an input's range: the RMS that a load step of 2% leaves in a response, and an overload.
_MIN_DISTURBANCE = 0.005
_MAX_LOAD = 0.6
_MIN_DEADBAND = 1e-15
_MIN_HORIZON_SAMPLES = 10
# As multiples of one over the loop's bandwidth: an observer's horizon, and the time constant of a simulated state.
_MAX_HORIZON_RATIO = 4
_MAX_DECAY_RATIO = 10
_MIN_RESPONSE_TO_NOISE = 5.0
_MIN_FROZEN_SAMPLES = 8
_AVERAGING_HORIZONS = 3
_REFERENCE_HORIZONS = 8
_BACKGROUND_HORIZONS = 768
# Observers are created, tracked sensors first, until they take this many multiplications a step.
_MAX_MULTIPLICATIONS = 2000


@dataclass(frozen=True, eq=False)
class SensorCheck:
    """The members of lw_sensor_check_t, which documents them."""

    reference_index: int
    noise: float
    frozen_samples: int
    has_model: bool = False
    noise_gain: float = 0.0
    averaging: float = 1.0
    background_averaging: float = 1.0
    min_jump: float = math.inf
    min_disturbance: float = 0.0
    max_friction: float = math.inf
    max_load: float = math.inf
    confirm_samples: int = 0
    reversed_steps: int = 0
    wait_steps: int = 0
    movement_gains: Matrix = field(default_factory=lambda: np.zeros(WAIT_COUNT))


@dataclass(frozen=True, eq=False)
class SensorMonitor:
    """`step` is a function of (memory, increments, previous samples, estimate, inputs, parameters). It gives the next
    memory, and each sensor's measured response, predicted response, effort and saturation. Memory starts at zero.
    """

    model: Model
    checks: dict[str, SensorCheck]
    step: ca.Function

    @property
    def reference_forgetting(self) -> float:
        """The fraction of a reference's recent motion that is forgotten in each step."""
        slowest = min(check.background_averaging for check in self.checks.values())
        return min(1.0, slowest * _BACKGROUND_HORIZONS / _REFERENCE_HORIZONS)


def create_sensor_monitor(design: Design, supervisor: Supervisor) -> SensorMonitor:
    model = design.estimator.model if design.estimator else design.controller.model
    measured = get_names(design.measurements)
    references = get_names(design.references)
    checks = {
        name: SensorCheck(
            reference_index=references.index(name) if name in references else -1,
            noise=design.estimator.measured[name] if design.estimator else 0.0,
            frozen_samples=max(_MIN_FROZEN_SAMPLES, supervisor.ride_through + 1)
            * (name not in supervisor.unchecked_sensors),
        )
        for name in measured
    }
    builder = ResponseBuilder(design, model)
    with np.errstate(all="ignore"):
        if plant := _find_trusted_plant(design, model):
            checks |= _ModelChecks(design, supervisor, model, plant).add_observers(builder, checks)
    return SensorMonitor(model, checks, builder.create_function())


def _get_linear_controller(design: Design) -> LinearController:
    linear_controller = design.lowered.control_task.linear_controller
    assert linear_controller is not None, "Lowering linearises the controller of every supervised design."
    return linear_controller


def _find_trusted_plant(design: Design, model: Model) -> ForcedPlant | None:
    """A law may use only its model's names. The equations are trusted if that law would stabilise them."""
    if isinstance(design.controller, OpenLoop):
        return None
    try:
        plant = ForcedPlant(model, design.dt, get_names(design.measurements))
    except LoopwrightError:
        return None
    if design.estimator or design.controller.model_based:
        return plant
    a, b, _ = plant.system
    law = _get_linear_controller(design)
    closed_loop = np.block([[a + b @ law.d[:, : len(a)], b @ law.c], [law.b[:, : len(a)], law.a]])
    is_stable = np.isfinite(closed_loop).all() and np.abs(np.linalg.eigvals(closed_loop)).max() < 1 + 1e-7
    return plant if is_stable else None


class _ModelChecks:
    """The thresholds of the tests that compare a sensor with the model. Times are in steps."""

    def __init__(self, design: Design, supervisor: Supervisor, model: Model, plant: ForcedPlant) -> None:
        self._design = design
        self._supervisor = supervisor
        self._model = model
        self._plant = plant
        state_count = len(model.states)
        linear_controller = _get_linear_controller(design)
        self._loop = LinearLoop(plant.system, linear_controller.select(range(state_count), state_count))
        self._loop_steps = 1 << max(0, round(-math.log2(self._loop.compute_bandwidth())))
        self._delay_steps = math.ceil(
            max(model.delay / design.dt, design.delay.steps + design.delay.remainder / design.dt)
        )
        inputs = get_names(design.inputs)
        # An unbounded input gives no scale, so it has no deadband and explains no jump.
        self._ranges = np.nan_to_num([np.ptp(design.bounds[name]) for name in inputs], posinf=0)
        defaults = zip(inputs, _DEADBAND_FRACTION * self._ranges, strict=True)
        self._deadbands = np.array([supervisor.deadband.get(name, default) for name, default in defaults])

    def add_observers(self, builder: ResponseBuilder, checks: dict[str, SensorCheck]) -> dict[str, SensorCheck]:
        """Return the completed checks of the sensors that get an observer."""
        a, b, c = self._plant.system
        builder.add_drive(self._plant, self._delay_steps, _MAX_DECAY_RATIO * self._loop_steps)
        excluded = {*self._supervisor.unchecked_sensors, *self._model.rotations.components}
        multiplication_count = 0
        result: dict[str, SensorCheck] = {}
        for index, name in sorted(enumerate(checks), key=lambda each: checks[each[1]].reference_index < 0):
            system = LinearSystem(a, b, c[index : index + 1])
            feedthrough = self._plant.feedthrough[index : index + 1]
            sample_steps = self._get_sample_steps(name)
            noise = checks[name].noise * math.sqrt(sample_steps)
            observer = None if name in excluded else self._select_observer(system, feedthrough, sample_steps, noise)
            if observer is None:
                continue
            multiplication_count += 2 * int(np.count_nonzero(a[np.ix_(observer.states, observer.states)]))
            if result and multiplication_count > _MAX_MULTIPLICATIONS:
                break
            first_doubling = (max(self._loop_steps, self._get_min_horizon(sample_steps)) - 1).bit_length()
            wait_doublings = first_doubling + int(math.log2(WAIT_RATIO)) * np.arange(WAIT_COUNT)
            responses = compute_step_responses(system, feedthrough, int(wait_doublings[-1]))[:, 0]
            # The sensor gets twice the time that the model needs.
            movements = responses[wait_doublings - 1]
            dominant = int(np.abs(movements[0] * np.where(self._deadbands > 0, self._deadbands, 1)).argmax())
            effort_weights, movement_gains = self._weigh_inputs(observer, movements, dominant)
            builder.add_observer(index, observer, self._plant, effort_weights, dominant)
            input_gain = observer.input_gains[dominant]
            result[name] = replace(
                self._add_durations(checks[name], sample_steps, observer.horizon, 1 << first_doubling),
                has_model=True,
                noise_gain=observer.noise_gain * math.sqrt(sample_steps),
                min_jump=float((np.abs(responses[(sample_steps - 1).bit_length()]) * self._ranges).sum()),
                min_disturbance=_MIN_DISTURBANCE * input_gain * self._ranges[dominant] * observer.smoothing,
                max_friction=input_gain * self._deadbands[dominant] or math.inf,
                max_load=_MAX_LOAD * input_gain * self._ranges[dominant] or math.inf,
                movement_gains=movement_gains,
            )
        return result

    def _get_sample_steps(self, name: str) -> int:
        design = self._design
        if design.camera and name in get_names(design.seen):
            return design.camera.get_sample_steps(design.dt)
        return design.lowered.control_task.sample_steps.get(name, 1)

    def _get_min_horizon(self, sample_steps: int) -> int:
        return max(_MIN_HORIZON_SAMPLES * sample_steps, 2 * self._delay_steps)

    def _select_observer(
        self, system: LinearSystem, feedthrough: Matrix, sample_steps: int, noise: float
    ) -> SensorObserver | None:
        """The fastest in which an input's step of one deadband stands out from the sensor's `noise` per step."""
        horizon = compute_preferred_horizon(self._loop, self._get_min_horizon(sample_steps))
        observer = create_observer(system, feedthrough, horizon)
        while observer and self._deadbands.any() and horizon < _MAX_HORIZON_RATIO * self._loop_steps:
            # The impulse response of two equal lags peaks at their coefficient over e.
            response = (observer.input_gains * self._deadbands).max() * observer.smoothing / math.e
            if response >= _MIN_RESPONSE_TO_NOISE * observer.noise_gain * noise:
                break
            horizon *= 2
            observer = create_observer(system, feedthrough, horizon)
        return observer

    def _weigh_inputs(self, observer: SensorObserver, movements: Matrix, dominant: int) -> tuple[Matrix, Matrix]:
        """Return the inputs' weights in the effort, and the movement gains. `movements` has a row for each wait."""
        input_gain = observer.input_gains[dominant]
        if not input_gain > 0 or movements[0, dominant] == 0:
            return np.zeros(len(self._ranges)), np.zeros(WAIT_COUNT)
        # An effort of 1 is the dominant input's deadband. Without one, any change of the input counts.
        effort_weights = movements[0] / abs(movements[0, dominant]) / max(self._deadbands[dominant], _MIN_DEADBAND)
        return effort_weights, np.minimum(np.abs(movements[:, dominant]) / input_gain, MAX_GAIN)

    def _add_durations(self, check: SensorCheck, sample_steps: int, horizon: int, response_steps: int) -> SensorCheck:
        ride_through = self._supervisor.ride_through
        slowest_steps = max(self._loop_steps, horizon)
        # With several sensors, the others get time to show whether the cause is in the plant.
        evidence_samples = math.ceil(slowest_steps / sample_steps) if len(self._design.measurements) > 1 else 0
        return replace(
            check,
            averaging=1 / (_AVERAGING_HORIZONS * horizon),
            background_averaging=1 / (_BACKGROUND_HORIZONS * slowest_steps),
            confirm_samples=max(ride_through, evidence_samples),
            reversed_steps=max(ride_through * sample_steps, 2 * horizon),
            wait_steps=response_steps + self._delay_steps + ride_through * sample_steps,
        )
