"""Simulates a design on a Crazyflie with its rotor lag, thrust limits and delays, before it is exported."""

import math
from dataclasses import dataclass, replace

import numpy as np

from loopwright.control.flight.airframe import ATTITUDE, POSITION, RATES, VELOCITY
from loopwright.design.specification import Design
from loopwright.errors import DesignError
from loopwright.exports.crazyflie.platform import (
    BUDGET_TUNABLE,
    MAX_HEADING_ERROR_DEGREES,
    compute_solver_budget,
    convert_cycles_to_seconds,
    find_bound_tunables,
    get_hover_input,
    has_speed_inputs,
)
from loopwright.plants import quadrotor
from loopwright.protocol import Status
from loopwright.results.run import Run
from loopwright.signals import Array, get_names
from loopwright.sim.loop.closed_loop import simulate_until_divergence
from loopwright.sim.scenario.specification import Scenario

# RotorPy's crazyflie_params.py.
ROTOR_LAG_SECONDS = 0.072
# The narrowest THRUST_MIN and THRUST_MAX of platform_defaults_cf2.h since 2025.09, over a rotor's hover thrust at 33 g.
_THRUST_RATIOS = np.array([0.02, 0.1125]) / (0.033 * 9.81 / 4)
# The gyro's filters and the Kalman filter's 100 Hz each delay their signals by about this.
_SENSOR_DELAY_SECONDS = 0.005
# The stabiliser collects a result in its next tick.
_TICK_SECONDS = 0.001
_MIN_WORST_DELAY_SECONDS = 0.01
_NOISE = dict.fromkeys((*POSITION, *ATTITUDE), 5e-4) | dict.fromkeys((*VELOCITY, *RATES), 2e-3)
_DURATION_SECONDS = 6.0
_HOVER_POSITION = (0.0, 0.0, 1.0)
_BOUND_MARGIN_METRES = 0.4
_HEADINGS_DEGREES = (15, 45, 90, 180)
# In the last second.
_MAX_FINAL_DISTANCE_METRES = 0.2
_MAX_FINAL_BODY_RATE = 0.5
_UNUSABLE_STATUSES = (Status.BAD_MEASUREMENT, Status.FAILED, Status.UNTRAINED)
# The app ignores an unusable step, and hands over to the stock PID after this many in a row.
_MAX_UNUSABLE_STEPS = 3


@dataclass(frozen=True)
class _Trial:
    """The vehicle starts at rest at `initial_offset` from the hover position, and is sent to `target_offset`."""

    description: str
    cycle_budget: float
    delay_seconds: float
    initial_offset: tuple[float, float, float] = (0.05, 0.02, 0.0)
    target_offset: tuple[float, float, float] = (0.0, 0.0, 0.0)
    initial_heading_degrees: float = 0.0
    target_heading_degrees: float = 0.0
    max_tilt_degrees: float = 20.0
    max_distance_metres: float = 0.2
    max_final_distance_metres: float = _MAX_FINAL_DISTANCE_METRES
    allows_handover: bool = False


@dataclass(frozen=True)
class HoverCheck:
    """With steps of up to `max_cycles`, the design hovers at headings up to `max_heading_degrees` either way."""

    max_cycles: float
    delay_seconds: float
    max_heading_degrees: int

    def __repr__(self) -> str:
        summary = (
            f"Hovers in simulation with {1e3 * ROTOR_LAG_SECONDS:g} ms of rotor lag, up to "
            f"{1e3 * self.delay_seconds:.0f} ms of delay, and the motors' thrust limits."
        )
        if self.max_heading_degrees == _HEADINGS_DEGREES[-1]:
            return summary
        return f"{summary} The stock PID flies at headings beyond {self.max_heading_degrees} degrees."


def check_hover(design: Design, max_cycles: float) -> HoverCheck:
    """Raise DesignError unless the design hovers and follows a step, with steps of up to `max_cycles`."""
    latency_seconds = convert_cycles_to_seconds(max_cycles) + _TICK_SECONDS
    max_delay = max(_SENSOR_DELAY_SECONDS + latency_seconds, _MIN_WORST_DELAY_SECONDS)
    hover = _Trial("hovering from 5 cm off its setpoint", max_cycles, max_delay)
    step = _Trial(
        "after a setpoint step of 36 cm",
        max_cycles,
        max_delay,
        target_offset=(0.3, 0.0, 0.2),
        target_heading_degrees=MAX_HEADING_ERROR_DEGREES,
        max_tilt_degrees=60.0,
        max_distance_metres=0.6,
        allows_handover=True,
    )
    for trial in (hover, replace(hover, delay_seconds=_SENSOR_DELAY_SECONDS), step):
        _require_success(design, trial, "design", max_delay)
    if design.fallback:
        # A fallback may only keep the vehicle level.
        level = replace(hover, cycle_budget=math.inf, max_distance_metres=math.inf, max_final_distance_metres=math.inf)
        _require_success(design.fallback, level, "supervisor's fallback", max_delay)
    return HoverCheck(max_cycles, max_delay, _find_max_heading(design, hover))


def _require_success(design: Design, trial: _Trial, role: str, max_delay_seconds: float) -> None:
    if failure := _run_trial(design, trial):
        low, high = _THRUST_RATIOS
        raise DesignError(
            f"The {role} would not fly a Crazyflie: {trial.description}, {failure}. The simulated vehicle has "
            f"{1e3 * ROTOR_LAG_SECONDS:g} ms of rotor lag, {1e3 * trial.delay_seconds:.0f} ms of delay, and "
            f"{low:.2f} to {high:.2f} times its hover thrust. Design on lw.plants.quadrotor(rotor_lag="
            f"{ROTOR_LAG_SECONDS:g}) with references for x, y and z, give MPC an lw.EKF for the rotors' states and "
            f"Design(delay={0.5 * (_SENSOR_DELAY_SECONDS + max_delay_seconds):.3f}), or lower the gains. "
            "`loopwright new quadrotor_crazyflie` copies a design that passes."
        )


def _find_max_heading(design: Design, hover: _Trial) -> int:
    """A linear or learned controller may be valid only near the heading that it was designed for."""
    max_heading = 0
    for heading in _HEADINGS_DEGREES:
        for signed_heading in (heading, -heading):
            trial = replace(
                hover,
                description=f"hovering at a heading of {signed_heading} degrees",
                initial_heading_degrees=signed_heading,
                target_heading_degrees=signed_heading,
            )
            if not max_heading:
                _require_success(design, trial, "design", hover.delay_seconds)
            elif _run_trial(design, trial):
                return max_heading
        max_heading = heading
    return max_heading


def _run_trial(design: Design, trial: _Trial) -> str | None:
    """Describe the first criterion that the design fails, if any."""
    target = _get_position(design, trial.target_offset)
    run = simulate_until_divergence(design, _make_scenario(design, trial, target))
    end, handover = _find_handover(run)
    tilts = np.degrees(np.arccos(np.clip(1 - 2 * (run["qx"] ** 2 + run["qy"] ** 2), -1, 1)))
    distances = np.linalg.norm(np.column_stack([run[axis] for axis in POSITION]) - target, axis=1)
    for values, limit, template in (
        (tilts, trial.max_tilt_degrees, "it tilts by more than {:g} degrees"),
        (distances, trial.max_distance_metres, "it is more than {:g} m from the setpoint"),
    ):
        exceeded = np.flatnonzero(values[:end] > limit)
        if exceeded.size:
            return f"{template.format(limit)} after {run.time[exceeded[0]]:.2f} s"
    if handover:
        return None if trial.allows_handover else handover
    if run.stopped:
        return "the simulation diverges"
    is_final = run.time >= _DURATION_SECONDS - 1
    body_rate = max(np.abs(run[axis][is_final]).max() for axis in RATES)
    if body_rate > _MAX_FINAL_BODY_RATE:
        return f"it still turns at {body_rate:.2g} rad/s after {_DURATION_SECONDS - 1:g} s"
    if distances[-1] > trial.max_final_distance_metres:
        return f"it ends {distances[-1]:.2f} m from the setpoint"
    return None


def _find_handover(run: Run) -> tuple[int, str | None]:
    """Return the step at which the design stops flying, or the run's length, and the reason."""
    if fault := run.first_fault:
        return int(np.flatnonzero(run.fault)[0]), f"its supervisor trips ({fault})"
    unusable_count = 0
    for step, status in enumerate(run.status):
        unusable_count = unusable_count + 1 if status in _UNUSABLE_STATUSES else 0
        if unusable_count == _MAX_UNUSABLE_STEPS:
            return step, f"its steps end with the status {Status(status).name} after {run.time[step]:.2f} s"
    return len(run), None


def _get_position(design: Design, offset: tuple[float, float, float]) -> Array:
    """Return the hover position plus `offset`, moved inside the design's bounds and envelope."""
    envelope = design.supervisor.envelope if design.supervisor else {}
    position = []
    for axis, default, shift in zip(POSITION, _HOVER_POSITION, offset, strict=True):
        intervals = [ranges.get(axis, (-math.inf, math.inf)) for ranges in (design.bounds, envelope)]
        lower = max(interval[0] for interval in intervals)
        upper = min(interval[1] for interval in intervals)
        margin = min(_BOUND_MARGIN_METRES, (upper - lower) / 2)
        centre = np.clip(default, lower + margin, upper - margin)
        position.append(centre + np.clip(shift, -0.75 * margin, 0.75 * margin))
    return np.array(position)


def _make_pose(position: Array, heading_degrees: float) -> dict[str, float]:
    half_heading = math.radians(heading_degrees) / 2
    return dict(zip(POSITION, position, strict=True)) | {"qw": math.cos(half_heading), "qz": math.sin(half_heading)}


def _make_scenario(design: Design, trial: _Trial, target: Array) -> Scenario:
    """Set the tunables and references as the generated app does."""
    hover_input = get_hover_input(design)
    is_speed_input = has_speed_inputs(design)
    min_input, max_input = hover_input * (np.sqrt(_THRUST_RATIOS) if is_speed_input else _THRUST_RATIOS)
    defaults = {tunable.name: tunable.nominal for tunable in design.tunables}
    tunables = {name: np.clip(defaults[name], min_input, max_input) for name in find_bound_tunables(design).values()}
    if BUDGET_TUNABLE in defaults:
        tunables[BUDGET_TUNABLE] = min(defaults[BUDGET_TUNABLE], compute_solver_budget(design, trial.cycle_budget))
    targets = _make_pose(target, trial.target_heading_degrees) | {"yaw": math.radians(trial.target_heading_degrees)}
    return Scenario(
        quadrotor(rotor_lag=ROTOR_LAG_SECONDS, hover_speed=hover_input if is_speed_input else None),
        duration=_DURATION_SECONDS,
        initial=_make_pose(_get_position(design, trial.initial_offset), trial.initial_heading_degrees),
        reference={name: value for name, value in targets.items() if name in get_names(design.references)},
        tunables=tunables,
        noise={name: _NOISE[name] for name in get_names(design.measurements)},
        delay=dict.fromkeys(get_names(design.inputs), trial.delay_seconds),
        saturation=dict.fromkeys(get_names(design.inputs), (min_input, max_input)),
        preview=False,
        substeps=2,
    )
