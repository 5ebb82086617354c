"""Writes docs/tutorials/bench.xlsx: a simulated motor, logged as untidily as a real one. Run it to refresh the file."""

from pathlib import Path

import numpy as np
from openpyxl import Workbook
from scipy.integrate import odeint

SHEET_PATH = Path(__file__).parents[3] / "docs" / "tutorials" / "bench.xlsx"
TRUE_PARAMETERS = {"k": 0.03, "R": 2.4, "L": 0.012, "J": 6e-5, "friction": 5e-5}
PERIOD_MS = 5


def compute_derivatives(state, _, voltage):
    (speed, current) = state
    (k, resistance, inductance, inertia, friction) = TRUE_PARAMETERS.values()
    torque = k * current - friction * speed
    return torque / inertia, (voltage - resistance * current - k * speed) / inductance


def generate_rows(row_count, rng):
    voltages = np.repeat(rng.integers(-5, 6, row_count) * 2.0, rng.integers(5, 50, row_count))[:row_count]
    state = np.zeros(2)
    for step, voltage in enumerate(voltages):
        speed, current = rng.normal(state, [0.5, 0.01])
        rpm = round(speed * 30 / np.pi) if rng.random() > 0.01 else ["#N/A", None, "ovf"][step % 3]
        if not 500 <= step < 560:
            remark = "USB cable came loose" if step == 560 else None
            yield [48210 + PERIOD_MS * step, voltage, rpm, round(1000 * current), remark]
        state = odeint(compute_derivatives, state, [0, PERIOD_MS / 1000], args=(voltage,))[-1]


if __name__ == "__main__":
    workbook = Workbook()
    rng = np.random.default_rng(0)
    workbook.active.title = "Notes"
    workbook.active.append(["A simulated motor, for Loopwright's tutorial"])
    for title, row_count in (("Run 1", 1000), ("Run 2", 480)):
        sheet = workbook.create_sheet(title)
        table = list(generate_rows(row_count, rng))
        header = ["Time (ms)", "Supply (V)", "Shaft speed (RPM)", "Current (mA)", "Remarks"]
        peaks = [max(row[column] for row in table if isinstance(row[column], int | float)) for column in (1, 2, 3)]
        for row in (["Pump motor, no load"], [], header, *table, [], ["Max", *peaks]):
            sheet.append(row)
    workbook.save(SHEET_PATH)
