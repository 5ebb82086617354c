import numpy as np
import pandas as pd
import pytest

import loopwright as lw
from loopwright.errors import DataError
from loopwright.logs import Log

HEADER = "time [s],voltage [V],speed [rad/s]"
ROWS = [f"{k / 100:.2f},{k % 3 - 1.5:.1f},{k * 0.125:.3f}" for k in range(40)]
CLEAN = "\n".join([HEADER, *ROWS, ""])


def replace_time_column(header, format_time):
    return "\n".join(
        [HEADER.replace("time [s]", header), *(format_time(k) + row[4:] for k, row in enumerate(ROWS)), ""]
    )


def read_text_log(tmp_path, text, **options):
    path = tmp_path / "a log.csv"
    path.write_bytes(text.encode())
    return lw.read_log(path, **options)


VARIANTS = {
    "clean": CLEAN,
    "excel": "\ufeff" + CLEAN.replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "titles": "# run 3\nMotor test, bench 2\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n0.10", "\n\n,,\n0.10"),
    "capitals": CLEAN.replace(HEADER, "Time (s),VOLTAGE (V),Speed (rad/s)"),
    "units row": CLEAN.replace(HEADER, "time,voltage,speed\ns,V,rad/s"),
    "truncated": CLEAN + "0.40,-0",
    "truncated number": CLEAN + "0.40,-0.5,5.0",
    "comma in the time": replace_time_column("timestamp", lambda k: f'"2024-03-01 12:00:00,{10 * k:03}"'),
    "milliseconds": replace_time_column("time_ms", lambda k: str(10 * k)),
    "date-times": replace_time_column("timestamp", lambda k: f"2024-03-01 12:00:00.{10 * k:03}"),
    "day first": replace_time_column("timestamp", lambda k: f"13.03.2024 12:00:00.{10 * k:03}"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_format_variant_gives_the_same_log(tmp_path, variant):
    log = read_text_log(tmp_path, VARIANTS[variant])
    assert log.dt == pytest.approx(0.01)
    assert log.signal("speed").label == "speed [rad/s]"
    assert log["speed"] == pytest.approx(0.125 * np.arange(40))
    assert bool(log.notes) == variant.startswith("truncated")


@pytest.mark.parametrize("seed", range(5))
def test_jittered_samples_are_resampled(seed):
    time = 0.01 * (np.arange(500) + np.random.default_rng(seed).uniform(-0.3, 0.3, 500))
    log = Log(pd.DataFrame({"t": time, "u": 2.0, "y": 3 * (time - time[0])}))
    [(u, y)] = log.split_experiments([log.signal("u")], [log.signal("y")])
    assert u == pytest.approx(2.0)
    assert y[:-1, 0] == pytest.approx(3 * log.dt * np.arange(len(y) - 1))
    assert "Resampled" in log.notes[0]


def test_a_gap_splits_the_log(tmp_path):
    log = read_text_log(tmp_path, "\n".join([HEADER, *ROWS[:10], *ROWS[25:]]))
    assert [len(u) for u, _ in log.split_experiments([log.signal("voltage")], [log.signal("speed")])] == [10, 15]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("0.625", "NaN"), "'speed' has NaN.*line 7"),
        (CLEAN.replace("0.625", "oops"), "'speed' has 'oops'.*line 7"),
        (CLEAN.replace("speed", "sped"), "no column 'speed'.*'sped'"),
        (CLEAN.replace("time [s]", "count"), "no time column.*dt="),
        (CLEAN.replace("\n0.05", "\n0.01"), "backwards in line 7"),
        ("\n".join(ROWS), "no header"),
        ("", "no rows of numbers"),
    ],
)
def test_invalid_log_raises_data_error(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        read_text_log(tmp_path, text)["speed"]


@pytest.mark.parametrize("summary", ["Mean,0.1,2.4\n", "\nMin,-1.5,0\nMax,0.5,4.875\n,7,8\n"])
def test_a_summary_under_the_samples_is_dropped(tmp_path, summary):
    log = read_text_log(tmp_path, CLEAN + summary)
    assert log["speed"] == pytest.approx(0.125 * np.arange(40))
    assert "summary" in log.notes[0]


@pytest.mark.parametrize("timing", [{}, {"dt": 0.01}])
def test_mend_interpolates_short_gaps_and_splits_at_long_ones(tmp_path, timing):
    invalid_cells = {0: "", 5: "#N/A", 10: "ovf", 11: "", 12: "inf", 13: ""} | dict.fromkeys(range(20, 25), "")
    rows = [
        row.rpartition(",")[0] + "," + invalid_cells[k] if k in invalid_cells else row for k, row in enumerate(ROWS)
    ]
    raw = read_text_log(tmp_path, "\n".join([HEADER, *rows, ""]), **timing)
    log = raw.mend("speed", "voltage")
    assert log["speed"] == pytest.approx(12.5 * log.time)
    assert [len(u) for u, _ in log.split_experiments([log.signal("voltage")], [log.signal("speed")])] == [19, 15]
    assert log.notes == [
        "Interpolated 5 cells of 'speed', first in line 7.",
        "Dropped 6 rows without 'speed', first in line 2.",
    ]
    with pytest.raises(DataError, match=r"mend\('speed'\)"):
        raw["speed"]


def test_mend_does_not_interpolate_across_a_gap():
    time = np.r_[0:10, 50:60]
    log = lw.read_log({"t": time, "u": time, "y": np.where(time == 9, np.nan, time)}).mend("y")
    assert [y[-1, 0] for _, y in log.split_experiments([log.signal("u")], [log.signal("y")])] == [8, 59]


def test_select_renames_and_converts(tmp_path):
    raw = read_text_log(tmp_path, "\n".join([HEADER, *ROWS[:10], *ROWS[25:], ""]))
    log = raw.select({"supply": "Voltage", "shaft [rpm]": ("speed", 30 / np.pi)})
    assert [signal.label for signal in log.signals] == ["supply [V]", "shaft [rpm]"]
    [_, (_, y)] = log.split_experiments(log.signals[:1], log.signals[1:])
    assert y[:, 0] == pytest.approx(0.125 * np.arange(25, 40) * 60 / (2 * np.pi))
    for columns, message in [
        ({"shaft [rpm]": "speed"}, "factor to rpm"),
        ({"shaft": ("speed", 9.5)}, "no longer in rad/s"),
        ({"shaft": 3}, "a column and a factor"),
        (["speed"], "each new name"),
    ]:
        with pytest.raises(DataError, match=message):
            raw.select(columns)
