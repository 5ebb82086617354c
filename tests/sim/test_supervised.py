import numpy as np
import pytest

import loopwright as lw
from loopwright.errors import DesignError, LinkError
from loopwright.examples.dc_motor import design, motor
from loopwright.hil.launcher import launch_firmware
from loopwright.toolchain import build
from loopwright_hil import Mode, Target, open_target

SCENARIO = lw.Scenario(motor, duration=1, reference={"speed": 1})


@pytest.mark.parametrize("on", ["sil", "stm32f405"])
@pytest.mark.parametrize("cause", ["solver", "deadline", "link", "cpu", "watchdog"])
def test_an_injected_fault_ends_in_the_fault_output(cause, on):
    run = lw.simulate(design, SCENARIO.replace(faults=[lw.Inject(cause, 0.5)]), on)
    # The supervisor rides through three failed solves.
    assert run.first_fault == (cause, 0.53 if cause == "solver" else 0.5, "")
    assert np.all(run["voltage"][53:] == 0)
    assert run["voltage"][49] > 3
    assert run.mode[-1] != Mode.ARMED
    assert "The supervisor tripped at 0.5" in repr(run)


def test_failed_sensor_is_named_in_the_run_file_report_and_replay(tmp_path):
    assert lw.simulate(design, SCENARIO.replace(faults=[lw.Missing("speed", 0.5, 0.51)])).first_fault is None
    lw.simulate(design, SCENARIO.replace(faults=[lw.Missing("speed", 0.5)]), save=tmp_path / "run.csv")
    run = lw.Run.load(tmp_path / "run.csv")
    assert run.first_fault == lw.replay(design, run).first_fault == ("sensor", 0.53, "speed")
    assert run.modes == {"armed": 53, "stopped at the fault output": 47}
    assert "missing or out of range (speed)" in run.report(tmp_path / "report.html").read_text()


def test_settings_are_resent_after_a_restart_and_the_replay_is_exact():
    with lw.Bench(design, SCENARIO.replace(duration=2), "host") as bench:
        bench.set("voltage.high", 6)
        bench.advance(0.2)
        bench.inject("cpu")
        bench.advance(0.1)
        with pytest.raises(DesignError, match="CPU fault"):
            bench.arm()
        bench.clear()
        bench.arm()
        assert (bench.state, bench.get("voltage.high")) == ("armed", 6)
        bench.advance()
    assert bench.run["voltage"].max() <= 6
    assert bench.run["speed"][-1] == pytest.approx(1, abs=0.02)
    assert lw.replay(design, bench.run, "host").difference(bench.run)["voltage"].worst == 0


@pytest.mark.parametrize("exception_type", [None, KeyboardInterrupt, ZeroDivisionError])
def test_a_target_on_a_port_is_disarmed_however_the_run_ends(exception_type, monkeypatch):
    modes = []
    close = Target.close

    def close_and_record_mode(target):
        close(target)
        modes.append(target.state().mode)

    monkeypatch.setattr(Target, "close", close_and_record_mode)

    def raise_exception(request):
        raise exception_type

    with launch_firmware(build(design, "host")) as port:
        try:
            with lw.Bench(design, SCENARIO, port=port) as bench:
                bench.advance(0.2)
                if exception_type:
                    # The worst case: a request has its sequence number, but is never sent.
                    with monkeypatch.context() as patch:
                        patch.setattr(bench._target.link, "_repeat_request", raise_exception)
                        bench.advance()
        except BaseException as error:
            assert type(error) is exception_type
            assert len(error.run) == 20
    assert modes == [Mode.DISARMED]


def test_standalone_image_is_tuned_interactively_and_disarmed_on_exit(tmp_path):
    # The host has no motor, so its current reads far out of range, and this design must ignore it.
    wiring = lw.Standalone(
        encoder=lw.Encoder(counts_per_turn=4096, speed="speed"), bridge=lw.Bridge("voltage", supply=24)
    )
    pid = lw.Design(
        lw.PID(motor, dt=0.05, track="speed", kp=2, bounds={"voltage": (-24, 24)}),
        supervisor=lw.Supervisor(fault_output={"voltage": 0}, link_timeout=10),
        standalone=wiring,
    )
    with launch_firmware(build(pid, "host", standalone=True)) as port:
        with lw.StandaloneBench(pid, port=port, duration=5, save=tmp_path / "run.csv") as bench:
            bench.set("speed", 1.5)
            bench.advance(0.2)
            bench.set("pid.kp", 4)
            bench.arm()
            bench.advance(1)
        with pytest.raises(LinkError, match="StandaloneBench"):
            lw.simulate(pid, SCENARIO, port=port)
        with open_target(pid, port=port) as target:
            assert target.found.mode == Mode.DISARMED
        with lw.StandaloneBench(pid, port=port, duration=5) as second_bench:
            assert second_bench.get_scheduled_value("pid.kp") == 4
    run = lw.Run.load(tmp_path / "run.csv")
    assert not run["voltage"][:4].any()
    assert run["voltage"][-1] == 6
