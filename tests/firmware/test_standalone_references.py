"""A standalone image follows only the references that were set."""

import math

import pytest
from firmware.test_standalone import DUTY, SPEED, Rig

import loopwright as lw

# Its nominal values are those of a running motor, as a fitted model's would be.
MOTOR = lw.Model(
    states={"speed": "rad/s"},
    inputs={"voltage": "V"},
    nominal={"speed": 3, "voltage": 12},
    dynamics=lambda v: [2.5 * v.voltage - 10 * v.speed],
)
BOUNDS = {"voltage": (-24, 24)}


def create_rig(controller, directory, **options):
    design = lw.Design(
        controller,
        supervisor=lw.Supervisor(fault_output={"voltage": 0}, link_timeout=math.inf),
        standalone=lw.Standalone(
            encoder=lw.Encoder(4096, speed="speed"), bridge=lw.Bridge("voltage", supply=24), **options
        ),
    )
    return Rig(design, directory).power_on()


@pytest.mark.slow
def test_image_armed_by_a_pc_rests_until_it_gets_a_reference(tmp_path):
    rig = create_rig(lw.OpenLoop(MOTOR, dt=0.01, bounds=BOUNDS), tmp_path)
    target = rig.connect_target()
    target.arm()
    assert not rig.run_for(1)[:, DUTY].any()
    target.set_reference(0, [6])
    assert rig.run_for(1)[-1, DUTY] == 0.25


def test_image_that_arms_itself_follows_only_the_specified_references(tmp_path):
    def step(v, reference):
        return [reference.voltage + 4 * reference.speed + 0.01 * (reference.speed - v.speed)]

    law = lw.Law(MOTOR, dt=0.01, step=step, references=["speed", "voltage"], bounds=BOUNDS)
    rig = create_rig(law, tmp_path, arm_after=0.1, reference={"voltage": 4})
    # The rig's motor gives 0.1 / 0.41 rad/s per volt. With the nominal speed as well, it would get 16 V.
    assert rig.run_for(3)[-1, SPEED] == pytest.approx(4 * 0.1 / 0.41, rel=0.01)
