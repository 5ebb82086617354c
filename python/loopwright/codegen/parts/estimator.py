"""The model-specific half of the EKF: kernels and tables for the loops in firmware/controller/estimator."""

import math

import casadi as ca
import numpy as np

from loopwright.analysis.operating_point import Matrix
from loopwright.codegen.ir import c_syntax, cycles
from loopwright.codegen.ir.kernel import Kernel, get_kernel_cycles
from loopwright.codegen.ir.networks import NetworkLibrary
from loopwright.codegen.ir.part import Part, read_firmware_sources
from loopwright.estimation.filter_lowering import Filter
from loopwright.model.rotations import wrap_angle, wrap_angle_to_bounds
from loopwright.signals import Signal, get_names, stack_column

_PIVOT_TOLERANCE = 1e-13
# For each estimate: its two compensated sums, and its term in one sensor's outlier test.
_COMPENSATION_CYCLES = 24
_GATE_CYCLES = 8
# If only some components of a quaternion are measured, small ones may truly differ in sign from their prediction.
_MAX_PARTIAL_DOT_PRODUCT = -0.25


def generate_estimator(ekf: Filter, networks: NetworkLibrary) -> Part:
    size = len(ekf.initial_error)
    noise_factor, noise_variance = _factor_udu(ekf.process_covariance)
    nominal = [signal.nominal for signal in ekf.estimates] + [0.0] * len(ekf.disturbed_signals)
    parts = [
        c_syntax.format_table("lw_initial_estimate", nominal),
        c_syntax.format_table("lw_initial_variance", ekf.initial_error**2),
        "/* The process noise covariance, as U D U'. */",
        c_syntax.format_table("lw_process_factor", noise_factor),
        c_syntax.format_table("lw_process_variance", noise_variance),
        c_syntax.format_table("lw_sensor_variance", ekf.sensor_noise**2),
        _generate_transition(ekf, networks),
        _generate_sensors(ekf, networks),
        _generate_innovations(ekf, networks),
        _generate_wrapping(ekf, networks),
    ]
    includes = ["lw_math.h", *networks.headers]
    return Part(
        read_firmware_sources("controller/estimator")
        | c_syntax.create_header("lw_filter.h", "The filter's kernels.", includes, parts),
        sizes={"NE": (size, "estimates, with the filter's own disturbances"), "NY": (len(ekf.measured), "sensors")},
        cycles=cycles.estimate_filter_cycles(get_kernel_cycles(parts), size, len(ekf.measured))
        + (_COMPENSATION_CYCLES + _GATE_CYCLES * len(ekf.measured)) * (size + 4),
    )


def _factor_udu(covariance: Matrix) -> tuple[Matrix, Matrix]:
    """Return the unit upper triangular U and the diagonal D of a positive semidefinite U D U'."""
    remainder = covariance.copy()
    factor = np.eye(len(covariance))
    variances = np.zeros(len(covariance))
    for index in reversed(range(len(covariance))):
        if remainder[index, index] > _PIVOT_TOLERANCE * covariance[index, index]:
            variances[index] = remainder[index, index]
            factor[:index, index] = remainder[:index, index] / variances[index]
            remainder -= variances[index] * np.outer(factor[:, index], factor[:, index])
    return factor, variances


def _generate_transition(ekf: Filter, networks: NetworkLibrary) -> str:
    kernel = Kernel(networks)
    labels = _get_estimate_labels(ekf)
    change, jacobian = _linearise_function(kernel, ekf, ekf.increment)
    kernel.add_result("change", change, labels)
    kernel.add_matrix_result("jacobian", jacobian + ca.SX.eye(len(labels)), labels, labels)
    return kernel.generate_code(
        "lw_evaluate_transition", "The change over one step, and the Jacobian of the next estimate."
    )


def _generate_sensors(ekf: Filter, networks: NetworkLibrary) -> str:
    kernel = Kernel(networks)
    readings, jacobian = _linearise_function(kernel, ekf, ekf.sensors)
    kernel.add_result("readings", readings, ekf.measured)
    kernel.add_matrix_result("jacobian", jacobian, ekf.measured, _get_estimate_labels(ekf))
    return kernel.generate_code("lw_evaluate_sensors", "The predicted sensor readings, and their Jacobian.")


def _get_estimate_labels(ekf: Filter) -> list[Signal | str]:
    return [*ekf.estimates, *(f"disturbance of {name}" for name in ekf.disturbed_signals)]


def _linearise_function(kernel: Kernel, ekf: Filter, function: ca.Function) -> tuple[ca.SX, ca.SX]:
    """Declare the kernel's arguments, and return the value of `function` and its Jacobian by the estimate."""
    estimate = kernel.add_argument("estimate", function.numel_in(0), _get_estimate_labels(ekf))
    inputs = kernel.add_argument("input", function.numel_in(1), ekf.model.inputs)
    parameters = kernel.add_argument("parameters", function.numel_in(2), ekf.model.parameters)
    value = kernel.tape.apply_function(function, estimate, inputs, parameters)
    return value, kernel.tape.compute_jacobian(value, estimate)


def _generate_innovations(ekf: Filter, networks: NetworkLibrary) -> str:
    kernel = Kernel(networks)
    measured = kernel.add_named_argument("measured", ekf.measured)
    expected = kernel.add_named_argument("expected", ekf.measured)
    rotations = ekf.model.rotations
    aligned = measured | {
        name: wrap_angle(measured[name], expected[name]) for name in rotations.select(measured).angles
    }
    for group in rotations.quaternions:
        components = [name for name in group if name in measured]
        # A missing sample is NaN, and must not decide the sign of the others.
        products = (measured[name] * expected[name] for name in components)
        dot_product = sum(ca.if_else(ca.fabs(product) < math.inf, product, 0) for product in products)
        sign = 1 - 2 * (dot_product < (0 if len(components) == len(group) else _MAX_PARTIAL_DOT_PRODUCT))
        aligned |= {name: sign * measured[name] for name in components}
    kernel.add_result("innovations", stack_column(aligned[name] - expected[name] for name in ekf.measured))
    return kernel.generate_code(
        "lw_compute_innovations", "The measurements less their predictions, by the shorter rotation."
    )


def _generate_wrapping(ekf: Filter, networks: NetworkLibrary) -> str:
    kernel = Kernel(networks)
    estimate = kernel.add_named_argument(
        "estimate", [*get_names(ekf.estimates), *(f" {name}" for name in ekf.disturbed_signals)]
    )
    # A quaternion keeps its sign, which the covariance depends on.
    wrapped = ekf.model.rotations.normalise_quaternions(estimate)
    for name, (low, high) in ekf.angle_bounds.items():
        wrapped[name] = wrap_angle_to_bounds(estimate[name], low, high, ekf.model.signals[name].nominal)
    kernel.add_result("wrapped", stack_column(wrapped.values()))
    return kernel.generate_code("lw_wrap_estimate", "Keeps angles within a turn, and quaternions at length 1.")
