"""The smooth equations that hold between two events, with Filippov sliding on some switching surfaces."""

from functools import cached_property

import casadi as ca

from loopwright.expressions.affine import is_affine
from loopwright.model.ode.buffers import create_dense_function
from loopwright.model.ode.switches import SwitchedSystem
from loopwright.signals import stack_column

# A sliding mode ends if the state is this many hysteresis widths from its surface.
MAX_DRIFT = 1e5
_NEWTON_ITERATIONS = 4
# Keeps the fraction defined where both sides have the same rate, as sign(x) * sqrt(abs(x)) has at x = 0.
_MIN_PIVOT = 1e-150


class VectorField:
    """The system while the switches with the indices `sliding` stay on their surfaces.

    Each function takes (state, constants, modes, hysteresis). `monitor` gives the value that must stay within each
    switch's interval: the switching function, or for a sliding switch the fraction of time on its positive side.
    """

    def __init__(self, system: SwitchedSystem, sliding: tuple[int, ...]) -> None:
        self.system = system
        self.sliding = sliding
        hysteresis = ca.SX.sym("hysteresis", len(system.switches))
        self.symbols = [system.state, system.constants, system.modes, hysteresis]
        expressions = [system.rate, system.values, system.exponents]
        if sliding:
            fractions, is_attracting = _solve_fractions(system, sliding)
            expressions = _substitute_fractions(system, sliding, expressions, fractions)
        self._rate, self._values, exponents = expressions
        monitored = ca.SX(self._values)
        for row, index in enumerate(sliding):
            is_on_surface = ca.fabs(self._values[index]) <= MAX_DRIFT * hysteresis[index]
            is_valid = is_on_surface * is_attracting[row] * (fractions[row] == fractions[row])
            # Rounding must not let a body creep while it sticks.
            rows = ca.jacobian_sparsity(system.values[index], system.state).get_col()
            if len(rows) == 1:
                self._rate[rows[0]] = 0
            monitored[index] = ca.if_else(is_valid, fractions[row], -1)
        self.rate = create_dense_function("rate", self.symbols, [self._rate])
        self.monitor = create_dense_function("monitor", self.symbols, [monitored, exponents])

    @cached_property
    def jacobian(self) -> ca.Function:
        """The Jacobian of the rate, in row-major order, and an estimate of its spectral radius."""
        jacobian = ca.jacobian(self._rate, self.system.state)
        jacobian = ca.if_else(ca.fabs(jacobian) < ca.inf, jacobian, 0)
        # The traces of J and J^2 are the sums of the eigenvalues and of their squares, whatever the units.
        radius = ca.fmax(ca.fabs(ca.trace(jacobian)) / 2, ca.sqrt(ca.fabs(ca.dot(jacobian, jacobian.T))))
        return create_dense_function("jacobian", self.symbols, [jacobian.T, radius])

    @cached_property
    def surfaces(self) -> ca.Function:
        """The switching functions, their gradients in row-major order, their time derivatives and operands' sizes."""
        gradients = ca.jacobian(self._values, self.system.state)
        magnitudes = stack_column(ca.norm_1(switch.operands) for switch in self.system.switches)
        results = [self._values, gradients.T, gradients @ self._rate, magnitudes]
        return create_dense_function("surfaces", self.symbols, results)


def _substitute_fractions(
    system: SwitchedSystem, sliding: tuple[int, ...], expressions: list[ca.SX], fractions: ca.SX
) -> list[ca.SX]:
    switches = [system.switches[index] for index in sliding]
    modes = stack_column([*(switch.positive for switch in switches), *(switch.negative for switch in switches)])
    return ca.substitute(expressions, [modes], [ca.vertcat(fractions, 1 - fractions)])


def _solve_fractions(system: SwitchedSystem, sliding: tuple[int, ...]) -> tuple[ca.SX, ca.SX]:
    """Return the fractions that make the rate tangent to the surfaces, and whether each surface attracts."""
    unknowns = ca.SX.sym("fraction", len(sliding))
    normal_rates = ca.jacobian(system.values[list(sliding)], system.state) @ system.rate
    (residual,) = _substitute_fractions(system, sliding, [normal_rates], unknowns)
    jacobian = ca.jacobian(residual, unknowns)
    fractions = ca.SX.ones(len(sliding)) / 2
    for _ in range(1 if is_affine(residual, unknowns) else _NEWTON_ITERATIONS):
        current_residual, matrix = ca.substitute([residual, jacobian], [unknowns], [fractions])
        fractions = fractions - _solve_definite(matrix, current_residual)
    return fractions, ca.densify(ca.diag(matrix)) <= 0


def _solve_definite(matrix: ca.SX, vector: ca.SX) -> ca.SX:
    """Gauss-Jordan elimination without pivoting, which suits the negative definite matrix of attracting surfaces."""
    rows = ca.vertsplit(ca.horzcat(matrix, vector))
    for index in range(len(rows)):
        pivot_row = rows[index] / (rows[index][index] - _MIN_PIVOT)
        rows = [row - row[index] * pivot_row for row in rows]
        rows[index] = pivot_row
    return ca.densify(stack_column(row[-1] for row in rows))
