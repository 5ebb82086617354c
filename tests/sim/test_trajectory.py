"""Trajectories against finite differences and SciPy's rotations, and their plot."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import loopwright as lw
from loopwright.examples import dc_motor, quadrotor, quadrotor_adaptive

PATHS = {
    "circle": lw.Trajectory.circle(0.5, 3, yaw=lambda t: t),
    "helix": lw.Trajectory.helix(),
    "eight": lw.Trajectory.figure_of_eight(period=4, yaw=1),
}


@pytest.mark.parametrize("path", PATHS.values(), ids=PATHS)
def test_references_are_consistent_with_their_derivatives(path):
    times = np.arange(0, 5, 1e-3)
    curves = path.reference(quadrotor.design) | path.reference(quadrotor_adaptive.design)
    position, velocity, acceleration, axis, rates = (
        np.transpose([curves[prefix + name].evaluate_times(times) for name in "xyz"])
        for prefix in ("", "v", "a", "q", "w")
    )
    assert np.abs(velocity[0]).max() == 0
    assert np.abs(np.gradient(position, times, axis=0) - velocity)[1:-1].max() < 1e-4
    assert np.abs(np.gradient(velocity, times, axis=0) - acceleration)[1:-1].max() < 1e-3

    # Until a yaw of pi, w is positive.
    early = slice(0, 3500)
    attitude = Rotation.from_quat(np.c_[axis, np.sqrt(1 - (axis**2).sum(axis=1).clip(0, 1))][early])
    thrust = 9.81 * curves["thrust1"].evaluate_times(times)[early, None]
    assert np.abs(attitude.apply([0, 0, 1]) * thrust - [0, 0, 9.81] - acceleration[early]).max() < 1e-9
    finite_difference_rates = (attitude[:-1].inv() * attitude[1:]).as_rotvec() / 1e-3
    assert np.abs(finite_difference_rates - (rates[early][1:] + rates[early][:-1]) / 2).max() < 1e-3


def test_steps_hold_each_point():
    x = lw.Trajectory.steps({2: (3, 0, 1), 1: (1, 0, 1)}).reference(quadrotor.design)["x"]
    assert [x(time) for time in (0, 1.9, 2, 9)] == [1, 1, 3, 3]


@pytest.mark.slow
def test_the_example_is_drawn_to_scale(tmp_path):
    run = lw.simulate(quadrotor_adaptive.design, quadrotor_adaptive.scenario.replace(duration=10))
    assert max(run.rms_error(name) for name in "xyz") < 0.02
    path_axes, _ = lw.plot_flight({"$adaptive": run}, tmp_path / "flight.png").axes
    assert np.array_equal(path_axes.lines[1].get_data_3d(), [run[name] for name in "xyz"])
    per_metre = path_axes.get_box_aspect() / np.ptp(
        [path_axes.get_xlim(), path_axes.get_ylim(), path_axes.get_zlim()], axis=1
    )
    assert per_metre == pytest.approx(per_metre[0])
    assert (tmp_path / "flight.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda: lw.Trajectory.circle(period=0), "period must be greater than 0"),
        (lambda: lw.Trajectory.hover((0, 1)), r"point \(x, y, z\)"),
        (lambda: lw.Trajectory(lambda t: [t, t]), "position"),
        (lambda: lw.Trajectory.steps({}), "points must be"),
        (lambda: lw.Trajectory.hover().reference(dc_motor.design), "cannot fly"),
        (lambda: lw.gusts(-1), "rms >= 0"),
        (lambda: lw.plot_flight(lw.simulate(dc_motor.design, dc_motor.scenario.replace(duration=0.1))), "x, y and z"),
    ],
)
def test_invalid_arguments_raise_descriptive_errors(function, message):
    with pytest.raises(lw.LoopwrightError, match=message):
        function()
