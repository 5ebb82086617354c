"""Validates a model's `angles` and `quaternions`, and finds the outputs that are angles by their equations."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import casadi as ca

from loopwright.checks import convert_to_name_list, is_unordered
from loopwright.errors import ModelError, suggest_name
from loopwright.model.rotations import Rotations
from loopwright.signals import Signal, get_names

_DEGREE_UNITS = ("deg", "degree", "degrees", "°")
_NORM_TOLERANCE = 1e-3


def declare_rotations(
    angles: Sequence[str],
    quaternions: Sequence[Sequence[str]],
    states: Sequence[Signal],
    outputs: Sequence[Signal] = (),
) -> Rotations:
    angles = convert_to_name_list(angles, "angles", ModelError)
    quaternions = convert_to_name_list(quaternions, "quaternions", ModelError)
    if any(isinstance(group, str) or is_unordered(group) or len(set(group)) != 4 for group in quaternions):
        raise ModelError('Give each quaternion as four states in order: quaternions=[("qw", "qx", "qy", "qz")].')
    signals = {signal.name: signal for signal in (*states, *outputs)}
    for name in [*angles, *(name for group in quaternions for name in group)]:
        if name not in signals:
            raise ModelError(
                f"{name!r} is no state or output, so it cannot be a rotation. {suggest_name(name, signals)}"
            )
    for name in angles:
        if signals[name].unit.lower() in _DEGREE_UNITS:
            raise ModelError(f"The angle {name!r} is in {signals[name].unit}. Angles that wrap must be in radians.")
    nominal = {name: signal.nominal for name, signal in signals.items()}
    for group in quaternions:
        if 0 < len(set(group) & set(get_names(states))) < 4:
            raise ModelError(f"The quaternion {tuple(group)} mixes states and outputs. Give four of either kind.")
        if not math.isclose(math.hypot(*(nominal[name] for name in group)), 1, abs_tol=_NORM_TOLERANCE):
            raise ModelError(f"The quaternion {tuple(group)} needs a nominal value of length 1, such as w = 1.")
    return Rotations(tuple(angles), tuple(_order_scalar_first(group, nominal) for group in quaternions))


def add_angle_outputs(
    rotations: Rotations, observe: ca.Function, states: Sequence[Signal], outputs: Sequence[Signal]
) -> Rotations:
    """Add each output that is an atan2, a copy of an angle state, or in rad with such a state as a term.

    Those jump by a turn when the argument or the state wraps, whether or not the user declared them.
    """
    symbols = observe.sx_in()
    angle_states = [symbols[0][index] for index, state in enumerate(states) if state.name in rotations.angles]
    angles = list(rotations.angles)
    for output, value in zip(outputs, observe(*symbols).elements(), strict=True):
        is_angle = value.is_op(ca.OP_ATAN2) or any(ca.is_equal(value, state) for state in angle_states)
        if output.unit == "rad":
            derivatives = (ca.jacobian(value, state) for state in angle_states)
            is_angle = is_angle or any(slope.is_constant() and abs(float(slope)) == 1 for slope in derivatives)
        if is_angle and output.name not in angles:
            angles.append(output.name)
    return replace(rotations, angles=tuple(angles))


def _order_scalar_first(group: Sequence[str], nominal: Mapping[str, float]) -> tuple[str, ...]:
    """Components labelled w, x, y and z go by label. Others are scalar-last if the nominal value is (0, 0, 0, 1)."""
    columns = zip(*group, strict=False)
    prefix_length = next((index for index, characters in enumerate(columns) if len(set(characters)) > 1), 0)
    labels = [name[prefix_length : prefix_length + 1].lower() for name in group]
    if sorted(labels) == list("wxyz"):
        return tuple(group[labels.index(label)] for label in "wxyz")
    if labels[0] != "0" and abs(nominal[group[3]]) > 1 - _NORM_TOLERANCE:
        return (group[3], *group[:3])
    return tuple(group)
