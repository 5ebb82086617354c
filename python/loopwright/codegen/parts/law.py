"""The generated half of firmware/controller/law: a PID, an LQR, an adaptive law or a custom one as one function."""

import math

import casadi as ca

from loopwright.codegen.ir import c_syntax, cycles
from loopwright.codegen.ir.compensation import Accumulator, compensate_sums
from loopwright.codegen.ir.kernel import Kernel, get_kernel_cycles
from loopwright.codegen.ir.networks import NetworkLibrary
from loopwright.codegen.ir.part import Part, StepCycles, read_firmware_sources
from loopwright.control.law import ELAPSED_STEPS, HELD_STEPS, Law
from loopwright.control.rbf import MAX_OUTPUTS, RBF
from loopwright.signals import get_names, stack_column

_ARGUMENT_NAMES = ("observed", "reference", "settings", "memory")


def generate_law_code(law: Law, networks: NetworkLibrary) -> Part:
    learners = law.learners.values()
    step, remainder_count = _generate_step(law, networks)
    step_sections = [step, *_generate_adaptation(law, networks)]
    adjustment, adjusts_memory = _generate_memory_adjustment(law, networks)
    sections = [
        c_syntax.format_table("lw_initial_memory", list(law.memory.values())),
        *step_sections,
        _generate_status(law),
        _generate_skip_counter(law),
        adjustment,
    ]
    files = read_firmware_sources("controller/law") | (read_firmware_sources("numerics/rbf") if learners else {})
    includes = ["lw_sizes.h", "lw_rbf.h" if learners else "lw_math.h", *networks.headers]
    step_cycles = sum(get_kernel_cycles(step_sections).values()) + 10 * len(law.memory)
    step_cycles += sum(map(_estimate_adaptation_cycles, learners))
    return Part(
        files | c_syntax.create_header("lw_formula.h", "The control law.", includes, sections),
        sizes={
            "MEMORY": (len(law.memory), "values of the law's state"),
            "ADJUSTS_MEMORY": (int(adjusts_memory), "whether setting a tunable changes them"),
            "REMAINDERS": (remainder_count, "of those, the sums that are compensated"),
            "UNITS": (sum(rbf.units for rbf in learners), "in the adaptive networks"),
            "WEIGHTS": (sum(map(_count_weights, learners)), "their weights, and any rounding errors of those"),
            "NETWORK_OUTPUTS": (sum(rbf.outputs for rbf in learners), "their outputs"),
            "WEIGHT_UPDATES": (sum(rbf.update_size for rbf in learners), "values that specify the weights' change"),
            "RBF_MAX_OUTPUTS": (MAX_OUTPUTS, "of one network"),
        },
        bounds=StepCycles(step_cycles, step_cycles),
    )


def _estimate_adaptation_cycles(rbf: RBF) -> float:
    return cycles.estimate_network_cycles(rbf.layer, False) + rbf.size * (
        24 + (30 + 10 * rbf.is_compensated) * rbf.outputs
    )


def _count_weights(rbf: RBF) -> int:
    return rbf.units * rbf.outputs * (1 + rbf.is_compensated)


def _declare_arguments(kernel: Kernel, law: Law, function: ca.Function) -> list[ca.SX]:
    labels = (law.observed, law.references, law.settings.tunables, list(law.memory))
    return [
        kernel.add_argument(name, function.numel_in(index), labels[index]) for index, name in enumerate(_ARGUMENT_NAMES)
    ]


def _generate_step(law: Law, networks: NetworkLibrary) -> tuple[str, int]:
    """Return the law's kernel, and how many entries of its memory are compensated sums."""
    kernel = Kernel(networks)
    arguments = _declare_arguments(kernel, law, law.function)
    results = kernel.tape.apply_function(law.function, *arguments)
    signals = (*law.observed, *law.references * (law.horizon + 1), *law.settings.tunables)
    nominal_values = [*(signal.nominal for signal in signals), *law.memory.values()]
    symbols = ca.vertcat(*arguments)[: len(nominal_values)]

    def evaluate_nominal(expression: ca.SX) -> float:
        value = ca.substitute(expression, symbols, ca.SX(nominal_values))
        return float(value) if value.is_constant() else math.nan

    accumulators = {}
    for index, name in enumerate(law.memory):
        accumulator = Accumulator(arguments[-1][index], results[len(law.model.inputs) + index], evaluate_nominal)
        if accumulator.sums and name not in law.uncompensated:
            accumulators[index] = accumulator
    remainders = kernel.add_argument("remainders", len(accumulators))
    if accumulators:
        entry_copies = kernel.create_symbols(f"memory[{index}]" for index in accumulators)
        results = ca.vertcat(*compensate_sums(results, list(accumulators.values()), remainders, entry_copies))
    kernel.add_result("result", results, [*law.model.inputs, *(f"next {name}" for name in law.memory)])
    description = "The inputs, then the next step's memory, the weight updates and the remainders."
    return kernel.generate_code("lw_evaluate_law", description), len(accumulators)


def _generate_status(law: Law) -> str:
    body = ["(void)memory;", "return LW_SOLVED;"]
    if law.flag:
        name, status = law.flag
        body = [f"return memory[{list(law.memory).index(name)}] > 0.0f ? LW_{status.name} : LW_SOLVED;"]
    signature = "static inline lw_status_t lw_get_law_status(const float *memory)"
    return c_syntax.format_function("The status of a step whose results are finite.", signature, body)


def _generate_skip_counter(law: Law) -> str:
    body = ["(void)memory;", "(void)is_held;"]
    # A law that contains another has that one's counters under a prefix.
    for index, name in enumerate(law.memory):
        if name.endswith(ELAPSED_STEPS):
            body.append(f"memory[{index}] += 1.0f;")
        elif name.endswith(HELD_STEPS):
            body.append(f"memory[{index}] = is_held ? memory[{index}] + 1.0f : 1.0f;")
    signature = "static inline void lw_count_skipped_step(float *memory, bool is_held)"
    return c_syntax.format_function("Counts a period without a step.", signature, body)


def _generate_memory_adjustment(law: Law, networks: NetworkLibrary) -> tuple[str, bool]:
    """Return the kernel of `law.adjust_memory`, and whether it changes any entry. If not, the kernel is empty."""
    kernel = Kernel(networks)
    previous = kernel.add_named_argument("previous", get_names(law.settings.tunables))
    settings = kernel.add_named_argument("settings", get_names(law.settings.tunables))
    memory = kernel.add_named_argument("memory", list(law.memory))
    inputs = kernel.add_named_argument("inputs", get_names(law.model.inputs))
    adjusted = law.adjust_memory(previous, settings, memory | inputs)
    results = memory | adjusted if adjusted else {}
    kernel.add_result("result", stack_column(results.values()), list(results))
    description = "The memory after the settings have changed from `previous`."
    return kernel.generate_code("lw_adjust_memory", description), bool(adjusted)


def _generate_adaptation(law: Law, networks: NetworkLibrary) -> list[str]:
    """Return each network's features, and the calls of firmware/numerics/rbf before and after the law."""
    feature_kernels = []
    evaluation = []
    update = []
    weight_offset = 0
    unit_offset = 0
    update_offset = 0
    output_offset = len(law.memory)
    for index, (name, rbf) in enumerate(law.learners.items()):
        features = law.features[index]
        kernel = Kernel(networks)
        kernel.add_result("result", kernel.tape.apply_function(features, *_declare_arguments(kernel, law, features)))
        description = f"The inputs of the Gaussians of {c_syntax.escape_comment(name)}."
        feature_kernels.append(kernel.generate_code(f"lw_compute_features{index}", description))
        width = features.numel_out(0)
        weights = f"weights + {weight_offset}"
        activity = f"activity + {unit_offset}"
        evaluation += [
            f"float features{index}[{width}];",
            f"lw_compute_features{index}({', '.join(_ARGUMENT_NAMES)}, features{index});",
            *networks.add_network_call(
                rbf.layer, f"layer{index}", [f"features{index}[{i}]" for i in range(width)], False
            ),
            f"lw_rbf_evaluate({weights}, layer{index}_value, {rbf.size}, {rbf.outputs}, {float(rbf.bias)!r}f, "
            f"{activity}, memory + {output_offset});",
        ]
        remainders = f"weights + {weight_offset + rbf.units * rbf.outputs}" if rbf.is_compensated else "NULL"
        update.append(
            f"lw_rbf_update({weights}, {remainders}, {activity}, {rbf.units}, {rbf.outputs}, "
            f"updates + {update_offset});"
        )
        weight_offset += _count_weights(rbf)
        unit_offset += rbf.units
        update_offset += rbf.update_size
        output_offset += rbf.outputs
    read_only = ", ".join(f"const float *{name}" for name in _ARGUMENT_NAMES[:-1])
    return [
        *feature_kernels,
        c_syntax.format_function(
            "Writes the adaptive networks' outputs after the memory, in order.",
            f"LW_NOINLINE void lw_evaluate_networks({read_only}, float *memory, const float *weights, float *activity)",
            evaluation or [f"(void){name};" for name in (*_ARGUMENT_NAMES, "weights", "activity")],
        ),
        c_syntax.format_function(
            "Updates their weights by one step.",
            "LW_NOINLINE void lw_update_networks(float *weights, const float *activity, const float *updates)",
            update or [f"(void){name};" for name in ("weights", "activity", "updates")],
        ),
    ]
