"""The most expensive kernel of a Riccati sweep: F' P F for the dynamics' sparse Jacobian F, in register-sized tiles.

The code is unrolled over the entries of F and loops over the dense factor, so its size follows F's non-zeros.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

from loopwright.codegen.ir import c_syntax

# Each column of F as {row: the C for that entry}.
Columns = list[dict[int, str]]
# Returns the C for a matrix entry, from one constant index and one C expression.
EntryFormat = Callable[[int, str], str]
# A Cortex-M4F has 32 float registers: these for accumulators, and the rest for one row of each factor.
_MAX_ACCUMULATORS = 20
_MAX_GROUP_SIZE = 4
_MAX_TILE_WIDTH = 8


def generate_pull_back_kernel(columns: Columns, state_count: int, is_inputs_only: bool = False) -> str:
    """Return the kernel that replaces P and the gradient g, in the states' block of q, by F' P F and F' g."""
    input_count = len(columns) - state_count
    result_count = input_count if is_inputs_only else len(columns)
    groups = _group_columns(columns[:result_count])
    format_cost_to_go = f"q[{input_count} + {{0}}][{input_count} + {{1}}]".format
    format_product = "product[{1}][{0}]".format
    body = [f"float product[{result_count}][{state_count + 1}]; /* F' [P g] */", "(void)stage, (void)jacobian;"]
    for group in groups:
        body += _generate_tiles(columns, group, range(state_count + 1), format_cost_to_go, "product[{0}][{1}]".format)
    body += [f"q[{column}][{len(columns)}] = product[{column}][{state_count}];" for column in range(result_count)]

    # Each block off the diagonal is needed once, so the sparser of its two groups is the factor F.
    remaining = set(range(result_count))
    for group in sorted(groups, key=lambda group: sum(len(columns[column]) for column in group) / len(group)):
        remaining -= set(group)
        upper_triangle = {column: [str(other) for other in group if other >= column] for column in group}
        body += _format_block("", _generate_tile(columns, upper_triangle, format_product, "q[{0}][{1}]".format))
        for span in _find_contiguous_ranges(remaining):
            target = "q[{0}][{1}]" if span.start > group.start else "q[{1}][{0}]"
            body += _generate_tiles(columns, group, span, format_product, target.format)
    name = "lw_pull_back_inputs" if is_inputs_only else "lw_pull_back_quadratic"
    scope = "the inputs alone" if is_inputs_only else "z"
    return c_syntax.format_function(
        f"Pulls the cost to go back through the linearised dynamics, to {scope}.",
        f"static inline void {name}(const lw_ocp_stage_t *stage, const float *jacobian, lw_quadratic_t q)",
        body,
    )


def _group_columns(columns: Columns) -> list[range]:
    """Return ranges of adjacent columns that are about equally dense."""
    groups = [range(1)]
    for index in range(1, len(columns)):
        entry_counts = len(columns[index - 1]), len(columns[index])
        is_similar = max(entry_counts) <= 2 * min(entry_counts) or len(columns) <= _MAX_GROUP_SIZE
        if is_similar and len(groups[-1]) < _MAX_GROUP_SIZE:
            groups[-1] = range(groups[-1].start, index + 1)
        else:
            groups.append(range(index, index + 1))
    return groups


def _find_contiguous_ranges(indices: set[int]) -> Iterator[range]:
    for _, pairs in groupby(enumerate(sorted(indices)), key=lambda pair: pair[1] - pair[0]):
        members = [index for _, index in pairs]
        yield range(members[0], members[-1] + 1)


def _generate_tiles(
    columns: Columns, group: range, span: range, format_factor: EntryFormat, format_target: EntryFormat
) -> list[str]:
    """Return tiles that cover `span` of the dense factor: a loop over the full ones, then the remainder."""
    tile_count = math.ceil(len(span) / min(_MAX_TILE_WIDTH, _MAX_ACCUMULATORS // len(group)))
    width = math.ceil(len(span) / tile_count)
    looped_count = len(span) // width * width if len(span) >= 2 * width else 0
    tiles = []
    if looped_count:
        loop = f"for (int j = {span.start}; j < {span.start + looped_count}; j += {width}) "
        tiles.append((loop, [f"j + {offset}" for offset in range(width)]))
    tiles += [("", list(map(str, span[start : start + width]))) for start in range(looped_count, len(span), width)]
    lines = []
    for head, indices in tiles:
        lines += _format_block(
            head, _generate_tile(columns, dict.fromkeys(group, indices), format_factor, format_target)
        )
    return lines


def _generate_tile(
    columns: Columns, indices: dict[int, list[str]], format_factor: EntryFormat, format_target: EntryFormat
) -> Iterator[str]:
    """Yield target(column, j) = the sum over rows of F[row][column] * factor(row, j), for j in indices[column]."""
    sums: dict[tuple[int, str], str] = {}
    for row in sorted({row for column in indices for row in columns[column]}):
        for column in indices:
            if row not in columns[column]:
                continue
            entry = columns[column][row]
            for position, j in enumerate(indices[column]):
                factor = format_factor(row, j)
                if (column, j) not in sums:
                    sums[column, j] = f"sum{column}_{position}"
                    term = factor if entry == "1.0f" else f"{entry} * {factor}"
                    yield f"float {sums[column, j]} = {term};"
                elif entry == "1.0f":
                    yield f"{sums[column, j]} += {factor};"
                else:
                    yield f"{sums[column, j]} = lw_fma({entry}, {factor}, {sums[column, j]});"
    for column, column_indices in indices.items():
        for j in column_indices:
            yield f"{format_target(column, j)} = {sums.get((column, j), '0.0f')};"
    if len(columns) > _MAX_GROUP_SIZE + 1:
        yield "LW_COMPILER_BARRIER(product);"


def _format_block(head: str, lines: Iterable[str]) -> list[str]:
    return [f"{head}{{", c_syntax.indent_lines(lines), "}"]
