"""An MPC's problem written out for IPOPT from what docs/guides/mpc.md says of its arguments, without its lowering."""

from itertools import product

import casadi as ca
import numpy as np
from scipy.linalg import solve_discrete_are

import loopwright as lw


def get_stage_value(value, step):
    return value.values[min(step, len(value.values) - 1)] if isinstance(value, lw.ByStage) else value


def compute_quadratic_cost(weights, errors, step):
    """Signals that are missing from `errors` are omitted."""
    total = 0
    for key, weight in (weights or {}).items():
        group = key if isinstance(key, tuple) else (key,)
        weight = np.array(get_stage_value(weight, step), dtype=float)
        matrix = weight if weight.ndim == 2 else np.diag(np.broadcast_to(weight, len(group)))
        total += ca.bilin(matrix, ca.vertcat(*(errors.get(name, 0) for name in group))) / 2
    return total


class Transcription:
    """`reference` is {name: a value for each step}, and includes the previewed parameters.

    A linear model is integrated finely, and any other by one step of RK4 or of the trapezoidal rule a stage.
    """

    def __init__(self, arguments, state, reference=None, last=None, parameters=None):
        self.arguments = arguments
        self.model = arguments["model"]
        self.reference = reference or {}
        self.opti = opti = ca.Opti()
        model = self.model
        get = arguments.get
        self.inputs = [signal.name for signal in model.inputs]
        lengths = list(get("grid") or [1] * arguments["horizon"])
        steps = np.cumsum([0, *lengths]).tolist()
        n = len(lengths)
        self.free_inputs = [
            opti.variable(len(self.inputs)) for s in steps[:-1] if s < (get("control_horizon") or np.inf)
        ]
        u = self.free_inputs + self.free_inputs[-1:] * (n + 1 - len(self.free_inputs))
        x = [opti.variable(len(state)) for _ in steps]
        opti.subject_to(x[0] == state)
        for variable in x:
            opti.set_initial(variable, state)
        symbols = model.create_symbols()
        feedthrough = (
            [ca.depends_on(y, symbols[1]) for y in ca.vertsplit(model.observe(*symbols))] if model.outputs else []
        )
        feedthrough = {
            *self.inputs,
            *(y.name for y, depends in zip(model.outputs, feedthrough, strict=True) if depends),
        }
        previous_input = ca.DM(model.operating_point[1] if last is None else last)
        self.cost = 0
        for k, step in enumerate(steps):
            p = [self.get_reference(s.name, step, (parameters or {}).get(s.name)) for s in model.parameters]
            signal_values = ca.vertsplit(ca.vertcat(x[k], u[k], model.observe(x[k], u[k], p)))
            values = dict(
                zip((s.name for s in (*model.states, *model.inputs, *model.outputs)), signal_values, strict=True)
            )
            values = {name: value for name, value in values.items() if k < n or name not in feedthrough}
            errors = {name: value - self.get_reference(name, step) for name, value in values.items()}
            # A stage stands for the steps through which its input holds, or half-way to each neighbouring state.
            centred_length = 1 if k == 0 else (lengths[k - 1] + (lengths[k] if k < n else 1)) / 2
            quadrature_weight = {name: lengths[k] if name in feedthrough else centred_length for name in values}
            for name, coefficient in (get("prices") or {}).items():
                self.cost += quadrature_weight.get(name, 0) * get_stage_value(coefficient, step) * values.get(name, 0)
            for name, bound in (get("bounds") or {}).items():
                if name in values and (k or name in feedthrough):
                    self.add_bound(values[name], bound, step, quadrature_weight[name])
            if k == n:
                self.cost += (centred_length - 1) * compute_quadratic_cost(get("weights"), errors, step)
                self.add_terminal_terms(values, errors, step, x[k], previous_input)
                break
            self.cost += compute_quadratic_cost(
                get("weights"), {name: quadrature_weight[name] ** 0.5 * e for name, e in errors.items()}, step
            )
            for name, coefficient in (get("fuel") or {}).items():
                self.add_bound(values[name], lw.Soft(0, 0, coefficient), step, lengths[k])
            previous_length = lengths[k - 1] if k else 1
            rates = dict(zip(self.inputs, ca.vertsplit((u[k] - previous_input) / previous_length), strict=True))
            if k < len(self.free_inputs):
                self.cost += previous_length * compute_quadratic_cost(get("rate_weights"), rates, step)
                for name, bound in (get("rate_bounds") or {}).items():
                    self.add_bound(rates[name], bound, step, lengths[k])
            opti.subject_to(x[k + 1] == self.compute_next_state(x[k], u[k], p, lengths[k], x[k + 1]))
            previous_input = u[k]
        opti.minimize(self.cost)
        opti.solver("ipopt", {"print_time": False}, {"print_level": 0, "sb": "yes", "tol": 1e-9, "max_iter": 300})

    def get_reference(self, name, step, default=None):
        if name in self.reference:
            return self.reference[name][step]
        return self.model.signals[name].nominal if default is None else default

    def add_bound(self, value, bound, step, quadrature_weight):
        sides = bound
        slack = 0
        if isinstance(bound, lw.Soft):
            sides = (bound.low, bound.high)
            slack = self.opti.variable()
            self.opti.subject_to(slack >= 0)
            self.cost += quadrature_weight * bound.penalty * slack
        low, high = (get_stage_value(side, step) for side in sides)
        if low is not None and low == high and not isinstance(bound, lw.Soft):
            self.opti.subject_to(value == low)
            return
        for sign, side in ((-1, low), (1, high)):
            if side is not None:
                self.opti.subject_to(sign * (value - side) <= slack)

    def add_terminal_terms(self, values, errors, step, state, last):
        terminal_state = self.arguments.get("terminal_state", ())
        weights = self.arguments.get("terminal_weights")
        for name in terminal_state:
            self.opti.subject_to(
                (values[name] - terminal_state[name] if isinstance(terminal_state, dict) else errors[name]) == 0
            )
        if weights == "riccati":
            self.cost += ca.bilin(self.compute_cost_to_go(), ca.vertcat(state, last)) / 2
        else:
            self.cost += compute_quadratic_cost(
                self.arguments.get("weights") if weights is None else weights, errors, step
            )

    def compute_cost_to_go(self):
        """Return the Hessian in the state and the last input, for an equilibrium and references at the origin."""
        model = self.model
        arguments = self.arguments
        (x, u, _) = model.create_symbols()
        p = model.operating_point[2]
        last = ca.SX.sym("last", u.numel())
        signals = dict(
            zip((s.name for s in (*model.states, *model.inputs)), ca.vertsplit(ca.vertcat(x, u)), strict=True)
        )
        rates = dict(zip(self.inputs, ca.vertsplit(u - last), strict=True))
        cost = compute_quadratic_cost(arguments["weights"], signals, -1) + compute_quadratic_cost(
            arguments.get("rate_weights"), rates, -1
        )
        z = ca.vertcat(x, last, u)
        next_state = ca.vertcat(self.compute_next_state(x, u, p, 1, None), u)
        jacobian, h = (m.full() for m in ca.Function("f", [z], [ca.jacobian(next_state, z), ca.hessian(cost, z)[0]])(0))
        n = len(jacobian)
        return solve_discrete_are(jacobian[:, :n], jacobian[:, n:], h[:n, :n], h[n:, n:], s=h[:n, n:])

    def compute_next_state(self, x, u, p, steps, next_state):
        model = self.model
        f = self.model.dynamics
        if model.dt is not None:
            for _ in range(steps):
                x = f(x, u, p)
            return x
        if isinstance(self.arguments.get("integrator"), lw.Trapezoid):
            return x + steps * self.arguments["dt"] / 2 * (f(x, u, p) + f(next_state, u, p))
        symbols = model.create_symbols()
        substep_count = 8 if ca.is_linear(f(*symbols), ca.vertcat(*symbols)) else 1
        h = steps * self.arguments["dt"] / substep_count
        for _ in range(substep_count):
            k1 = f(x, u, p)
            k2 = f(x + h / 2 * k1, u, p)
            k3 = f(x + h / 2 * k2, u, p)
            x = x + h / 6 * (k1 + 2 * k2 + 2 * k3 + f(x + h * k3, u, p))
        return x

    def solve(self):
        """Return the minimum cost and its first input, over every choice of which member of each pair is zero."""
        pairs = [[self.inputs.index(name) for name in pair] for pair in self.arguments.get("exclusive", ())]
        best = np.inf, None
        for zero_inputs in product(*([move[i] for i in pair] for move in self.free_inputs for pair in pairs)):
            opti = self.opti.copy()
            for variable in zero_inputs:
                opti.subject_to(variable <= 1e-9)
            try:
                solution = opti.solve()
            except RuntimeError:
                continue
            if solution.value(self.cost) < best[0]:
                best = solution.value(self.cost), np.atleast_1d(solution.value(self.free_inputs[0]))
        return best
