"""The cycles of each instruction on a Cortex-M4F with no wait states, by ARM's published timings."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_CONDITION = "(?:eq|ne|cs|hs|cc|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)?"
_MULTIPLY_ADD = "vfma|vfms|vfnma|vfnms|vmla|vmls|vnmla|vnmls"
_ARITHMETIC = f"vadd|vsub|vmul|vnmul|vdiv|vsqrt|vcvt|{_MULTIPLY_ADD}"
_SINGLE_LOAD = "ldr|ldrb|ldrh|ldrsb|ldrsh"
_SINGLE_STORE = "str|strb|strh"
_MULTIPLE = "v?push|v?pop|v?(?:ldm|stm)(?:ia|db)?"
# All others take one cycle. A division of integers takes 2 to 12.
_CYCLES = {
    _MULTIPLY_ADD: 3,
    "vdiv|vsqrt": 14,
    f"vldr|vstr|{_SINGLE_LOAD}|{_SINGLE_STORE}|tbb|tbh|mla|mls": 2,
    "ldrd|strd": 3,
    "sdiv|udiv": 7,
}


class InstructionCost(NamedTuple):
    """`stall_cycles` is added if the preceding instruction has just run. It is negative where the two overlap."""

    address: int
    size: int
    cycles: int
    stall_cycles: int
    function: str


class Instruction(NamedTuple):
    address: int
    size: int
    mnemonic: str
    operands: str
    function: str


def parse_instructions(disassembly: str) -> Iterator[Instruction]:
    """Yield each instruction of objdump's output."""
    function = ""
    for line in disassembly.splitlines():
        if heading := re.fullmatch(r"[0-9a-f]+ <(.+)>:", line):
            function = heading[1]
        elif match := re.match(r" *([0-9a-f]+):\t([0-9a-f]{4}(?: [0-9a-f]{4})?) *\t([a-z]\w*)\S*\t?([^@;]*)", line):
            address, code, mnemonic, operands = match.groups()
            yield Instruction(int(address, 16), len(code.split()) * 2, mnemonic, operands, function)


def estimate_cycles(disassembly: str) -> Iterator[InstructionCost]:
    """Yield the cost of each instruction of objdump's output."""
    previous = ("", "")
    for address, size, mnemonic, operands, function in parse_instructions(disassembly):
        stall_cycles = _compute_stall_cycles(*previous, mnemonic, operands)
        yield InstructionCost(address, size, _get_issue_cycles(mnemonic, operands), stall_cycles, function)
        previous = (mnemonic, operands)


def count_transferred_words(operands: str) -> int:
    """Return the number of 32-bit words in the register list of a push, a pop, or a load or store multiple."""
    ranges = re.findall(r"([a-z]+)(\d*)(?:-[a-z](\d+))?", operands.partition("{")[2])
    return sum((int(last) - int(first) + 1 if last else 1) * (1 + (kind == "d")) for kind, first, last in ranges)


def _matches_mnemonic(names: str, mnemonic: str) -> bool:
    return re.fullmatch(f"(?:{names}){_CONDITION}", mnemonic) is not None


def _get_issue_cycles(mnemonic: str, operands: str) -> int:
    if _matches_mnemonic(_MULTIPLE, mnemonic):
        return 1 + count_transferred_words(operands)
    if _matches_mnemonic("vldr|vstr", mnemonic) and operands.startswith("d"):
        return 3
    if _matches_mnemonic("vmov", mnemonic) and operands.count(",") > 1:
        return 2
    return next((cycles for names, cycles in _CYCLES.items() if _matches_mnemonic(names, mnemonic)), 1)


def _compute_stall_cycles(previous_mnemonic: str, previous_operands: str, mnemonic: str, operands: str) -> int:
    result = previous_operands.partition(",")[0]
    registers = re.findall(r"\w+", operands)
    if _matches_mnemonic(_ARITHMETIC, previous_mnemonic):
        # A multiply-add reads its addend a cycle late, so only its factors can stall it.
        return int(result in (registers if _matches_mnemonic("vstr|vcmp|vcmpe", mnemonic) else registers[1:]))
    if _matches_mnemonic(_SINGLE_LOAD, previous_mnemonic) and _matches_mnemonic(
        f"{_SINGLE_LOAD}|{_SINGLE_STORE}", mnemonic
    ):
        return -int(result not in registers[1:])
    return 0
