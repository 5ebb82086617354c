"""The Crazyflie as a platform: the signals that a design must have, and the CPU time that it gets."""

import math
from statistics import fmean

from loopwright.codegen.bundle import generate
from loopwright.control.flight.airframe import ATTITUDE, BODY, get_thrust_exponent
from loopwright.design.specification import Design, check_design
from loopwright.errors import DesignError
from loopwright.signals import get_names

CORE_HZ = 168_000_000
# Estimated, after the sensors, the Kalman filter, the stabiliser, the radio and a positioning deck.
FREE_CPU_FRACTION = 0.5
BUDGET_TUNABLE = "solver.budget"
# The heading reference is kept this near to the vehicle's, so a turn never takes the thrust that holds it level.
MAX_HEADING_ERROR_DEGREES = 30
# A step may take this much of a period. The idle task needs the rest, and must run within 40 ms to feed the watchdog.
_MAX_PERIOD_FRACTION = 0.8
_MAX_STEP_SECONDS = 0.03

_UNITS = dict(zip(BODY, ["m"] * 3 + [""] * 4 + ["m/s"] * 3 + ["rad/s"] * 3, strict=True))
_ROTOR_SIGNALS = [
    [(f"{kind}{number}", unit) for number in range(1, 5)] for kind, unit in (("thrust", "hover"), ("speed", "rad/s"))
]


def validate_crazyflie_design(design: Design) -> None:
    """Raise DesignError unless the design has a Crazyflie's signals and period. Nothing is compiled."""
    check_design(design)
    has_body_measurements = all(_UNITS.get(signal.name) == signal.unit for signal in design.measurements)
    if not has_body_measurements or [(signal.name, signal.unit) for signal in design.inputs] not in _ROTOR_SIGNALS:
        raise DesignError(
            "A Crazyflie's design must have the inputs of lw.plants.quadrotor and measure only its body's states, in "
            f"its units. This one has the inputs {get_names(design.inputs)} and measures "
            f"{get_names(design.measurements)}. "
            "The Crazyflie estimates those states itself, so omit the lw.InertialEKF. To estimate the rotors' "
            "states, add an lw.EKF that measures the body's."
        )
    if get_hover_input(design) <= 0:
        raise DesignError("The nominal values of speed1 to speed4 must be the rotors' speed in hover, above 0 rad/s.")
    if design.estimator and not set(ATTITUDE) <= set(get_names(design.measurements)):
        raise DesignError(
            f"A Crazyflie may start at any heading, which this estimator would not know. Measure {', '.join(ATTITUDE)}."
        )
    if design.camera:
        raise DesignError("A Crazyflie's controller receives no images. The design's camera must be None.")
    if design.controller.backend != "native":
        raise DesignError("acados does not fit in a Crazyflie's RAM. Use backend='native'.")
    if not math.isclose(round(design.dt * 1000), design.dt * 1000):
        raise DesignError(f"dt must be a multiple of a Crazyflie's 1 ms tick, got {design.dt:g}.")


def has_speed_inputs(design: Design) -> bool:
    return get_thrust_exponent(design.inputs[0]) == 2


def get_hover_input(design: Design) -> float:
    """Return the input at which a rotor lifts a quarter of the weight."""
    return fmean(rotor.nominal for rotor in design.inputs) if has_speed_inputs(design) else 1.0


def compute_cycle_budget(design: Design) -> int:
    """Return the cycles that a step may take beside the Crazyflie's own tasks."""
    return round(min(_MAX_PERIOD_FRACTION * design.dt, _MAX_STEP_SECONDS) * FREE_CPU_FRACTION * CORE_HZ)


def convert_cycles_to_seconds(cycle_count: float) -> float:
    """Return the solver task's wall-clock time for `cycle_count`, beside the Crazyflie's own tasks."""
    return cycle_count / (FREE_CPU_FRACTION * CORE_HZ)


def find_bound_tunables(design: Design) -> dict[int, str]:
    """Return the index and name of each tunable that bounds a rotor's input, at all stages or at one."""
    bound_names = {f"{rotor}.{side}" for rotor in get_names(design.inputs) for side in ("low", "high")}
    return {
        index: name for index, name in enumerate(get_names(design.tunables)) if name.partition("[")[0] in bound_names
    }


def compute_solver_budget(design: Design, step_cycles: float) -> float:
    """Return the value of `solver.budget` that limits a whole step to `step_cycles`."""
    cycles = generate(design).cycles
    return step_cycles - (cycles.unbudgeted_cycles if cycles else 0)
