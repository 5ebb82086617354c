"""From the measured EMPS record to neural MPC on the emulated STM32F405, against the rig's physical model.

The record is that of A. Janot, M. Gautier and M. Brunot, "Data Set and Reference Models of EMPS" (2019).
"""

import time
from pathlib import Path
from typing import Any

import casadi as ca
import pandas as pd

import loopwright as lw
from benchmarks.identified.emps import NEWTONS_PER_VOLT
from benchmarks.studies import find_data_file

DT = 0.01
RESOLUTION = 1e-6
MAX_VOLTAGE = 10.0
WARMUP = 20
# Least squares on the training record: kg, N s/m, N and N.
MASS = 95.1
VISCOUS = 204.7
COULOMB = 20.3
OFFSET = -3.2


def create_physical_model() -> lw.Model:
    def compute_dynamics(v: Any) -> dict[str, ca.SX]:
        force = NEWTONS_PER_VOLT * v.u - VISCOUS * v.velocity - COULOMB * ca.sign(v.velocity) - OFFSET
        return {"y": v.velocity, "velocity": force / MASS}

    return lw.Model(name="emps", states=["y", "velocity"], inputs=["u"], dynamics=compute_dynamics)


def create_design(model: lw.Model) -> lw.Design:
    """Return the same controller and filter for either model: 0.1 mm of error costs as much as 1 V."""
    return lw.Design(
        lw.MPC(model, dt=DT, horizon=15, weights={"y": 1e8, "u": 1}, bounds={"u": (-MAX_VOLTAGE, MAX_VOLTAGE)}),
        lw.EKF(model, measured={"y": RESOLUTION}),
        name="emps",
    )


def run(data: Path | None) -> dict[str, Any]:
    train, test = (find_data_file(data, f"emps/{part}.csv") for part in ("train", "test"))
    record = pd.read_csv(train)
    reference = record["y_ref"].to_numpy()[:: round(DT / record["t"].diff().median())]
    scenario = lw.Scenario(
        create_physical_model(),
        duration=len(reference) * DT,
        reference={"y": reference},
        resolution={"y": RESOLUTION},
        substeps=100,
    )
    metrics: dict[str, Any] = {}
    for prefix, structure in (("", "neural"), ("linear_", "linear")):
        start_time = time.perf_counter()
        model = lw.fit(train, inputs="u", outputs="y", integrates={"y": "velocity"}, structure=structure)
        seconds = time.perf_counter() - start_time
        closed_loop = lw.simulate(create_design(model), scenario, on="stm32f405")
        model_metrics = {
            "test_rmse_mm": 1e3 * model.score(test, warmup=WARMUP)["y"],
            "tracking_rms_mm": 1e3 * closed_loop.rms_error("y"),
            "max_volts": float(abs(closed_loop["u"]).max()),
            "fit_seconds": seconds,
            "mean_instructions": round(closed_loop.ticks.mean()),
            "max_instructions": int(closed_loop.ticks.max()),
        }
        metrics |= {prefix + key: value for key, value in model_metrics.items()}
    return metrics | {"target": closed_loop.target}
