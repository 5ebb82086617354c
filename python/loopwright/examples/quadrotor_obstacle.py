"""A quadrotor is sent along a straight line through a pillar, and flies around it."""

import casadi as ca

import loopwright as lw

# The small constant keeps the gradient finite on the pillar's axis.
quadrotor = lw.plants.quadrotor().extend(
    parameters={"pillar_x": (1.0, "m"), "pillar_y": (0.05, "m")},
    outputs={"distance": ("m", lambda v: ca.sqrt((v.x - v.pillar_x) ** 2 + (v.y - v.pillar_y) ** 2 + 1e-9))},
)
rotors = ("thrust1", "thrust2", "thrust3", "thrust4")

design = lw.Design(
    controller=lw.MPC(
        quadrotor,
        dt=0.04,
        horizon=20,
        weights={("x", "y", "z"): [20, 20, 100], ("vx", "vy", "vz"): 2, "qz": 20, ("wx", "wy", "wz"): 0.05, rotors: 1},
        bounds=dict.fromkeys(rotors, (0, 1.8)) | {"distance": (0.3, None)},
    ),
    name="quadrotor_obstacle",
)

scenario = lw.Scenario(
    quadrotor,
    duration=4,
    initial={"z": 1},
    reference={"x": lambda t: min(0.8 * t, 2), "vx": lw.steps({0: 0.8, 2.5: 0}), "z": 1},
)
