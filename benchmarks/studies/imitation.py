"""Networks that replace a motor's PID and a quadrotor's MPC. No case that is scored was trained on."""

import math
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

import loopwright as lw
from benchmarks import mpc, problems
from loopwright.progress import print_status
from loopwright.results.plots.drawing import plot_panels
from loopwright.results.plots.panels import build_sections, create_run_pens

CHIP = "stm32f405"
PLOT_PATH = Path("runs/imitation.png")
PHASES = ((0, 5), (5, 7), (7, 10))
# A noisy speed sensor behind a 12-bit ADC.
SENSOR: dict[str, Any] = {
    "noise": {"speed": 0.02},
    "saturation": {"speed": (-8, 8)},
    "resolution": {"speed": 16 / 4096},
}
# The published network is trained once, on the PID's runs alone.
SINGLE_TRAINING: dict[str, Any] = {"shaken_steps": 0, "revisits": 0}
PUBLISHED = SINGLE_TRAINING | {"pretrain": "rbm", "epochs": 200, "learning_rate": 0.01, "dropout": 0.4}
MOTOR_RUN_COUNT = 20
DISTILLED: dict[str, Any] = {"layers": (56, 48, 48), "epochs": 250, "shaken_steps": 6000, "revisits": 2}
TRAINING_FLIGHT_COUNT = 1000
TRAINING_STEPS = (100, 20, 20, 20, 20)
TEST_FLIGHT_COUNT = 100

motor = lw.plants.dc_motor()
law = lw.PID(motor, dt=0.01, track="speed", kp=10, ki=30, kd=0.5, bounds={"voltage": (-24, 24)})
pid = lw.Design(law)
published_scenario = lw.Scenario(
    motor, duration=10, reference={"speed": lw.steps({1: 2, 7: -2})}, parameters={"load": lw.steps({5: 0.2})}, **SENSOR
)


def run(data: Path | None) -> dict[str, Any]:
    return evaluate_motor() | {"quadrotor": evaluate_quadrotor()}


def create_random_scenario(seed: int) -> lw.Scenario:
    """Steps of the reference and of a constant load, at random times."""
    random = np.random.default_rng(seed)

    def draw_steps(count: int, max_value: float) -> Any:
        return lw.steps(
            dict(zip(random.uniform(0, 10, count), random.uniform(-max_value, max_value, count), strict=True))
        )

    return published_scenario.replace(
        reference={"speed": draw_steps(8, 3)}, parameters={"load": draw_steps(4, 0.3)}, seed=seed
    )


def create_test_scenarios() -> dict[str, list[lw.Scenario]]:
    shapes = [
        lambda t: 2.5 * math.sin(2 * t),
        lambda t: abs(t - 5) - 2.5,
        lambda t: 2 * math.sin(0.4 * t * t),
        *(create_random_scenario(seed).reference["speed"] for seed in range(1000, 1005)),
    ]
    references = [
        published_scenario.replace(reference={"speed": shape}, seed=n) for n, shape in enumerate(shapes, 2000)
    ]
    # Either load is 0.2 N m at 2 rad/s.
    loaded = {
        "linear_load": lw.plants.dc_motor(linear_load=0.1),
        "quadratic_load": lw.plants.dc_motor(quadratic_load=0.05),
    }
    return {"references": references} | {
        name: [case.replace(plant=plant, parameters={}) for case in (published_scenario, *references)]
        for name, plant in loaded.items()
    }


def compute_speed_rmse(student: lw.Imitation, scenario: lw.Scenario) -> float:
    return lw.simulate(pid.with_controller(student), scenario).difference(lw.simulate(pid, scenario))["speed"].rms


def compute_phase_rmse(student_run: lw.Run, teacher_run: lw.Run) -> list[float]:
    spans = ((round(start / pid.dt), round(end / pid.dt)) for start, end in PHASES)
    return [student_run.select_steps(*span).difference(teacher_run.select_steps(*span))["speed"].rms for span in spans]


def train_student(**settings: Any) -> lw.Imitation:
    """Without a fallback, so that the PID does not affect the metrics."""
    print_status(f"Imitating the PID with {settings or 'the defaults'}")
    return lw.imitate(
        pid, [create_random_scenario(seed) for seed in range(1, 1 + MOTOR_RUN_COUNT)], **settings
    ).with_fallback(None)


def evaluate_motor() -> dict[str, Any]:
    best = train_student()
    teacher_run, student_run, published = (
        lw.simulate(pid.with_controller(controller), published_scenario, on=CHIP)
        for controller in (law, best, train_student(**PUBLISHED))
    )
    plot_runs({"PID": teacher_run, "network": student_run, "network with the published settings": published})
    step = lw.Scenario(motor, duration=3, reference={"speed": lw.steps({0.5: 2})})
    beyond = published_scenario.replace(reference={"speed": lw.steps({1: 5.5, 4: -5.5, 7: 1})})
    return {
        "phase_rmse": compute_phase_rmse(student_run, teacher_run),
        "published_settings_phase_rmse": compute_phase_rmse(published, teacher_run),
        "unseen_worst_rmse": {
            name: max(compute_speed_rmse(best, case) for case in cases)
            for name, cases in create_test_scenarios().items()
        },
        "beyond_trained_range_rmse": {
            "alone": compute_speed_rmse(best, beyond),
            "with_fallback": compute_speed_rmse(best.with_fallback(law), beyond),
        },
        "pid_settling_seconds": lw.simulate(pid, step).settling_time("speed"),
        "pid_instructions": int(teacher_run.ticks.max()),
        "max_instructions": int(student_run.ticks.max()),
        "target": student_run.target,
        "picture": PLOT_PATH,
    }


def plot_runs(runs: dict[str, lw.Run]) -> None:
    pens = list(zip(create_run_pens(list(runs)), runs.values(), strict=True))
    first, *others = pens
    together = build_sections(dict(pens))
    # A panel for each difference, since one is a hundred times the other.
    apart = [build_sections(dict([first, other]))["Difference from the first run"][0] for other in others]
    panels = [together["States and outputs"][0], *apart, together["Inputs"][0]]
    plot_panels(panels, "A PID and networks that imitate it, on the emulated STM32F405", PLOT_PATH)


def randomise_start(problem: problems.Problem, random: np.random.Generator, step: int = 0) -> problems.Problem:
    """Up to 0.6 m from the path along each axis, turned by up to 45 degrees, and drifting and spinning."""
    turn = Rotation.from_rotvec(Rotation.random(rng=random).apply([0, 0, random.uniform(0, math.pi / 4)]))
    position = problem.x_ref[step, :3] + random.uniform(-0.6, 0.6, 3)
    start = np.r_[position, turn.as_quat(scalar_first=True), random.uniform(-0.5, 0.5, 3), random.uniform(-1, 1, 3)]
    return replace(problem, x0=start, x_ref=problem.x_ref[step:], u_ref=problem.u_ref[step:])


class Flights:
    """The benchmark's quadrotor and its MPC, from random starts."""

    def __init__(self) -> None:
        self.problem = problems.create_quadrotor()
        self.teacher, self._plant = mpc.create_design(self.problem), lw.Model.from_function(self.problem.plant)

    def create_scenario(self, case: problems.Problem) -> lw.Scenario:
        return mpc.create_scenario(case).replace(plant=self._plant)

    def create_training_scenarios(self, count: int) -> list[lw.Scenario]:
        """Mostly short flights, since most is learned in joining the path, which they do all along it."""
        problem = self.problem
        random = np.random.default_rng(1)
        scenarios = []
        for step_count in islice(cycle(TRAINING_STEPS), count):
            case = randomise_start(problem, random, int(random.integers(problem.steps - step_count)))
            scenarios.append(self.create_scenario(replace(case, steps=step_count)))
        return scenarios

    def compute_costs(self, design: lw.Design, count: int, seed: int = 2027) -> np.ndarray:
        """Return the costs of complete flights from held-out initial states."""
        random = np.random.default_rng(seed)
        cases = (randomise_start(self.problem, random) for _ in range(count))
        return np.array(
            [mpc.compute_run_costs(case, lw.simulate(design, self.create_scenario(case)))["cost"] for case in cases]
        )


def evaluate_quadrotor() -> dict[str, Any]:
    flights = Flights()
    problem = flights.problem
    teacher = flights.teacher
    print_status(f"Imitating the quadrotor's MPC with {DISTILLED}")
    network = lw.imitate(teacher, flights.create_training_scenarios(TRAINING_FLIGHT_COUNT), **DISTILLED)
    student = teacher.with_controller(network)
    excess = flights.compute_costs(student, TEST_FLIGHT_COUNT) / flights.compute_costs(teacher, TEST_FLIGHT_COUNT) - 1
    benchmark = flights.create_scenario(problem)
    fused, separate = (lw.profile(lw.Design(network, fused=is_fused), benchmark) for is_fused in (True, False))
    student_costs = mpc.compute_run_costs(problem, fused.run)
    teacher_costs = mpc.compute_run_costs(problem, lw.simulate(teacher, benchmark))
    return {
        "unseen_median_excess": float(np.median(excess)),
        "unseen_worst_excess": float(excess.max()),
        "benchmark_start_excess": {key: student_costs[key] / teacher_costs[key] - 1 for key in student_costs},
        "training_excess_by_round": [metrics.excess_cost for metrics in network.lessons],
        "max_instructions": int(fused.run.ticks.max()),
        "max_cycles": int(fused.cycles.max()),
        "separate_multiply_adds": {
            "max_instructions": int(separate.run.ticks.max()),
            "max_cycles": int(separate.cycles.max()),
        },
    }
