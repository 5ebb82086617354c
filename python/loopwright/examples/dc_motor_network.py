"""A network learns a motor's PID when this runs, and falls back to the PID outside the range that it was trained in."""

import numpy as np

import loopwright as lw

motor = lw.plants.dc_motor()
pid = lw.PID(motor, dt=0.01, track="speed", kp=10, ki=30, kd=0.5, bounds={"voltage": (-24, 24)})

scenario = lw.Scenario(
    motor,
    duration=10,
    reference={"speed": lw.steps({1: 2, 7: -2})},
    parameters={"load": lw.steps({5: 0.2})},
    noise={"speed": 0.02},
)

rng = np.random.default_rng(0)
training = [
    scenario.replace(
        reference={"speed": np.repeat(rng.uniform(-3, 3, 10), 100)},
        parameters={"load": np.repeat(rng.uniform(-0.3, 0.3, 4), 250)},
        seed=seed,
    )
    for seed in range(1, 21)
]
network = lw.imitate(lw.Design(pid), training)
design = lw.Design(network, name="dc_motor_network")
