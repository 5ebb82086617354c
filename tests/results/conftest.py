import pytest

import loopwright as lw
from loopwright.examples import dc_motor


@pytest.fixture(scope="session")
def motor_run():
    return lw.simulate(dc_motor.design, dc_motor.scenario)


@pytest.fixture(scope="session")
def special_names_run():
    """A run whose names contain formulas, markup, separators, another script and the headers of other columns."""
    names = ["=1+1", "<script>alert(1)</script>", "time", 'a;@b,"c"\n-d', "$\\frac$", "速度", "status"]
    model = lw.Model(states=dict.fromkeys(names, "<b>;+1"), inputs=["+u"], dynamics=lambda v: v["+u"] - v[names])
    design = lw.Design(lw.MPC(model, dt=0.1, horizon=2, weights={names[0]: 1, names[1]: 1, "+u": 1}))
    return lw.simulate(design, lw.Scenario(model, duration=1, reference={names[1]: 1}))
