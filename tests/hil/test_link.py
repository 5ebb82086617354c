"""The PC's end of the line, against firmware and against faulty ports."""

import os
import random

import pytest
import serial
from firmware.probe import Probe

from loopwright import protocol
from loopwright.errors import LinkError
from loopwright.hil.launcher import launch_firmware
from loopwright.hil.links import SerialLink
from loopwright.toolchain import build
from loopwright_hil import Target, open_target


@pytest.fixture(params=["host", "stm32f405"])
def port(request):
    with launch_firmware(build(Probe(), request.param)) as path:
        yield path


def connect_and_close(*arguments, **options):
    with open_target(*arguments, **options):
        pass


def test_connecting_resets_the_controller(port):
    for _ in range(2):
        with open_target(Probe(), port=port, timeout=30) as target:
            assert target.step([0, 0]).inputs.tolist() == [1, 0, 0, 0]
            target.set_parameters([5])
    assert target.image is None
    assert target.name in (f"host firmware on {port}", f"emulated STM32F405 on {port}")


def test_the_handshake_rejects_another_design_protocol_or_board(port, monkeypatch):
    with pytest.raises(LinkError, match=r"another design.*0123456789abcdef.*8123456789abcdef"):
        connect_and_close(Probe(hash=0x8123456789ABCDEF), port=port, timeout=30)
    with pytest.raises(LinkError, match="not 'mps2-an386'"):
        connect_and_close(Probe(), "mps2-an386", port=port)
    monkeypatch.setattr(protocol, "VERSION", 1)
    with pytest.raises(LinkError, match="another version of Loopwright"):
        connect_and_close(Probe(), port=port)


def test_a_port_in_use_is_not_opened_again(port):
    with open_target(Probe(), port=port, timeout=30) as target:
        target.step([0, 0])
        with pytest.raises(LinkError, match="Cannot open"):
            connect_and_close(Probe(), port=port)
        assert target.step([0, 0]).inputs[0] == 2


class FaultySerial(serial.Serial):
    """Drops, truncates, corrupts, repeats or pads a fraction of the data in each direction."""

    generator = random.Random(0)
    fault_count = 0

    def corrupt_bytes(self, data, probability):
        if not data or self.generator.random() > probability:
            return data
        self.fault_count += 1
        index = self.generator.randrange(len(data))
        noise = self.generator.randbytes(9)
        return self.generator.choice(
            [b"", data[:index], data[:index] + noise[:1] + data[index + 1 :], 2 * data, noise + data]
        )

    def write(self, data):
        return super().write(self.corrupt_bytes(data, 0.3))

    def read(self, size=1):
        return self.corrupt_bytes(super().read(size), size / 100)


def test_a_faulty_line_neither_loses_nor_repeats_a_step(port, monkeypatch):
    monkeypatch.setattr("loopwright.hil.links._RESEND_SECONDS", 0.002)
    with FaultySerial(port, 115200, timeout=0.002) as faulty:
        target = Target(Probe(), SerialLink(faulty, port, 30))
        target.arm()
        for step in range(1, 151):
            target.set_reference(0, [-step])
            result = target.step([step, 0.5])
            assert (*result.inputs[:2], *result.estimate) == (step, -step, step, 0.5)
    assert faulty.fault_count > 50


def test_a_steady_step_is_one_small_round_trip(port):
    sent = []

    class RecordingSerial(serial.Serial):
        def write(self, data):
            sent.append(data.strip(b"\0"))
            return super().write(data)

    with RecordingSerial(port, 115200, timeout=0.01) as recording:
        target = Target(Probe(), SerialLink(recording, port, 30))
        sent.clear()
        target.set_reference(3, [1.0])
        target.step([0, 0])
    # COBS, header, two measurements, index, reference, CRC
    assert [len(frame) for frame in set(sent)] == [1 + 4 + 8 + 4 + 4 + 4]


def test_unresponsive_ports_raise_link_error(tmp_path):
    with pytest.raises(LinkError, match=r"Cannot open the port .*ttyNONE"):
        connect_and_close(Probe(), port=tmp_path / "ttyNONE")
    with pytest.raises(LinkError, match="Cannot open the port"):
        connect_and_close(Probe(), port="nonsense://port")
    with pytest.raises(LinkError, match=r"only other data.*115200 baud"):
        connect_and_close(Probe(), port="loop://", timeout=0.2)
    master, slave = os.openpty()
    with pytest.raises(LinkError, match=r"No reply .* within 0.2 s. Check that the board is powered"):
        connect_and_close(Probe(), port=os.ttyname(slave), timeout=0.2)
    os.close(master)
    os.close(slave)


def test_firmware_that_hangs_times_out():
    probe = Probe("while (*(volatile const float *)measurements > 0.0f) {}")
    with (
        launch_firmware(build(probe, "host")) as path,
        pytest.raises(LinkError, match=r"(?s)^No reply .* has stopped.*Disarming failed too"),
        open_target(probe, port=path, timeout=1) as target,
    ):
        target.step([0, 0])
        target.step([1, 0])


def test_an_unacknowledged_disarm_raises_link_error(port, monkeypatch):
    with pytest.raises(LinkError, match="switch its supply off"), open_target(Probe(), port=port, timeout=3) as target:
        monkeypatch.setattr(target.link, "_write_bytes", lambda data: None)
        monkeypatch.setattr(target.link, "_timeout", 0.1)


def test_a_crash_without_a_supervisor_raises_link_error():
    with open_target(Probe("__builtin_trap();"), "host") as target, pytest.raises(LinkError, match="a CPU fault"):
        target.step([0, 0])


def test_a_crash_of_the_firmware_is_detected():
    with open_target(Probe("abort();"), "host") as target, pytest.raises(LinkError, match="Lost the link to the host"):
        target.step([0, 0])


@pytest.mark.parametrize("on", ["sil", "host"])
def test_an_interrupted_request_keeps_the_connection_and_the_setpoint(on, monkeypatch):
    def raise_interrupt(request):
        raise KeyboardInterrupt

    with open_target(Probe(), on, timeout=5) as target:
        target.set_reference(0, [7])
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(target.link, "exchange_message", raise_interrupt)
            target.step([0, 0])
        assert target.step([0, 0]).inputs[:2].tolist() == [1, 7]
