"""Random linear plants in normalised coordinates, and the Model of each in other units, offsets and signal order."""

from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np
from scipy.linalg import expm

import loopwright as lw
from loopwright.signals import Variables

PERIOD = 0.1


@dataclass(frozen=True)
class LinearPlant:
    """dx/dt = a x + b u and y = c x. The model's signal `name` is scales[name] * (normalised + offsets[name])."""

    a: np.ndarray
    b: np.ndarray
    c: np.ndarray
    scales: dict[str, float]
    offsets: dict[str, float]

    @classmethod
    def draw(cls, random: np.random.Generator) -> "LinearPlant":
        """The modes are stable, of which one may be an integrator and one may be stiff."""
        state_count = random.integers(2, 5)
        rates = random.uniform(0.3, 3, state_count)
        rates[0] *= random.choice([0, 1])
        rates[1] *= random.choice([1, 1, 100])
        basis, _ = np.linalg.qr(random.normal(size=(state_count, state_count)))
        a = basis @ (np.triu(random.normal(size=basis.shape), 1) - np.diag(rates)) @ basis.T
        b = random.normal(size=(state_count, random.integers(1, 3)))
        c = random.normal(size=(random.integers(1, 3), state_count))
        counts = {"x": state_count, "u": b.shape[1], "y": len(c)}
        signal_names = [f"{letter}{index}" for letter, count in counts.items() for index in range(count)]
        max_exponent = random.choice([0, 6, 6])
        max_offset = random.choice([0, 100])
        scales = {name: 10 ** random.uniform(-max_exponent, max_exponent) for name in signal_names}
        offsets = {name: random.uniform(-max_offset, max_offset) for name in signal_names}
        return cls(a, b, c, scales, offsets)

    def list_names(self, letter: str) -> list[str]:
        """The states are "x", the inputs "u" and the outputs "y"."""
        return [name for name in self.scales if name.startswith(letter)]

    def to_model_units(self, name: str, value: Any) -> Any:
        return self.scales[name] * (value + self.offsets[name])

    def normalise(self, name: str, value: Any) -> Any:
        return value / self.scales[name] - self.offsets[name]

    def read_columns(self, signals: Any, signal_names: list[str]) -> np.ndarray:
        """Return a normalised column for each name, from a run or from one of its groups."""
        return np.column_stack([self.normalise(name, signals[name]) for name in signal_names])

    def discretise(self, duration: float = PERIOD) -> list[np.ndarray]:
        state_count, input_count = self.b.shape
        transition = expm(duration * np.pad(np.hstack([self.a, self.b]), [(0, input_count), (0, 0)]))
        return np.hsplit(transition[:state_count], [state_count])

    def create_model(self, random: np.random.Generator) -> lw.Model:
        states, inputs, outputs = map(self.list_names, "xuy")

        def read_vector(v: Variables, signal_names: list[str]) -> ca.SX:
            return ca.vertcat(*(self.normalise(name, v[name]) for name in signal_names))

        def compute_dynamics(v: Variables) -> dict[str, ca.SX]:
            rates = ca.DM(self.a) @ read_vector(v, states) + ca.DM(self.b) @ read_vector(v, inputs)
            return {name: self.scales[name] * rates[index] for index, name in enumerate(states)}

        def compute_outputs(v: Variables) -> dict[str, ca.SX]:
            values = ca.DM(self.c) @ read_vector(v, states)
            return {name: self.to_model_units(name, values[index]) for index, name in enumerate(outputs)}

        return lw.Model(
            states=random.permutation(states).tolist(),
            inputs=random.permutation(inputs).tolist(),
            outputs=random.permutation(outputs).tolist(),
            nominal={name: self.to_model_units(name, 0) for name in states + inputs},
            dynamics=compute_dynamics,
            observe=compute_outputs,
        )
