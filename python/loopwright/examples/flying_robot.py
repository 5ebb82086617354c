"""A planar robot plans the flight to its dock that minimises fuel, then follows it with three noisy sensors."""

import math

import loopwright as lw

robot = lw.plants.flying_robot()
states = ("x", "y", "heading", "vx", "vy", "heading_rate")
thrusters = ("u1", "u2", "u3", "u4")
bounds = dict.fromkeys(thrusters, (0, 1))
start = {"x": -10, "y": -10, "heading": math.pi / 2}
noise = {"x": 0.01, "y": 0.01, "heading": 0.01}

plan = lw.plan(
    lw.MPC(
        robot,
        dt=0.4,
        horizon=30,
        fuel=dict.fromkeys(thrusters, 0.4),
        # Without this arc, the robot saves 11% of the fuel by turning three quarters the other way round.
        bounds=bounds | {"heading": (-3, 3)},
        terminal_state=dict.fromkeys(states, 0),
    ),
    initial=start,
)


def tracker(model: lw.Model) -> lw.Design:
    """The same controller and filter serve the equations and a model learned from logs."""
    return lw.Design(
        controller=lw.MPC(
            model,
            dt=0.4,
            horizon=10,
            control_horizon=4,
            weights={states: 25},
            rate_weights={thrusters: 0.04},
            bounds=bounds,
            exclusive=[("u1", "u2"), ("u3", "u4")],
        ),
        estimator=lw.EKF(model, measured=noise),
        name="flying_robot",
    )


design = tracker(robot)
scenario = lw.Scenario(robot, duration=32 * 0.4, initial=start, reference=plan.reference(design), noise=noise)
