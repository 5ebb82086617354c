"""Three problems of other shapes, stated as in problems.py. Run them with `--problems`."""

import casadi as ca
import numpy as np

from benchmarks.problems import Problem, create_diagonal, create_ode


def create_spring_chain() -> Problem:
    """24 states: twelve masses on hardening springs, pushed at three of them, under a soft limit on one's travel."""
    mass_count = 12
    horizon = 20
    steps = 80

    def compute_derivative(x: ca.SX, u: ca.SX) -> ca.SX:
        extension = ca.diff(ca.vertcat(0, x[:mass_count], 0))
        force = ca.diff(4 * extension + 2 * extension**3) - 0.05 * x[mass_count:]
        force[[1, 5, 10]] += u
        return ca.vertcat(x[mass_count:], force)

    dynamics = create_ode(2 * mass_count, 3, compute_derivative)
    row_count = steps + horizon + 1
    weight = create_diagonal(*[10] * mass_count, *[1] * mass_count)
    initial_state = np.r_[np.sin(np.arange(1, mass_count + 1) * 0.6), np.zeros(mass_count)]
    return Problem(
        model=dynamics,
        plant=dynamics,
        dt=0.15,
        horizon=horizon,
        steps=steps,
        Q=weight,
        R=0.1 * np.eye(3),
        QN=5 * weight,
        u_min=np.full(3, -2.0),
        u_max=np.full(3, 2.0),
        x0=initial_state,
        x_ref=np.zeros((row_count, 2 * mass_count)),
        u_ref=np.zeros((row_count, 3)),
        soft_bounds={5: (-0.3, 0.3)},
        soft_l1=200.0,
    )


def create_satellite_slew(horizon: int = 100) -> Problem:
    """A long horizon, mostly saturated: weak thrusters turn a tumbling satellite. x = (Rodrigues angles, rates)."""
    inertia = ca.DM([10, 14, 18])
    steps = 200

    def compute_derivative(x: ca.SX, torque: ca.SX) -> ca.SX:
        p = x[:3]
        w = x[3:]
        parameter_rates = ((1 - ca.sumsqr(p)) * w + 2 * ca.cross(p, w) + 2 * ca.dot(p, w) * p) / 4
        return ca.vertcat(parameter_rates, (torque - ca.cross(w, inertia * w)) / inertia)

    dynamics = create_ode(6, 3, compute_derivative)
    row_count = steps + horizon + 1
    weight = create_diagonal(100, 100, 100, 10, 10, 10)
    return Problem(
        model=dynamics,
        plant=dynamics,
        dt=0.2,
        horizon=horizon,
        steps=steps,
        Q=weight,
        R=0.01 * np.eye(3),
        QN=10 * weight,
        u_min=np.full(3, -0.1),
        u_max=np.full(3, 0.1),
        x0=np.array([0.4, -0.3, 0.5, 0.05, -0.04, 0.03]),
        x_ref=np.zeros((row_count, 6)),
        u_ref=np.zeros((row_count, 3)),
    )


def create_magnetic_bearing() -> Problem:
    """Badly scaled and unstable: x = (gap in m, its rate in m/s, current in uA), u in kV. The gap steps by 0.1 mm."""
    force_constant = 2.5e-6
    resistance = 8.0
    inductance = 0.02
    gap = 5e-4

    def compute_derivative(x: ca.SX, kilovolts: ca.SX) -> ca.SX:
        amperes = 1e-6 * x[2]
        return ca.vertcat(
            x[1],
            9.81 - force_constant * (amperes / x[0]) ** 2,
            1e6 * (1e3 * kilovolts - resistance * amperes) / inductance,
        )

    dynamics = create_ode(3, 1, compute_derivative)
    horizon = 30
    steps = 200
    gaps = np.where(np.arange(steps + horizon + 1) < 90, gap, gap + 1e-4)
    amperes = gaps * (9.81 / force_constant) ** 0.5
    x_ref = np.column_stack([gaps, 0 * gaps, 1e6 * amperes])
    u_ref = 1e-3 * resistance * amperes[:, None]
    weight = create_diagonal(1e10, 1e3, 1e-13)
    return Problem(
        model=dynamics,
        plant=dynamics,
        dt=5e-4,
        horizon=horizon,
        steps=steps,
        Q=weight,
        R=create_diagonal(1e4),
        QN=10 * weight,
        u_min=np.array([0.0]),
        u_max=np.array([0.024]),
        x0=np.array([6.5e-4, 0, 1e6]),
        x_ref=x_ref,
        u_ref=u_ref,
        soft_bounds={2: (0.0, 1.6e6)},
        soft_l1=1e-2,
    )


PROBLEMS = {
    "spring_chain": create_spring_chain,
    "satellite_slew": create_satellite_slew,
    "magnetic_bearing": create_magnetic_bearing,
}
