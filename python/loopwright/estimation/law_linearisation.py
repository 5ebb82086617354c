"""Linearises a Law, also one with a kink, a dead zone or a relay at its operating point."""

import casadi as ca
import numpy as np

from loopwright.analysis.operating_point import Matrix
from loopwright.control.law import Law
from loopwright.expressions.rewriting import rewrite_singular_forms
from loopwright.signals import get_names

_OPEN_BOUND = 1e30
# Some terms, such as a PID's derivative, are switched on by the first step.
_START_UP_STEPS = 2
# A state's amplitude is the least of _AMPLITUDES that moves a command by this fraction of its range.
_COMMAND_FRACTION = 0.25
_AMPLITUDES = 4.0 ** np.arange(-15, 13)
_DEFAULT_AMPLITUDE_FRACTION = 0.3
# One-sided slopes are taken at these fractions of the amplitudes, and must agree within _SLOPE_TOLERANCE.
_KINK_FRACTIONS = (1e-5, 1e-6)
_SLOPE_TOLERANCE = 1e-3
_MIN_LARGE_SIGNAL_RATIO = 2.0


class LawLinearisation:
    """A law without its bounds, as (commands, next memory) = f(memory, states, parameters)."""

    def __init__(self, law: Law) -> None:
        model = law.model
        self._nominal_state, _, self._nominal_parameters = model.operating_point
        self._initial_memory = np.array(list(law.memory.values()), float)
        self._input_count = len(model.inputs)
        self._evaluate, self._differentiate = _create_functions(law)
        input_ranges = np.array([np.ptp(law.bounds[name]) for name in get_names(model.inputs)])
        self._amplitudes = self._find_amplitudes(input_ranges)

    def compute_matrices(self) -> list[Matrix]:
        """Return a, b, c and d of a LinearController."""
        memory_count = len(self._initial_memory)
        jacobian = self._compute_small_signal_jacobian()
        # A dead zone, or a gain that grows with the error, hides how fast the loop is once it moves.
        for index, offset in enumerate(np.diag(self._amplitudes)):
            column = memory_count + index
            slopes = self._compute_mean_jacobian(offset)[:, column]
            large_gain = np.abs(slopes[: self._input_count]).max()
            small_gain = np.abs(jacobian[: self._input_count, column]).max()
            if large_gain > _MIN_LARGE_SIGNAL_RATIO * small_gain:
                jacobian[:, column] = slopes
        input_rows, memory_rows = np.vsplit(jacobian, [self._input_count])
        return [*np.hsplit(memory_rows, [memory_count]), *np.hsplit(input_rows, [memory_count])]

    def has_accumulator(self) -> bool:
        """Whether some memory grows steadily under a constant error, as a sum of its sign does."""
        offsets = np.diag(self._amplitudes)
        offsets = np.vstack([np.zeros(len(offsets)), offsets, -offsets])
        memories = self._simulate([offsets] * (_START_UP_STEPS + 2))[-3:, :, self._input_count :]
        first_change, second_change = np.diff(memories, axis=0)
        is_steady = np.abs(second_change - first_change) < 1e-6 * np.abs(first_change)
        # A clock grows at the operating point too.
        return bool((is_steady & (first_change != first_change[0])).any())

    def _simulate(self, state_offsets: list[Matrix]) -> Matrix:
        """Return results[step, case], from each step's offsets[case, state]."""
        case_count = len(state_offsets[0])
        memory = np.tile(self._initial_memory, (case_count, 1))
        parameters = np.tile(self._nominal_parameters, (case_count, 1))
        results = []
        for offsets in state_offsets:
            variables = np.hstack([memory, self._nominal_state + offsets, parameters])
            results.append(self._evaluate(variables.T).full().T)
            memory = results[-1][:, self._input_count :]
        return np.array(results)

    def _find_amplitudes(self, input_ranges: Matrix) -> Matrix:
        amplitudes = _DEFAULT_AMPLITUDE_FRACTION * np.where(self._nominal_state == 0, 1, np.abs(self._nominal_state))
        for index, direction in enumerate(np.eye(len(amplitudes))):
            offsets = np.outer(np.r_[_AMPLITUDES, -_AMPLITUDES], direction)
            above, below = np.vsplit(self._simulate([offsets])[0, :, : self._input_count], 2)
            is_large = np.any(np.abs(above - below) > _COMMAND_FRACTION * input_ranges, axis=1)
            # A relay moves the command at any amplitude, which gives no scale.
            if is_large.any() and not is_large[0]:
                amplitudes[index] = _AMPLITUDES[is_large.argmax()]
        return amplitudes

    def _compute_jacobian(self, offset: Matrix) -> Matrix:
        """The states ramp to `offset`, so that a difference of samples is not zero either."""
        ramp = [offset[None] * step / _START_UP_STEPS for step in range(1, _START_UP_STEPS)]
        memory = self._simulate(ramp)[-1, 0, self._input_count :]
        return self._differentiate(np.r_[memory, self._nominal_state + offset, self._nominal_parameters]).full()

    def _compute_mean_jacobian(self, offset: Matrix) -> Matrix:
        return (self._compute_jacobian(offset) + self._compute_jacobian(-offset)) / 2

    def _compute_small_signal_jacobian(self) -> Matrix:
        """At a tie of fmin, fabs or a comparison, automatic differentiation gives the slope of neither side."""
        nominal = self._compute_jacobian(np.zeros(len(self._amplitudes)))
        # Irrational weights keep a combination of the states from cancelling.
        direction = self._amplitudes / np.sqrt(np.arange(len(self._amplitudes)) + np.pi)
        outer, inner = (self._compute_mean_jacobian(fraction * direction) for fraction in _KINK_FRACTIONS)
        has_limit = np.isclose(outer, inner, rtol=_SLOPE_TOLERANCE, atol=0)
        differs = ~np.isclose(nominal, inner, rtol=_SLOPE_TOLERANCE, atol=0)
        return np.where(has_limit & differs, inner, nominal)


def _create_functions(law: Law) -> tuple[ca.Function, ca.Function]:
    """Return f and its Jacobian, of one vector (memory, states, parameters)."""
    model = law.model
    state, _, parameters = model.create_symbols()
    nominal_input = model.operating_point[1]
    open_bounds = {f"{name}.low": -_OPEN_BOUND for name in get_names(model.inputs)}
    open_bounds |= {f"{name}.high": _OPEN_BOUND for name in get_names(model.inputs)}
    gains = [open_bounds.get(each.name, each.nominal) for each in law.settings.tunables[len(model.parameters) :]]
    memory = ca.SX.sym("memory", len(law.memory))
    network_outputs = np.zeros(law.function.numel_in(3) - len(law.memory))
    result = rewrite_singular_forms(law.function)(
        model.select(get_names(law.observed))(state, nominal_input, parameters),
        np.tile([signal.nominal for signal in law.references], law.horizon + 1),
        ca.vertcat(parameters, *gains),
        ca.vertcat(memory, network_outputs),
    )
    result = result[: len(model.inputs) + len(law.memory)]
    variables = ca.vertcat(memory, state, parameters)
    jacobian = ca.jacobian(result, variables)
    return ca.Function("law", [variables], [result]), ca.Function("law_jacobian", [variables], [jacobian])
