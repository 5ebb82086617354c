"""A camera in the loop. It sees a bright bar on a rail, and its network finds the bar's centre in closed form."""

import numpy as np
import pytest

import loopwright as lw
from loopwright import protocol
from loopwright.errors import DesignError, LinkError
from loopwright_hil import open_target

POSITIONS = np.linspace(-1, 1, 21)
CART = lw.Model(states={"x": "m", "speed": "m/s"}, inputs={"push": "N"}, dynamics=lambda v: [v.speed, v.push])
# Of 5 rows by 21 columns, which is more than one chunk and not an integer number of them.
NETWORK = lw.PictureNetwork(
    (5, 21),
    [
        lw.Convolution(np.full((1, 1, 5, 1), 0.2), [0], "relu"),
        lw.Layer([POSITIONS / 2, np.full(21, 0.5)], [0, 0]),
    ],
    {"x": "m", "light": ""},
)
CAMERA = lw.Camera(NETWORK, sample_time=0.1, when=lambda v: v.light > 0.5)
LQR = lw.LQR(CART, dt=0.02, weights={"x": 10, "speed": 1, "push": 1})
DESIGN = lw.Design(LQR, lw.EKF(CART, measured={"x": 0.005}), camera=CAMERA, supervisor=lw.Supervisor(ride_through=2))


def render_bar(v, random=None):
    return np.tile(np.clip(1 - np.abs(POSITIONS - v.x) / 0.2, 0, 1), (5, 1))


SCENARIO = lw.Scenario(CART, duration=5, initial={"x": -0.5}, reference={"x": 0.3}, picture=render_bar)


def test_images_update_the_estimator_at_the_camera_rate():
    run = lw.simulate(DESIGN, SCENARIO)
    measurements = run.measurements["x"]
    assert np.array_equal(np.flatnonzero(np.isfinite(measurements)), np.arange(0, 250, 5))
    assert measurements[::5] == pytest.approx(run["x"][::5], abs=0.002)  # half a grey level in each of four pixels
    assert run["x"][-1] == pytest.approx(0.3, abs=0.005)
    assert np.array_equal(lw.replay(DESIGN, run)["push"], run["push"])


def test_the_chip_matches_sil_and_counts_the_network():
    short = SCENARIO.replace(duration=0.4)
    sil = lw.simulate(DESIGN, short)
    profile = lw.profile(DESIGN, short)
    assert np.array_equal(profile.run["push"], sil["push"])
    assert np.array_equal(profile.run.measurements["x"], sil.measurements["x"], equal_nan=True)
    assert profile.run.ticks[5] - profile.run.ticks[4] > sum(NETWORK.multiply_adds)
    assert profile.parts["network"][5] > 10 * profile.parts["network"][4]
    assert profile.cycles.max() <= lw.generate(DESIGN).cycles.min_cycles


@pytest.mark.parametrize("has_estimator", [True, False])
@pytest.mark.parametrize(
    "camera_fault", [{"faults": [lw.Missing("camera", 1.01)]}, {"parameters": {"lamp": lw.steps({1.01: 0})}}]
)
def test_a_failed_camera_trips_the_supervisor_after_its_ride_through(has_estimator, camera_fault):
    pid = lw.Law(CART, dt=0.02, step=lambda v, _: {"push": -v.x - v.speed})
    design = (
        DESIGN
        if has_estimator
        else lw.Design(pid, camera=lw.Camera(NETWORK, sample_time=0.1), supervisor=DESIGN.supervisor)
    )
    lit = CART.extend(parameters={"lamp": 1.0})
    run = lw.simulate(design, lw.Scenario(lit, duration=2, picture=lambda v, _: v.lamp * render_bar(v), **camera_fault))
    # The last valid image is in step 50, and the third invalid one in step 65.
    assert np.flatnonzero(run.fault)[:1].tolist() == [65]


def test_a_delayed_or_stuck_camera_returns_earlier_images():
    run = lw.simulate(DESIGN, SCENARIO.replace(duration=1, delay={"camera": 0.06}, faults=[lw.Stuck("camera", 0.65)]))
    assert run.measurements["x"][5::5] == pytest.approx(run["x"][np.minimum(np.arange(2, 45, 5), 27)], abs=0.002)


def test_stacked_images_are_oldest_first_and_a_law_reads_them():
    network = lw.PictureNetwork((2, 2, 2), [lw.Pooling(2)], ["before", "now"])
    camera = lw.Camera(network, stacked=2, read=lambda v: {"change": 255 * (v.now - v.before)})
    design = lw.Design(lw.Law(camera.added_to(CART), dt=0.1, step=lambda v, _: {"push": v.change}), camera=camera)
    with open_target(design) as target:
        for light, change in ((10, 0), (30, 20), (25, -5)):
            target.show(np.full((2, 2), light))
            assert target.step([np.nan]).inputs == pytest.approx([change], abs=1e-4)


def test_an_image_with_a_missing_chunk_is_never_used():
    with open_target(DESIGN) as target:
        pixels = [255] * protocol.CHUNK_PIXELS
        for number, chunk_index in ((8, 1), (7, 2), (7, 65535)):
            target.session.send_request(protocol.IMAGE_CHUNK, 7, 0, *pixels)
            with pytest.raises(LinkError):
                target.session.send_request(protocol.IMAGE_CHUNK, number, chunk_index, *pixels)
            assert np.isnan(target.step([np.nan]).seen).all()


def test_in_real_time_image_chunks_follow_the_sensor_frames():
    with open_target(DESIGN, "host", baud=9600) as target, pytest.raises(LinkError, match="smaller"):
        target.real_time()
    slow = lw.Design(lw.Law(CART, dt=0.1, step=lambda v, _: {"push": v.x}), camera=lw.Camera(NETWORK, sample_time=0.3))
    with open_target(slow, "host", baud=19200) as target, target.real_time() as board:
        measurements = {}
        for frame in range(6):
            if frame < 2:
                board.show(np.tile(np.arange(21) == 10 + 10 * frame, (5, 1)))
            board.send([np.nan])
            measurements |= {report.frame: report.result.seen[0] for report in board.poll(1) if report.fresh}
    # One chunk fits behind each frame, so the second image is complete after frame 2.
    assert measurements == pytest.approx({frame: 0.5 * (frame > 2) for frame in measurements}, abs=1e-6)
    assert max(measurements) > 2


def test_ram_overflow_error_names_the_image_size():
    layers = [lw.Convolution(np.ones((2, 1, 1, 1)), [0, 0]), lw.Pooling(128)]
    with pytest.raises(DesignError, match=r"bytes of RAM.*smaller"):
        lw.build(lw.Design(LQR, camera=lw.Camera(lw.PictureNetwork((128, 128), layers, ["x", "light"]))), "stm32f405")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lw.simulate(DESIGN, SCENARIO.replace(picture=None)), "scenario needs picture="),
        (lambda: lw.simulate(DESIGN, SCENARIO.replace(picture=lambda v, _: render_bar(v).T)), "5 rows of 21"),
        (lambda: lw.simulate(DESIGN, SCENARIO.replace(picture=lambda v, _: render_bar(v) * np.nan)), "Pixels are"),
        (lambda: lw.simulate(DESIGN, SCENARIO.replace(noise={"camera": 0.1})), "takes no noise"),
        (lambda: lw.Design(LQR, camera=lw.Camera(NETWORK, sample_time=0.05)), "number of control periods"),
        (lambda: lw.Design(LQR, camera=lw.Camera(NETWORK, read=lambda v: {"X": v.x})), "matched by name"),
        (lambda: lw.Design(LQR, camera=NETWORK), "must be an lw.Camera"),
        (lambda: lw.Camera(lw.PictureNetwork((2, 2, 3), [])), "stacked=3"),
        (
            lambda: lw.Design(
                lw.Law(CAMERA.added_to(CART), dt=0.02, step=lambda v, _: {"push": v.light}),
                DESIGN.estimator,
                camera=CAMERA,
            ),
            "nothing there explains 'light'",
        ),
    ],
)
def test_invalid_arguments_raise_design_error(call, message):
    with pytest.raises(DesignError, match=message):
        call()
