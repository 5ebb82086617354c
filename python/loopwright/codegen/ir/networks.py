"""The C functions that kernels call: compiled primitives, and loops for large matrix products."""

from typing import NamedTuple

import numpy as np

from loopwright.codegen.ir import c_syntax
from loopwright.codegen.ir.function_writer import FunctionWriter, read_nn_headers
from loopwright.codegen.ir.graph import JACOBIAN_SUFFIX, VALUE_SUFFIX
from loopwright.nn.network import Network
from loopwright.nn.packing import MAX_PAIR_STRIP_WIDTH, MAX_STRIP_WIDTH, PackedMatrix, pack_matrix
from loopwright.primitives.base import CompiledPrimitive
from loopwright.primitives.network import NetworkPrimitive


class ProductShape(NamedTuple):
    """The sizes of a (row_count, term_count) matrix times a (term_count, column_count) matrix."""

    row_count: int
    term_count: int
    column_count: int

    @property
    def function_name(self) -> str:
        return f"lw_multiply_{self.row_count}x{self.term_count}x{self.column_count}"

    def pack_right_indices(self) -> PackedMatrix:
        """Return the row-major indices of the right factor's entries, in the order in which the C reads them."""
        indices = np.arange(self.term_count * self.column_count).reshape(self.term_count, self.column_count)
        return pack_matrix(indices.T, MAX_PAIR_STRIP_WIDTH)


class NetworkLibrary:
    """Collects the functions that a design's kernels call, and defines each once."""

    def __init__(self) -> None:
        self._primitives: dict[str, CompiledPrimitive] = {}
        self._differentiated_digests: set[str] = set()
        self._product_shapes: list[ProductShape] = []

    def add_primitive_call(
        self, primitive: CompiledPrimitive, result: str, arguments: list[str], is_differentiated: bool
    ) -> list[str]:
        """Return C statements that define the array `result`_value, and if `is_differentiated`, `result`_jacobian."""
        self._primitives.setdefault(primitive.digest, primitive)
        name = f"lw_network{list(self._primitives).index(primitive.digest)}"
        output_count = primitive.function.numel_out(0)
        value = result + VALUE_SUFFIX
        jacobian = result + JACOBIAN_SUFFIX if is_differentiated else "NULL"
        statements = [f"const float {result}_input[] = {{{', '.join(arguments)}}};", f"float {value}[{output_count}];"]
        if is_differentiated:
            self._differentiated_digests.add(primitive.digest)
            statements.append(f"float {jacobian}[{output_count * len(arguments)}];")
        return [*statements, f"{name}({result}_input, {value}, {jacobian});"]

    def add_network_call(
        self, network: Network, result: str, arguments: list[str], is_differentiated: bool
    ) -> list[str]:
        """`add_primitive_call` for the layers of `network`."""
        return self.add_primitive_call(NetworkPrimitive(network), result, arguments, is_differentiated)

    def add_product_call(self, shape: ProductShape, result: str, entries: list[str]) -> list[str]:
        """Return C statements that define the product `result`. It and the `entries` of both factors are row-major."""
        if shape not in self._product_shapes:
            self._product_shapes.append(shape)
        left_size = shape.row_count * shape.term_count
        factors = entries[:left_size] + [entries[left_size + index] for index in shape.pack_right_indices().entries]
        # The block lets the factors of the next product reuse the same stack memory.
        call = f"{{ {shape.function_name}((const float[]){{{', '.join(factors)}}}, {result}); }}"
        return [f"float {result}[{shape.row_count * shape.column_count}];", call]

    @property
    def headers(self) -> list[str]:
        return ["lw_networks.h"] if self._primitives or self._product_shapes else []

    def generate_files(self) -> dict[str, str]:
        """Return the generated and hand-written C files of the functions, by name."""
        if not self.headers:
            return {}
        functions: list[tuple[str, str, FunctionWriter]] = []
        for index, (digest, primitive) in enumerate(self._primitives.items()):
            writer = FunctionWriter(f"network{index}")
            primitive.write_c(writer, digest in self._differentiated_digests)
            doc = f"{primitive!r}. `jacobian` receives the row-major Jacobian unless it is NULL."
            functions.append(
                (doc, f"void lw_network{index}(const float *input, float *value, float *jacobian)", writer)
            )
        for shape in self._product_shapes:
            doc = "`factors` has the left matrix in row-major order, then the transposed right matrix in strips."
            signature = f"void {shape.function_name}(const float *factors, float *product)"
            functions.append((doc, signature, _write_product(shape)))

        prototypes = ["#include <stddef.h>"]
        definitions = [f'_Static_assert(LW_NN_MAX_STRIP_WIDTH == {MAX_STRIP_WIDTH}, "the layout of the weights");']
        nn_headers: set[str] = set()
        for doc, signature, writer in functions:
            prototypes.append(f"/* {doc} */\n{signature};")
            definitions += writer.format_definitions(doc, signature)
            nn_headers |= writer.headers
        includes = ["lw_networks.h", *sorted(nn_headers)]
        return (
            read_nn_headers(nn_headers)
            | c_syntax.create_header("lw_networks.h", "The design's networks.", ["lw_math.h"], prototypes)
            | c_syntax.create_source("lw_networks.c", "The networks' weights.", includes, definitions)
        )


def _write_product(shape: ProductShape) -> FunctionWriter:
    row_count, term_count, column_count = shape
    writer = FunctionWriter(shape.function_name)
    right = f"factors + {row_count * term_count}"
    sizes = (column_count, term_count, shape.pack_right_indices().strip_width)

    def write_rows(row: str | int, is_pair: bool) -> None:
        left = f"factors + {row} * {term_count}"
        writer.add_call("lw_nn_pull_back", right, left, None, f"product + {row} * {column_count}", *sizes, is_pair)

    with writer.open_block(f"for (int row = 0; row + 1 < {row_count}; row += 2)"):
        write_rows("row", is_pair=True)
    if row_count % 2:
        write_rows(row_count - 1, is_pair=False)
    return writer
