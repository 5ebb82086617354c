"""A Crazyflie-sized quadrotor climbs from rest onto a figure of eight, with a preview of the reference."""

import math

import loopwright as lw

quadrotor = lw.plants.quadrotor()
rotors = ("thrust1", "thrust2", "thrust3", "thrust4")

design = lw.Design(
    controller=lw.MPC(
        quadrotor,
        dt=0.02,
        horizon=20,
        weights={
            ("x", "y", "z"): 100,
            ("vx", "vy", "vz"): 2,
            ("qx", "qy", "qz"): [1, 1, 20],
            ("wx", "wy", "wz"): [0.02, 0.02, 0.1],
            rotors: 1,
        },
        bounds=dict.fromkeys(rotors, (0, 1.8)),
    ),
    board="stm32f405",
    name="quadrotor",
)

rate = 2 * math.pi / 4  # rad/s: one lap in 4 s
scenario = lw.Scenario(
    quadrotor,
    duration=8,
    initial={"z": 0.5},
    reference={
        "x": lambda t: math.sin(rate * t),
        "y": lambda t: 0.5 * math.sin(2 * rate * t),
        "z": 1.0,
        "vx": lambda t: rate * math.cos(rate * t),
        "vy": lambda t: rate * math.cos(2 * rate * t),
    },
)
