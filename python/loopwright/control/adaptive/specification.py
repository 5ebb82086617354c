"""Adaptive RBF control of any second-order plant with an input for each axis."""

from collections.abc import Mapping
from typing import Any

import casadi as ca
import numpy as np

from loopwright.checks import validate_finite
from loopwright.control.adaptive.feedback import Actuation, AdaptiveFeedback, AxisTuning, Errors, override_gains
from loopwright.control.adaptive.outliers import OutlierGate, compute_max_jumps
from loopwright.control.controller import Controller
from loopwright.control.law import Law, get_bound_vectors
from loopwright.control.rbf import RBF, Motion, parse_envelope
from loopwright.control.tunables.bounds import OPEN, parse_bounds
from loopwright.errors import DesignError
from loopwright.model import Model
from loopwright.numerics.linear_algebra import matmul
from loopwright.signals import Signal, Variables, check_names, get_names, stack_column

# Beyond this bandwidth * dt, sampling takes most of the loop's margin.
_MAX_BANDWIDTH_TIMES_DT = 0.3


class Adaptive(Law):
    """Model reference adaptive control with a radial basis function (RBF) network, for second-order plants.

    It makes positions track their references, and learns the model's error online. The model is inverted to give the
    acceleration::

        reference's + W'h(z) + gain gamma,    gamma = de/dt + slope e,    dW/dt = adaptation h gamma' - leak W

    so the sign of the inputs' effect must be right. h is a layer of Gaussians over the references, positions and rates.

    Parameters
    ----------
    model : Model
        A continuous model with one input for each tracked position.
    dt : float
        The control period in seconds.
    track : mapping of str to str
        Each position with its rate, as {"angle": "rate"}. The references are those two and "angle.acceleration".
    envelope : mapping of str to (low, high)
        The operating range of each position and rate and, if known, of each acceleration.
    bandwidth : float
        The bandwidth in rad/s that sets the initial gains. At most 0.3 / dt.
    gaussians : int, default 64
        The number of basis functions, up to 512.
    gains : mapping of str to float, optional
        Replaces initial gains by name.
    bounds : mapping of str to (low, high), optional
        The range of each input.

    Examples
    --------
    >>> arm = lw.Model(states=["angle", "rate"], inputs=["torque"], dynamics=lambda v: [v.rate, 20 * v.torque])
    >>> envelope = {"angle": (-1, 1), "rate": (-2, 2)}
    >>> law = lw.Adaptive(arm, dt=0.002, track={"angle": "rate"}, envelope=envelope, bandwidth=15)
    """

    # The network's constant unit integrates the error.
    integrates = True

    def __init__(
        self,
        model: Model,
        *,
        dt: float | None = None,
        track: Mapping[str, str],
        envelope: Mapping[str, tuple[float, float]],
        bandwidth: float,
        gaussians: int = 64,
        gains: Mapping[str, float] | None = None,
        bounds: Mapping[str, Any] | None = None,
    ) -> None:
        Controller.__init__(self, model, dt)
        _check_pairs(model, track)
        max_bandwidth = _MAX_BANDWIDTH_TIMES_DT / self.dt
        if not 0 < validate_finite(bandwidth, "bandwidth", DesignError) <= max_bandwidth:
            raise DesignError(
                f"bandwidth is {bandwidth:g} rad/s. Give a positive one up to {max_bandwidth:g}, or shorten dt."
            )
        positions = list(track)
        rates = list(track.values())
        inputs = get_names(model.inputs)
        accelerations = [Signal(f"{name}.acceleration", f"{model.signals[name].unit or 1}/s^2") for name in positions]
        input_bounds = parse_bounds(bounds, "bounds", inputs)
        half_ranges = np.array([np.ptp(input_bounds.get(name, OPEN).widest_range) / 2 for name in inputs])
        perturbations = np.where((half_ranges > 0) & (half_ranges < np.inf), half_ranges, 1)
        affine_form = _create_affine_form(model, rates, perturbations)
        ranges = _complete_envelope(envelope, positions, rates, get_names(accelerations))
        spans = np.ptp(ranges, axis=1).reshape(3, -1)
        nominal_states, nominal_inputs, nominal_parameters = model.operating_point
        # The network may have to supply whatever the inputs can. Without bounds, only the envelope gives a scale.
        if np.isfinite(half_ranges).all():
            nominal_effect = affine_form(nominal_states, nominal_parameters).full()[:, 1:]
            max_accelerations = matmul(np.abs(nominal_effect), half_ranges)
        else:
            max_accelerations = np.maximum(spans[2], bandwidth**2 * spans[0])
        tunings = {
            name: AxisTuning(bandwidth, bandwidth, float(max_accelerations[index]), accelerations[index].unit)
            for index, name in enumerate(positions)
        }
        feedback = AdaptiveFeedback("adaptive", positions, self.dt, tunings, RBF(ranges, gaussians))
        max_jumps: dict[str, float] = {}
        for index, pair in enumerate(track.items()):
            jumps = compute_max_jumps(spans[0, index], spans[1, index], max_accelerations[index], self.dt)
            max_jumps |= dict(zip(pair, jumps, strict=True))
        gate = OutlierGate(model, self.dt, max_jumps, track, feedback.restart_flags)
        # Only the Gaussians take absolute positions. These entries collect the shifts of an odometer's origin for them.
        origins = [f"{name}.origin" for name in positions]
        self.absolute_ranges = dict(zip(positions, map(tuple, ranges.tolist()), strict=False))
        centres = {name: (low + high) / 2 for name, (low, high) in self.absolute_ranges.items()}

        def compute_step(v: Variables, reference: Variables) -> dict[str, Any]:
            # The Gaussians need an angle in the turn of its envelope.
            absolute = {name: v[name] for name in positions}
            offsets = v[origins] + (
                stack_column(model.rotations.wrap_to_nearest(absolute, centres).values()) - v[positions]
            )
            motion = Motion(
                reference=reference[positions] + offsets,
                reference_rate=reference[rates],
                reference_acceleration=reference[get_names(accelerations)],
                state=v[positions] + offsets,
                rate=v[rates],
            )
            errors = Errors(reference[positions] - v[positions], motion.reference_rate - motion.rate)
            coefficients = affine_form(v[get_names(model.states)], v[get_names(model.parameters)])
            drift = coefficients[:, 0]
            effect = coefficients[:, 1:]
            acceleration = motion.reference_acceleration + feedback.compute_command(v, errors)
            commands = nominal_inputs + ca.solve(effect, acceleration - drift)
            low, high = get_bound_vectors(v, inputs)
            applied = ca.fmin(ca.fmax(commands, low), high)
            actuation = Actuation(drift + effect @ (applied - nominal_inputs), effect @ (commands - applied))
            memory = feedback.update_memory(v, motion, errors, actuation) | {name: v[name] for name in origins}
            return dict(zip(inputs, ca.vertsplit(applied), strict=True)) | memory

        super().__init__(
            model,
            dt=self.dt,
            step=gate.wrap_step(compute_step),
            references=[*positions, *rates, *accelerations],
            gains=override_gains(feedback.gains, gains),
            bounds=bounds,
            memory=feedback.memory | gate.memory | dict.fromkeys(origins, 0.0),
            learners=feedback.learners,
        )

    @property
    def tracking_weight(self) -> np.ndarray:
        """The weight on the errors from `references` in a run's tracking cost: only the positions count."""
        return np.diag(np.repeat([1.0, 0.0, 0.0], len(self.model.inputs)))


def _check_pairs(model: Model, track: Mapping[str, str]) -> None:
    if model.dt is not None:
        raise DesignError(f"Model {model.name!r} is discrete, and the adaptive law needs its accelerations, dx/dt.")
    if not isinstance(track, Mapping):
        raise DesignError(f'Give track as {{"position": "its rate"}}, got {track!r}.')
    states = get_names(model.states)
    check_names((*track, *track.values()), "track", states, "no state")
    if len(track) != len(model.inputs):
        raise DesignError(
            f"track has {len(track)} position(s), and the model {len(model.inputs)} input(s). The adaptive law needs "
            "one input for each position; for a multirotor use lw.AdaptiveFlight."
        )
    x, u, p = model.create_symbols()
    jacobian = ca.jacobian(model.dynamics(x, u, p), x)
    for position, rate in track.items():
        derivative = jacobian[states.index(position), states.index(rate)]
        if not (derivative.is_constant() and np.isclose(float(derivative), 1)):
            raise DesignError(f"track pairs {position!r} with {rate!r}, which is not its rate in the model.")


def _create_affine_form(model: Model, rates: list[str], perturbations: np.ndarray) -> ca.Function:
    """Return (x, p) -> the accelerations under the nominal inputs, then a column for each input's effect on them.

    It takes secants, which are exact where the inputs act linearly, and need no derivative of a network.
    """
    x, _, p = model.create_symbols()
    nominal_states, nominal_inputs, nominal_parameters = model.operating_point
    rows = [get_names(model.states).index(name) for name in rates]
    drift = model.dynamics(x, nominal_inputs, p)[rows]
    columns = [
        (model.dynamics(x, inputs, p)[rows] - drift) / perturbation
        for inputs, perturbation in zip(nominal_inputs + np.diag(perturbations), perturbations, strict=True)
    ]
    form = ca.Function("affine", [x, p], [ca.horzcat(drift, *columns)])
    effect = form(nominal_states, nominal_parameters).full()[:, 1:]
    if not np.isfinite(effect).all() or np.linalg.matrix_rank(effect) < len(rates):
        raise DesignError(
            f"At the operating point, the inputs do not accelerate {', '.join(rates)} directly and independently. "
            "Give a second-order model: omit fast states such as a motor's current."
        )
    return form


def _complete_envelope(
    envelope: Mapping[str, Any], positions: list[str], rates: list[str], accelerations: list[str]
) -> np.ndarray:
    """An acceleration's default range is that of a sine which fills the position's and the rate's ranges."""
    signal_names = [*positions, *rates, *accelerations]
    ranges = parse_envelope(envelope, signal_names, dict.fromkeys(accelerations, (-1.0, 1.0)))
    position_amplitudes, rate_amplitudes, _ = np.ptp(ranges, axis=1).reshape(3, -1) / 2
    amplitudes = rate_amplitudes**2 / position_amplitudes
    defaults = {name: (-amplitude, amplitude) for name, amplitude in zip(accelerations, amplitudes, strict=True)}
    return parse_envelope(envelope, signal_names, defaults)
