"""The native solver's operations on one stage, generated from the problem's sparsity."""

import casadi as ca
import numpy as np

from loopwright.codegen.ir.kernel import format_derivative
from loopwright.codegen.ir.networks import NetworkLibrary
from loopwright.codegen.mpc.native.inequalities import Inequality
from loopwright.codegen.mpc.native.pull_back import generate_pull_back_kernel
from loopwright.codegen.mpc.native.sparse_matrix import StoredMatrix
from loopwright.codegen.mpc.stage_kernel import StageKernel
from loopwright.control.ocp import Cost, Ocp, is_open
from loopwright.expressions.affine import is_affine
from loopwright.signals import stack_column

# An input with only a linear cost has a zero Hessian. With this regularisation, one step takes it to its bound.
_LINEAR_COST_CURVATURE = 1e-4


class StageKernels:
    """Two kernels linearise: `dynamics` is the Jacobian of the next state, and `outputs` is the [Jacobian, offset] of
    the residual, the inputs and the path constraints. The other kernels read what those two store.
    """

    def __init__(self, ocp: Ocp, inequalities: list[Inequality], networks: NetworkLibrary) -> None:
        self._ocp = ocp
        self._inequalities = inequalities
        self._networks = networks
        self._variable_names = [*ocp.input_names, *ocp.state_names]
        self._next_state_names = [f"next {name}" for name in ocp.state_names]
        self._variable_count = len(self._variable_names)
        self._residual_count = ocp.residual.numel()
        self._nonlinear_outputs = ca.vertcat(ocp.residual, ocp.u, ocp.constraint_values)
        self.dynamics, self._dynamics_code = self._linearise_dynamics()
        self.outputs, self._outputs_code = self._linearise_outputs()

    def generate_code(self) -> list[str]:
        ocp = self._ocp
        code = [
            self._dynamics_code,
            self._outputs_code,
            self._generate_evaluation("next_state", ocp.next_state, self._next_state_names, "The dynamics."),
            self._generate_evaluation(
                "constraints",
                ocp.constraint_values,
                [constraint.label for constraint in ocp.path_constraints],
                "The path constraints.",
            ),
            self._generate_evaluation(
                "violations",
                self._compute_violations(ca.vertcat(ocp.u, ocp.constraint_values)),
                [inequality.label for inequality in self._inequalities],
                "The violation of each inequality, which is negative where it is satisfied.",
            ),
            self._generate_step_propagation(),
            generate_pull_back_kernel(self.dynamics.columns, ocp.x.numel()),
            generate_pull_back_kernel(self.dynamics.columns, ocp.x.numel(), is_inputs_only=True),
            self._generate_gradient_pull_back(),
            self._generate_stage_quadratic(),
            self._generate_terminal_quadratic(),
        ]
        for generate_kernel in (self._generate_cost, self._generate_gradient, self._generate_linearisation_error):
            code += [generate_kernel("stage", ocp.stage), generate_kernel("terminal", ocp.terminal)]
        return [
            *code,
            self._generate_linear_violations(),
            self._generate_row_steps(),
            self._generate_row_quadratics(),
            self._generate_row_gradients(),
            self._generate_input_bounds(),
            self._generate_initial_guess(),
            self._generate_rounding_cost(),
        ]

    def _linearise_dynamics(self) -> tuple[StoredMatrix, str]:
        kernel = self._create_kernel()
        next_state = kernel.substitute(self._ocp.next_state)
        jacobian = StoredMatrix("jacobian", kernel, kernel.tape.compute_jacobian(next_state, kernel.z))
        labels = [
            format_derivative(self._next_state_names[row], self._variable_names[column])
            for row, column in jacobian.positions
        ]
        kernel.add_result("next_state", next_state, self._next_state_names)
        kernel.add_result("jacobian", jacobian.values, labels)
        return jacobian, kernel.generate_code(
            "lw_linearise_dynamics", "The next state and its Jacobian.", prefers_call=True
        )

    def _linearise_outputs(self) -> tuple[StoredMatrix, str]:
        kernel = self._create_kernel()
        z = kernel.z
        values = kernel.substitute(self._nonlinear_outputs)
        jacobian = kernel.tape.compute_jacobian(values, z)
        network_outputs = stack_column(call.value for call in kernel.tape.calls)
        offsets = []
        for row in range(values.numel()):
            is_row_affine = is_affine(values[row], z) and not ca.depends_on(values[row], network_outputs)
            offsets.append(
                ca.substitute(values[row], z, 0 * z) if is_row_affine else values[row] - jacobian[row, :] @ z
            )
        model = StoredMatrix("output_model", kernel, ca.horzcat(jacobian, ca.vertcat(*offsets)), should_recompute=True)
        kernel.add_result("output_model", model.values)
        return model, kernel.generate_code(
            "lw_linearise_outputs", "The residual and the rows as affine functions of z."
        )

    def _generate_evaluation(self, name: str, expression: ca.SX, labels: list[str], summary: str) -> str:
        kernel = self._create_kernel()
        kernel.add_result(name, kernel.substitute(expression), labels)
        return kernel.generate_code(f"lw_compute_{name}", summary, prefers_call=True)

    def _generate_step_propagation(self) -> str:
        kernel = self._create_kernel(has_variables=False)
        jacobian = self.dynamics.declare_argument(kernel)
        kernel.add_result("next_step", jacobian @ kernel.add_argument("step", self._variable_count))
        return kernel.generate_code("lw_propagate_step", "The step of the next state, on the linearised dynamics.")

    def _generate_gradient_pull_back(self) -> str:
        kernel = self._create_kernel(has_variables=False)
        jacobian = self.dynamics.declare_argument(kernel)
        kernel.add_result("gradient", jacobian.T @ kernel.add_argument("costate", self._ocp.x.numel()))
        return kernel.generate_code("lw_pull_back_gradient", "A gradient in the next state, as a gradient in z.")

    def _generate_stage_quadratic(self) -> str:
        ocp = self._ocp
        kernel, jacobian, residual = self._create_cost_kernel()
        quadratic = _compute_quadratic(kernel, ocp.stage, jacobian, residual)
        linear_gradient = jacobian.T @ kernel.substitute(ocp.stage.linear_coefficients)
        for index in linear_gradient.sparsity().row():
            if index < ocp.u.numel():
                curvature = _LINEAR_COST_CURVATURE / (_get_input_range(ocp, index) or 1)
                quadratic[index, index] += curvature * ca.fabs(linear_gradient[index])
        _add_quadratic(kernel, quadratic)
        return kernel.generate_code("lw_add_stage_cost", "Adds the Gauss-Newton model of a stage's cost to q.")

    def _generate_terminal_quadratic(self) -> str:
        kernel, jacobian, residual = self._create_cost_kernel()
        quadratic = _compute_quadratic(kernel, self._ocp.terminal, jacobian, residual)
        kernel.declare_parameter("lw_quadratic_t q")
        for row in range(self._variable_count):
            for column in range(min(row, self._ocp.u.numel()), self._variable_count + 1):
                kernel.add_assignment(f"q[{row}][{column}]", quadratic[min(row, column), max(row, column)])
        return kernel.generate_code("lw_set_terminal_cost", "Sets q to the Gauss-Newton model of the terminal cost.")

    def _generate_cost(self, name: str, cost: Cost) -> str:
        kernel, _, residual = self._create_cost_kernel()
        quadratic_cost = _compute_dot(residual, _apply_weight(kernel, cost, residual)) / 2
        kernel.set_return_value(quadratic_cost + _compute_dot(kernel.substitute(cost.linear_coefficients), residual))
        return kernel.generate_code(
            f"lw_compute_{name}_cost", "The cost of the linearised residual, without penalties."
        )

    def _generate_gradient(self, name: str, cost: Cost) -> str:
        kernel, jacobian, residual = self._create_cost_kernel()
        residual_step = jacobian @ kernel.add_argument("step", self._variable_count)
        kernel.set_return_value(_compute_dot(residual_step, _apply_weight(kernel, cost, residual_step)) / 2)
        _add_gradient(kernel, jacobian.T @ _compute_residual_gradient(kernel, cost, residual))
        return kernel.generate_code(
            f"lw_add_{name}_gradient", "Adds the cost's gradient. Returns its second-order term in step."
        )

    def _generate_linearisation_error(self, name: str, cost: Cost) -> str:
        kernel = self._create_kernel()
        nonlinear = kernel.substitute(self._nonlinear_outputs)
        linear = self.outputs.declare_argument(kernel) @ ca.vertcat(kernel.z, 1)
        multipliers = kernel.add_argument("multipliers", nonlinear.numel() - self._residual_count)
        # The difference of two squares is written as a product, so that it does not cancel.
        midpoint = ((nonlinear + linear) / 2)[: self._residual_count, :]
        gradient = ca.vertcat(_compute_residual_gradient(kernel, cost, midpoint), multipliers)
        kernel.set_return_value(_compute_dot(gradient, nonlinear - linear))
        return kernel.generate_code(f"lw_compute_{name}_error", "The outputs' linearisation error in the Lagrangian.")

    def _compute_violations(self, rows: ca.SX, kernel: StageKernel | None = None) -> ca.SX:
        bounds = stack_column(inequality.bound for inequality in self._inequalities)
        bounds = kernel.substitute(bounds) if kernel else bounds
        return stack_column(
            item.sign * (rows[item.row] - bounds[index]) for index, item in enumerate(self._inequalities)
        )

    def _generate_linear_violations(self) -> str:
        kernel = self._create_kernel()
        rows = self.outputs.declare_argument(kernel)[self._residual_count :, :] @ ca.vertcat(kernel.z, 1)
        kernel.add_result("violations", self._compute_violations(rows, kernel))
        return kernel.generate_code("lw_compute_linear_violations", "The violation of each linearised inequality.")

    def _generate_row_steps(self) -> str:
        kernel = self._create_kernel()
        kernel.add_result("row_steps", self._declare_row_jacobian(kernel) @ kernel.z)
        return kernel.generate_code("lw_compute_row_steps", "The step of each row, for the step z.")

    def _generate_row_quadratics(self) -> str:
        kernel = self._create_kernel(has_variables=False)
        jacobian = self._declare_row_jacobian(kernel)
        multipliers = kernel.add_argument("multipliers", jacobian.size1())
        weights = kernel.add_argument("weights", jacobian.size1())
        _add_quadratic(kernel, jacobian.T @ ca.horzcat(ca.diag(weights) @ jacobian, multipliers))
        return kernel.generate_code("lw_add_row_quadratics", "Adds a gradient and a Hessian weight on each row to q.")

    def _generate_row_gradients(self) -> str:
        kernel = self._create_kernel(has_variables=False)
        jacobian = self._declare_row_jacobian(kernel)
        _add_gradient(kernel, jacobian.T @ kernel.add_argument("multipliers", jacobian.size1()))
        return kernel.generate_code("lw_add_row_gradients", "Adds each row's gradient in z, times its multiplier.")

    def _generate_input_bounds(self) -> str:
        kernel = self._create_kernel(has_variables=False)
        kernel.add_result("low", kernel.substitute(self._ocp.input_low), self._ocp.input_names)
        kernel.add_result("high", kernel.substitute(self._ocp.input_high), self._ocp.input_names)
        return kernel.generate_code("lw_get_input_bounds", "The inputs' bounds.")

    def _generate_initial_guess(self) -> str:
        kernel = self._create_kernel(has_variables=False)
        guess = ca.vertcat(self._ocp.input_guess, self._ocp.state_reference)
        kernel.add_result("z", kernel.substitute(guess), self._variable_names)
        return kernel.generate_code(
            "lw_get_initial_guess", "Each input's reference or nominal value, and each state's or zero."
        )

    def _generate_rounding_cost(self) -> str:
        ocp = self._ocp
        kernel = self._create_kernel(has_variables=False)
        offsets = self.outputs.declare_argument(kernel)[: self._residual_count, -1]
        diagonal = ocp.create_function(ca.densify(ca.diag(ocp.stage.weight * ocp.horizon + ocp.terminal.weight)))
        weights = diagonal(0, 0, ocp.get_default_data(0)).full() if self._residual_count else 0
        kernel.set_return_value(
            ca.sumsqr(ca.densify(ca.DM(np.sqrt(weights) * float(np.finfo(np.float32).eps)) * offsets))
        )
        return kernel.generate_code(
            "lw_compute_rounding_cost", "The cost of one float32 rounding error in every reference."
        )

    def _create_kernel(self, has_variables: bool = True) -> StageKernel:
        kernel = StageKernel(self._ocp, self._networks)
        if has_variables:
            kernel.declare_variables()
        kernel.declare_stage()
        return kernel

    def _create_cost_kernel(self) -> tuple[StageKernel, ca.SX, ca.SX]:
        """Return a kernel of (z, stage, output_model), and the linearised residual's Jacobian and value."""
        kernel = self._create_kernel()
        model = self.outputs.declare_argument(kernel)[: self._residual_count, :]
        return kernel, model[:, :-1], model @ ca.vertcat(kernel.z, 1)

    def _declare_row_jacobian(self, kernel: StageKernel) -> ca.SX:
        return self.outputs.declare_argument(kernel)[self._residual_count :, :-1]


def _get_input_range(ocp: Ocp, index: int) -> float:
    """Return high - low of an input, or 0 if a side is open."""
    if is_open(ocp.input_low[index]) or is_open(ocp.input_high[index]):
        return 0
    return float(ocp.create_function(ocp.input_high[index] - ocp.input_low[index])(0, 0, ocp.get_default_data(0)))


def _apply_weight(kernel: StageKernel, cost: Cost, columns: ca.SX) -> ca.SX:
    """Return the weight times `columns`. A block's scale is applied last, once to each result."""
    total = ca.SX(*columns.shape)
    for block in cost.blocks:
        product = ca.sparsify(ca.DM(block.matrix)) @ columns[block.rows, :]
        total[block.rows, :] += kernel.substitute(block.scale) * product
    return total


def _compute_residual_gradient(kernel: StageKernel, cost: Cost, residual: ca.SX) -> ca.SX:
    return _apply_weight(kernel, cost, residual) + kernel.substitute(cost.linear_coefficients)


def _compute_quadratic(kernel: StageKernel, cost: Cost, jacobian: ca.SX, residual: ca.SX) -> ca.SX:
    """Return the [Hessian, gradient] in z."""
    gradient = _compute_residual_gradient(kernel, cost, residual)
    return jacobian.T @ ca.horzcat(_apply_weight(kernel, cost, jacobian), gradient)


def _add_quadratic(kernel: StageKernel, quadratic: ca.SX) -> None:
    kernel.declare_parameter("lw_quadratic_t q")
    for row, column in zip(*quadratic.sparsity().get_triplet(), strict=True):
        if row <= column:
            kernel.add_increment(f"q[{row}][{column}]", quadratic[row, column])


def _add_gradient(kernel: StageKernel, gradient: ca.SX) -> None:
    kernel.declare_parameter("float *restrict gradient")
    for index in range(gradient.numel()):
        kernel.add_increment(f"gradient[{index}]", gradient[index])


def _compute_dot(left: ca.SX, right: ca.SX) -> ca.SX:
    return ca.densify(left.T @ right)
