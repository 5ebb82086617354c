"""LQR and MPC over a default EKF under a default supervisor, on random plants. docs/performance.md has the method."""

import copy
import dataclasses
import sys
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed
from scipy import linalg

import loopwright as lw
from benchmarks.random_plants import KINDS, MAX_ORDER, MODEL_ERROR, RandomPlant, draw_plant
from loopwright.analysis.operating_point import is_stiff
from loopwright.codegen.bundle import create_unoptimised_design
from loopwright.estimation.linear_controller import LinearController, linearise_controller
from loopwright.estimation.noise_model import LinearSystem, NoiseModel
from loopwright.progress import Progress, suppress_progress

DRAW_COUNT = 330
DEFECT_DRAW_COUNT = 30
CONTROLLERS = ("LQR", "MPC")
FAULTS = ("stuck", "zeroed", "reversed")
# Each defect, and the counter that it should raise.
DEFECTS = {"noise": "failed_loop_count", "threshold": "false_trip_count", "unchecked": "missed_fault_count"}
ACTUATOR_NOISE = 0.005  # of the input's bound
SETTLING_BAND = 0.05


class Loop(NamedTuple):
    """A controller for a plant, with a reference step of one unit of the output."""

    plant: RandomPlant
    model: lw.Model
    controller: Any
    bound: float
    noise: dict[str, float]
    estimates_load: bool
    ideal_settling_time: float

    @property
    def step_size(self) -> float:
        return float(self.plant.state_units[-1])

    @property
    def input_scale(self) -> float:
        return self.bound / self.plant.input_unit


def discretise_plant(plant: RandomPlant, gain: float = 1.0, speed: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    """The sampled linear plant, with its states divided by their units."""
    order = len(plant.a)
    block = np.zeros((order + 1, order + 1))
    block[:order] = np.column_stack([plant.a, gain * plant.b / plant.input_unit])
    a, b = np.hsplit(linalg.expm(block * speed * plant.dt / plant.time_scale)[:order], [order])
    return a, b


def scale_controller(plant: RandomPlant, controller: Any) -> LinearController:
    law = linearise_controller(controller)
    order = len(plant.a)
    return LinearController(law.a, law.b[:, :order] * plant.state_units, law.c, law.d[:, :order] * plant.state_units)


def create_loop(plant: RandomPlant, controller_name: str, random: np.random.Generator) -> Loop:
    output_weight = plant.state_units[-1] ** -2
    input_weight = 10 ** random.uniform(-2, 0) / plant.input_unit**2
    steps_per_time_scale = plant.time_scale / plant.dt
    is_offset_free = random.random() < 0.5

    def create_controller(model: lw.Model, bounds: dict[str, Any] | None) -> Any:
        output = plant.sensors[0]
        if controller_name == "LQR":
            integral = {output: output_weight * (0.5 / plant.time_scale) ** 2} if is_offset_free else None
            weights = {output: output_weight, "u": input_weight}
            return lw.LQR(model, dt=plant.dt, weights=weights, integral=integral, bounds=bounds)
        return lw.MPC(
            model,
            dt=plant.dt,
            horizon=10,
            weights={output: output_weight},
            rate_weights={"u": input_weight * (0.3 * steps_per_time_scale) ** 2},
            terminal_weights="riccati",
            integrator=lw.Trapezoid() if is_stiff(model, plant.dt) else None,
            bounds=bounds,
        )

    # The bound and the noise are sized from the linear loop with its true state.
    linear_model = dataclasses.replace(plant, is_nonlinear=False).create_model(1.0)
    times = np.arange(round(60 * steps_per_time_scale)) * plant.dt
    states, inputs = simulate_ideal_step(
        plant, scale_controller(plant, create_controller(linear_model, None)), len(times)
    )
    bound = float(np.abs(inputs).max()) / random.uniform(0.3, 0.7)
    spans = np.abs(states).max(axis=0) * plant.state_units
    noise = {f"x{index}": spans[index] / 10 ** random.uniform(2, 3) for index in plant.sensor_indices}
    settling_time = times[np.abs(states[:, -1] - 1) > SETTLING_BAND][-1]
    model = plant.create_model(bound / plant.input_unit)
    controller = create_controller(model, {"u": (-bound, bound)})
    return Loop(plant, model, controller, bound, noise, is_offset_free and controller_name == "MPC", settling_time)


def simulate_ideal_step(plant: RandomPlant, law: LinearController, step_count: int) -> tuple[np.ndarray, np.ndarray]:
    """The linear loop's states and input on its way from rest to an output of 1."""
    a, b = discretise_plant(plant)
    order = len(a)
    balance = np.block([[plant.a, plant.b[:, None]], [np.eye(order + 1)[order - 1]]])
    target = np.linalg.solve(balance, np.eye(order + 1)[order])
    target_input = target[order] * plant.input_unit
    error = -target[:order]
    # MPC remembers its last input, and LQR an integral that starts at zero.
    memory = np.zeros(len(law.a)) - (0 if law.has_integrator else target_input)
    states, inputs = [], []
    for _ in range(step_count):
        deviation = law.c @ memory + law.d @ error
        states.append(error + target[:order])
        inputs.append(deviation[0] + target_input)
        memory = law.a @ memory + law.b @ error
        error = a @ error + b @ deviation
    return np.array(states), np.array(inputs)


def can_kalman_filter_stabilise(loop: Loop, gain: float = 1.0, speed: float = 1.0) -> bool:
    """With SciPy's filter for the true noise: the linear loop is stable, and 3 sigma of its input is within bounds."""
    plant = loop.plant
    law = scale_controller(plant, loop.controller)
    a, b = discretise_plant(plant)
    true_a, true_b = discretise_plant(plant, gain, speed)
    order = len(a)
    c = np.eye(order)[list(plant.sensor_indices)]
    sensor_noise = np.diag(np.array(list(loop.noise.values())) / plant.state_units[list(plant.sensor_indices)])
    actuator_noise = ACTUATOR_NOISE * loop.bound
    covariance = linalg.solve_discrete_are(a.T, c.T, b @ b.T * actuator_noise**2, sensor_noise**2)
    filter_gain = covariance @ c.T @ np.linalg.inv(c @ covariance @ c.T + sensor_noise**2)
    # Rows are linear in (state, predicted state, controller memory, sensor noise, actuator noise).
    sizes = np.cumsum([order, order, len(law.a), len(c)])
    state, predicted, memory, sensor, actuator = np.vsplit(np.eye(sizes[-1] + 1), sizes)
    estimate = predicted + filter_gain @ (c @ (state - predicted) + sensor_noise @ sensor)
    command = law.c @ memory + law.d @ estimate
    next_state = np.vstack(
        [
            true_a @ state + true_b @ (command + actuator_noise * actuator),
            a @ estimate + b @ command,
            law.a @ memory + law.b @ estimate,
        ]
    )
    transition, noise_input = np.hsplit(next_state, [sizes[2]])
    if np.abs(np.linalg.eigvals(transition)).max() >= 1:
        return False
    transition, scaling = linalg.matrix_balance(transition, permute=False)
    noise_input = np.linalg.solve(scaling, noise_input)
    state_covariance = scaling @ linalg.solve_discrete_lyapunov(transition, noise_input @ noise_input.T) @ scaling
    variance = command @ linalg.block_diag(state_covariance, np.eye(len(c) + 1)) @ command.T
    return bool(3 * np.sqrt(variance[0, 0]) < loop.bound)


def create_design(loop: Loop, defect: str | None) -> lw.Design:
    process_noise = None
    if defect == "noise":
        # Each state drifts enough to stand out from the sensors' noise within ten samples, whatever the rate.
        plant = loop.plant
        rows = np.eye(len(plant.a))[list(plant.sensor_indices)] * plant.state_units
        system = LinearSystem(*discretise_plant(plant), rows / np.array(list(loop.noise.values()))[:, None])
        observability = NoiseModel([system], np.ones(1), np.ones(1)).compute_observability(10)[0]
        deviations = plant.state_units / np.sqrt(10 * observability)
        process_noise = {f"x{index}": deviation for index, deviation in enumerate(deviations)}
    estimate = ["load"] if loop.estimates_load else []
    design = lw.Design(
        loop.controller,
        lw.EKF(loop.model, measured=loop.noise, estimate=estimate, process_noise=process_noise),
        supervisor=lw.Supervisor(unchecked_sensors=loop.plant.sensors if defect in ("unchecked", "noise") else ()),
        # Equal designs share their generated files, so one with a planted defect needs its own name.
        name=f"defect_{defect}" if defect else None,
    )
    # An unoptimised build gives the same bits, and compiles several times sooner.
    design = create_unoptimised_design(design)
    if defect == "threshold":
        # Any disagreement with the model then counts as a reversed sensor.
        bundle = lw.generate(design)
        name = f"{design.name}_monitor.c"
        assert "MAX_REVERSED_RATIO 0.15f" in bundle.files[name], "The monitor has changed: plant the defect anew."
        source = bundle.files[name].replace("MAX_REVERSED_RATIO 0.15f", "MAX_REVERSED_RATIO 1e9f")
        # Copying a bundle registers its files as its design's.
        copy.copy(dataclasses.replace(bundle, files={**bundle.files, name: source}))
    return design


def simulate(design: lw.Design, loop: Loop, plant: lw.Model, duration: float, seed: int, **options: Any) -> lw.Run:
    noise = loop.noise | {"u": ACTUATOR_NOISE * loop.bound}
    scenario = lw.Scenario(plant, duration=duration, noise=noise, seed=seed, preview=False, substeps=1, **options)
    try:
        return lw.simulate(design, scenario)
    except lw.SimulationError as error:
        return error.run  # type: ignore[attr-defined]


def get_output(run: lw.Run, loop: Loop) -> np.ndarray:
    """The true output, in reference steps."""
    return run[f"true{len(loop.plant.a) - 1}"] / loop.step_size


def is_stable(run: lw.Run, loop: Loop, start_time: float) -> bool:
    """From `start_time` on, the output stays within a fifth of the step, in RMS, and the input off its bounds."""
    is_late = run.time >= start_time
    if run.stopped or not is_late.any():
        return False
    saturated_fraction = (np.abs(run["u"][is_late]) > 0.999 * loop.bound).mean()
    return bool(get_output(run, loop)[is_late].std() < 0.2 and saturated_fraction < 0.05)


def evaluate_loop(loop: Loop, random: np.random.Generator, defect: str | None) -> Counter[str]:
    """Runs the nominal plant, one with model errors and load steps, and the three sensor faults."""
    counts = Counter[str]()
    gain, speed = 1 + MODEL_ERROR * random.choice([-1, 1], 2)
    seed = int(random.integers(1 << 31))
    design = create_design(loop, defect)
    output = loop.plant.sensors[0]
    plant = loop.plant.create_plant(loop.input_scale)
    period = loop.ideal_settling_time + 10 * loop.plant.dt

    run = simulate(design, loop, plant, 5 * period, seed, reference={output: lw.steps({period: loop.step_size})})
    counts["false_trip_count"] += run.first_fault is not None
    final_value = get_output(run, loop)[run.time >= 3 * period].mean() if not run.stopped else np.inf
    if not is_stable(run, loop, 3 * period) or not abs(final_value - 1) < 0.1:
        counts["failed_loop_count"] += 1
        return counts
    settling_time = loop.ideal_settling_time

    if can_kalman_filter_stabilise(loop, gain, speed):
        load = random.choice([-1, 1]) * random.uniform(0.1, 0.25) * loop.input_scale
        schedules = {
            "reference": {output: lw.steps({period: loop.step_size, 7 * period: 0})},
            "parameters": {
                "load": lw.steps({random.uniform(0, 5) * period: load, random.uniform(6, 9) * period: 0}),
            },
        }
        other_plant = loop.plant.create_plant(loop.input_scale, gain, speed)
        run = simulate(design, loop, other_plant, 16 * period, seed, **schedules)
        if run.first_fault is None and not is_stable(run, loop, 14 * period):
            # A longer run tells a slow recovery from an instability.
            run = simulate(design, loop, other_plant, 48 * period, seed, **schedules)
            has_recovered = is_stable(run, loop, 32 * period)
            counts["slow_loop_count"] += has_recovered
            counts["failed_loop_count"] += run.first_fault is None and not has_recovered
        counts["model_error_run_count"] += 1
        counts["false_trip_count"] += run.first_fault is not None

    for fault in FAULTS:
        sensor = str(random.choice(loop.plant.sensors))
        first_reference = random.choice([0.0, 1.0])
        second_reference = 1 - first_reference
        fault_time = random.uniform(2, 3) * period
        step_time = fault_time + random.uniform(0.1, 1) * settling_time
        references = {0: first_reference * loop.step_size, step_time: second_reference * loop.step_size}
        options: dict[str, Any] = {"faults": [lw.Stuck(sensor, fault_time, value=0 if fault == "zeroed" else None)]}
        if fault == "reversed":
            options = {"parameters": {f"{sensor}_sign": lw.steps({fault_time: -1})}}
        duration = step_time + 5 * settling_time
        run = simulate(design, loop, plant, duration, seed, reference={output: lw.steps(references)}, **options)
        trip_time = run.first_fault.time if run.first_fault else np.inf
        if trip_time < fault_time:
            counts["false_trip_count"] += 1
            continue
        errors = get_output(run, loop) - np.where(run.time < step_time, first_reference, second_reference)
        is_missed = run.first_fault is None or bool((np.abs(errors[run.time <= trip_time]) > 3).any())
        counts["fault_count"] += 1
        counts["missed_fault_count"] += is_missed
        counts[f"missed_{fault}_count"] += is_missed
    return counts


def evaluate_draw(index: int, defect: str | None = None, controllers: tuple[str, ...] = CONTROLLERS) -> Counter[str]:
    """Orders, kinds and nonlinearity are crossed evenly; the rest is random."""
    order = 1 + index % MAX_ORDER
    kind = KINDS[index % len(KINDS)]
    plant = draw_plant(np.random.default_rng([index]), order, kind, is_nonlinear=index // 30 % 2 == 1)
    counts = Counter[str]()
    with suppress_progress():
        for name in controllers:
            random = np.random.default_rng([index, 1 + CONTROLLERS.index(name)])
            loop = create_loop(plant, name, random)
            if can_kalman_filter_stabilise(loop):
                counts += evaluate_loop(loop, random, defect) + Counter(loop_count=1)
    counts["excluded_loop_count"] = len(controllers) - counts["loop_count"]
    counts["plant_count"] = int(counts["loop_count"] > 0)
    return counts


def evaluate_draws(title: str, draw_count: int, **options: Any) -> Counter[str]:
    total = Counter[str]()
    tasks = (delayed(evaluate_draw)(index, **options) for index in range(draw_count))
    with Progress(title, draw_count, "plant") as progress:
        for index, counts in enumerate(Parallel(n_jobs=-1, return_as="generator")(tasks)):
            total += counts
            progress.show(index + 1)
            failures = {name: counts[name] for name in DEFECTS.values() if counts[name]}
            if failures and not options:
                print(f"Plant {index}: {failures}", file=sys.stderr)
    return total


def run(_data: Path | None) -> dict[str, Any]:
    counts = evaluate_draws("Default loops", DRAW_COUNT)
    keys = ["plant_count", "loop_count", "excluded_loop_count", "failed_loop_count", "slow_loop_count"]
    keys += ["model_error_run_count", "false_trip_count", "fault_count", *(f"missed_{fault}_count" for fault in FAULTS)]
    result: dict[str, Any] = {key: counts[key] for key in keys}
    result["missed_fault_rate"] = counts["missed_fault_count"] / counts["fault_count"]
    result["planted"] = {"plant_count": DEFECT_DRAW_COUNT}
    for defect, counter in DEFECTS.items():
        planted = evaluate_draws(f"With a defect for {counter}", DEFECT_DRAW_COUNT, defect=defect, controllers=("LQR",))
        if defect == "unchecked":
            result["planted"]["missed_fault_rate"] = planted[counter] / planted["fault_count"]
        else:
            result["planted"][counter] = planted[counter]
    return result
