import loopwright as lw
from loopwright.campaigns.draws import tabulate_draws


def test_sampled_value_name_may_include_a_unit():
    motor = lw.plants.dc_motor()
    design = lw.Design(lw.OpenLoop(motor, dt=0.01))
    cases = [
        lw.Campaign(design, lambda _: lw.Scenario(motor, duration=1), vary={name: (1, 2)}).case(3)
        for name in ("mass", "mass [kg]")
    ]
    assert tabulate_draws(cases[1]) == {"mass [kg]": cases[0].mass}
    assert cases[1].mass == cases[0].mass
