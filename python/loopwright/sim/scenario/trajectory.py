"""Reference trajectories for a multirotor. Differential flatness gives their attitudes, body rates and thrust."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import casadi as ca
import numpy as np

from loopwright.checks import validate_finite, validate_positive
from loopwright.control.flight.airframe import ACCELERATION, ATTITUDE, POSITION, RATES, VELOCITY, get_thrust_exponent
from loopwright.design.specification import Design, check_design
from loopwright.errors import DesignError
from loopwright.immutable import Immutable
from loopwright.model.attitude import compute_body_rates, compute_pointing_attitude
from loopwright.model.equations import convert_to_vector, evaluate_equations
from loopwright.model.rotations import TURN
from loopwright.schedules.base import Curve
from loopwright.signals import Array, get_names

Point = Sequence[float]
# The rows of a trajectory's function. One more row has the thrust, as a multiple of the weight.
_SIGNALS = (*POSITION, *VELOCITY, *ACCELERATION, "yaw", *ATTITUDE, *RATES)
_GRAVITY = 9.81
_DEFAULT_CENTRE = (0.0, 0.0, 1.0)


class Trajectory(Immutable):
    """A multirotor's reference trajectory, with its feedforward velocity, acceleration, attitude, rates and thrust.

    Parameters
    ----------
    position : callable
        Maps a time in seconds to [x, y, z] in metres, with CasADi's functions.
    yaw : float or callable
        The heading in radians, or such a function of time.
    ease : float
        The seconds in which the trajectory accelerates from rest. After that it is delayed by half of this time.

    Examples
    --------
    >>> from loopwright.examples.quadrotor import design, quadrotor
    >>> path = lw.Trajectory.circle(radius=1, period=5)
    >>> scenario = lw.Scenario(quadrotor, duration=5, reference=path.reference(design), initial=path.initial)
    """

    def __init__(self, position: Callable[[Any], Any], *, yaw: Any = 0.0, ease: float = 0.0) -> None:
        if validate_finite(ease, "ease", DesignError) < 0:
            raise DesignError(f"ease must be at least 0 s, got {ease!r}.")
        time = ca.SX.sym("time")
        path_time = time
        if ease:
            fraction = time / ease
            eased_time = ease * fraction**4 * (2.5 - 3 * fraction + fraction**2)
            path_time = ca.if_else(time < ease, eased_time, time - ease / 2)
        point = convert_to_vector(
            evaluate_equations(position, path_time, "position"), "position", list(POSITION), "coordinate"
        )
        heading = ca.SX(
            evaluate_equations(yaw, path_time, "yaw") if callable(yaw) else validate_finite(yaw, "yaw", DesignError)
        )
        velocity = ca.jacobian(point, time)
        acceleration = ca.jacobian(velocity, time)
        specific_force = acceleration + ca.DM([0, 0, _GRAVITY])
        attitude = compute_pointing_attitude(specific_force / ca.norm_2(specific_force), heading)
        rates = compute_body_rates(attitude, ca.jacobian(attitude, time))
        thrust_ratio = ca.norm_2(specific_force) / _GRAVITY
        values = ca.vertcat(point, velocity, acceleration, heading, attitude, rates, thrust_ratio)
        self._function = ca.Function("trajectory", [time], [ca.densify(values)])

    @classmethod
    def hover(cls, at: Point = _DEFAULT_CENTRE, *, yaw: Any = 0.0) -> "Trajectory":
        """Return a constant position `at` (x, y, z), in metres."""
        return cls(lambda _: _validate_point(at, "at"), yaw=yaw)

    @classmethod
    def steps(cls, points: Mapping[float, Point], *, yaw: Any = 0.0) -> "Trajectory":
        """Return position steps to each of {seconds: (x, y, z)}. The first point also applies before its time."""
        if not isinstance(points, Mapping) or not points:
            raise DesignError(f"points must be {{time: (x, y, z)}}, got {points!r}.")
        waypoints = sorted(
            (validate_finite(time, "A step's time", DesignError), _validate_point(point, "A step"))
            for time, point in points.items()
        )

        def compute_position(time: ca.SX) -> ca.SX:
            position = ca.DM(waypoints[0][1])
            for start, point in waypoints[1:]:
                position = ca.if_else(time >= start, ca.DM(point), position)
            return position

        return cls(compute_position, yaw=yaw)

    @classmethod
    def circle(cls, radius: float = 1.0, period: float = 5.0, **options: Any) -> "Trajectory":
        """Return an anticlockwise circle of `radius` metres, with a lap every `period` seconds.

        `options` are `centre` (x, y, z), `yaw`, and `ease`, which is 2 s by default.
        """
        return cls.helix(radius, period, 0.0, **options)

    @classmethod
    def helix(cls, radius: float = 1.0, period: float = 5.0, climb: float = 0.5, **options: Any) -> "Trajectory":
        """Return a `circle` that rises by `climb` metres per lap."""
        radius = validate_finite(radius, "radius", DesignError)
        climb = validate_finite(climb, "climb", DesignError)
        return cls._create_periodic(
            lambda angle: [radius * ca.cos(angle), radius * ca.sin(angle), climb * angle / TURN], period, **options
        )

    @classmethod
    def figure_of_eight(cls, reach: float = 1.0, period: float = 5.0, **options: Any) -> "Trajectory":
        """Return a lemniscate with the amplitude `reach` metres in x, and half of it in y. See `circle`."""
        amplitude = validate_finite(reach, "reach", DesignError)
        return cls._create_periodic(
            lambda angle: [amplitude * ca.sin(angle), amplitude / 2 * ca.sin(2 * angle), 0], period, **options
        )

    @classmethod
    def _create_periodic(
        cls,
        shape: Callable[[Any], Any],
        period: float,
        centre: Point = _DEFAULT_CENTRE,
        yaw: Any = 0.0,
        ease: float = 2.0,
    ) -> "Trajectory":
        validate_positive(period, "period", DesignError)
        return cls(
            lambda time: ca.vertcat(*shape(TURN * time / period)) + _validate_point(centre, "centre"),
            yaw=yaw,
            ease=ease,
        )

    @property
    def initial(self) -> dict[str, float]:
        """The state at time 0, for a scenario's `initial`."""
        values = dict(zip(_SIGNALS, self._function(0).full().ravel().tolist(), strict=False))
        return {name: values[name] for name in (*POSITION, *ATTITUDE, *VELOCITY, *RATES)}

    def reference(self, design: Design) -> dict[str, Curve]:
        """Return a scenario's `reference` for `design`. For MPC it includes the attitude, rates and thrust."""
        check_design(design)
        sampler = _Sampler(self._function)
        curves = {}
        for signal in design.references:
            if signal.name in _SIGNALS:
                function = partial(sampler.sample_row, _SIGNALS.index(signal.name), 1.0, 1.0)
            elif signal.name in get_names(design.inputs):
                function = partial(sampler.sample_row, -1, signal.nominal, 1 / get_thrust_exponent(signal))
            else:
                continue
            curves[signal.name] = Curve(function, f"{signal.name} of {self!r}")
        if not set(curves) & set(POSITION):
            raise DesignError(f"The design {design.name!r} tracks none of x, y and z, so it cannot fly a trajectory.")
        return curves

    def __repr__(self) -> str:
        initial = self.initial
        return f"Trajectory(from {', '.join(f'{name} = {initial[name]:.3g} m' for name in POSITION)})"


class _Sampler:
    """Caches the last evaluation, because a scenario samples every row at the same times."""

    def __init__(self, function: ca.Function) -> None:
        self._function = function
        self._cache: tuple[Array, Array] = (np.empty(0), np.empty(0))

    def sample_row(self, index: int, factor: float, exponent: float, times: Array) -> Array:
        cached_times, rows = self._cache
        if not np.array_equal(times, cached_times):
            rows = self._function.map(len(times))(times).full()
            self._cache = (times, rows)
        return factor * rows[index] ** exponent


def _validate_point(point: Any, label: str) -> list[float]:
    if np.shape(point) != (3,):
        raise DesignError(f"{label} must be a point (x, y, z) in metres, got {point!r}.")
    return [validate_finite(value, f"Each coordinate of {label}", DesignError) for value in point]
