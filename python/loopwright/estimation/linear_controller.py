"""Any controller, linearised at its model's operating point and away from its bounds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import casadi as ca
import numpy as np

from loopwright.analysis.operating_point import Matrix
from loopwright.control.controller import Controller
from loopwright.control.law import Law
from loopwright.control.mpc.specification import MPC
from loopwright.estimation.law_linearisation import LawLinearisation

_INTEGRATOR_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class LinearController:
    """memory[k + 1] = a memory + b z and input = c memory + d z, where z is the model's states, then its parameters."""

    a: Matrix
    b: Matrix
    c: Matrix
    d: Matrix
    has_nonlinear_integrator: bool = False

    @property
    def has_integrator(self) -> bool:
        is_accumulated = np.abs(self.a.diagonal() - 1) < _INTEGRATOR_TOLERANCE
        return self.has_nonlinear_integrator or bool((is_accumulated & self.b.any(axis=1)).any())

    def select(self, columns: Sequence[int], size: int) -> "LinearController":
        """The controller of a vector of `size` entries that begins with these entries of z."""
        padding = [(0, 0), (0, size - len(columns))]
        return replace(self, b=np.pad(self.b[:, columns], padding), d=np.pad(self.d[:, columns], padding))

    def compute_response(self, frequencies: Matrix) -> np.ndarray:
        """The transfer matrix from z to the inputs at each frequency, in radians per step."""
        return self.d + self.c @ compute_state_response(self.a, self.b, frequencies)


def compute_state_response(a: Matrix, b: Matrix, frequencies: Matrix) -> np.ndarray:
    """(zI - a)^-1 b at each frequency, in radians per step."""
    resolvents = np.exp(1j * frequencies)[:, None, None] * np.eye(len(a)) - a
    return np.linalg.solve(resolvents, np.broadcast_to(b, (len(frequencies), *b.shape)))


def linearise_controller(controller: Controller) -> LinearController:
    """A network stands for its teacher, so that it gets the filter that it was trained with."""
    controller = getattr(controller, "teacher", controller)
    has_accumulator = False
    with np.errstate(all="ignore"):
        if isinstance(controller, MPC):
            matrices = _linearise_mpc(controller)
        else:
            assert isinstance(controller, Law)
            linearisation = LawLinearisation(controller)
            matrices = linearisation.compute_matrices()
            has_accumulator = linearisation.has_accumulator()
    a, b, c, d = (np.nan_to_num(matrix, posinf=0, neginf=0) for matrix in matrices)
    return LinearController(a, b, c, d, has_accumulator)


def _linearise_mpc(mpc: MPC) -> list[Matrix]:
    """The unconstrained law, by a Riccati recursion in which the parameters are constant states."""
    ocp = mpc.ocp
    nominal_state, nominal_input, _ = mpc.model.operating_point
    parameters = ca.vertcat(ca.SX(0, 1), *mpc.settings.parameters)
    variables = ca.vertcat(ocp.x, parameters, ocp.u)
    size = ocp.x.numel() + parameters.numel()
    expressions = (ca.vertcat(ocp.next_state, parameters), ocp.residual, ocp.applied_input)
    jacobians = [ca.jacobian(expression, variables) for expression in expressions]
    evaluate = ocp.create_function(*jacobians, ocp.stage.weight, ocp.terminal.weight)
    start = ocp.initial_state(nominal_state, nominal_input)
    guess = ocp.create_function(ocp.input_guess)(start, 0, ocp.get_default_data(0))

    cost = np.zeros((size, size))
    previous_data = None
    for stage in reversed(range(ocp.horizon + 1)):
        data = ocp.get_default_data(stage)
        if previous_data is None or not np.array_equal(data, previous_data):
            dynamics, residual, applied, weight, terminal = (each.full() for each in evaluate(start, guess, data))
            previous_data = data
        if stage == ocp.horizon:
            cost = (residual.T @ terminal @ residual)[:size, :size]
            continue
        hessian = np.nan_to_num(residual.T @ weight @ residual + dynamics.T @ cost @ dynamics, posinf=0, neginf=0)
        gain = -_solve_semidefinite(hessian[size:, size:], hessian[size:, :size])
        closed_loop = np.vstack([np.eye(size), gain])
        cost = closed_loop.T @ hessian @ closed_loop

    law = applied @ closed_loop
    from_state, from_last_input = (
        law[:, : ocp.x.numel()] @ block.full()
        for block in ocp.initial_state.jacobian()(nominal_state, nominal_input, 0)
    )
    direct = np.hstack([from_state, law[:, ocp.x.numel() :]])
    return [from_last_input, direct, from_last_input, direct]


def _solve_semidefinite(matrix: Matrix, right_side: Matrix) -> Matrix:
    """The least-norm solution, whatever the units of the rows. An input without a cost does not move."""
    scale = np.sqrt(np.abs(matrix.diagonal()))[:, None]
    scale[scale == 0] = 1
    return np.linalg.pinv(matrix / scale / scale.T, rcond=1e-9, hermitian=True) @ (right_side / scale) / scale
