"""Plants for the planner's families, in canonical coordinates and in random other ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np
from scipy.integrate import solve_ivp

import loopwright as lw
from loopwright.signals import Array

# (library, state, input) -> dx/dt, where the library is NumPy or CasADi.
Rates = Callable[[Any, Any, Any], Sequence[Any]]


@dataclass(frozen=True)
class Plant:
    """One input, and signals that are about 1 over `duration`. `step` replaces solve_ivp where that would chatter."""

    rates: Rates
    start: Sequence[float]
    duration: float = 3.0
    is_stiff: bool = False
    step: Callable[[Array, float, float], Array] | None = None

    def simulate(self, inputs: Array, durations: Array) -> Array:
        states = [np.array(self.start, dtype=float)]
        for value, duration in zip(inputs, durations, strict=True):
            states.append((self.step or self._integrate_stage)(states[-1], value, duration))
        return np.array(states)

    def _integrate_stage(self, state: Array, value: float, duration: float) -> Array:
        method = "LSODA" if self.is_stiff else "DOP853"
        result = solve_ivp(lambda _, x: self.rates(np, x, value), (0, duration), state, method, rtol=1e-10, atol=1e-11)
        return np.asarray(result.y[:, -1])


@dataclass(frozen=True)
class Coordinates:
    """A model's signal is its offset plus its unit times the canonical one. The input is last, after the states."""

    units: Array
    offsets: Array
    time_unit: float
    order: Sequence[int]

    @classmethod
    def draw(cls, random: np.random.Generator, state_count: int) -> "Coordinates":
        units = 10 ** (random.uniform(-6, 6, state_count + 1) * random.integers(2))
        offsets = units * random.choice([0, 0, 1e2, -1e5], state_count + 1)
        offsets[-1] = 0
        return cls(
            units, offsets, 10 ** random.choice([0, random.uniform(-3, 3)]), random.permutation(state_count).tolist()
        )

    @property
    def input_unit(self) -> float:
        return float(self.units[-1])

    def convert_states(self, states: Sequence[float] | Array) -> dict[str, float]:
        return {f"x{index}": float(self.offsets[index] + self.units[index] * x) for index, x in enumerate(states)}

    def create_model(self, plant: Plant, delay: float = 0.0) -> lw.Model:
        def dynamics(v: Any) -> dict[str, Any]:
            indices = range(len(self.order))
            state = [(v[f"x{index}"] - self.offsets[index]) / self.units[index] for index in indices]
            rates = plant.rates(ca, state, v.u / self.input_unit)
            return {f"x{index}": rates[index] * (self.units[index] / self.time_unit) for index in indices}

        state_names = [f"x{index}" for index in self.order]
        nominal = self.convert_states(np.zeros(len(self.order)))
        return lw.Model(states=state_names, inputs=["u"], dynamics=dynamics, nominal=nominal, delay=delay)

    def read_plan(self, plan: lw.Plan) -> tuple[Array, Array, Array]:
        """Return the canonical states, inputs and stage durations."""
        states = np.column_stack([plan[f"x{index}"] for index in range(len(self.order))])
        canonical_states = (states - self.offsets[:-1]) / self.units[:-1]
        return canonical_states, plan["u"] / self.input_unit, np.diff(plan.time) / self.time_unit


def draw_lagging_drive(random: np.random.Generator) -> Plant:
    lag = 10 ** random.uniform(-5, -1)
    drag = random.uniform(0, 0.5)
    return Plant(lambda m, x, u: [x[1], x[2] - drag * m.tanh(2 * x[1]), (u - x[2]) / lag], [0, 0, 0], is_stiff=True)


def draw_fast_pendulum(random: np.random.Generator) -> Plant:
    frequency = random.uniform(3, 15)
    return Plant(lambda m, x, u: [frequency * x[1], u - frequency * m.sin(x[0])], [random.uniform(0.3, 1), 0])


def draw_unstable_reactor(random: np.random.Generator) -> Plant:
    rate = random.uniform(0.5, 2.5)
    return Plant(lambda m, x, u: [rate * m.tanh(x[0]) + x[1], u - x[1]], [random.uniform(-0.1, 0.1), 0])


def draw_hardening_decay(random: np.random.Generator) -> Plant:
    """Stiff only away from the nominal state."""
    gain = 10 ** random.uniform(1, 3)
    return Plant(lambda _, x, u: [x[1], gain * (u - x[1] ** 3)], [0, random.uniform(-1, 1)], is_stiff=True)


def draw_dead_zone(random: np.random.Generator) -> Plant:
    width = random.uniform(0.02, 0.4)
    return Plant(lambda m, x, u: [x[1], u - m.fmin(m.fmax(u, -width), width) - x[1] * m.fabs(x[1])], [0, 0])


def draw_bumper(random: np.random.Generator) -> Plant:
    stiffness = 10 ** random.uniform(1, 2.5)
    return Plant(lambda m, x, u: [x[1], u - stiffness * m.fmax(x[0] - 0.3, 0)], [0, random.uniform(0.3, 0.8)])


def draw_coulomb_friction(random: np.random.Generator) -> Plant:
    friction = random.uniform(0.05, 0.3)

    def advance_state(state: Array, force: float, duration: float) -> Array:
        """The closed form: constant acceleration until the mass stops, and then from rest."""
        position, speed = state
        if speed:
            acceleration = force - friction * np.sign(speed)
            time = min(duration, -speed / acceleration if speed * acceleration < 0 else np.inf)
            position += speed * time + acceleration * time**2 / 2
            speed += acceleration * time
            duration -= time
        acceleration = force - np.clip(force, -friction, friction)
        return np.array([position + acceleration * duration**2 / 2, speed + acceleration * duration])

    return Plant(
        lambda m, x, u: [x[1], u - friction * m.sign(x[1])], [0, random.uniform(-0.5, 0.5)], step=advance_state
    )


SMOOTH_PLANTS = [draw_lagging_drive, draw_fast_pendulum, draw_unstable_reactor, draw_hardening_decay]
NON_SMOOTH_PLANTS = [draw_coulomb_friction, draw_bumper, draw_dead_zone]
