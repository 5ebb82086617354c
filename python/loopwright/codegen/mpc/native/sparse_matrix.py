"""A matrix that one kernel computes and others use, of which only the non-constant entries are stored."""

from typing import NamedTuple

import casadi as ca

from loopwright.codegen.ir import c_syntax
from loopwright.codegen.ir.identical import compute_signatures
from loopwright.codegen.mpc.stage_kernel import StageKernel
from loopwright.signals import stack_column


class _Element(NamedTuple):
    symbol: ca.SX
    value: ca.SX
    sign: int
    position: tuple[int, int]


class StoredMatrix:
    """`values` go into the C array `name`, where entries that are equal or opposite share an element.

    Zeros, constants and entries that are one of the stage's data are compiled in. With `should_recompute`, so is every
    entry that depends on the data alone. Without it, `columns` has each column as {row: the C for that entry}.
    `positions` has the (row, column) of each of the `values`.
    """

    def __init__(self, name: str, kernel: StageKernel, matrix: ca.SX, should_recompute: bool = False) -> None:
        matrix = ca.cse(matrix)
        data_hashes = {symbol.element_hash() for symbol in ca.symvar(kernel.data)}

        def depends_on_data_alone(entry: ca.SX) -> bool:
            return all(symbol.element_hash() in data_hashes for symbol in ca.symvar(entry))

        elements: dict[int, _Element] = {}
        rebuilt = ca.SX(*matrix.shape)
        self._name = name
        self.columns: list[dict[int, str]] = [{} for _ in range(matrix.size2())]
        entries = zip(*matrix.sparsity().get_triplet(), matrix.nonzeros(), compute_signatures(matrix), strict=True)
        for row, column, entry, (signature, sign) in entries:
            if signature == 0:
                continue
            if entry.is_constant():
                self.columns[column][row] = c_syntax.format_float(float(entry))
            elif entry.element_hash() in data_hashes:
                self.columns[column][row] = kernel.get_c_expression(entry)
            elif not (should_recompute and depends_on_data_alone(entry)):
                new_element = _Element(ca.SX.sym(f"{name}[{len(elements)}]"), entry, sign, (row, column))
                element = elements.setdefault(signature, new_element)
                self.columns[column][row] = ("" if sign == element.sign else "-") + element.symbol.name()
                entry = sign * element.sign * element.symbol
            rebuilt[row, column] = entry
        self.values = stack_column(element.value for element in elements.values())
        self.positions = [element.position for element in elements.values()]
        self.count = len(elements)
        symbols = stack_column(element.symbol for element in elements.values())
        self._rebuild = ca.Function("rebuild", [symbols, kernel.data], [rebuilt])

    def declare_argument(self, kernel: StageKernel) -> ca.SX:
        """Add the array to the parameters of `kernel`, and return the matrix."""
        return self._rebuild(kernel.add_argument(self._name, self.count), kernel.data)
