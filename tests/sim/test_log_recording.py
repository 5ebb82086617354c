"""`record` streams every sample to a new file, and a log with missing samples gives the right model."""

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import logm

import loopwright as lw
from loopwright.errors import DataError, DesignError
from loopwright.hil.launcher import launch_firmware
from loopwright.sim.bench.log_writer import LogWriter

MOTOR = lw.plants.dc_motor()
DESIGN = lw.Design(lw.OpenLoop(MOTOR, dt=0.02, bounds={"voltage": (-10, 10)}))
SCENARIO = lw.Scenario(MOTOR, duration=20, reference={"voltage": lw.prbs(8, hold=0.06, levels=5)})


def test_each_row_is_on_disk_before_the_next_step_and_survives_a_failure(tmp_path, monkeypatch):
    path = tmp_path / "new" / "log.csv"
    write_row = LogWriter.write_row

    def check_then_write_row(writer, values):
        assert path.read_text().count("\n") == 1 + writer.row_count
        if writer.row_count == 30:
            raise KeyboardInterrupt
        write_row(writer, values)

    expected = lw.record(DESIGN, SCENARIO)[:30]
    monkeypatch.setattr(LogWriter, "write_row", check_then_write_row)
    with pytest.raises(KeyboardInterrupt):
        lw.record(DESIGN, SCENARIO, save=path)
    pd.testing.assert_frame_equal(pd.read_csv(path), expected, rtol=1e-12, atol=0)


def test_name_is_reserved_before_the_first_step_and_released_if_there_is_none(tmp_path):
    with LogWriter(tmp_path / "log.csv", False), pytest.raises(DesignError, match="already exists"):
        lw.record(DESIGN, SCENARIO, save=tmp_path / "log.csv")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "imperfection",
    [
        {"sample_time": {"current": 0.14}},
        {"sample_time": {"current": 0.1, "speed": 0.05}},
        {"dropout": {"current": 0.3, "speed": 0.002}},
    ],
)
def test_every_sample_is_kept_and_the_others_are_estimated(tmp_path, imperfection):
    complete = lw.record(DESIGN, SCENARIO)
    frame = lw.record(DESIGN, SCENARIO.replace(**imperfection), save=tmp_path / "log.csv")
    assert frame["voltage [V]"].equals(complete["voltage [V]"])
    assert frame["current [A]"].isna().any()
    assert frame.fillna(complete).equals(complete)
    expected = complete[["speed [rad/s]", "current [A]"]].to_numpy()
    for source in (frame, tmp_path / "log.csv"):
        log = lw.read_log(source).select({name: name for name in ("voltage", "speed", "current")})
        assert log["current"] == pytest.approx(frame["current [A]"].to_numpy(), nan_ok=True)
        ((_, outputs),) = log.split_experiments(MOTOR.inputs, MOTOR.states)
        # Linear interpolation of the slow current is off by more than 10%.
        assert (np.std(outputs - expected, axis=0) < 0.01 * expected.std(axis=0)).all()


def test_long_outage_splits_the_log():
    scenario = SCENARIO.replace(faults=[lw.Missing("speed", start=8, end=10)])
    experiments = lw.read_log(lw.record(DESIGN, scenario)).split_experiments(MOTOR.inputs, MOTOR.states)
    assert [len(inputs) for inputs, _ in experiments] == [400, 500]


def test_only_regular_gaps_are_missing_samples_in_other_logs():
    rows = np.arange(60.0)
    columns = {"t": rows, "u": np.where(rows % 3, np.nan, rows), "y": rows, "z": np.where(rows == 7, np.nan, rows)}
    log = lw.read_log(columns).mend("u")
    ((inputs, _),) = log.split_experiments([log.signal("u")], [log.signal("y")])
    assert inputs[:, 0].tolist() == (rows // 3 * 3).tolist()
    with pytest.raises(DataError, match="'z' has NaN"):
        log["z"]


@pytest.mark.slow
def test_fit_recovers_the_motor_from_a_multi_rate_log():
    log = lw.record(DESIGN, SCENARIO.replace(sample_time={"current": 0.2}))
    model = lw.fit(log, inputs="voltage", outputs=["speed", "current"], structure="linear", progress=False)
    test_log = lw.record(DESIGN, SCENARIO.replace(reference={"voltage": lw.prbs(8, hold=0.04, seed=1)}))
    assert model.score(test_log)["current"] < 0.02 * test_log["current [A]"].std()


def test_log_from_the_emulated_chip_identifies_the_motor(tmp_path):
    design = lw.Design(lw.OpenLoop(MOTOR, dt=0.02, bounds={"voltage": (-10, 10)}))
    scenario = lw.Scenario(MOTOR, duration=4, reference={"voltage": lw.prbs(12, hold=0.1)}, noise={"speed": 1e-3})
    log = lw.record(design, scenario, on="stm32f405", save=tmp_path / "log.csv")
    assert set(log["voltage [V]"]) == {-10, 10}
    saved = lw.read_log(tmp_path / "log.csv")
    rows = np.column_stack([saved[name] for name in ("speed", "current", "voltage")])
    # Least squares gives the matrices of one step, and their logarithm the motor's constants.
    step = np.linalg.lstsq(rows[:-1], rows[1:, :2], rcond=None)[0].T
    rates = logm(np.vstack([step, [0, 0, 1]]))[:2] / saved.dt
    assert rates == pytest.approx(np.array([[-10, 5, 0], [-0.2, -4, 2]]), abs=0.02)
    with pytest.raises(DesignError, match="already exists"):
        lw.record(design, scenario, save=tmp_path / "log.csv")


def test_a_standalone_image_is_excited_and_read():
    design = lw.Design(
        lw.OpenLoop(MOTOR, dt=0.05, measured="speed", bounds={"voltage": (-24, 24)}),
        supervisor=lw.Supervisor(fault_output={"voltage": 0}, link_timeout=10),
        standalone=lw.Standalone(
            encoder=lw.Encoder(counts_per_turn=4096, speed="speed"), bridge=lw.Bridge("voltage", supply=24)
        ),
    )
    scenario = lw.Scenario(MOTOR, duration=1.5, reference={"voltage": lw.prbs(6, hold=0.1)})
    with launch_firmware(lw.build(design, "host", standalone=True)) as port:
        log = lw.record(design, scenario, port=port, standalone=True)
    assert list(log) == ["time [s]", "voltage [V]", "speed [rad/s]"]
    assert set(log["voltage [V]"][5:]) == {-6, 6}
