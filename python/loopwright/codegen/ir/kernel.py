"""Generates one straight-line C function from CasADi expressions."""

import re
import textwrap
from collections.abc import Iterable, Sequence

import casadi as ca

from loopwright.codegen.ir import c_syntax, cycles
from loopwright.codegen.ir.graph import (
    JACOBIAN_SUFFIX,
    MEMBER,
    NETWORK,
    PRODUCT,
    READ,
    VALUE_SUFFIX,
    Graph,
    Node,
    sort_topologically,
)
from loopwright.codegen.ir.networks import NetworkLibrary
from loopwright.codegen.ir.printer import Assignment, Printer
from loopwright.codegen.ir.tape import Alias, Product, Tape
from loopwright.design.core import CORTEX_M4F, OperationCounts
from loopwright.model.operation_count import check_expression_size, check_operation_count
from loopwright.signals import Signal, stack_column

# One for each entry of a vector. Labels appear only in comments, which are not hashed.
Labels = Sequence[str | Signal]
# A longer kernel is not inlined: the call is negligible, and it gets its own registers and its own line in a profile.
_MAX_INLINED_OPERATIONS = 200
_MAX_INLINED_OPERATIONS_IF_CALL_PREFERRED = 20
_COMMENT_WIDTH = 112


class KernelCode(str):
    """A kernel's C, with its function name, its operation counts and its estimated cycles on the reference core."""

    name: str
    operation_counts: OperationCounts
    cycles: float


def get_kernel_cycles(parts: Iterable[str]) -> dict[str, float]:
    """Return the estimated cycles of each kernel among `parts`, by its name without the prefix."""
    return {part.name.removeprefix("lw_"): part.cycles for part in parts if isinstance(part, KernelCode)}


class Kernel:
    """Add the arguments, build expressions on their symbols through `tape`, add the results, then generate the code."""

    def __init__(self, networks: NetworkLibrary) -> None:
        self.tape = Tape()
        self._networks = networks
        self._parameters: list[str] = []
        self._symbols: list[ca.SX] = []
        self._c_expressions: list[str] = []
        self._labels: dict[str, str] = {}
        self._assignments: list[Assignment] = []
        self._return: list[Assignment] = []

    def add_argument(self, name: str, size: int, labels: Labels = ()) -> ca.SX:
        """Add an input vector, and return its symbols."""
        self.declare_parameter(f"const float *restrict {name}")
        return self.create_symbols((f"{name}[{index}]" for index in range(size)), labels)

    def add_named_argument(self, name: str, entries: Sequence[str]) -> dict[str, ca.SX]:
        """Add an input vector, and return its symbols by the names in `entries`."""
        vector = self.add_argument(name, len(entries), entries)
        return {entry: vector[index] for index, entry in enumerate(entries)}

    def declare_parameter(self, parameter: str) -> None:
        self._parameters.append(parameter)

    def create_symbols(self, c_expressions: Iterable[str], labels: Labels = ()) -> ca.SX:
        """Return a symbol for each C expression."""
        expressions = list(c_expressions)
        self._c_expressions += expressions
        self._labels.update(zip(expressions, map(_format_label, labels), strict=False))
        self._symbols.append(ca.SX.sym("read", len(expressions)))
        return self._symbols[-1]

    def get_c_expression(self, symbol: ca.SX) -> str:
        """Return the C expression of one of this kernel's symbols."""
        pairs = zip(stack_column(self._symbols).nonzeros(), self._c_expressions, strict=True)
        return next(expression for candidate, expression in pairs if ca.is_equal(candidate, symbol))

    def add_result(self, name: str, vector: ca.SX, labels: Labels = ()) -> None:
        """Add an output vector."""
        self.declare_parameter(f"float *restrict {name}")
        for index in range(vector.numel()):
            self.add_assignment(f"{name}[{index}]", vector[index], labels[index] if index < len(labels) else "")

    def add_matrix_result(self, name: str, matrix: ca.SX, row_labels: Labels = (), column_labels: Labels = ()) -> None:
        """Add an output matrix. With labels, it is the Jacobian of the rows' signals by the columns'."""
        self.declare_parameter(f"float {name}[restrict][{matrix.size2()}]")
        for column in range(matrix.size2()):
            for row in range(matrix.size1()):
                is_labelled = row < len(row_labels) and column < len(column_labels)
                label = format_derivative(row_labels[row], column_labels[column]) if is_labelled else ""
                self.add_assignment(f"{name}[{row}][{column}]", matrix[row, column], label)

    def add_assignment(self, target: str, value: ca.SX, label: str | Signal = "") -> None:
        self._assignments.append(Assignment(target, value, _format_label(label)))

    def add_increment(self, target: str, value: ca.SX, label: str | Signal = "") -> None:
        if not value.is_zero():
            self.add_assignment(target, self.create_symbols([target]) + value, label)

    def set_return_value(self, value: ca.SX) -> None:
        self._return = [Assignment(None, value)]

    def generate_code(self, name: str, doc: str, prefers_call: bool = False) -> KernelCode:
        """Return the C function. `prefers_call` lowers the size above which it is not inlined."""
        assignments = self._assignments + self._return
        results = self.lower_expressions([ca.densify(assignment.value) for assignment in assignments])
        printer = Printer(self._networks, assignments, results)
        body = printer.print_body()
        check_operation_count(printer.operation_count)

        max_inlined = _MAX_INLINED_OPERATIONS_IF_CALL_PREFERRED if prefers_call else _MAX_INLINED_OPERATIONS
        storage = "LW_NOINLINE" if printer.operation_count > max_inlined or self.tape.calls else "static inline"
        return_type = "float" if self._return else "void"
        signature = f"{storage} {return_type} {name}({', '.join(self._parameters)})"
        nodes = sort_topologically(results)
        comment = "\n * ".join([f"{doc} Operations: {printer.operation_count}.", *self._describe_inputs(nodes)])
        code = KernelCode(c_syntax.format_function(comment, signature, self._discard_unused_parameters(body) + body))
        code.name = name
        code.operation_counts = cycles.count_kernel_operations(nodes, len(assignments))
        code.cycles = CORTEX_M4F.estimate_cycles(code.operation_counts)
        return code

    def lower_expressions(self, values: list[ca.SX]) -> list[Node]:
        """Return the float32 operations that compute each entry of `values`."""
        graph = Graph()
        symbols = [stack_column(self._symbols)]
        inputs = [[graph.create_node(READ, detail=expression) for expression in self._c_expressions]]

        def lower_vector(vector: ca.SX) -> list[Node]:
            check_expression_size(vector)
            return graph.visit_function(ca.Function("kernel", symbols, [ca.densify(vector)]), inputs)

        def bind_members(matrix: ca.SX, node: Node, suffix: str) -> None:
            """The C array of `node` with this suffix holds `matrix` in row-major order."""
            symbols.append(ca.vec(matrix.T))
            inputs.append([graph.create_node(MEMBER, node, detail=f"{suffix}[{i}]") for i in range(matrix.numel())])

        for step in self.tape.steps:
            if isinstance(step, Alias):
                inputs.append(lower_vector(step.definition))
                symbols.append(step.symbols)
            elif isinstance(step, Product):
                factors = ca.vertcat(ca.vec(step.left.T), ca.vec(step.right.T))
                bind_members(step.value, graph.create_node(PRODUCT, *lower_vector(factors), detail=step), "")
            else:
                node = graph.create_node(NETWORK, *lower_vector(step.argument), detail=step)
                bind_members(step.value, node, VALUE_SUFFIX)
                bind_members(step.jacobian, node, JACOBIAN_SUFFIX)
        return graph.optimise_nodes(lower_vector(stack_column(values)))

    def _describe_inputs(self, nodes: Iterable[Node]) -> list[str]:
        """Return comment lines that name the signal of each labelled input that `nodes` read."""
        used = {node.detail for node in nodes if node.operation == READ}
        entries = [f"{expression}: {label}" for expression, label in self._labels.items() if expression in used]
        return textwrap.wrap(c_syntax.escape_comment("; ".join(entries)), _COMMENT_WIDTH, break_on_hyphens=False)

    def _discard_unused_parameters(self, body: list[str]) -> list[str]:
        code = "\n".join(line.partition("/*")[0] for line in body)
        identifiers = set(re.findall(r"[a-z_]+", code))
        names = (re.findall(r"(\w+)(?:\[.*)?$", parameter)[0] for parameter in self._parameters)
        return [f"(void){name};" for name in names if name not in identifiers]


def format_derivative(numerator: str | Signal, denominator: str | Signal) -> str:
    """Return a label such as "d(speed)/d(current)"."""
    names = [signal.name if isinstance(signal, Signal) else signal for signal in (numerator, denominator)]
    return f"d({names[0]})/d({names[1]})"


def _format_label(label: str | Signal) -> str:
    return label.label if isinstance(label, Signal) else label.strip()
