"""An EKF in a given loop: its equations over one period, its process noise and its initial error."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import casadi as ca
import numpy as np

from loopwright.analysis.operating_point import (
    Matrix,
    check_finite,
    choose_stable_integrator,
    compute_jacobians,
    find_reachable,
    sample_operating_points,
)
from loopwright.control.alignment import find_multi_turn_angles
from loopwright.control.controller import Controller
from loopwright.control.tunables.bounds import OPEN
from loopwright.errors import DesignError
from loopwright.estimation.camera import Camera
from loopwright.estimation.delay import Delay
from loopwright.estimation.ekf import EKF
from loopwright.estimation.filter_tuning import LinearLoop, NoiseSelection, select_process_noise
from loopwright.estimation.linear_controller import LinearController
from loopwright.estimation.noise_model import LinearSystem, NoiseModel
from loopwright.estimation.offset_free import choose_disturbed_signals, compute_state_effects
from loopwright.expressions.affine import extract_affine_coefficients, is_affine_function
from loopwright.model import RK4, Integrator, Model
from loopwright.model.definition import Point
from loopwright.model.operation_count import check_jacobian_size, check_step_size
from loopwright.model.rotations import TURN
from loopwright.numerics.linear_algebra import round_significand
from loopwright.signals import Signal, get_names, stack_column

# Parameters, disturbances and sensor errors get this many times a state's noise: they exist to explain the error.
_PARAMETER_NOISE_GAIN = 4.0
# The initial standard deviation, as a multiple of the steady-state one.
_INITIAL_STD_GAIN = 6.0
# Where the user specifies the process noise, it is instead this many steps' noise, specified or default.
_INITIAL_NOISE_STEPS = 30
# An unmeasured state's is _INITIAL_STD_FRACTION * abs(nominal), clipped to 1 to _MAX_INITIAL_STD_RATIO times that.
_INITIAL_STD_FRACTION = 0.2
_MAX_INITIAL_STD_RATIO = 10.0
# A parameter's is also _INITIAL_NOISE_STEPS steps' noise, up to this multiple of the first rule.
_MAX_PARAMETER_RATIO = 32.0
_RESOLUTION_SAMPLES = 10
# A state this many times further off than the sensors resolve still counts as near the operating point.
_NEIGHBOURHOOD_SCALE = 100.0
# A sensor is periodic in an angle if a turn changes its reading by at most this fraction of its noise.
_MAX_PERIODIC_CHANGE = 1e-3


@dataclass(frozen=True, eq=False)
class Filter:
    """Its vector is the `estimates` (states, the parameters at `estimated_parameters`, sensor errors), then a constant
    disturbance on each of `disturbed_signals`.

    `increment` and `sensors` are functions of (vector, inputs, parameters). `increment` is the change over one period.
    It takes the input that acts at the end of the period and, under a delay of part of a period, then the one before
    it. Some sensor has a sample at least every `max_sample_interval` steps.
    `horizon` is the filter's response time in steps.
    `angle_bounds` has the angles that the filter wraps, each with the (low, high) that selects its turn.
    """

    model: Model
    estimates: tuple[Signal, ...]
    estimated_parameters: tuple[int, ...]
    disturbed_signals: tuple[str, ...]
    measured: tuple[str, ...]
    increment: ca.Function
    sensors: ca.Function
    sensor_noise: Matrix
    process_covariance: Matrix
    initial_error: Matrix
    max_sample_interval: int
    sample_steps: Mapping[str, int]
    horizon: int
    angle_bounds: Mapping[str, tuple[float, float]]

    @property
    def process_noise(self) -> Matrix:
        """The standard deviation that one step adds to each entry of the vector."""
        return np.sqrt(self.process_covariance.diagonal())


def lower_filter(
    ekf: EKF,
    controller: Controller,
    linear_controller: LinearController,
    delay: Delay,
    integrator: Integrator | None,
    envelope: Mapping[str, tuple[float, float]],
    camera: Camera | None = None,
) -> Filter:
    model = ekf.model
    dt = controller.dt
    measured = list(ekf.measured)
    check_finite(model, model.select(measured), measured, "sensor")
    integrator = ekf.integrator or integrator
    if integrator is None:
        # The default has at least this size, and choosing it takes the model's whole Jacobian.
        check_step_size(model, dt, RK4())
    integrator = choose_stable_integrator(model, dt, integrator)
    check_step_size(model, dt, integrator)
    steps_by_sensor = _count_sample_steps(ekf, camera, dt)
    sample_steps = np.array(list(steps_by_sensor.values()))
    min_steps = int(sample_steps.min())
    sensor_noise = np.array(list(ekf.measured.values()))
    input_ranges = np.array([np.ptp(controller.bounds[name]) for name in get_names(model.inputs)])

    def create_equations(disturbed_signals: Sequence[str]) -> _Equations:
        return _Equations(ekf, dt, delay, integrator, disturbed_signals, sensor_noise * np.sqrt(sample_steps))

    equations = create_equations(())
    if ekf.is_made_offset_free and (controller.integrates or linear_controller.has_integrator):
        system = equations.linearise(model.operating_point)
        equations = create_equations(choose_disturbed_signals(model, dt, system))
    size = len(equations.nominal)
    is_parameter = np.zeros(size, bool)
    is_parameter[: len(ekf.estimates)] = [
        index >= len(model.states) or signal.name in model.disturbances for index, signal in enumerate(ekf.estimates)
    ]
    resolution_steps = max(_RESOLUTION_SAMPLES * min_steps, size)
    indices = {name: index for index, name in enumerate(get_names(ekf.estimates))}
    specified = {indices[name]: value for name, value in ekf.get_process_noise(dt).items()}
    estimated_parameters = tuple(get_names(model.parameters).index(name) for name in ekf.estimate)

    with np.errstate(all="ignore"):
        systems = equations.linearise_near(input_ranges, resolution_steps)
        noise_model = NoiseModel(systems, input_ranges, np.where(is_parameter, _PARAMETER_NOISE_GAIN, 1.0))
        observability = noise_model.compute_observability(resolution_steps)[0]
        for index in np.flatnonzero(is_parameter & (observability == 0)).tolist():
            raise DesignError(
                f"{ekf.estimates[index].name!r} has no effect on {', '.join(measured)}, so it cannot be "
                "estimated. Measure a signal that it moves, or do not estimate it."
            )
        # The controller reads the states and the estimated parameters.
        columns = [*range(len(model.states)), *(len(model.states) + index for index in estimated_parameters)]
        feedback = linear_controller.select(columns, size)
        selection = _select_noise(ekf, noise_model, feedback, min_steps, specified)
        resolved_noise = np.where(observability > 0, noise_model.gains / np.sqrt(resolution_steps * observability), 0)

    initial_error = _INITIAL_STD_GAIN * np.sqrt(np.abs(selection.steady_state.covariance.diagonal()))
    initial_error = np.where(observability > 0, round_significand(initial_error, 4), 0)
    # A load is usually present from the start, so a slow filter starts as a faster one. A fast one would overshoot.
    max_error = min((selection.horizon / resolution_steps) ** 2, _MAX_PARAMETER_RATIO) * initial_error
    parameter_error = np.maximum(np.minimum(_INITIAL_NOISE_STEPS * resolved_noise, max_error), initial_error)
    initial_error = np.where(is_parameter, round_significand(parameter_error, 4), initial_error)
    for index, deviation in specified.items():
        initial_error[index] = _INITIAL_NOISE_STEPS * max(resolved_noise[index], deviation)
    known = {*measured, *model.rotations.components}
    for index, state in enumerate(model.states):
        if state.name not in known:
            default = initial_error[index]
            from_nominal = _INITIAL_STD_FRACTION * abs(state.nominal)
            initial_error[index] = np.clip(from_nominal, default, _MAX_INITIAL_STD_RATIO * default)
    for name, deviation in ekf.initial_error.items():
        initial_error[indices[name]] = deviation
    return Filter(
        model=model,
        estimates=ekf.estimates,
        estimated_parameters=estimated_parameters,
        disturbed_signals=equations.disturbed_signals,
        measured=tuple(measured),
        increment=equations.increment,
        sensors=equations.sensors,
        sensor_noise=sensor_noise,
        process_covariance=selection.covariance,
        initial_error=initial_error,
        max_sample_interval=min_steps,
        sample_steps=steps_by_sensor,
        horizon=selection.horizon,
        angle_bounds=_select_angle_bounds(ekf, controller, envelope),
    )


def _count_sample_steps(ekf: EKF, camera: Camera | None, dt: float) -> dict[str, int]:
    """Return each sensor's control steps between samples. A camera's signals default to the camera's."""
    camera_steps = dict.fromkeys(get_names(camera.signals), camera.get_sample_steps(dt)) if camera else {}
    return {
        name: ekf.get_sample_steps(name, dt) if name in ekf.sample_time else camera_steps.get(name, 1)
        for name in ekf.measured
    }


def _select_angle_bounds(
    ekf: EKF, controller: Controller, envelope: Mapping[str, tuple[float, float]]
) -> dict[str, tuple[float, float]]:
    """An angle keeps its turn count if a bound limits that, or if a sensor shows it, as one behind a gear does."""
    model = ekf.model
    multi_turn = find_multi_turn_angles(model, controller.bounds)
    angles = model.rotations.select(get_names(model.states)).angles
    wrapped = [name for name in angles if name not in multi_turn and _are_sensors_periodic(ekf, name)]
    return {name: envelope.get(name, OPEN.widest_range) for name in wrapped}


def _are_sensors_periodic(ekf: EKF, angle_name: str) -> bool:
    model = ekf.model
    sensors = model.select(list(ekf.measured))
    turn = TURN * np.equal(get_names(model.states), angle_name)
    for state, inputs, parameters in sample_operating_points(model):
        before, after = (
            dict(zip(ekf.measured, sensors(point, inputs, parameters).elements(), strict=True))
            for point in (state, state + turn)
        )
        changes = model.rotations.compute_errors(after, before)
        if any(abs(changes[name]) > _MAX_PERIODIC_CHANGE * noise for name, noise in ekf.measured.items()):
            return False
    return True


def _select_noise(
    ekf: EKF, noise_model: NoiseModel, feedback: LinearController, sample_steps: int, specified: dict[int, float]
) -> NoiseSelection:
    """Analyse the loop at the operating point or, if the filter diverges there, at the first neighbour that works."""
    systems = list(noise_model.systems)
    is_observed = np.any([find_reachable(each.a.T, each.c.any(axis=0)) for each in systems], axis=0)
    unobserved = np.flatnonzero(~is_observed)
    modes, vectors = np.linalg.eig(systems[0].a[np.ix_(unobserved, unobserved)])
    for mode in np.flatnonzero(np.abs(modes) > 1 + 1e-6):
        name = ekf.estimates[unobserved[np.abs(vectors[:, mode]).argmax()]].name
        raise DesignError(
            f"{name!r} is unstable and has no effect on {', '.join(ekf.measured)}, so no filter can follow it. "
            "Measure it or a signal that it moves, or leave it out of the model."
        )
    for index, system in enumerate(systems):
        rotated = NoiseModel(systems[index:] + systems[:index], noise_model.input_ranges, noise_model.gains)
        if selection := select_process_noise(rotated, LinearLoop(system, feedback), sample_steps, specified):
            return selection
    raise DesignError(
        f"Model {ekf.model.name!r} has an unstable mode that {', '.join(ekf.measured)} cannot show, so no filter can "
        "follow it. Measure another signal."
    )


class _Equations:
    """The filter's functions. `step_noise` is each sensor's noise, as if it had a sample in every step."""

    def __init__(
        self,
        ekf: EKF,
        dt: float,
        delay: Delay,
        integrator: Integrator,
        disturbed_signals: Sequence[str],
        step_noise: Matrix,
    ) -> None:
        model = self._model = ekf.model
        self._step_noise = step_noise
        self.disturbed_signals = tuple(disturbed_signals)
        self.nominal = np.r_[[signal.nominal for signal in ekf.estimates], np.zeros(len(disturbed_signals))]
        vector = ca.SX.sym("estimate", len(self.nominal))
        entries = ca.vertsplit(vector)
        values = dict(zip(get_names(ekf.estimates), entries, strict=False))
        disturbances = dict(zip(disturbed_signals, entries[len(ekf.estimates) :], strict=True))
        input_offsets, state_offsets = (
            stack_column(disturbances.get(name, 0) for name in get_names(group))
            for group in (model.inputs, model.states)
        )
        _, inputs, known_parameters = model.create_symbols()
        parameters = stack_column(values.get(s.name, known_parameters[i]) for i, s in enumerate(model.parameters))
        earlier_inputs = ca.SX.sym("earlier", inputs.numel() if delay.remainder else 0)

        state = vector[: len(model.states)]
        readings = model.select(list(ekf.measured))(state, inputs + input_offsets, parameters)
        change = ca.SX.zeros(len(model.states))
        if delay.remainder:
            change = create_increment(model, delay.remainder, integrator)(
                state, earlier_inputs + input_offsets, parameters
            )
        change += create_increment(model, dt - delay.remainder, integrator)(
            state + change, inputs + input_offsets, parameters
        )
        if not state_offsets.is_zero():
            change += ca.sparsify(ca.DM(compute_state_effects(model, dt))) @ state_offsets
        changes = [change, ca.SX.zeros(len(ekf.estimate))]
        for name, kind in ekf.sensor_errors.items():
            error = ca.vertcat(*(values[signal.name] for signal in kind.declare_states(f"{name}_error", "")))
            changes.append(ca.sparsify(ca.DM(kind.compute_transition(dt) - np.eye(error.numel()))) @ error)
            readings[list(ekf.measured).index(name)] += error[0]
        changes.append(ca.SX.zeros(len(disturbances)))
        arguments = [vector, ca.vertcat(inputs, earlier_inputs), known_parameters]
        check_jacobian_size(ca.vertcat(*changes), vector)
        check_jacobian_size(readings, vector)
        self.increment = ca.Function("increment", arguments, [ca.densify(ca.vertcat(*changes))])
        self.sensors = ca.Function("sensors", [vector, inputs, known_parameters], [readings])

    def linearise(self, point: Point) -> LinearSystem:
        state, inputs, parameters = point
        vector = np.r_[state, self.nominal[len(state) :]]
        held_inputs = np.tile(inputs, self.increment.numel_in(1) // len(inputs))
        by_vector, by_inputs, _ = compute_jacobians(self.increment, (vector, held_inputs, parameters))
        by_inputs = by_inputs.reshape(len(vector), -1, len(inputs)).sum(axis=1)
        sensitivity = compute_jacobians(self.sensors, (vector, inputs, parameters))[0]
        return LinearSystem(np.eye(len(vector)) + by_vector, by_inputs, sensitivity / self._step_noise[:, None])

    def linearise_near(self, input_ranges: Matrix, resolution_steps: int) -> list[LinearSystem]:
        """At the operating point, then near it, for effects that happen to vanish at the point itself."""
        nominal_point, *neighbours = sample_operating_points(self._model)
        systems = [self.linearise(nominal_point)]
        if is_affine_function(self.increment) and is_affine_function(self.sensors):
            return systems
        # What is near depends on the units, so the sensors and the inputs' ranges limit it.
        nominal_state, nominal_inputs, _ = nominal_point
        observability = NoiseModel(systems, input_ranges, np.ones(1)).compute_observability(resolution_steps)[0]
        state_radius = _NEIGHBOURHOOD_SCALE / np.sqrt(observability[: len(nominal_state)])
        for state, inputs, parameters in neighbours:
            state = np.clip(state, nominal_state - state_radius, nominal_state + state_radius)
            inputs = np.clip(inputs, nominal_inputs - input_ranges / 2, nominal_inputs + input_ranges / 2)
            system = self.linearise((state, inputs, parameters))
            if all(np.isfinite(matrix).all() for matrix in system):
                systems.append(system)
        return systems


def create_increment(model: Model, dt: float, integrator: Integrator) -> ca.Function:
    """(x, u, p) -> the state's change over `dt`. Float32 keeps its digits even where it is below an ulp of x."""
    step = model.step(dt, integrator)
    symbols = model.create_symbols()
    # CasADi cancels the x in (x + change) - x.
    change = step(*symbols) - symbols[0]
    if is_affine_function(step):
        variables = ca.vertcat(*symbols)
        matrix, offset = extract_affine_coefficients(change, variables)
        change = ca.sparsify(ca.DM(matrix)) @ variables + offset
    return ca.Function("increment", symbols, [ca.densify(change)])
