"""Digests of each part of a design on which a tuning depends, by which an edit is detected and named.

Saved tunings contain them. Their text consists of values, the constructors' public keywords and the tags in
`_RECORD_FORMATS`, so renaming a class or a field changes none.
"""

import hashlib
import inspect
import json
import math
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import casadi as ca
import numpy as np

from loopwright.control.law import Law
from loopwright.control.mpc.specification import MPC
from loopwright.control.tunables.bounds import Soft
from loopwright.control.tunables.settings import ByStage
from loopwright.design.specification import Design
from loopwright.estimation.ekf import EKF
from loopwright.model import RK3, RK4, Constant, Decaying, Euler, Exact, Midpoint, Model, Ramp, Sine, Trapezoid
from loopwright.signals import Array, get_names

# Equations are sampled at these distances from the operating point, so that a distant saturation counts too.
_SAMPLE_SCALES = np.geomspace(1e-3, 1e4, 29)
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
# Smaller constants are rounding residue, which depends on the CPU.
_MIN_CONSTANT = 1e-12
# By class: its tag, and the function that lists an instance's values.
_RECORD_FORMATS: dict[type, tuple[str, Callable[[Any], list[Any]]]] = {
    Soft: ("Soft", lambda bound: [bound.low, bound.high, bound.penalty]),
    Euler: ("Euler", lambda method: [method.substeps]),
    Midpoint: ("Midpoint", lambda method: [method.substeps]),
    RK3: ("RK3", lambda method: [method.substeps]),
    RK4: ("RK4", lambda method: [method.substeps]),
    Exact: ("Exact", lambda method: [method.substeps]),
    Trapezoid: ("Trapezoid", lambda method: [method.substeps, method.iterations]),
    Constant: ("Constant", lambda _: []),
    Ramp: ("Ramp", lambda _: []),
    Sine: ("Sine", lambda disturbance: [disturbance.frequency]),
    Decaying: ("Decaying", lambda disturbance: [disturbance.time_constant]),
}


def compute_digests(design: Design) -> dict[str, str]:
    """Return a digest for each argument of the design and its MPC that is specified and affects a tuning.

    They do not depend on comments, units, or how a release writes its C.
    """
    assert isinstance(design.controller, MPC)
    parts = _get_mpc_arguments(design.controller) | {
        "estimator": design.estimator and _get_estimator_arguments(design.estimator),
        "camera": design.camera and [design.camera.get_sample_steps(design.dt), design.camera.function],
        "delay": [design.delay.steps, design.delay.remainder] if design.delay else None,
        "board": design.board and [design.board.core, design.board.core_hz],
        "fused": design.fused,
    }
    return {name: compute_digest(part) for name, part in parts.items() if part is not None}


def compute_digest(value: Any) -> str:
    text = json.dumps(_describe(value), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def remove_defaults(arguments: Mapping[str, Any], owner: type) -> dict[str, Any]:
    """Return the `arguments` that are neither empty nor the default of `owner`, so that new options change nothing."""
    parameters = inspect.signature(owner).parameters

    def is_default(name: str, value: Any) -> bool:
        default = parameters[name].default
        if isinstance(value, Mapping | list | tuple):
            return not value or (isinstance(default, tuple) and list(value) == list(default))
        return bool(value == default)

    return {name: value for name, value in arguments.items() if not is_default(name, value)}


def _get_mpc_arguments(controller: MPC) -> dict[str, Any]:
    arguments = remove_defaults(controller.get_arguments() | {"dt": controller.dt, "backend": "native"}, MPC)
    # Here None disables a feature, and does not mean unspecified.
    return arguments | {"trust": 0} if controller.options.trust is None else arguments


def _get_estimator_arguments(estimator: EKF) -> dict[str, Any]:
    return remove_defaults({name: getattr(estimator, name) for name in inspect.signature(EKF).parameters}, EKF)


def _describe(value: Any) -> Any:
    """Return `value` as JSON data, with numbers rounded so that the last bits of a computed one do not count."""
    match value:
        case None | str():
            return value
        case Real():
            return f"{float(value) + 0.0:.5e}"
        case np.ndarray() | np.generic() | ca.DM():
            return _describe(np.asarray(value).tolist())
        case Mapping():
            return {str(key): _describe(item) for key, item in value.items()}
        case list() | tuple() | range():
            return [_describe(item) for item in value]
        case ByStage():
            return {"stages": _describe(value.values)}
        case Model():
            return _describe_model(value)
        case MPC():
            return _describe(_get_mpc_arguments(value))
        case Law():
            return _describe([value.function, [tunable.nominal for tunable in value.settings.tunables]])
        case ca.Function():
            return _describe_function(value, [np.zeros(value.numel_in(index)) for index in range(value.n_in())])
        case _ if type(value) in _RECORD_FORMATS:
            tag, get_values = _RECORD_FORMATS[type(value)]
            return [tag, _describe(get_values(value))]
    # A user's own class, such as an integrator.
    return [type(value).__name__, _describe(list(getattr(value, "__dict__", {}).values()))]


def _describe_model(model: Model) -> list[Any]:
    signals = [get_names(group) for group in (model.states, model.inputs, model.parameters, model.outputs)]
    properties: list[Any] = [model.operating_point, model.dt, model.delay, model.disturbances]
    properties += [model.rotations.angles, model.rotations.quaternions]
    centre = list(model.operating_point)
    functions = [_describe_function(function, centre) for function in (model.dynamics, model.observe)]
    return [signals, _describe(properties), functions]


def _describe_function(function: ca.Function, centre: list[Array]) -> list[Any]:
    """Return samples around `centre`, and the constants, which show an edit between the samples."""
    sizes = [len(argument) for argument in centre]
    # A quadratic Weyl sequence: equidistributed in every dimension, and the same without any random generator.
    indices = 1 + np.arange(len(_SAMPLE_SCALES) * sum(sizes)).reshape(len(_SAMPLE_SCALES), -1)
    offsets = 2 * (indices**2 * _GOLDEN_RATIO % 1) - 1
    flat_centre = np.concatenate(centre)
    samples = []
    for scale, offset in zip(_SAMPLE_SCALES, offsets, strict=True):
        point = flat_centre + scale * np.where(flat_centre == 0, 1, flat_centre) * offset
        samples += [result.full().ravel() for result in function.call(np.split(point, np.cumsum(sizes)[:-1]))]
    constants = [
        abs(function.instruction_constant(index))
        for index in range(function.n_instructions())
        if function.instruction_id(index) == ca.OP_CONST
    ]
    distinct_constants = {_describe(constant) for constant in constants if constant > _MIN_CONSTANT}
    return [_describe(np.concatenate(samples)), sorted(distinct_constants)]
