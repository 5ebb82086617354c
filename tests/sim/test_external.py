import numpy as np
import pytest

import loopwright as lw
from benchmarks.studies import outside_motor

TANK = lw.Model(
    states={"level": "m"},
    inputs=["flow"],
    parameters={"leak": 1.0},
    dt=0.01,
    dynamics=lambda v: [v.level + 0.01 * (v.flow - v.leak * v.level)],
)
DESIGN = lw.Design(lw.PID(TANK, dt=0.04, track="level", kp=3, ki=2))


class Tank:
    def __init__(self, dt, initial):
        self.dt = dt
        self.level = initial.get("level", 0)

    def read(self):
        return {"level": self.level, "other": None}

    def advance(self, values):
        self.level += self.dt * (values["flow"] - values["leak"] * self.level)
        if self.level > 5:
            raise lw.SimulationError("The tank overflowed.")


def create_scenario(start=Tank, **options):
    arguments = {"inputs": ["flow"], "signals": {"level": "m"}, "parameters": {"leak": 1}, "dt": 0.01} | options
    return lw.Scenario(lw.ExternalPlant(start, **arguments), duration=2, reference={"level": 1})


def test_external_plant_matches_a_model_with_the_same_equations():
    external = create_scenario().replace(
        initial={"level": 0.3}, parameters={"leak": lw.steps({1: 2})}, noise={"level": 0.01}, delay={"flow": 0.05}
    )
    expected = lw.simulate(DESIGN, external.replace(plant=TANK))
    actual = lw.simulate(DESIGN, external)
    assert np.ptp(expected["level"]) > 0.5
    np.testing.assert_allclose(actual["level"], expected["level"], rtol=1e-6)


def test_campaign_counts_a_simulation_error_as_divergence():
    campaign = lw.Campaign(
        DESIGN, lambda case: create_scenario().replace(reference={"level": case.level}), vary={"level": [1, 9]}
    )
    table = campaign.run(8, workers=1).table
    assert set(zip(table.level, table.failure, strict=True)) == {(1, ""), (9, "plant diverged")}


def test_the_simulator_is_closed_once_however_its_run_ends():
    final_levels = []

    class Closing(Tank):
        def close(self):
            final_levels.append(self.level)

    lw.simulate(DESIGN, create_scenario(Closing))
    with pytest.raises(lw.SimulationError, match="overflowed") as caught:
        lw.simulate(DESIGN, create_scenario(Closing).replace(reference={"level": 9}))
    assert [level > 5 for level in final_levels] == [False, True]
    assert len(caught.value.run)


def test_simulator_that_ignores_the_initial_state_warns():
    with pytest.warns(UserWarning, match="'level' at 0, not at 0.3"):
        lw.simulate(DESIGN, create_scenario(lambda dt, initial: Tank(dt, {})).replace(initial={"level": 0.3}))


@pytest.mark.slow
def test_the_emulated_chip_controls_a_motor_of_gym_electric_motor():
    short = outside_motor.scenario.replace(duration=0.5, reference={"speed": 100}, initial={"speed": -20, "current": 5})
    run = lw.simulate(outside_motor.design, short, on="stm32f405")
    assert (run["speed"][0], run["current"][0]) == pytest.approx((-20, 5))
    assert run.rms_error("speed", start=0.35) < 0.1
    assert np.abs(run["current"]).max() < 1.05 * 97
    # That library's load is a + b speed + c speed^2.
    assert run.estimates["load"][-50:].mean() == pytest.approx(2 + 0.01 * 100 + 1e-4 * 100**2, rel=0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dt": 0.03}, "do not divide"),
        ({"signals": ["level", "depth"]}, "no single number for 'depth'"),
        ({"signals": ["level", "flow"]}, "twice"),
        ({"start": Tank(1, {})}, "class or function"),
        ({"start": lambda dt, initial: 3}, "needs the methods"),
    ],
)
def test_invalid_arguments_raise_descriptive_errors(options, message):
    with pytest.raises(lw.LoopwrightError, match=message):
        lw.simulate(DESIGN, create_scenario(**options))
