"""The pads, their built-in network, and the quadrotor that lands with it."""

import numpy as np
import pytest
from scipy.ndimage import center_of_mass
from scipy.spatial.transform import Rotation

import loopwright as lw
from benchmarks.studies.vision import evaluate_pads, evaluate_touchdown, measure_cost
from loopwright.examples.quadrotor_landing import CRUISE_HEIGHT, ROW_END, create_scenario, design
from loopwright.vision import pads


@pytest.mark.parametrize("seed", range(4))
def test_a_pad_shows_where_a_pinhole_camera_puts_it(seed):
    random = np.random.default_rng(seed)
    attitude = Rotation.from_rotvec(random.uniform(-1, 1, 3) * [0.1, 0.1, 3])
    position = random.uniform(-0.3, 0.3, 2)
    with_pad, without = (
        pads.Field(row, seed).render_image(1 + 2j, 1.5, attitude.as_matrix(), np.random.default_rng(0))
        for row in ([pads.Pad("", *position + np.array([1, 2]))], [])
    )
    ahead, left, up = attitude.inv().apply([*position, -1.5])
    expected = 15.5 - 16 / pads.TAN_HALF_FOV * np.array([ahead, left]) / -up
    assert center_of_mass(with_pad - without) == pytest.approx(expected, abs=0.4)  # the ground's texture biases it


def test_the_built_in_network_recognises_held_out_pads():
    metrics = evaluate_pads(design.camera.network, count=1000)
    assert metrics["pad_accuracy"] >= 0.98
    assert metrics["offset_error_pixels"]["median"] < 1
    assert metrics["heading_error_degrees"]["median"] < 10


@pytest.mark.parametrize("seed", range(6))
def test_quadrotor_lands_on_its_pad_with_its_heading(seed):
    scenario, pad = create_scenario(seed)
    result = evaluate_touchdown(lw.simulate(design, scenario), pad)
    assert result["landed"]
    assert result["turn_degrees"] < 15
    assert not {"x", "y"} & {signal.name for signal in design.measurements}


def test_quadrotor_hovers_at_the_end_of_the_row_without_its_pad():
    others = pads.Field([pads.Pad(mark, 0.7 * position, 0, position) for position, mark in enumerate("L+U-", 1)])
    run = lw.simulate(design, create_scenario(0)[0].replace(tunables={"letter": 1}, picture=others.picture))
    assert run["z"][100:] == pytest.approx(CRUISE_HEIGHT, abs=0.05)
    assert run["x"][-1] == pytest.approx(ROW_END, abs=0.35)  # it starts up to 0.2 m off, and drifts


def test_on_the_chip_a_multiply_add_takes_few_instructions_and_the_step_fits_its_period():
    metrics = measure_cost(design.camera.network)
    assert 2 < metrics["conv_instructions_per_mac"] <= 2.5
    assert metrics["keeps_time"]
    assert metrics["separate"]["step_milliseconds"] <= lw.check_deadline(design).max_cycles / 168e3
