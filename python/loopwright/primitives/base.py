"""The interface of a primitive: a function that stays one call in an expression graph and has its own derivatives."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import casadi as ca

from loopwright.errors import ModelError
from loopwright.nn.writers import CWriter, Operations

# Converts a CasADi function to a JAX function.
JaxConverter = Callable[[ca.Function], Callable[..., Any]]


@dataclass(frozen=True, eq=False)
class Call:
    """One use of a primitive. The symbols `value` represent its result, and `jacobian` is its Jacobian by `argument`.

    The symbols in `jacobian` are not differentiated: a second derivative comes from the primitive.
    """

    primitive: "Primitive"
    argument: ca.SX
    value: ca.SX
    jacobian: ca.SX


@dataclass(frozen=True, eq=False)
class CompiledCall(Call):
    """A call of a C function. Every entry of `jacobian` is a symbol."""

    primitive: "CompiledPrimitive"


class Recorder(Protocol):
    """What a primitive may use of codegen's `Tape` to express a call."""

    def apply_function(self, function: ca.Function, *arguments: ca.SX) -> ca.SX: ...

    def compute_jacobian(self, expression: ca.SX, variables: ca.SX) -> ca.SX: ...

    def create_alias(self, definition: ca.SX) -> ca.SX: ...

    def create_inner_tape(self) -> "Recorder": ...

    def add_compiled_call(self, call: CompiledCall) -> None: ...


class Primitive(ABC):
    """`function` maps one vector to one vector. CasADi differentiates it to any order."""

    def __init__(self, function: ca.Function) -> None:
        self.function = function

    def push_forward(self, argument: Any, tangents: Any) -> Any:
        """Return the Jacobian at `argument` times each column of `tangents` (forward mode)."""
        return self.function.forward(tangents.shape[1])(argument, self.function(argument), tangents)

    def pull_back(self, argument: Any, cotangents: Any) -> Any:
        """Return the transposed Jacobian at `argument` times each column of `cotangents` (reverse mode)."""
        return self.function.reverse(cotangents.shape[1])(argument, self.function(argument), cotangents)

    def compute_second_derivative(self, argument: ca.SX) -> ca.SX:
        """Return the Jacobian of the column-major vector of the Jacobian's entries, as scalar operations."""
        raise ModelError(f"The second derivative of {self!r} is not available in generated code.")

    @abstractmethod
    def record_call(self, tape: Recorder, argument: ca.SX) -> Call:
        """Add the steps that compute the value and the Jacobian to `tape`."""

    @abstractmethod
    def evaluate_jax(self, argument: Any, convert_function: JaxConverter) -> Any:
        """Return the value for a JAX vector."""


class CompiledPrimitive(Primitive):
    """A primitive with its own C function, `void name(const float *input, float *value, float *jacobian)`."""

    def record_call(self, tape: Recorder, argument: ca.SX) -> Call:
        output_count = self.function.numel_out(0)
        jacobian = ca.SX.sym("jacobian", output_count, argument.numel())
        call = CompiledCall(self, argument, ca.SX.sym("value", output_count), jacobian)
        tape.add_compiled_call(call)
        return call

    @cached_property
    def linearisation(self) -> ca.Function:
        """[value, Jacobian] as one call, for C that CasADi generates. `function` would run again for each column."""
        argument = ca.MX.sym("input", self.function.numel_in(0))
        value = self.create_graph(argument)
        result = ca.densify(ca.horzcat(value, ca.jacobian(value, argument)))
        return ca.Function(f"linearised_{self.digest}", [argument], [result], {"never_inline": True})

    @property
    @abstractmethod
    def digest(self) -> str:
        """A hash of the content. Primitives with equal digests share one C function."""

    @abstractmethod
    def create_graph(self, argument: ca.MX) -> ca.MX:
        """Return the value as an expression, without a call."""

    @abstractmethod
    def write_c(self, writer: CWriter, is_differentiated: bool) -> None:
        """Add the function's body. If `is_differentiated`, it stores the row-major Jacobian unless that is NULL."""

    @abstractmethod
    def count_operations(self, is_differentiated: bool) -> Operations:
        """Return the cost of one call of the C function."""
