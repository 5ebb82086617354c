"""MPC for a real Crazyflie, whose rotors lag and saturate. Export it with `loopwright generate --crazyflie`."""

import loopwright as lw

quadrotor = lw.plants.quadrotor(rotor_lag=0.072)
rotors = ("thrust1", "thrust2", "thrust3", "thrust4")
# The Crazyflie's own estimator supplies the body's states, with about this noise. The EKF adds the rotors' states.
noise = (
    dict.fromkeys(["x", "y", "z"], 0.002)
    | dict.fromkeys(["qw", "qx", "qy", "qz"], 0.002)
    | dict.fromkeys(["vx", "vy", "vz", "wx", "wy", "wz"], 0.01)
)
delay = 0.015  # s: the sensors' filters and the computation
thrust_range = (0.25, 1.39)  # in multiples of the hover thrust

design = lw.Design(
    controller=lw.MPC(
        quadrotor,
        dt=0.02,
        horizon=12,
        weights={
            ("x", "y", "z"): 300,
            ("vx", "vy", "vz"): 5,
            ("qx", "qy", "qz"): 20,
            ("wx", "wy", "wz"): 0.3,
            rotors: 3,
        },
        bounds=dict.fromkeys(rotors, thrust_range),
        integrator=lw.Midpoint(),
    ),
    estimator=lw.EKF(quadrotor, measured=noise),
    delay=delay,
    board="stm32f405",
    name="quadrotor_crazyflie",
)

path = lw.Trajectory.figure_of_eight(reach=1.0, period=6.0)
scenario = lw.Scenario(
    quadrotor,
    duration=8,
    initial=path.initial,
    reference=path.reference(design),
    noise=noise,
    delay=dict.fromkeys(rotors, delay),
    saturation=dict.fromkeys(rotors, thrust_range),
    substeps=2,
)
