"""A Crazyflie-sized quadrotor flies a figure of eight in gusts, and drops a payload unknown to its controller."""

import loopwright as lw

# Replace lw.AdaptiveFlight by lw.CascadedPID to compare the two.
design = lw.Design(lw.AdaptiveFlight(lw.plants.quadrotor(rotor_lag=0.05), dt=0.004), name="quadrotor_adaptive")

path = lw.Trajectory.figure_of_eight(reach=1.0, period=5.0)
scenario = lw.Scenario(
    lw.plants.quadrotor(rotor_lag=0.05, disturbed=True),
    duration=16,
    initial=path.initial,
    reference=path.reference(design),
    parameters={
        "payload": lw.steps({0: 0.008, 8: 0}),
        "payload_x": 0.005,
        "rotor_drag": 0.007,
        "wind_x": lw.gusts(0.5, mean=1.0, seed=1),
        "wind_y": lw.gusts(0.5, seed=2),
    },
    noise=dict.fromkeys(["x", "y", "z"], 0.001) | dict.fromkeys(["vx", "vy", "vz", "wx", "wy", "wz"], 0.005),
    substeps=2,
)
