"""Static analysis of the worst-case stack usage of a Cortex-M image.

GCC's call-graph files list the frame sizes of the code that it compiled. The C library has no such files, so its frame
sizes are read from the disassembly. So are all calls, since only the disassembly reflects what was linked.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from loopwright.errors import ToolError

# The exception frame with the FPU in use: 26 words, and one of alignment padding.
EXCEPTION_FRAME_BYTES = 27 * 4

_CALL_GRAPH_NODE = re.compile(r'title: "(?:[^"]*:)?([^":]+)" label: "[^"]*\\n(\d+) bytes \(([\w,]+)\)')
_LABEL = re.compile(r"^([0-9a-f]+) <(.+)>:$", re.MULTILINE)
_CONDITION = r"(?:eq|ne|cs|cc|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)?"
_BRANCH = re.compile(rf"\t(bl|b){_CONDITION}(?:\.[nw])?\t([0-9a-f]+) <.+?(?:\+0x([0-9a-f]+))?>")
_INDIRECT_CALL = re.compile(rf"\tbl?x{_CONDITION}\t(?!lr)")
_PUSH = re.compile(r"\t(?:v?push\S*\t|v?stmdb\S*\tsp!, )\{(.*)\}")
_RESERVE = re.compile(r"\tsub\S*\tsp, (?:sp, )?#(\d+)|\[sp, #-(\d+)\]!")


@dataclass
class _Function:
    name: str
    frame_bytes: int
    has_indirect_call: bool
    callees: set[int] = field(default_factory=set)


def _read_frame_sizes(call_graphs: Iterable[Path]) -> dict[str, int | None]:
    """Return the bytes by function name, or None if unbounded. Static functions with one name get the maximum."""
    nodes = [node for path in call_graphs for node in _CALL_GRAPH_NODE.findall(path.read_text(errors="replace"))]
    nodes.sort(key=lambda node: (node[2] == "dynamic", int(node[1])))
    return {name: None if kind == "dynamic" else int(size) for name, size, kind in nodes}


def _estimate_frame_size(code: str) -> int:
    """Return the sum of all pushes and stack reservations in `code`, an upper bound on its frame size."""
    total_bytes = sum(int(reserved or stored) for reserved, stored in _RESERVE.findall(code))
    for registers in _PUSH.findall(code):
        for group in registers.split(", "):
            numbers = [int(number) for number in re.findall(r"\d+", group)] or [0]
            total_bytes += (8 if group.startswith("d") else 4) * (numbers[-1] - numbers[0] + 1)
    return total_bytes


def _parse_functions(disassembly: str, frame_sizes: dict[str, int | None]) -> dict[int, _Function]:
    functions = {}
    parts = _LABEL.split(disassembly)[1:]
    for start, name, code in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        frame_bytes = frame_sizes[name] if name in frame_sizes else _estimate_frame_size(code)
        if frame_bytes is None:
            raise ToolError(f"The function {name} has an array of variable length, so its stack has no bound.")
        address = int(start, 16)
        function = _Function(name, frame_bytes, bool(_INDIRECT_CALL.search(code)))
        functions[address] = function
        for branch, target, offset in _BRANCH.findall(code):
            callee = int(target, 16) - int(offset or "0", 16)
            if callee != address or (branch == "bl" and not offset):
                function.callees.add(callee)
    return functions


def compute_max_stack(
    disassembly: str,
    call_graphs: Iterable[Path],
    reset_address: int,
    fault_address: int,
    handler_addresses: set[int],
    constants: set[int],
    port_entries: set[int],
) -> int:
    """Return the bytes of the deepest call chain from `reset_address`, plus those of the deepest interrupt handler.

    The handler at `fault_address` resets the stack pointer. An indirect call may reach any function whose Thumb address
    is among the image's `constants`. One in a function `lw_port_*` reaches only the `port_entries`.
    """
    functions = _parse_functions(disassembly, _read_frame_sizes(call_graphs))
    indirect_targets = frozenset(address for address in functions if address | 1 in constants)
    port_functions = frozenset(address for address in functions if address | 1 in port_entries)
    call_chain: list[int] = []

    @cache
    def compute_depth(address: int, reachable: frozenset[int]) -> int:
        function = functions[address]
        if address in call_chain:
            raise ToolError(f"The function {function.name} can call itself, so its stack has no bound.")
        call_chain.append(address)
        targets = port_functions if function.name.startswith("lw_port_") else reachable - {address}
        callees = function.callees | (targets if function.has_indirect_call else set())
        callee_bytes = max((compute_depth(callee, reachable - {address}) for callee in callees), default=0)
        call_chain.pop()
        return function.frame_bytes + callee_bytes

    interrupt_bytes = max(compute_depth(handler, indirect_targets) for handler in handler_addresses)
    return (
        max(
            compute_depth(reset_address, indirect_targets) + interrupt_bytes,
            compute_depth(fault_address, indirect_targets),
        )
        + EXCEPTION_FRAME_BYTES
    )
