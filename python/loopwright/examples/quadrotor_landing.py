"""A quadrotor flies along a row of pads, finds its own with a downward camera, turns to its heading and lands on it.

It has no position sensor, and has no map of the pads.
"""

import casadi as ca
import numpy as np

import loopwright as lw
from loopwright.signals import Variables
from loopwright.vision import pads

DT = 0.02  # s
CRUISE_HEIGHT = 0.6  # m, the height of the search
ROW_END = 3.2  # m
FILTER_GAIN = 0.05  # the low-pass filter's gain on each new detection
quadrotor = lw.plants.quadrotor()
rotors = ("thrust1", "thrust2", "thrust3", "thrust4")
hover = lw.LQR(
    quadrotor,
    dt=DT,
    weights={
        ("x", "y", "z"): 10,
        ("qx", "qy", "qz"): [10, 10, 4],
        ("vx", "vy", "vz"): 3,
        ("wx", "wy", "wz"): 0.1,
        rotors: 10,
    },
)


def compute_step(v: Variables, _: Variables) -> dict[str, ca.SX]:
    skew = ca.skew(v["qx", "qy", "qz"])
    to_world = ca.SX.eye(3) + 2 * v.qw * skew + 2 * skew @ skew
    odometry = v["flown_x", "flown_y"]
    ray = to_world @ ca.vertcat(v.ahead, v.left, -1)
    detection = ca.vertcat(odometry - v.z * ray[:2] / ray[2], to_world[:2, :2] @ v["heading_cos", "heading_sin"])

    # The pad's pose is a probability-weighted mean of the detections. It is held below the camera's range.
    probability = sum((v.letter == number) * v[f"pad_{letter}"] for number, letter in enumerate(pads.LETTERS))
    gain = FILTER_GAIN * (v.z > pads.HEIGHTS[0])
    pad = v["goal_x", "goal_y", "goal_cos", "goal_sin"]
    belief = v.belief + gain * (probability - v.belief)
    pad += gain * probability / (belief + 1e-6) * (detection - pad)

    # Descend in a cone above a detected pad, or else fly along the row.
    is_detected = belief > 0.7
    pad_direction = to_world[:2, :2].T @ pad[2:]
    position_error = odometry - ca.if_else(is_detected, pad[:2], ca.vertcat(ca.fmin(v.flown_x + 0.5, ROW_END), 0))
    heading_error = is_detected * ca.atan2(pad_direction[1], pad_direction[0])
    cone_height = 8 * ca.fmax(ca.norm_2(position_error) - 0.02, 0) + heading_error**2
    height = ca.if_else(is_detected, ca.fmin(cone_height, CRUISE_HEIGHT), CRUISE_HEIGHT)

    # The hover's gain acts in the body frame, on errors that are saturated to limit the speed.
    horizontal_error = position_error / ca.fmax(ca.norm_2(position_error) / 0.3, 1)
    position_error = ca.vertcat(horizontal_error, ca.fmin(v.z - height, 0.2))
    attitude = ca.vertcat(to_world[2, 1], -to_world[2, 0], -ca.tanh(heading_error)) / 2
    error = ca.vertcat(to_world.T @ position_error, attitude, to_world.T @ v["vx", "vy", "vz"], v["wx", "wy", "wz"])
    return ca.vertcat(1 - hover.gain @ error, odometry + DT * v["vx", "vy"], belief, pad)


def create_design(network: lw.PictureNetwork) -> lw.Design:
    """The tunable `letter` chooses the pad: 0 for L, 1 for T, 2 for U."""
    camera = lw.Camera(network, sample_time=0.1)
    law = lw.Law(
        camera.added_to(quadrotor),
        dt=DT,
        step=compute_step,
        gains={"letter": 1},
        memory={"flown_x": 0, "flown_y": 0, "belief": 0, "goal_x": 0, "goal_y": 0, "goal_cos": 1, "goal_sin": 0},
        bounds=dict.fromkeys(rotors, (0, 1.8)),
    )
    return lw.Design(law, camera=camera, board="stm32f405", name="quadrotor_landing")


def create_scenario(seed: int) -> tuple[lw.Scenario, pads.Pad]:
    """Return a scenario with three letters and a decoy in a random order, and the pad to land on."""
    rng = np.random.default_rng(seed)
    marks = rng.permutation([*pads.LETTERS, rng.choice(pads.DECOYS)]).tolist()
    poses = rng.uniform([-0.1, -0.15, -np.pi], [0.1, 0.15, np.pi], (4, 3)) + np.outer(range(1, 5), [0.7, 0, 0])
    row = {mark: pads.Pad(mark, *pose) for mark, pose in zip(marks, poses, strict=True)}
    letter = int(rng.integers(len(pads.LETTERS)))
    yaw = rng.uniform(-np.pi, np.pi)
    start = rng.uniform([-0.2, -0.1, 0.4, -0.2, -0.2], [0.2, 0.1, 0.9, 0.2, 0.2])
    scenario = lw.Scenario(
        quadrotor,
        duration=14,
        initial=dict(zip(("x", "y", "z", "vx", "vy"), start, strict=True), qw=np.cos(yaw / 2), qz=np.sin(yaw / 2)),
        tunables={"letter": letter},
        noise={"z": 0.003, "vx": 0.02, "vy": 0.02, "vz": 0.02}
        | dict.fromkeys(("qx", "qy", "qz"), 0.002)
        | dict.fromkeys(("wx", "wy", "wz", *rotors), 0.01),
        bias={name: rng.uniform(-0.01, 0.01) for name in ("vx", "vy")},
        picture=pads.Field(list(row.values()), rng).picture,
        seed=seed,
    )
    return scenario, row[pads.LETTERS[letter]]


design = create_design(lw.load_picture_network(pads.TRAINED))  # or lander(pads.train()), which takes minutes
scenario, _ = create_scenario(0)
