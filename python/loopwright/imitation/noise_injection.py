"""Scenarios with actuator noise, whose runs show how the teacher recovers from states beside its trajectory."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle
from math import ceil, hypot

import numpy as np

from loopwright.design.specification import Design
from loopwright.results.run import Run
from loopwright.sim.loop.closed_loop import simulate_until_divergence
from loopwright.sim.loop.validation import count_steps
from loopwright.sim.scenario.specification import Scenario

# The noise's standard deviation ranges from this fraction of an input's up to all of it.
_MIN_NOISE_RATIO = 0.1
_BIAS_TO_NOISE_RATIO = 0.3
# A run has failed if one step costs this many times the maximum step cost without injected noise.
_MAX_COST_RATIO = 4.0
_MAX_FAILURE_COUNT = 10
# A long scenario is truncated, so that at least this many noise levels are used.
_MIN_RUN_COUNT = 4
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def generate_noisy_runs(
    design: Design,
    scenarios: Sequence[Scenario],
    step_count: int,
    input_stds: Mapping[str, float],
    max_step_cost: float,
    seed: int,
) -> Iterator[tuple[Scenario, Run]]:
    """Yield noisy copies of `scenarios` with the teacher's run of each, for `step_count` steps in total.

    A failed run is discarded, and halves the noise of the later ones.
    """
    random = np.random.default_rng(seed)
    max_run_steps = ceil(step_count / _MIN_RUN_COUNT)
    failure_count = 0
    for run_index, scenario_index in enumerate(cycle(random.permutation(len(scenarios)))):
        if step_count <= 0 or failure_count == _MAX_FAILURE_COUNT:
            return
        # A low-discrepancy sequence that starts at 1. A few random draws could all be small.
        noise_ratio = _MIN_NOISE_RATIO ** (run_index * _GOLDEN_RATIO % 1) / 2**failure_count
        noise_stds = {name: noise_ratio * std for name, std in input_stds.items() if std}
        scenario = _inject_noise(design, scenarios[scenario_index], noise_stds, min(step_count, max_run_steps), random)
        run = simulate_until_divergence(design, scenario)
        if run.stopped or run.first_fault or run.cost.max() > _MAX_COST_RATIO * max_step_cost:
            failure_count += 1
        else:
            step_count -= len(run)
            yield scenario, run


def _inject_noise(
    design: Design, scenario: Scenario, noise_stds: Mapping[str, float], max_steps: int, random: np.random.Generator
) -> Scenario:
    noise = dict(scenario.noise)
    bias = dict(scenario.bias)
    for name, std in noise_stds.items():
        noise[name] = hypot(noise.get(name, 0), std)
        bias[name] = bias.get(name, 0) + random.normal(0, _BIAS_TO_NOISE_RATIO * std)
    return scenario.replace(
        duration=min(count_steps(design, scenario), max_steps) * design.dt,
        noise=noise,
        bias=bias,
        saturation={name: design.bounds[name] for name in noise_stds} | scenario.saturation,
        seed=int(random.integers(2**31)),
    )
