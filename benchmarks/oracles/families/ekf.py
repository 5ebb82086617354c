"""The EKF's estimates, against the textbook filter in float64 and against SciPy's rotations."""

from collections.abc import Callable
from functools import lru_cache

import casadi as ca
import numpy as np
from scipy.linalg import solve
from scipy.spatial.transform import Rotation

import loopwright as lw
from benchmarks.oracles import rigid_body
from benchmarks.oracles.case import Case, Family, check_close
from benchmarks.oracles.linear_plants import PERIOD, LinearPlant
from benchmarks.oracles.rigid_body import QUATERNION, RATES, TORQUES
from loopwright.codegen.bundle import create_unoptimised_design
from loopwright_hil import open_target

ArrayPair = tuple[np.ndarray, np.ndarray]

STEP_COUNT = 100
NOISE = 0.01
# As a fraction of the estimate's standard deviation. At an offset of 100, float32 rounds by 1e-3 of NOISE in each
# operation, and the filter sums that over its horizon.
ESTIMATE_TOLERANCE = 0.1


def check_against_kalman_filter(
    estimates: np.ndarray,
    measurements: np.ndarray,
    prior: list[np.ndarray],
    predict: Callable[..., ArrayPair],
    sense: Callable[..., ArrayPair],
) -> None:
    """The rows of the first two arguments are steps. `prior` is the result of `read_prior`.

    predict(step, x) gives the next state, and sense(x, sample) the innovation, each with its Jacobian. The product
    initialises from each sensor's first sample, so the oracle takes over its estimate up to the last of those.
    """
    estimate, covariance, process_covariance = prior
    has_sample = np.isfinite(measurements)
    start_step = has_sample.argmax(axis=0).max()
    for step, (sample, is_valid) in enumerate(zip(measurements, has_sample, strict=True)):
        innovation, jacobian = (part[is_valid] for part in sense(estimate, sample))
        innovation_covariance = jacobian @ covariance @ jacobian.T + NOISE**2 * np.eye(len(jacobian))
        gain = solve(innovation_covariance, jacobian @ covariance, assume_a="pos").T
        covariance = covariance - gain @ innovation_covariance @ gain.T
        estimate = estimates[step] if step <= start_step else estimate + gain @ innovation
        tolerance = ESTIMATE_TOLERANCE * np.maximum(np.sqrt(covariance.diagonal()), NOISE / 10)
        check_close(estimates[step], estimate, tolerance, f"The estimate of step {step}")
        estimate, transition = predict(step, estimate)
        covariance = transition @ covariance @ transition.T + process_covariance


def read_prior(design: lw.Design, scales: dict[str, float], nominal: np.ndarray) -> list[np.ndarray]:
    """Return `nominal`, and the initial and the process covariance of the states in `scales`, divided by those."""
    assert design.filter
    selection = np.array([[(s.name == name) / scale for s in design.estimates] for name, scale in scales.items()])
    # The study also runs on releases whose process noise is diagonal.
    process_covariance = getattr(design.filter, "process_covariance", np.diag(design.filter.process_noise**2))
    covariances = (np.diag(design.filter.initial_error**2), process_covariance)
    return [nominal, *(selection @ covariance @ selection.T for covariance in covariances)]


@lru_cache(maxsize=1)
def create_linear_design(seed: int) -> tuple[LinearPlant, lw.Design, float]:
    """Return also the delay, in periods."""
    random = np.random.default_rng(seed)
    plant = LinearPlant.draw(random)
    model = plant.create_model(random)
    inputs = plant.list_names("u")
    sensors = random.permutation(["x0", *plant.list_names("y")]).tolist()[: random.integers(1, 4)]
    ekf = lw.EKF(
        model,
        measured={name: NOISE * plant.scales[name] for name in sensors},
        sample_time={name: PERIOD * random.choice([1, 1, 3, 5]) for name in sensors},
    )
    controller = lw.MPC(
        model,
        dt=PERIOD,
        horizon=5,
        weights={name: 1 / plant.scales[name] ** 2 for name in ["x0", *inputs]},
        bounds={name: (plant.to_model_units(name, -1), plant.to_model_units(name, 1)) for name in inputs},
    )
    delay = float(random.choice([0, 0, 0.5, 2]))
    return plant, create_unoptimised_design(lw.Design(controller, ekf, delay=delay * PERIOD)), delay


def check_linear(case: Case) -> None:
    plant, design, delay = create_linear_design(int(case.group_random.integers(2**31)))
    states, inputs = map(plant.list_names, "xu")
    assert design.estimator
    sensors = list(design.estimator.measured)
    levels = plant.to_model_units("x0", case.random.normal(size=5))
    dropout = case.random.choice([0, 0.3])
    scenario = lw.Scenario(
        design.controller.model,
        duration=STEP_COUNT * PERIOD,
        reference={"x0": lw.steps({2 * index + 2: level for index, level in enumerate(levels)})},
        noise=design.estimator.measured,
        sample_time=design.estimator.sample_time,
        dropout=dict.fromkeys(sensors, dropout),
        delay=dict.fromkeys(inputs, delay * PERIOD),
        seed=int(case.random.integers(2**31)),
    )
    run = lw.simulate(design, scenario)
    measurements = plant.read_columns(run.measurements, sensors)
    first_step = np.isfinite(measurements).any(axis=1).argmax()
    whole_steps, fraction = int(delay), delay % 1
    history = np.pad(plant.read_columns(run, inputs), [(whole_steps + 1, 0), (0, 0)])[first_step:]
    early_a, early_b = plant.discretise(fraction * PERIOD)
    late_a, late_b = plant.discretise((1 - fraction) * PERIOD)
    rows = dict(zip(["x0", *plant.list_names("y")], [np.eye(len(states))[0], *plant.c], strict=True))
    jacobian = np.array([rows[name] for name in sensors])

    def predict(step: int, state: np.ndarray) -> ArrayPair:
        return late_a @ (early_a @ state + early_b @ history[step]) + late_b @ history[step + 1], late_a @ early_a

    check_against_kalman_filter(
        plant.read_columns(run.estimates, states)[first_step:],
        measurements[first_step:],
        read_prior(design, {name: plant.scales[name] for name in states}, np.zeros(len(states))),
        predict,
        lambda state, sample: (sample - jacobian @ state, jacobian),
    )


@lru_cache(maxsize=1)
def create_bearing_design(seed: int, is_declared: bool) -> tuple[lw.Design, float, float]:
    """Return also the unit of length and the nominal bearing."""
    random = np.random.default_rng(seed)
    scale = 10 ** random.uniform(-6, 6)
    bearing = random.choice([np.pi, random.uniform(-np.pi, np.pi)])
    model = lw.Model(
        states=["x", "y"],
        inputs=["vx", "vy"],
        outputs=["range", "bearing"],
        dynamics=lambda v: [scale * v.vx, scale * v.vy],
        observe=lambda v: [ca.hypot(v.x, v.y) / scale, ca.atan2(v.y, v.x)],
        nominal={"x": 3 * scale * np.cos(bearing), "y": 3 * scale * np.sin(bearing)},
        angles=["bearing"] if is_declared else [],
    )
    weights = {("x", "y"): 10 / scale**2, ("vx", "vy"): 1}
    controller = lw.MPC(model, dt=PERIOD, horizon=5, weights=weights, bounds=dict.fromkeys(("vx", "vy"), (-4, 4)))
    ekf = lw.EKF(
        model, measured={"range": NOISE, "bearing": NOISE}, sample_time={"range": PERIOD * random.choice([1, 3])}
    )
    return create_unoptimised_design(lw.Design(controller, ekf)), scale, bearing


def check_bearing(case: Case) -> None:
    """A vehicle circles a beacon, or rests. The oracle takes the bearing's innovation from complex numbers."""
    design, scale, bearing = create_bearing_design(int(case.group_random.integers(2**31)), case.group_number % 2 == 1)
    assert design.estimator
    rate = case.random.choice([-1, 0, 1]) * case.random.uniform(0.7, 1)
    scenario = lw.Scenario(
        design.controller.model,
        duration=STEP_COUNT * PERIOD,
        reference={
            "x": lambda time: 3 * scale * np.cos(bearing + rate * time),
            "y": lambda time: 3 * scale * np.sin(bearing + rate * time),
        },
        noise=design.estimator.measured,
        sample_time=design.estimator.sample_time,
        bias={"bearing": 2 * np.pi * case.random.integers(-1, 2)},
        dropout={"bearing": case.random.choice([0, 0.3])},
        seed=int(case.random.integers(2**31)),
    )
    run = lw.simulate(design, scenario)
    velocities = np.column_stack([run["vx"], run["vy"]])

    def sense(state: np.ndarray, sample: np.ndarray) -> ArrayPair:
        position = complex(*state)
        innovation = [sample[0] - abs(position), np.angle(np.exp(1j * sample[1]) / position)]
        return np.array(innovation), np.array([state / abs(position), [-state[1], state[0]] / (state @ state)])

    check_against_kalman_filter(
        np.column_stack([run.estimates["x"], run.estimates["y"]]) / scale,
        np.column_stack([run.measurements["range"], run.measurements["bearing"]]),
        read_prior(design, {"x": scale, "y": scale}, 3 * np.array([np.cos(bearing), np.sin(bearing)])),
        lambda step, state: (state + PERIOD * velocities[step], np.eye(2)),
        sense,
    )


@lru_cache(maxsize=1)
def create_attitude_design(seed: int) -> lw.Design:
    random = np.random.default_rng(seed)
    nominal = Rotation.random(rng=random) if random.random() < 0.5 else Rotation.identity()
    model = rigid_body.create_rigid_body(nominal, is_scalar_last=random.random() < 0.5)
    bounds = dict.fromkeys(TORQUES, (-1, 1))
    controller = lw.Law(model, dt=PERIOD, step=lambda v, _: -v.damping * v[RATES], gains={"damping": 1}, bounds=bounds)
    sensors = QUATERNION + RATES if random.random() < 0.5 else QUATERNION
    return create_unoptimised_design(lw.Design(controller, lw.EKF(model, measured=dict.fromkeys(sensors, NOISE))))


def check_attitude(case: Case) -> None:
    """A body tumbles from any attitude. Each sample has a random sign, and single components may be missing."""
    design = create_attitude_design(int(case.group_random.integers(2**31)))
    random = case.random
    rate = random.uniform(-1, 1, 3)
    actual = Rotation.random(rng=random) * Rotation.from_rotvec(np.outer(PERIOD * np.arange(STEP_COUNT), rate))
    quaternions = actual.as_quat(scalar_first=True) * random.choice([-1, 1], (STEP_COUNT, 1))
    samples = np.hstack([quaternions, np.tile(rate, (STEP_COUNT, 1))])[:, : len(design.measurements)]
    samples += NOISE * random.normal(size=samples.shape)
    samples[random.random(samples.shape) < random.choice([0, 0.2])] = np.nan
    with open_target(design) as target:
        target.set_tunable("damping", 0)
        estimates = np.array([target.step(sample).estimate for sample in samples])
    half = STEP_COUNT // 2
    estimated = rigid_body.to_rotation({s.name: estimates[half:, index] for index, s in enumerate(design.estimates)})
    # A sample's angle about each axis has a standard deviation of 2 NOISE. No filter should be off by four of those.
    check_close((actual[half:].inv() * estimated).as_rotvec(), 0, 8 * NOISE, "The estimated attitude")


FAMILIES = [
    Family("ekf_linear", check_linear, 96, group_size=8, quick_count=0),
    Family("ekf_bearing", check_bearing, 40, group_size=10, quick_count=2),
    Family("ekf_attitude", check_attitude, 60, group_size=15, quick_count=0),
]
