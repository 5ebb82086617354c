"""The motor's MPC against motors and loads that it was not designed for: `loopwright campaign dc_motor_campaign`."""

import loopwright as lw
from loopwright.campaigns import Case
from loopwright.examples.dc_motor import design


def create_scenario(case: Case) -> lw.Scenario:
    return lw.Scenario(
        lw.plants.dc_motor(inertia=case.inertia, resistance=case.resistance),
        duration=3,
        reference={"speed": 2},
        parameters={"load": lw.steps({1: case.load})},
        noise={"speed": 0.02},
    )


campaign = lw.Campaign(
    design,
    create_scenario,
    vary={"inertia [kg m^2]": (0.01, 0.03), "resistance [ohm]": (1.5, 2.5), "load": (0, 0.25)},
    measure={
        "late error [rad/s]": lambda run: run.rms_error("speed", start=2),
        "peak current [A]": lambda run: abs(run["current"]).max(),
    },
    fails={"cannot hold the speed": lambda run: run.rms_error("speed", start=2) > 0.1},
)
scenario = campaign.scenario(0)
