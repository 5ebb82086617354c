"""Arithmetic on angles, which are equivalent modulo a turn, and on unit quaternions, where q and -q are equivalent.

Unless its annotations say otherwise, a function takes numbers, NumPy arrays (elementwise) or CasADi scalars.
A quaternion is a sequence of four such components, (w, x, y, z), so a series of N quaternions has the shape (4, N).
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from loopwright.signals import Array, stack_column

TURN = 2 * math.pi
IDENTITY = (1.0, 0.0, 0.0, 0.0)
# A side of an angle's bound that is this far away counts as open.
_MAX_BOUND = 1e6

Quaternion = Sequence[Any] | Array


def wrap_angle(angle: Any, centre: Any = 0.0) -> Any:
    """Return the equivalent angle in [centre - pi, centre + pi). An angle inside that interval keeps its bits."""
    return angle - TURN * _count_turns(angle - centre)


def subtract_angles(angle: Any, reference: Any) -> Any:
    """Return the shortest rotation from `reference` to `angle`, in [-pi, pi)."""
    return wrap_angle(angle, reference) - reference


def is_multi_turn(low: Any, high: Any, nominal: Any) -> Any:
    """Whether a bound on an angle limits its turn count: it is no arc, and has a side over pi from `nominal`."""
    is_any_side_far = 0
    for side in (low, high):
        distance = _get_backend(side, nominal).fabs(side - nominal)
        is_any_side_far = is_any_side_far + (distance >= math.pi) * (distance < _MAX_BOUND)
    return (is_any_side_far > 0) * (high - low >= TURN)


def compute_bounds_centre(low: Any, high: Any, nominal: Any) -> Any:
    """Return the midpoint of bounds that are less than a turn apart, and otherwise `nominal`."""
    backend = _get_backend(low, high)
    midpoint = (backend.fmax(low, -_MAX_BOUND) + backend.fmin(high, _MAX_BOUND)) / 2
    return nominal + (high - low < TURN) * (midpoint - nominal)


def wrap_angle_to_bounds(angle: Any, low: Any, high: Any, nominal: Any = 0.0) -> Any:
    """Return the equivalent angle to compare with `low` and `high`, either of which may be infinite.

    Bounds less than a turn apart are an arc, and the result is within pi of its centre. A multi-turn bound leaves the
    angle unchanged. Otherwise the result is within pi of `nominal`.
    """
    period = TURN * (1 - is_multi_turn(low, high, nominal))
    return angle - _count_turns(angle - compute_bounds_centre(low, high, nominal)) * period


def unwrap_angles(angles: ArrayLike) -> Array:
    """Return a series without its jumps of whole turns. Samples that are not finite are skipped and kept."""
    result = np.array(angles, dtype=float)
    is_valid = np.isfinite(result)
    samples = result[is_valid]
    result[is_valid] = samples - TURN * np.cumsum(_count_turns(np.diff(samples, prepend=samples[:1])))
    return result


def interpolate_angles(times: ArrayLike, sample_times: ArrayLike, angles: ArrayLike) -> Array:
    """Like np.interp, along the shorter arc between samples. The result is unwrapped."""
    return np.interp(np.asarray(times, float), np.asarray(sample_times, float), unwrap_angles(angles))


def multiply_quaternions(left: Quaternion, right: Quaternion) -> list[Any]:
    """Return the Hamilton product."""
    a, b, c, d = left
    w, x, y, z = right
    return [
        a * w - b * x - c * y - d * z,
        a * x + b * w + c * z - d * y,
        a * y + c * w + d * x - b * z,
        a * z + d * w + b * y - c * x,
    ]


def conjugate_quaternion(quaternion: Quaternion) -> list[Any]:
    w, x, y, z = quaternion
    return [w, -x, -y, -z]


def compute_relative_quaternion(quaternion: Quaternion, reference: Quaternion) -> list[Any]:
    """Return conjugate(reference) * quaternion: the rotation from `reference` to `quaternion`, in body axes."""
    return multiply_quaternions(conjugate_quaternion(reference), quaternion)


def compute_quaternion_sign(quaternion: Quaternion, anchor: Quaternion) -> Any:
    """Return the factor, 1 or -1, that brings `quaternion` into the hemisphere of `anchor`."""
    return 1 - 2 * (sum(left * right for left, right in zip(quaternion, anchor, strict=True)) < 0)


def compute_attitude_error(quaternion: Quaternion, reference: Quaternion) -> list[Any]:
    """Return the relative quaternion of the shorter rotation: (cos(angle / 2), sin(angle / 2) * axis), with w >= 0."""
    relative = compute_relative_quaternion(quaternion, reference)
    sign = 1 - 2 * (relative[0] < 0)
    return [sign * component for component in relative]


def normalise_quaternion(quaternion: Quaternion) -> list[Any]:
    squared_norm = sum(component**2 for component in quaternion)
    norm = _get_backend(squared_norm).sqrt(squared_norm)
    return [component / norm for component in quaternion]


def unwrap_quaternions(quaternions: ArrayLike) -> Array:
    """Return a (4, N) series without its changes of sign. Samples that are not finite are skipped and kept."""
    result = np.array(quaternions, dtype=float)
    valid_indices = np.flatnonzero(np.isfinite(result).all(axis=0))
    samples = result[:, valid_indices]
    result[:, valid_indices[1:]] *= np.cumprod(compute_quaternion_sign(samples[:, 1:], samples[:, :-1]))
    return result


def interpolate_quaternions(times: ArrayLike, sample_times: ArrayLike, quaternions: ArrayLike) -> Array:
    """Spherical linear interpolation of a (4, N) series. Like np.interp, it holds the first and the last sample."""
    samples = np.array(normalise_quaternion(unwrap_quaternions(quaternions)))
    sample_count = samples.shape[1]
    positions = np.interp(np.asarray(times, float), np.asarray(sample_times, float), np.arange(sample_count))
    indices = positions.astype(int)
    fractions = positions - indices
    before = samples[:, indices]
    after = samples[:, np.minimum(indices + 1, sample_count - 1)]
    arcs = np.arccos(np.minimum((before * after).sum(axis=0), 1)) / math.pi
    # fraction * sinc(fraction * arc) is proportional to sin(fraction * arc), and does not vanish with the arc.
    blend = (1 - fractions) * np.sinc((1 - fractions) * arcs) * before + fractions * np.sinc(fractions * arcs) * after
    return np.array(normalise_quaternion(blend))


@dataclass(frozen=True)
class Rotations:
    """The names of a model's angles, and of its quaternions' components in the order (w, x, y, z).

    The methods take and return {name: value}. Other signals, and incomplete quaternions, are ordinary numbers to them.
    """

    angles: tuple[str, ...] = ()
    quaternions: tuple[tuple[str, ...], ...] = ()

    def __bool__(self) -> bool:
        return bool(self.angles or self.quaternions)

    @property
    def components(self) -> tuple[str, ...]:
        """The names of all quaternions' components."""
        return tuple(name for group in self.quaternions for name in group)

    def select(self, signal_names: Collection[str]) -> "Rotations":
        """Return the angles and the complete quaternions among `signal_names`."""
        angles = tuple(name for name in self.angles if name in signal_names)
        quaternions = tuple(group for group in self.quaternions if all(name in signal_names for name in group))
        return Rotations(angles, quaternions)

    def wrap_to_nearest(self, values: Mapping[str, Any], anchors: Mapping[str, Any]) -> dict[str, Any]:
        """Return the equivalent values that are nearest to the `anchors`. A value without an anchor is unchanged."""
        result = dict(values)
        present = self.select(values).select(anchors)
        for name in present.angles:
            result[name] = wrap_angle(values[name], anchors[name])
        for group in present.quaternions:
            sign = self.compute_sign(group, values, anchors)
            result |= {name: sign * values[name] for name in group}
        return result

    @staticmethod
    def compute_sign(quaternion: Sequence[str], values: Mapping[str, Any], anchors: Mapping[str, Any]) -> Any:
        """Return the factor that brings a quaternion into its anchor's hemisphere, or 1 if a component is missing."""
        if not all(name in values for name in quaternion):
            return 1
        return compute_quaternion_sign(_get_values(values, quaternion), _get_values(anchors, quaternion))

    def normalise_quaternions(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return `values` with each complete quaternion at norm 1."""
        result = dict(values)
        for group in self.select(values).quaternions:
            result.update(zip(group, normalise_quaternion(_get_values(values, group)), strict=True))
        return result

    def compute_errors(self, values: Mapping[str, Any], references: Mapping[str, Any]) -> dict[str, Any]:
        """Return value - reference for each of `references`: wrapped for an angle, and for a quaternion the
        components of its attitude error minus those of the identity."""
        errors = {name: values[name] - reference for name, reference in references.items()}
        present = self.select(references)
        for name in present.angles:
            errors[name] = subtract_angles(values[name], references[name])
        for group in present.quaternions:
            error = compute_attitude_error(_get_values(values, group), _get_values(references, group))
            errors.update(zip(group, [error[0] - 1, *error[1:]], strict=True))
        return errors

    def compute_error_jacobian(self, nominal: Mapping[str, float]) -> Array:
        """Return the derivative of `compute_errors` by the values, where they and the references are `nominal`.

        It is orthogonal, and its rows and columns are in the order of `nominal`.
        """
        symbols = {name: ca.SX.sym("value") for name in nominal}
        vector = stack_column(symbols.values())
        jacobian = ca.jacobian(stack_column(self.compute_errors(symbols, nominal).values()), vector)
        return np.array(ca.Function("jacobian", [vector], [jacobian])(list(nominal.values())).full())

    def compute_deviations(
        self, values: Mapping[str, Any], references: Mapping[str, Any], nominal: Mapping[str, float]
    ) -> dict[str, Any]:
        """Return `compute_errors` in the coordinates of a linearisation at `nominal`, to multiply by its gain."""
        deviations = self.compute_errors(values, references)
        for group in self.select(references).quaternions:
            deviation = multiply_quaternions(_get_values(nominal, group), _get_values(deviations, group))
            deviations.update(zip(group, deviation, strict=True))
        return deviations

    def wrap_to_bounds(
        self, values: Mapping[str, Any], bounds: Mapping[str, Sequence[Any]], nominal: Mapping[str, float]
    ) -> dict[str, Any]:
        """Return the equivalent values to compare with `bounds`, which are {name: (low, high)}.

        They are those nearest to `nominal`, unless an angle's bound or a quaternion's smaller violation says otherwise.
        """
        result = self.wrap_to_nearest(values, nominal)
        present = self.select(values)
        for name in present.select(bounds).angles:
            low, high = bounds[name]
            result[name] = wrap_angle_to_bounds(values[name], low, high, nominal.get(name, 0.0))
        for group in present.quaternions:
            bounded = [name for name in group if name in bounds]
            violation = sum(_compute_violation(result[name], *bounds[name]) for name in bounded)
            negated_violation = sum(_compute_violation(-result[name], *bounds[name]) for name in bounded)
            sign = 1 - 2 * (negated_violation < violation)
            result |= {name: sign * result[name] for name in group}
        return result

    def unwrap(self, series: Mapping[str, Array]) -> dict[str, Array]:
        """Return time series without the angles' jumps of whole turns and the quaternions' changes of sign."""
        result = dict(series)
        present = self.select(series)
        for name in present.angles:
            result[name] = unwrap_angles(series[name])
        for group in present.quaternions:
            result.update(zip(group, unwrap_quaternions(_get_values(series, group)), strict=True))
        return result

    def interpolate(self, times: ArrayLike, sample_times: ArrayLike, series: Mapping[str, Array]) -> dict[str, Array]:
        """Like np.interp on each time series, along the shorter rotation between samples."""
        times = np.asarray(times, float)
        sample_times = np.asarray(sample_times, float)
        result = {name: np.interp(times, sample_times, values) for name, values in self.unwrap(series).items()}
        for group in self.select(series).quaternions:
            quaternions = interpolate_quaternions(times, sample_times, _get_values(series, group))
            result.update(zip(group, quaternions, strict=True))
        return result


def _get_backend(*values: Any) -> Any:
    return ca if any(isinstance(value, ca.SX | ca.MX | ca.DM) for value in values) else np


def _get_values(values: Mapping[str, Any], signal_names: Sequence[str]) -> list[Any]:
    return [values[name] for name in signal_names]


def _count_turns(angle: Any) -> Any:
    return _get_backend(angle).floor(angle / TURN + 0.5)


def _compute_violation(value: Any, low: Any, high: Any) -> Any:
    backend = _get_backend(value, low, high)
    return backend.fmax(backend.fmax(low - value, value - high), 0)
