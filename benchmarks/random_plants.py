"""Seeded random plants: chains of lags and resonances, in arbitrary units and at any time scale."""

from dataclasses import dataclass

import casadi as ca
import numpy as np

import loopwright as lw
from loopwright.signals import Variables

KINDS = ("stable", "integrating", "unstable")
MAX_ORDER = 10
MODEL_ERROR = 0.2
_MIN_PERIOD = 1 / 20_000
_MAX_PERIOD = 1.0


@dataclass(frozen=True, eq=False)
class RandomPlant:
    """dz/dt = (a z + b (u / input_unit + load)) / time_scale, and the states are z * state_units.

    The last state is the output. A nonlinear plant has a soft limit on its input and cubic damping on its first state.
    """

    kind: str
    a: np.ndarray
    b: np.ndarray
    time_scale: float
    dt: float
    state_units: np.ndarray
    input_unit: float
    is_nonlinear: bool
    sensor_indices: tuple[int, ...]

    @property
    def sensors(self) -> list[str]:
        """The output comes first."""
        return [f"x{index}" for index in self.sensor_indices]

    def _compute_rates(self, state: ca.SX, drive: ca.SX, input_scale: float) -> ca.SX:
        z = state / self.state_units
        if self.is_nonlinear:
            drive = 2 * input_scale * ca.tanh(drive / (2 * input_scale))
        rates = ca.sparsify(ca.DM(self.a)) @ z + self.b * drive
        if self.is_nonlinear and self.a[0, 0] < 0:
            rates[0] += 0.1 * self.a[0, 0] * z[0] ** 3 / input_scale**2
        return rates * self.state_units / self.time_scale

    def create_model(self, input_scale: float) -> lw.Model:
        """The designer's model. The nonlinearity is felt at `input_scale` times the input's unit."""
        states = [f"x{index}" for index in range(len(self.a))]
        return lw.Model(
            states=states,
            inputs=["u"],
            parameters={"load": 0.0},
            dynamics=lambda v: self._compute_rates(v[states], v.u / self.input_unit + v.load, input_scale),
        )

    def create_plant(self, input_scale: float, gain: float = 1.0, speed: float = 1.0) -> lw.Model:
        """The simulated plant, with errors of `gain` and `speed`. Each sensor has a parameter for its sign."""
        states = [f"true{index}" for index in range(len(self.a))]

        def compute_rates(v: Variables) -> ca.SX:
            return speed * self._compute_rates(v[states], gain * (v.u / self.input_unit + v.load), input_scale)

        return lw.Model(
            states=states,
            inputs=["u"],
            parameters={"load": 0.0} | {f"{name}_sign": 1.0 for name in self.sensors},
            outputs=self.sensors,
            dynamics=compute_rates,
            observe=lambda v: [v[f"x{index}_sign"] * v[states[index]] for index in self.sensor_indices],
        )


def draw_plant(random: np.random.Generator, order: int, kind: str, is_nonlinear: bool) -> RandomPlant:
    a = np.zeros((order, order))
    b = np.zeros(order)
    chain_order = order - (kind != "stable")
    outputs: list[int] = []

    def connect(row: int, weight: float) -> None:
        if not outputs:
            b[row] = weight
            return
        a[row, outputs[-1]] += weight
        # A path around one stage gives the plant a zero, in either half-plane.
        if len(outputs) > 1 and random.random() < 0.2:
            a[row, outputs[-2]] += weight * random.uniform(-0.2, 0.5)

    index = 0
    while index < chain_order:
        is_stiff = random.random() < 0.15
        rate = 10 ** random.uniform(0, 1.2) * (30 if is_stiff else 1) * (2 if kind == "unstable" else 1)
        if index + 1 < chain_order and random.random() < 0.35:
            a[index, index : index + 2] = -2 * random.uniform(0.15, 0.9) * rate, -rate
            a[index + 1, index] = rate
            connect(index, rate)
            index += 1
        else:
            a[index, index] = -rate
            connect(index, rate)
        outputs.append(index)
        index += 1
    if kind != "stable":
        a[-1, -1] = random.uniform(0.2, 0.6) * (kind == "unstable")
        connect(order - 1, 1.0)

    time_scale = 10 ** random.uniform(-3, 2)
    extra_count = min(order - 1, random.choice([0, 0, 0, 1, 2]))
    return RandomPlant(
        kind=kind,
        a=a,
        b=b,
        time_scale=time_scale,
        dt=float(np.clip(time_scale / 10 ** random.uniform(1, 2.3), _MIN_PERIOD, _MAX_PERIOD)),
        state_units=10 ** random.uniform(-3, 3, order),
        input_unit=10 ** random.uniform(-3, 3),
        is_nonlinear=is_nonlinear,
        sensor_indices=(order - 1, *random.permutation(order - 1)[:extra_count].tolist()),
    )
