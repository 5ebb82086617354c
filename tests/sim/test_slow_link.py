"""Real-time HIL over a serial line whose bytes take time. The line and both clocks are simulated."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

import loopwright as lw
from loopwright.errors import LinkError
from loopwright.examples import dc_motor, quadrotor_landing
from loopwright.hil.launcher import launch_firmware
from loopwright.hil.link_timing import compute_step_offset
from loopwright.sim.loop import real_time
from loopwright_hil import check_baud, open_target

# The motor's sensor frame and report on the wire, by the formulas of docs/reference/protocol.md.
SENSOR_FRAME_BYTES = 15 + 4 * 3
REPORT_BYTES = 42 + 4 * 4
STEP_SECONDS = 2e-4
PID = lw.Design(lw.PID(dc_motor.motor, dt=0.01, track="speed", kp=1))


class SimulatedBoard:
    """Steps once in each `period` on the newest frame that has arrived. `delays` has extra seconds by frame."""

    every = 1

    def __init__(self, baud: int, offset: float, period: float, delays: dict[int, float]) -> None:
        self.offset = offset
        self.now = 0.0
        self._byte_seconds = 10 / baud
        self._period = period
        self._delays = delays
        self._arrival_times: list[float] = []
        self._step_time = math.inf
        self._used_frame = -1

    def sleep(self, seconds: float) -> None:
        self.now += seconds

    def send(self, measurements: object) -> int:
        frame = len(self._arrival_times)
        self._arrival_times.append(self.now + SENSOR_FRAME_BYTES * self._byte_seconds + self._delays.get(frame, 0))
        if frame == 0:
            self._step_time = self._arrival_times[0] + self.offset
        return frame

    def poll(self, timeout: float) -> list[SimpleNamespace]:
        report_time = self._step_time + STEP_SECONDS + REPORT_BYTES * self._byte_seconds
        if report_time > self.now + timeout:
            self.now += timeout + 1e-9
            return []
        self.now = max(self.now, report_time)
        frame = max(index for index, arrival in enumerate(self._arrival_times) if arrival <= self._step_time)
        age = self._step_time + STEP_SECONDS - self._arrival_times[frame]
        is_fresh = frame != self._used_frame
        self._used_frame = frame
        self._step_time += self._period
        return [
            SimpleNamespace(result=None, frame=frame, fresh=is_fresh, age=age, busy=STEP_SECONDS, received=self.now)
        ]


def find_late_steps(board: SimulatedBoard, monkeypatch: pytest.MonkeyPatch) -> list[int]:
    monkeypatch.setattr(real_time, "monotonic", lambda: board.now)
    monkeypatch.setattr(real_time, "sleep", board.sleep)
    clock = real_time.WallClockStepper(SimpleNamespace(design=dc_motor.design, real_time=lambda: board), 500)
    for step in range(500):
        clock.run_step(step, np.zeros(1))
    return np.flatnonzero(np.isnan(clock.timing["latency"])).tolist()


@pytest.mark.parametrize("drift", [-0.01, 0, 0.01])
@pytest.mark.parametrize("baud", [115_200, 230_400, 1_000_000])
def test_accepted_baud_rate_delivers_every_input_within_its_period(baud, drift, monkeypatch):
    check_baud(dc_motor.design, baud)
    board = SimulatedBoard(baud, compute_step_offset(dc_motor.design, baud, None), 0.01 * (1 + drift), {})
    assert find_late_steps(board, monkeypatch) == []


def test_offset_of_half_a_period_makes_every_input_late(monkeypatch):
    assert len(find_late_steps(SimulatedBoard(115_200, 0.005, 0.01, {}), monkeypatch)) == 500


def test_one_delayed_frame_makes_only_one_input_late(monkeypatch):
    board = SimulatedBoard(115_200, compute_step_offset(dc_motor.design, 115_200, None), 0.01, {100: 0.002, 300: 0.008})
    assert find_late_steps(board, monkeypatch) == [100, 300]


def test_round_trip_is_checked_where_each_direction_alone_would_fit():
    with pytest.raises(LinkError, match=f"{SENSOR_FRAME_BYTES + REPORT_BYTES} bytes.* Use 115200 baud"):
        check_baud(dc_motor.design, 76_800)


def test_step_time_counts_towards_the_round_trip():
    weights = {("position", "angle"): 100, "force": 0.05}
    controller = lw.MPC(lw.plants.cart_pole(), dt=0.01, horizon=20, weights=weights, bounds={"force": (-40, 40)})
    check_baud(lw.Design(controller, board="stm32f405"), 150_000)
    with pytest.raises(LinkError, match="Use 230400 baud"):
        check_baud(lw.Design(controller, board="mps2-an386"), 150_000)


def test_long_step_is_accepted_while_the_round_trip_fits_the_period():
    """The manual's baud rate for this example, whose camera takes three quarters of the period."""
    check_baud(quadrotor_landing.design, 460_800)
    assert compute_step_offset(quadrotor_landing.design, 460_800, None) > 0


def test_port_gets_the_round_trip_check_and_low_latency_mode(monkeypatch):
    modes = []
    monkeypatch.setattr("serial.Serial.set_low_latency_mode", lambda _, is_enabled: modes.append(is_enabled))
    with launch_firmware(lw.build(PID, "host")) as path:
        with open_target(PID, port=path, baud=76_800, timeout=30) as target:
            with pytest.raises(LinkError, match="must fit 8 ms"):
                target.real_time()
            target.real_time(offset=0.005).stop()
        with open_target(PID, port=path, timeout=30) as target, target.real_time() as board:
            assert board.offset + (23 + 46) * 10 / 115_200 < PID.dt
            target.set_reference(0, [3])
            frame = board.send([1])
            while not (reports := [report for report in board.poll(1) if report.frame == frame]):
                pass
            assert reports[0].result.inputs[0] == 2
            assert target.encoder.pending_point == (), "a delivered reference point needs no round trip before the next"
    assert modes == [True, True]
