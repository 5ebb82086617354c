"""Unusual signal names and number formats in CSV logs."""

import numpy as np
import pytest

import loopwright as lw
from loopwright.files import write_file_atomically


def test_unusual_signal_names_round_trip_through_a_recorded_log(tmp_path):
    units = {"gyro[0]": "rad/s", '速度 "a", b': "1/(m s)", "T (core)": "°C", "float": ""}
    model = lw.Model(states=units, inputs={"+5V": "V"}, dynamics=lambda v: [v["+5V"] - v[name] for name in units])
    scenario = lw.Scenario(model, duration=0.1, reference={"+5V": 2})
    lw.record(lw.Design(lw.OpenLoop(model, dt=0.01)), scenario, save=tmp_path / "a log.csv")
    log = lw.read_log(tmp_path / "a log.csv")
    assert {signal.name: signal.unit for signal in log.signals} == {"time": "s", "+5V": "V"} | units
    assert log["gyro[0]"] == pytest.approx(2 * (1 - np.exp(-log.time)), abs=1e-6)


@pytest.mark.parametrize(
    ("separator", "large", "small"), [(",", '"-1,420.5"', "2.5"), (";", "-1.420,5", "2,5"), (";", "-1\xa0420,5", "2,5")]
)
def test_thousands_separators_are_parsed(tmp_path, separator, large, small):
    rows = [("time", "u", "y"), *((str(row), small, small if row else large) for row in range(4))]
    write_file_atomically(tmp_path / "log.csv", "".join(separator.join(row) + "\n" for row in rows))
    assert lw.read_log(tmp_path / "log.csv")["y"].tolist() == [-1420.5, 2.5, 2.5, 2.5]
