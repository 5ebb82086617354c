"""The measurements that may grow without bound, and so must reach the float32 controller wrapped or offset."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import casadi as ca

from loopwright.control.alignment import find_multi_turn_angles
from loopwright.control.law import Law
from loopwright.control.mpc.specification import MPC
from loopwright.control.ocp import is_open
from loopwright.control.pid import PID
from loopwright.control.tunables.settings import Tunable
from loopwright.design.lowering import LoweredDesign, LoweredFallback
from loopwright.expressions.invariance import Invariance, Term
from loopwright.model import Model
from loopwright.signals import Signal, get_names

# Within this distance from its nominal value, float32 resolves a signal to a millionth of its unit.
MAX_DISTANCE = 16.0
# Within this many standard deviations of a sensor's noise, or counts of an encoder, float32 resolves 1/128 of one.
_MAX_DISTANCE_IN_DEVIATIONS = 2.0**16


@dataclass(frozen=True)
class Odometer:
    """A measurement whose origin can move without changing the design's inputs, such as a shaft's angle.

    `offsets` gives how far each state, output, reference and entry of the law's memory moves per unit of `signal`.
    The origin moves by multiples of `period`, unless that is zero, once `signal` is `max_distance` from nominal.
    """

    signal: Signal
    offsets: Mapping[str, float]
    period: float
    max_distance: float

    @property
    def origin_unit(self) -> float:
        """The unit in which the link counts the origin."""
        return self.period or 1.0

    def get_offsets(self, signals: tuple[Signal, ...]) -> list[float]:
        """Return how far each of `signals` moves per unit of `signal`."""
        return [self.offsets.get(signal.name, 0.0) for signal in signals]


def find_odometers(design: LoweredDesign) -> tuple[Odometer, ...]:
    """Return the odometers in the order of the measurements. Of those that only move together, the first is listed."""
    measurements = {signal.name: signal for signal in design.layout.measurements}
    invariance = Invariance(list(measurements))
    translations = invariance.find_translations(lambda: _require_invariant_design(invariance, design))
    return tuple(
        _create_odometer(design, measurements[str(pivot)], offsets, period) for pivot, offsets, period in translations
    )


def find_wrapped_angles(design: LoweredDesign) -> tuple[str, ...]:
    """Return the angles whose full turns every part of the design ignores."""
    controller = design.control_task.controller
    models = [model for part in _list_designs(design) for model in _list_models(part)]
    return tuple(
        name
        for name in controller.model.rotations.angles
        if name not in _list_supervised_signals(design)
        and name not in find_multi_turn_angles(controller.model, controller.bounds)
        and all(name in model.rotations.angles for model in models if name in model.signals)
    )


def _create_odometer(
    design: LoweredDesign, signal: Signal, offsets: Mapping[Hashable, float], period: float
) -> Odometer:
    named_offsets = {name: offset for name, offset in offsets.items() if isinstance(name, str)}
    noise = design.arguments.estimator.measured if design.arguments.estimator else {}
    max_distance = min(MAX_DISTANCE, _MAX_DISTANCE_IN_DEVIATIONS * noise.get(signal.name, MAX_DISTANCE))
    standalone = design.arguments.standalone
    if standalone and standalone.encoder:
        value_per_turn = standalone.encoder.get_units_per_turn(signal)
        max_distance = _MAX_DISTANCE_IN_DEVIATIONS * value_per_turn / standalone.encoder.counts_per_turn
        # A standalone image keeps its origin as a count of turns.
        period = period or value_per_turn
    controller = design.control_task.controller
    if isinstance(controller, Law):
        for name in controller.memory:
            named_offsets[name] = offsets.get((design.name, name), 0.0)
        for limit in controller.absolute_ranges.get(signal.name, ()):
            max_distance = max(max_distance, abs(limit - signal.nominal))
    return Odometer(signal, named_offsets, period, max(max_distance, period))


def _require_invariant_design(invariance: Invariance, design: LoweredDesign) -> None:
    absolute_names = [*_list_supervised_signals(design), *get_names(design.layout.camera_measurements)]
    if standalone := design.arguments.standalone:
        encoder_angle = standalone.encoder and standalone.encoder.angle
        absolute_names += [name for name in get_names(design.layout.sensed) if name != encoder_angle]
    invariance.require_invariant(*map(invariance.create_variable, absolute_names))
    for part in _list_designs(design):
        controller = part.control_task.controller
        used_names = get_names((*part.layout.measurements, *controller.observed, *controller.references))
        for model in _list_models(part):
            _require_invariant_model(invariance, model, used_names)
        if isinstance(controller, MPC):
            _require_invariant_mpc(invariance, controller)
        elif isinstance(controller, Law) and not isinstance(controller, PID):
            # A PID is always invariant: its integral absorbs the change of its weighted setpoint.
            _require_invariant_law(invariance, controller, part.name)
    if design.fallback:
        _require_invariant_reference_map(invariance, design.layout.references, design.fallback)


def _list_designs(design: LoweredDesign) -> list[LoweredDesign]:
    return [design, design.fallback.design] if design.fallback else [design]


def _list_models(design: LoweredDesign) -> list[Model]:
    return [part.model for part in (design.control_task.controller, design.arguments.estimator) if part]


def _list_supervised_signals(design: LoweredDesign) -> list[str]:
    """Return the signals that the supervisor compares with absolute limits."""
    supervisor = design.arguments.supervisor
    return [*supervisor.envelope, *supervisor.sensor_ranges] if supervisor else []


def _require_invariant_model(invariance: Invariance, model: Model, used_names: list[str]) -> None:
    fixed_names = [*model.rotations.angles, *model.rotations.components, *model.disturbances]
    fixed_names += get_names((*model.inputs, *model.parameters))
    invariance.require_invariant(*map(invariance.create_variable, fixed_names))
    groups = (model.states, model.inputs, model.parameters)
    arguments = [[invariance.create_variable(signal.name) for signal in group] for group in groups]
    for state, result in zip(arguments[0], invariance.evaluate_function(model.dynamics, *arguments), strict=True):
        if model.dt is None:
            invariance.require_invariant(result)
        else:
            invariance.require_equal_offsets(state, result)
    outputs = [name for name in get_names(model.outputs) if name in used_names]
    if outputs:
        for name, result in zip(outputs, invariance.evaluate_function(model.select(outputs), *arguments), strict=True):
            invariance.require_equal_offsets(invariance.create_variable(name), result)


def _require_invariant_reference_map(
    invariance: Invariance, references: tuple[Signal, ...], fallback: LoweredFallback
) -> None:
    symbols = ca.SX.sym("reference", len(references))
    function = ca.Function("map", [symbols], [ca.sparsify(ca.DM(fallback.reference_matrix)) @ symbols])
    variables = [invariance.create_variable(signal.name) for signal in references]
    results = invariance.evaluate_function(function, variables)
    for signal, result in zip(fallback.design.layout.references, results, strict=True):
        invariance.require_equal_offsets(invariance.create_variable(signal.name), result)


def _require_invariant_mpc(invariance: Invariance, mpc: MPC) -> None:
    ocp = mpc.ocp
    states = [invariance.create_variable(signal.name) for signal in mpc.model.states]
    states += [invariance.create_invariant() for _ in range(ocp.x.numel() - len(states))]
    inputs = [invariance.create_invariant() for _ in range(ocp.u.numel())]
    data = [invariance.create_variable(signal.name) for signal in mpc.references]
    data += [invariance.create_invariant() for _ in range(ocp.data.numel() - len(data))]
    gradients = [
        cost.weight @ ocp.residual + cost.linear_coefficients * ocp.residual for cost in (ocp.stage, ocp.terminal)
    ]
    margins = [
        limit.value - side for limit in ocp.path_constraints for side in (limit.low, limit.high) if not is_open(side)
    ]
    function = ocp.create_function(ca.vertcat(*gradients, *margins))
    invariance.require_invariant(*invariance.evaluate_function(function, states, inputs, data))


def _require_invariant_law(invariance: Invariance, law: Law, design_name: str) -> None:
    memory = [invariance.create_variable((design_name, name)) for name in law.memory]
    learner_outputs = [
        invariance.create_invariant() for learner in law.learners.values() for _ in range(learner.outputs)
    ]
    arguments = (
        [invariance.create_variable(signal.name) for signal in law.observed],
        [invariance.create_variable(signal.name) for _ in range(law.horizon + 1) for signal in law.references],
        [_create_setting(invariance, tunable) for tunable in law.settings.tunables],
        memory + learner_outputs,
    )
    results = invariance.evaluate_function(law.function, *arguments)
    input_count = len(law.model.inputs)
    invariance.require_invariant(*results[:input_count], *results[input_count + len(memory) :])
    for current, updated in zip(memory, results[input_count:], strict=False):
        invariance.require_equal_offsets(current, updated)
    for features in law.features:
        invariance.require_invariant(*invariance.evaluate_function(features, *arguments))
    if law.flag:
        invariance.require_invariant(invariance.create_variable((design_name, law.flag[0])))


def _create_setting(invariance: Invariance, tunable: Tunable) -> Term:
    is_fixed = tunable.least == tunable.most
    return invariance.create_constant(tunable.nominal) if is_fixed else invariance.create_invariant()
