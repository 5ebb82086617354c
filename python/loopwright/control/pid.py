"""The PID controller."""

import math
from typing import Any

import casadi as ca

from loopwright.checks import validate_finite
from loopwright.control.controller import Controller
from loopwright.control.law import ELAPSED_STEPS, HELD_STEPS, Law, Symbols
from loopwright.control.ocp import is_open
from loopwright.control.tunables.bounds import OPEN, parse_bounds
from loopwright.control.tunables.settings import Tunable
from loopwright.errors import DesignError, suggest_name
from loopwright.model import Model
from loopwright.model.rotations import wrap_angle
from loopwright.signals import Variables, check_names, get_names

_MEMORY = ("pid.integral", "pid.rate", "pid.last", "pid.last_reference", "pid.started")
# pid.expected is the last sample, or after a jump, what the samples before it predicted.
_OUTLIER_MEMORY = ("pid.expected", "pid.earlier_rate", "pid.increment")
# A jump was an outlier if the next sample is back within this fraction of it.
_MAX_RETURN_RATIO = 1 / 16
# An outlier's effect on the integral lasts, so it counts this many times as much as that on the other terms.
_INTEGRAL_OUTLIER_FACTOR = 16
# The range of an input with one bound is this many times the span from that bound to its largest command so far.
_ONE_SIDED_RANGE_FACTOR = 4


class PID(Law):
    """A PID controller with anti-windup, a filtered derivative, setpoint weighting and bumpless transfer.

    It drives one input, and the others stay at their nominal values::

        input = nominal + kp (setpoint_weight (reference - start) - (signal - start))
                + ki integral(error) - kd d(signal)/dt

    `start` is the signal's first sample. The derivative acts on the signal alone, so a step of the reference gives no
    derivative kick. The derivative and the integral use the time between samples. With a bound, the integral stops
    where the input saturates, and a single outlier is rejected.

    Parameters
    ----------
    model : Model
        Names the signals. Its equations are not used.
    dt : float, optional
        The control period in seconds. The default is that of a discrete model.
    track : str
        The state or output that follows the reference.
    kp : float
        The proportional gain, in the input's unit per unit of the signal.
    ki, kd : float, default 0
        The integral and derivative gains, in that unit divided and multiplied by seconds.
    drive : str, optional
        The input. Required if the model has several.
    bounds : mapping of str to (low, high), optional
        The range of each input. None leaves a side open.
    filter_time : float, optional
        The time constant of the derivative's first-order filter in seconds. The default is a tenth of kd / kp.
    setpoint_weight : float, default 1
        The factor on the reference in the proportional term.

    Examples
    --------
    >>> pid = lw.PID(lw.plants.dc_motor(), dt=0.01, track="speed", kp=10, ki=30, bounds={"voltage": (-24, 24)})
    """

    # Even with ki at zero, since that can be set while running.
    integrates = True
    uncompensated = ("pid.last", "pid.expected")

    def __init__(
        self,
        model: Model,
        *,
        dt: float | None = None,
        track: str,
        kp: float,
        ki: float = 0.0,
        kd: float = 0.0,
        drive: str | None = None,
        bounds: dict[str, Any] | None = None,
        filter_time: float | None = None,
        setpoint_weight: float = 1.0,
    ) -> None:
        Controller.__init__(self, model, dt)
        inputs = get_names(model.inputs)
        measurable = get_names((*model.states, *model.outputs))
        if not isinstance(track, str):
            raise DesignError(f'A PID tracks one signal. Give its name, as track="{measurable[0]}", got {track!r}.')
        check_names([track], "track", measurable, "no state or output")
        driven = inputs[0] if drive is None and len(inputs) == 1 else drive
        if driven not in inputs:
            raise DesignError(f"drive must name the input that the PID moves. {suggest_name(drive, inputs)}")
        arguments = {"kp": kp, "ki": ki, "kd": kd, "setpoint_weight": setpoint_weight}
        gains = {f"pid.{name}": validate_finite(value, name, DesignError) for name, value in arguments.items()}
        default_filter_time = abs(kd / kp) / 10 if kp else self.dt
        time_constant = validate_finite(
            default_filter_time if filter_time is None else filter_time, "filter_time", DesignError
        )
        if time_constant < 0:
            raise DesignError(f"filter_time is in seconds, zero or more, got {filter_time!r}.")
        self._track = track
        self._drive = model.signals[driven]
        bound = parse_bounds(bounds, "bounds", inputs).get(driven, OPEN)
        self._bound_count = sum(map(math.isfinite, bound.widest_range))
        memory_names = list(_MEMORY)
        if self._bound_count:
            memory_names += _OUTLIER_MEMORY
        if self._bound_count == 1:
            memory_names.append("pid.peak")
        super().__init__(
            model,
            dt=self.dt,
            step=self._compute_step,
            references=[track],
            gains={**gains, "pid.filter_time": Tunable("pid.filter_time", "s", time_constant, least=0)},
            memory=dict.fromkeys(memory_names, 0.0),
            bounds=bounds,
        )

    def _compute_step(self, v: Variables, references: Variables) -> dict[str, Any]:
        kp, ki, kd, filter_time = (v[f"pid.{name}"] for name in ("kp", "ki", "kd", "filter_time"))
        low = v[f"{self._drive.name}.low"]
        high = v[f"{self._drive.name}.high"]
        signal = v[self._track]
        interval = self.dt * v[ELAPSED_STEPS]
        integral_gain = ki * (self.dt * v[HELD_STEPS])
        last, last_rate, outlier_increment = self._remove_outlier(v, interval)
        # The first sample moves the origin from zero to itself, as the wrap of an angle moves it by a turn.
        origin_offset = signal - v["pid.started"] * signal
        if self._track in self.model.rotations.angles:
            origin_offset = wrap_angle(last + origin_offset, signal) - last
        last += origin_offset
        reference = self._wrap_signal(references[self._track], signal)
        rate = (filter_time * last_rate + (signal - last)) / (filter_time + interval)
        memory = {"pid.rate": rate, "pid.last": signal, "pid.last_reference": reference, "pid.started": 1}
        direct_terms = self._compute_direct_terms(v, reference, signal, rate)
        increment = integral_gain * (reference - signal)

        if self._bound_count:
            expected = last + interval * last_rate
            jump_gain = ca.fabs(kd / (filter_time + interval)) + _INTEGRAL_OUTLIER_FACTOR * ca.fabs(integral_gain)
            input_range = high - low
            if self._bound_count == 1:
                jump_gain += ca.fabs(kp)
                bound = high if is_open(low) else low
                input_range = _ONE_SIDED_RANGE_FACTOR * (v["pid.peak"] + ca.fabs(bound - self._drive.nominal))
            is_jump = jump_gain * ca.fabs(signal - expected) > input_range
            memory["pid.expected"] = ca.if_else(is_jump, expected, signal)
            memory["pid.earlier_rate"] = last_rate
            is_first_jump = ca.logic_and(is_jump, v["pid.expected"] == v["pid.last"])
            if self._bound_count == 2:
                # Two bounds limit the harm of an outlier, but float32 could not subtract a huge increment again.
                increment = ca.if_else(ca.logic_and(is_first_jump, ca.fabs(increment) > input_range), 0, increment)
            else:
                # With one bound, a jump acts only from the next sample.
                increment = ca.if_else(is_first_jump, 0, increment)
                expected_terms = self._compute_direct_terms(v, reference, expected, last_rate)
                direct_terms = ca.if_else(is_first_jump, expected_terms, direct_terms)

        unweighted_gain = _get_unweighted_gain(v)
        integral_offset = unweighted_gain * origin_offset - outlier_increment
        integral = v["pid.integral"] + integral_offset
        command = direct_terms + integral + increment
        steady_command = self._drive.nominal + integral - unweighted_gain * reference
        increment -= _compute_windup(increment, command, steady_command, ca.vertcat(low, high), ki)
        memory["pid.integral"] = v["pid.integral"] + (integral_offset + increment)
        if self._bound_count:
            memory["pid.increment"] = increment
        if self._bound_count == 1:
            distance = ca.fabs(command - self._drive.nominal)
            memory["pid.peak"] = ca.if_else(distance < v["pid.peak"], v["pid.peak"], distance)
        nominal_inputs = {signal.name: signal.nominal for signal in self.model.inputs}
        return nominal_inputs | {self._drive.name: command} | memory

    def _remove_outlier(self, v: Variables, interval: ca.SX) -> tuple[ca.SX, ca.SX, ca.SX]:
        """Return the last sample, its rate and zero; or if it was an outlier, the expected ones and its increment."""
        if not self._bound_count:
            return v["pid.last"], v["pid.rate"], ca.SX(0)
        signal = v[self._track]
        deviation = signal - self._wrap_signal(v["pid.expected"] + interval * v["pid.earlier_rate"], signal)
        was_outlier = ca.fabs(deviation) < _MAX_RETURN_RATIO * ca.fabs(v["pid.last"] - v["pid.expected"])
        last = ca.if_else(was_outlier, v["pid.expected"], v["pid.last"])
        last_rate = ca.if_else(was_outlier, v["pid.earlier_rate"], v["pid.rate"])
        return last, last_rate, ca.if_else(was_outlier, v["pid.increment"], 0)

    def _wrap_signal(self, value: ca.SX, anchor: ca.SX) -> ca.SX:
        return self.model.rotations.wrap_to_nearest({self._track: value}, {self._track: anchor})[self._track]

    def _compute_direct_terms(self, gains: Any, reference: ca.SX, signal: ca.SX, rate: ca.SX) -> ca.SX:
        """Return the input without the integral."""
        proportional = gains["pid.kp"] * (gains["pid.setpoint_weight"] * reference - signal)
        return self._drive.nominal + proportional - gains["pid.kd"] * rate

    def adjust_memory(self, previous: Symbols, settings: Symbols, values: Symbols) -> dict[str, ca.SX]:
        """Return the integral after a change of tunables, for bumpless transfer."""
        reference, signal, rate = (values[f"pid.{name}"] for name in ("last_reference", "last", "rate"))
        kp, kd, weight = (settings[f"pid.{name}"] for name in ("kp", "kd", "setpoint_weight"))
        error = reference - signal
        low, high = self.get_bounds(settings, self._drive.name)
        previous_low, previous_high = self.get_bounds(previous, self._drive.name)
        command = self._compute_direct_terms(previous, reference, signal, rate) + values["pid.integral"]

        # These are written in differences of the gains, so that they are exactly zero for any other tunable.
        kp_change = kp - previous["pid.kp"]
        weight_change = weight - previous["pid.setpoint_weight"]
        offset_change = (kp_change * (1 - weight) - previous["pid.kp"] * weight_change) * reference
        bump = kp_change * error - (kd - previous["pid.kd"]) * rate
        # A saturated input hides any bump that leaves it saturated.
        min_bump = ca.if_else(command > low, ca.fmin(high - command, 0), -ca.inf)
        max_bump = ca.if_else(command < high, ca.fmax(low - command, 0), ca.inf)
        transfer = ca.fmin(ca.fmax(bump, min_bump), max_bump) - bump

        # What remains of the command without the terms that vanish at rest must be within a narrowed bound.
        proportional_terms = (kp * error, kp * weight * error)
        if not is_open(high):
            excess = command - ca.fmax(*proportional_terms) - ca.fmax(-kd * rate, 0) - high
            transfer -= ca.fmax(ca.fmin(excess, previous_high - high), 0)
        if not is_open(low):
            excess = command - ca.fmin(*proportional_terms) - ca.fmin(-kd * rate, 0) - low
            transfer -= ca.fmin(ca.fmax(excess, previous_low - low), 0)

        # Without integral action, nothing would ever remove the transfer.
        change = offset_change + ca.if_else(settings["pid.ki"], transfer, 0)
        return {"pid.integral": values["pid.integral"] + ca.if_else(values["pid.started"], change, 0)}

    def compute_memory_offsets(self, values: Variables, offset: ca.SX) -> dict[str, ca.SX]:
        """Return how far the memory moves when the signal and its reference both move by `offset`, at equal input.

        `values` has the gains and the memory by name.
        """
        offset = ca.if_else(values["pid.started"], offset, 0)
        integral_offset = _get_unweighted_gain(values) * offset
        sample_names = [name for name in ("pid.last", "pid.expected", "pid.last_reference") if name in self.memory]
        return dict.fromkeys(sample_names, offset) | {"pid.integral": integral_offset}


def _get_unweighted_gain(gains: Variables) -> ca.SX:
    return gains["pid.kp"] - gains["pid.kp"] * gains["pid.setpoint_weight"]


def _compute_windup(increment: ca.SX, command: ca.SX, steady_command: ca.SX, bounds: ca.SX, ki: ca.SX) -> ca.SX:
    """Return what anti-windup takes off the integral's `increment`, which `command` already includes.

    The integral may take the command up to a bound, but not past it. `steady_command` is the command at zero error and
    rate. While that is beyond the bound too, the integral goes back until either is at the bound.
    """
    low, high = ca.vertsplit(bounds)
    if is_open(low) and is_open(high):
        return ca.SX(0)
    applied = command if is_open(low) else ca.fmax(command, low)
    applied = applied if is_open(high) else ca.fmin(applied, high)
    excess = command - applied
    side = 1 - 2 * (excess < 0)
    if is_open(low) or is_open(high):
        side = -1 if is_open(high) else 1
    # Without integral action, nothing would ever undo the unwinding.
    unwinding = ca.if_else(ki, _get_positive_part(side * (steady_command - applied)), 0)
    return side * ca.fmin(ca.fabs(excess), _get_positive_part(side * increment + unwinding))


def _get_positive_part(value: ca.SX) -> ca.SX:
    """fmax(value, 0), in fewer instructions."""
    return (value + ca.fabs(value)) / 2
