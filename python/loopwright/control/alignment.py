"""Selects, among equivalent angles and quaternions, those on which an MPC's cost and bounds mean what was specified."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import casadi as ca

from loopwright.model import Model
from loopwright.model.rotations import compute_relative_quaternion, is_multi_turn, wrap_angle, wrap_angle_to_bounds
from loopwright.signals import get_names

# The attitude error's vector part is stationary at half a turn, where its scalar part is zero. The solver starts from
# a scalar part of at least this, which is 2.3 degrees nearer to the reference.
_MIN_ERROR_SCALAR = 0.02


@dataclass(frozen=True, eq=False)
class Alignment:
    """`bounds` has the (low, high) of each bounded angle and quaternion component, as numbers or shared settings.

    The methods take and return {name: expression}.
    """

    model: Model
    bounds: Mapping[str, Sequence[ca.SX]]

    def substitute(self, symbols: ca.SX, values: ca.SX) -> "Alignment":
        """Return this alignment with `values` in place of the settings `symbols`."""
        bounds = {name: ca.substitute(list(sides), [symbols], [ca.SX(values)]) for name, sides in self.bounds.items()}
        return Alignment(self.model, bounds)

    def wrap_signals(self, values: Mapping[str, ca.SX]) -> dict[str, ca.SX]:
        """Return each rotation as it compares with its bounds, or else nearest to its nominal value."""
        nominal = {name: signal.nominal for name, signal in self.model.signals.items()}
        return self.model.rotations.wrap_to_bounds(values, self.bounds, nominal)

    def align_references(self, references: Mapping[str, ca.SX], anchors: Mapping[str, ca.SX]) -> dict[str, ca.SX]:
        """Return the references nearest to the `anchors`, unless the rotation to them crosses an angle's bound."""
        rotations = self.model.rotations
        result = rotations.wrap_to_nearest(references, anchors)
        for name in rotations.select(references).select(anchors).select(self.bounds).angles:
            low, high = self.bounds[name]
            nominal = self.model.signals[name].nominal
            within_turn = wrap_angle_to_bounds(references[name], low, high, nominal)
            centre = ca.fmin(ca.fmax(anchors[name], low + math.pi), high - math.pi)
            multi_turn = wrap_angle(references[name], centre)
            result[name] = ca.if_else(is_multi_turn(low, high, nominal), multi_turn, within_turn)
        return result

    def compute_errors(self, values: Mapping[str, ca.SX], references: Mapping[str, ca.SX]) -> dict[str, ca.SX]:
        """Return the tracking error of each of `references`. That of a quaternion is its attitude error.

        The states' references must be aligned already, which keeps their errors linear in the state.
        """
        rotations = self.model.rotations
        output_names = [name for name in get_names(self.model.outputs) if name in references]
        outputs = {name: values[name] for name in output_names}
        outputs |= self.wrap_signals(
            {name: values[name] for name in rotations.select(self.bounds).select(outputs).angles}
        )
        values = {**values, **outputs}
        references = {**references, **self.align_references({name: references[name] for name in outputs}, outputs)}
        errors = {name: values.get(name, reference) - reference for name, reference in references.items()}
        for group in rotations.select(references).quaternions:
            attitude = [values[name] for name in group]
            scalar, *vector = compute_relative_quaternion(attitude, [references[name] for name in group])
            errors.update(zip(group, [scalar - 1, *vector], strict=True))
        return errors

    def avoid_half_turn(self, state: Mapping[str, ca.SX], references: Mapping[str, ca.SX]) -> dict[str, ca.SX]:
        """Return `state`, with a quaternion that is half a turn from its reference moved off that saddle point."""
        result = dict(state)
        aligned = self.model.rotations.wrap_to_nearest(references, state)
        for group in self.model.rotations.select(state).select(references).quaternions:
            error_scalar = sum(state[name] * aligned[name] for name in group)
            shift = ca.fmax(_MIN_ERROR_SCALAR - error_scalar, 0)
            result |= {name: state[name] + shift * aligned[name] for name in group}
        return result


def find_multi_turn_angles(model: Model, bounds: Mapping[str, Sequence[Any]]) -> list[str]:
    """Return the angles whose turns count, because their `bounds` limit them."""
    bounded = model.rotations.select(bounds).angles
    return [name for name in bounded if is_multi_turn(bounds[name][0], bounds[name][1], model.signals[name].nominal)]
