"""A pessimistic cycle count of each instruction on a Cortex-M7: every latency counts, and nothing is dual-issued.

ARM publishes no timings for this core. These were measured on an STM32H743, and are from "pipeline cycle
test/doc/cortex_m7.md" in the repository jnk0le/random.
"""

import math
import re
from collections.abc import Iterator

from loopwright.timing.cortex_m4 import InstructionCost, count_transferred_words, parse_instructions

_MULTIPLY_ADD = re.compile(r"vfn?m[as]|vn?ml[as]")
_MULTIPLE_TRANSFER = re.compile(r"v?(push|pop|ldm|stm)")
_READS_FIRST_OPERAND = re.compile(r"v?(str|cmp)|cmn|tst|teq|cbn?z")
# The first pattern that matches a mnemonic applies. Any other instruction has 1 of each.
_ISSUE_CYCLES = {"vdiv": 16, "vsqrt": 14, "[su]div": 12, "ldrd|strd|strb|strh": 2}
_RESULT_LATENCIES = {
    _MULTIPLY_ADD.pattern: 5,
    "vadd|vsub|vn?mul|vmov|vcvt|vneg|vabs|vsel|vcmp": 3,
    "v?ldr|[su]?mul|[su]?ml[as]": 2,
}
# A multiply-add reads its accumulator late, and a store its value.
_LATE_OPERAND_CYCLES = 2
# These cannot issue in the three cycles after a multiply-add.
_BLOCKED_BY_MULTIPLY_ADD = re.compile(r"vadd|vsub|vldm|vstm")


def estimate_cycles(disassembly: str) -> Iterator[InstructionCost]:
    """Yield each instruction of objdump's output, with its stalls if the code runs in the order of the listing."""
    cycle = 0
    adder_ready_cycle = 0
    ready_cycles: dict[str, int] = {}
    for address, size, mnemonic, operands, function in parse_instructions(disassembly):
        registers = re.findall(r"\b(?:[rsd]\d+|ip|fp|sl|lr)\b", operands)
        is_multiply_add = bool(_MULTIPLY_ADD.match(mnemonic))
        start_cycle = max([cycle, *(ready_cycles.get(register, 0) for register in registers[1:])])
        if registers and (is_multiply_add or mnemonic.startswith("vstr")):
            start_cycle = max(start_cycle, ready_cycles.get(registers[0], 0) - _LATE_OPERAND_CYCLES)
        elif registers and _READS_FIRST_OPERAND.match(mnemonic):
            start_cycle = max(start_cycle, ready_cycles.get(registers[0], 0))
        if mnemonic == "vmrs":
            start_cycle = max(start_cycle, ready_cycles.get("fpscr", 0))
        if _BLOCKED_BY_MULTIPLY_ADD.match(mnemonic):
            start_cycle = max(start_cycle, adder_ready_cycle)

        result_cycle = start_cycle + _find_cycles(_RESULT_LATENCIES, mnemonic)
        if mnemonic.startswith("vcmp"):
            ready_cycles["fpscr"] = result_cycle
        elif registers and not _READS_FIRST_OPERAND.match(mnemonic):
            ready_cycles[registers[0]] = result_cycle
        if is_multiply_add:
            adder_ready_cycle = start_cycle + 4
        end_cycle = start_cycle + _get_issue_cycles(mnemonic, operands)
        yield InstructionCost(address, size, end_cycle - cycle, 0, function)
        cycle = end_cycle


def _get_issue_cycles(mnemonic: str, operands: str) -> int:
    if not _MULTIPLE_TRANSFER.match(mnemonic):
        return _find_cycles(_ISSUE_CYCLES, mnemonic)
    # Two words move in each cycle, and alignment or the last register's latency may take one more.
    return 1 + math.ceil(count_transferred_words(operands) / 2)


def _find_cycles(table: dict[str, int], mnemonic: str) -> int:
    return next((cycles for pattern, cycles in table.items() if re.match(pattern, mnemonic)), 1)
