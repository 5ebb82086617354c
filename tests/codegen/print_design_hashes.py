"""Prints the hash of one design of each kind whose C holds derived constants, as JSON."""

import json

import casadi as ca
import numpy as np

import loopwright as lw
from loopwright.examples import cart_pole, dc_motor, quadrotor_adaptive


def create_designs() -> dict[str, lw.Design]:
    random = np.random.default_rng(3)
    states = [f"x{index}" for index in range(7)]
    linear = lw.Model.from_matrices(
        random.uniform(-1, 1, (7, 7)) - np.eye(7), random.uniform(-1, 1, (7, 2)), states=states, inputs=["u", "v"]
    )
    weights = {("x0", "x1"): [[3, 1], [1, 2]], "x5": 0.3, "u": 0.1, "v": 0.2}
    bounds = {"u": (-1, 1), "v": (-2, 2), "x2": (-3, 3), "x3": lw.Soft(-1, 1)}
    mpc = lw.MPC(linear, dt=0.05, horizon=8, weights=weights, bounds=bounds, terminal_weights="riccati")
    network = lw.Network([lw.Layer(random.uniform(-1, 1, (9, 2)), np.zeros(9), "tanh"), lw.Layer(np.ones((1, 9)), [0])])
    arm = lw.Model(
        states=["angle", "rate"],
        inputs=["torque"],
        dynamics=lambda v: [v.rate, v.torque - ca.sin(v.angle) - network([v.angle, v.rate]) / 9],
    )
    arm_bounds = {"torque": (-3, 3)}
    envelope = {"angle": (-1, 1), "rate": (-2, 2)}
    estimator = lw.EKF(linear, measured={"x0": 0.01, "x4": 0.02}, sensor_errors={"x4": lw.Sine(1.3)})
    return {
        "lqr": lw.Design(lw.LQR(linear, dt=0.01, weights=weights, integral={"x0": 2})),
        "continuous_lqr": lw.Design(lw.LQR(linear, dt=0.001, weights=weights, continuous=True)),
        "linear_mpc": lw.Design(mpc),
        "ekf": lw.Design(lw.LQR(linear, dt=0.01, weights=weights), estimator=estimator),
        "supervised": dc_motor.design,
        "nonlinear_mpc": cart_pole.design,
        "network_mpc": lw.Design(lw.MPC(arm, dt=0.05, horizon=5, weights={"angle": 1}, bounds=arm_bounds | envelope)),
        "adaptive": lw.Design(
            lw.Adaptive(arm, dt=0.01, track={"angle": "rate"}, bandwidth=5, envelope=envelope, bounds=arm_bounds)
        ),
        "adaptive_flight": quadrotor_adaptive.design,
    }


if __name__ == "__main__":
    print(json.dumps({name: lw.generate(design).hash for name, design in create_designs().items()}))
