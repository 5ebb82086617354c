"""One search for the gains of both flight controllers: the minimum tracking error that keeps the same margins.

Without margins, a search ends on gains at the edge of stability, which nobody would fly.
`python -m benchmarks.flight_tuning` continues from the gains in flight_gains.json, and rewrites that file.
"""

import json
import sys
from collections.abc import Iterable, Mapping

import numpy as np
from scipy.optimize import minimize

import loopwright as lw
from benchmarks.flights import (
    CONTROLLERS,
    DT,
    ESTIMATOR,
    GAINS,
    HEAVY,
    LIGHT,
    ROTOR_LAG,
    TUNED,
    compute_jitter,
    compute_rms,
    create_scenario,
)

# The customary limit on the peak of 1 / (1 + L), which gives a gain margin of 2 and a phase margin of 29 degrees.
MAX_COMMAND_SENSITIVITY = 2.0
# Between the attitude and the velocity lie only gravity and the IMU, which are better known than the rotors.
MAX_SENSOR_SENSITIVITY = 3.0
MAX_JITTER = 0.02
ITERATIONS = 15
# Other seeds, winds and drops than the study's.
CASES = (
    HEAVY | {"payload_x": -0.01, "wind_y": -1.0, "dropped_at": 12.0},
    LIGHT | {"payload_y": -0.01, "wind_x": -1.0, "dropped_at": 18.0},
)
# A gain stays within this factor of its initial value.
_MAX_GAIN_RATIO = 5.0
_CONSTRAINT_TOLERANCE = 0.005
_S = 1j * np.geomspace(0.5, 200, 120)


def compute_sensitivities(gains: Mapping[str, float]) -> np.ndarray:
    """Return |1 / (1 + L)| over frequency in hover, when light and when heavy.

    The loops are broken at the commands of torque, lift and tilt, and then at the horizontal position's sensor.
    The hold and the computation delay a command by 1.5 periods. In hover the Gaussians are constant, so both
    controllers are linear.
    """
    expected = np.exp(-0.5 * DT * _S) / (ROTOR_LAG / gains["rotor.boost"] * _S + 1)

    def compute_feedback(axis: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the command per acceleration: for the error, and for what the model did not expect."""
        if f"{axis}.kp" in gains:
            return (gains[f"{axis}.kp"] + gains[f"{axis}.ki"] / _S + gains[f"{axis}.kd"] * _S) / _S**2, 0 * _S
        slope, gain, adaptation, damping = (
            gains.get(f"{axis}.{n}", 0) for n in ("slope", "gain", "adaptation", "damping")
        )
        return (slope * _S + gain * (_S + slope)) / _S**2, adaptation / (_S**2 + (gain + damping) * _S + adaptation)

    def compute_loop(axis: str, factor: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the loop transfer function, and the response to its reference."""
        tracking, learning = compute_feedback(axis)
        forward = expected * np.exp(-DT * _S) / factor / (1 - learning * expected)
        loop = forward * (tracking + learning)
        return loop, forward * (1 + tracking) / (1 + loop)

    loops = []
    for factor in (LIGHT["mass_factor"], HEAVY["mass_factor"]):
        tilt, tilt_response = compute_loop("tilt", factor)
        tilt_response /= (_S / gains["tilt.filter"] + 1) ** 2
        # The horizontal axes learn from the measured attitude, so their loop differs at its command and its sensor.
        tracking, learning = compute_feedback("horizontal")
        at_sensor = tilt_response * (tracking + learning) / (1 - learning * tilt_response)
        loops.append([tilt, compute_loop("vertical", factor)[0], tilt_response * tracking, at_sensor])
    return 1 / np.abs(1 + np.array(loops))


def compute_margin_usage(gains: Mapping[str, float]) -> np.ndarray:
    """Return the sensitivities over their limits: at most 1 everywhere if the gains keep the margins."""
    return (
        compute_sensitivities(gains) / np.array([MAX_COMMAND_SENSITIVITY] * 3 + [MAX_SENSOR_SENSITIVITY])[:, None]
    ).ravel()


def search_gains(design: lw.Design, start: Mapping[str, float], iterations: int = ITERATIONS) -> dict[str, float]:
    """Return the best gains that SLSQP evaluates, starting from `start`. Its variables are their logarithms."""
    tunables = [tunable for tunable in design.tunables if tunable.name in start]
    scenarios = [create_scenario(design, case, seed) for seed, case in enumerate(CASES, 1)]
    evaluations: dict[tuple[float, ...], tuple[float, np.ndarray]] = {}

    def convert_to_gains(point: Iterable[float]) -> dict[str, float]:
        return {t.name: float(np.clip(np.exp(x), t.least, t.most)) for t, x in zip(tunables, point, strict=True)}

    def evaluate_point(point: Iterable[float]) -> tuple[float, np.ndarray]:
        """Return the mean logarithm of the error, and the slack of each constraint."""
        if (key := tuple(point)) not in evaluations:
            runs = [lw.simulate(design, scenario.replace(tunables=convert_to_gains(key))) for scenario in scenarios]
            used = np.r_[compute_margin_usage(convert_to_gains(key)), max(map(compute_jitter, runs)) / MAX_JITTER]
            evaluations[key] = float(np.mean(np.log([compute_rms(run) for run in runs]))), -np.log(used)
        return evaluations[key]

    def print_progress(point: Iterable[float]) -> None:
        error, slacks = evaluate_point(point)
        print(f"{design.name}: {1e3 * np.exp(error):.2f} mm at {np.exp(-slacks.min()):.1%} of a limit", file=sys.stderr)

    initial_point = np.log([start[t.name] for t in tunables])
    minimize(
        lambda point: evaluate_point(point)[0],
        initial_point,
        method="SLSQP",
        bounds=np.log(
            [
                (max(t.least, start[t.name] / _MAX_GAIN_RATIO), min(t.most, start[t.name] * _MAX_GAIN_RATIO))
                for t in tunables
            ]
        ),
        constraints={"type": "ineq", "fun": lambda point: evaluate_point(point)[1]},
        options={"maxiter": iterations, "eps": 0.003, "ftol": 1e-4},
        callback=print_progress,
    )
    best = min(
        evaluations, key=lambda point: (max(-evaluations[point][1].min(), _CONSTRAINT_TOLERANCE), evaluations[point][0])
    )
    print_progress(best)
    return {name: float(f"{value:.4g}") for name, value in convert_to_gains(best).items()}


if __name__ == "__main__":
    best_gains = {
        name: search_gains(lw.Design(create_controller(), ESTIMATOR, name=name), TUNED[name])
        for name, create_controller in CONTROLLERS.items()
    }
    GAINS.write_text(json.dumps(best_gains, indent=2) + "\n", encoding="utf-8")
