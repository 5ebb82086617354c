"""A quadrotor's rotors get the same thrust when the whole flight is rotated about the vertical."""

from functools import lru_cache

import numpy as np
from scipy.spatial.transform import Rotation

import loopwright as lw
from benchmarks.oracles.case import Case, Family, check_close
from benchmarks.oracles.rigid_body import QUATERNION, RATES, to_components
from loopwright.codegen.bundle import create_unoptimised_design

PERIOD = 0.02
POSITION = ("x", "y", "z")
VELOCITY = ("vx", "vy", "vz")
ROTORS = ("thrust1", "thrust2", "thrust3", "thrust4")
# In multiples of the hover thrust. MPC stops within 1e-6 of a cost of up to 100, and so within 1e-2 of an input of
# unit weight. The other controllers only round, by 1e-7 times gains of up to 1e3 in each step.
MPC_TOLERANCE = 1e-2
LAW_TOLERANCE = 1e-3


@lru_cache(maxsize=1)
def create_design(group_number: int) -> lw.Design:
    model = lw.plants.quadrotor()
    if group_number < 2:
        return create_unoptimised_design(lw.Design((lw.CascadedPID, lw.AdaptiveFlight)[group_number](model, dt=PERIOD)))
    mpc = lw.MPC(
        model,
        dt=PERIOD,
        horizon=6,
        weights={POSITION: 10, VELOCITY: 1, QUATERNION[1:]: [1, 3, 5], RATES: 0.05, ROTORS: 1},
        terminal_weights="riccati",
        bounds=dict.fromkeys(ROTORS, (0, 2)),
        tolerance=1e-6,
    )
    return create_unoptimised_design(lw.Design(mpc))


def check_rotated_flight(case: Case) -> None:
    """The rotated flight also has quaternions of either sign, and whole turns in its yaw reference."""
    design = create_design(case.group_number)
    is_mpc = isinstance(design.controller, lw.MPC)
    random = case.random
    position, velocity, goal = random.uniform(-0.3, 0.3, (3, 3))
    attitude = Rotation.from_rotvec(random.uniform(-0.3, 0.3, 3))
    goal_yaw = random.uniform(-2.6, 2.6)
    # The adaptive law's Gaussians are laid out in the world frame, so it is rotated only while it does not learn.
    learning_rates = [tunable.name for tunable in design.tunables if tunable.name.endswith(".adaptation")]
    is_learning = bool(learning_rates) and case.number % 2 == 0
    angle = 2 * np.pi * random.integers(-2, 3) + (0 if is_learning else random.uniform(-np.pi, np.pi))

    def simulate_thrusts(heading: float, start_sign: int, goal_sign: int) -> list[np.ndarray]:
        world = Rotation.from_rotvec([0, 0, heading])
        initial = dict(zip(POSITION + VELOCITY, world.apply([position, velocity]).ravel(), strict=True))
        reference = dict(zip(POSITION, world.apply(goal), strict=True))
        goal_attitude = to_components(Rotation.from_rotvec([0, 0, heading + goal_yaw]), goal_sign)
        scenario = lw.Scenario(
            design.controller.model,
            duration=1.5,
            initial=initial | to_components(world * attitude, start_sign),
            reference=reference | (goal_attitude if is_mpc else {"yaw": heading + goal_yaw}),
            tunables={} if is_learning else dict.fromkeys(learning_rates, 0),
        )
        run = lw.simulate(design, scenario)
        return [run[name] for name in ROTORS]

    actual = simulate_thrusts(angle, *random.choice([-1, 1], 2))
    check_close(actual, simulate_thrusts(0, 1, 1), MPC_TOLERANCE if is_mpc else LAW_TOLERANCE, "The thrust")


FAMILIES = [Family("flight_rotated", check_rotated_flight, 60, group_size=20, quick_count=0)]
