"""The converged controller: a benchmark problem solved by IPOPT at every step, sharing no code with Loopwright."""

import casadi as ca
import numpy as np

from benchmarks.problems import Problem, step_rk4


class IpoptController:
    """Multiple shooting from the specified initial guess, then from the previous solution shifted by a step."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        n = problem.horizon
        nx = len(problem.x0)
        nu = len(problem.u_min)
        x = ca.MX.sym("x", nx)
        u = ca.MX.sym("u", nu)
        step = ca.Function("step", [x, u], [step_rk4(problem.model, x, u, problem.dt)])
        variables = ca.MX.sym("variables", nx + nu + len(problem.soft_bounds), n)
        states, inputs, slack = ca.vertsplit(variables, [0, nx, nx + nu, variables.size1()])
        x_ref = ca.MX.sym("x_ref", nx, n + 1)
        u_ref = ca.MX.sym("u_ref", nu, n)
        all_states = ca.horzcat(x, states)
        dx = all_states - x_ref
        du = inputs - u_ref
        cost = ca.dot(dx[:, :n], problem.Q @ dx[:, :n]) + ca.dot(du, problem.R @ du) + ca.bilin(problem.QN, dx[:, n])
        rows = [ca.vec(step.map(n)(all_states[:, :n], inputs) - states)]
        self._bounds = {"lbg": [0.0] * (nx * n), "ubg": [0.0] * (nx * n)}
        for row, (index, (low, high)) in enumerate(problem.soft_bounds.items()):
            rows += [(states[index, :] + slack[row, :]).T, (states[index, :] - slack[row, :]).T]
            self._bounds["lbg"] += [low] * n + [-np.inf] * n
            self._bounds["ubg"] += [np.inf] * n + [high] * n
        lower = np.r_[np.full(nx, -np.inf), problem.u_min, np.zeros(slack.size1())]
        upper = np.r_[np.full(nx, np.inf), problem.u_max, np.full(slack.size1(), np.inf)]
        self._bounds |= {"lbx": list(np.tile(lower, n)), "ubx": list(np.tile(upper, n))}
        self._solver = ca.nlpsol(
            "converged",
            "ipopt",
            {
                "x": ca.vec(variables),
                "p": ca.vertcat(x, ca.vec(x_ref), ca.vec(u_ref)),
                "f": cost / 2 + problem.soft_l1 * ca.sum1(ca.vec(slack)),
                "g": ca.vertcat(*rows),
            },
            {
                "expand": problem.model.is_a("SXFunction"),
                "print_time": False,
                "ipopt": {"print_level": 0, "sb": "yes", "tol": 1e-9},
            },
        )
        self._guess = np.tile(np.r_[problem.x0, problem.u_ref[0], np.zeros(slack.size1())], (n, 1))

    def compute_input(self, state: np.ndarray, t: int) -> np.ndarray:
        problem = self.problem
        n = self.problem.horizon
        parameters = np.r_[state, problem.x_ref[t : t + n + 1].ravel(), problem.u_ref[t : t + n].ravel()]
        variables = self._solver(x0=self._guess.ravel(), p=parameters, **self._bounds)["x"].full().reshape(n, -1)
        self._guess = np.vstack([variables[1:], variables[-1]])
        return variables[0, len(state) : len(state) + len(problem.u_min)]


def simulate_with_ipopt(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Return the states and inputs of the closed loop."""
    controller = IpoptController(problem)
    states = [np.asarray(problem.x0, dtype=float)]
    inputs = []
    for t in range(problem.steps):
        inputs.append(controller.compute_input(states[-1], t))
        states.append(problem.advance(states[-1], inputs[-1]))
    return np.array(states[:-1]), np.array(inputs)
