"""The generated part of firmware/controller/camera: the network, and the map from its outputs to the measurements."""

import math

import casadi as ca

from loopwright.codegen.ir import c_syntax
from loopwright.codegen.ir.function_writer import read_nn_headers
from loopwright.codegen.ir.kernel import Kernel, KernelCode
from loopwright.codegen.ir.networks import NetworkLibrary
from loopwright.codegen.ir.part import Part, read_firmware_sources
from loopwright.codegen.parts.images import generate_image_network_code
from loopwright.design.core import CORTEX_M4F
from loopwright.design.specification import Design
from loopwright.design.supervisor import Supervisor
from loopwright.estimation.camera import Camera
from loopwright.nn.image_statistics import derive_image_limits
from loopwright.signals import get_names


def generate_camera_code(design: Design, camera: Camera, networks: NetworkLibrary) -> Part:
    network_code = generate_image_network_code(camera.network)
    measurement_names = get_names(design.seen)
    pixel_count = math.prod(camera.shape)
    measurement_kernel = _generate_measurement_kernel(camera, measurement_names, networks)
    indices = [get_names(design.measurements).index(name) for name in measurement_names]
    limits = derive_image_limits(camera.network.image_statistics, pixel_count)
    limit_members = c_syntax.indent_lines(
        f".{name} = {c_syntax.format_float(value)}," for name, value in limits._asdict().items()
    )
    definitions = [
        *network_code.definitions,
        measurement_kernel,
        c_syntax.format_table("lw_camera_measurement_indices", indices, "int"),
        f"static const lw_image_limits_t lw_image_limits = {{\n{limit_members}\n}};",
    ]
    includes = ["lw_image_check.h", "lw_image_layers.h", *sorted(network_code.nn_headers), *networks.headers]

    conversion_overhead = 16 * math.prod(camera.network.shape) + 30 * len(measurement_names) + 100
    check_overhead = 24 * pixel_count + 150 if camera.check_images else 0
    operation_counts = network_code.operation_counts + measurement_kernel.operation_counts
    operation_counts += {"overhead": conversion_overhead + check_overhead}
    return Part(
        read_nn_headers(network_code.nn_headers)
        | read_firmware_sources("controller/camera")
        | c_syntax.create_header("lw_camera_network.h", "The camera's network.", includes, definitions),
        cycles=CORTEX_M4F.estimate_cycles(operation_counts),
        sizes={
            "IMAGE_ROWS": (camera.shape[0], "rows of an image"),
            "PIXELS": (pixel_count, "pixels of an image"),
            "STACKED_IMAGES": (camera.stacked, "consecutive images that the network takes as channels"),
            "CHECK_IMAGES": (int(camera.check_images), "whether implausible images count as missing"),
            "SEEN": (len(measurement_names), "measurements that come from the camera"),
            "CAMERA_HOLD_STEPS": (f"{_count_hold_steps(design, camera)}u", "further steps for which they are repeated"),
            "CAMERA_WORKSPACE": (network_code.workspace_size, "floats in use while the network runs"),
            "CAMERA_STATES": (network_code.state_size, "floats of the network's recurrent state"),
        },
    )


def _generate_measurement_kernel(camera: Camera, measurement_names: list[str], networks: NetworkLibrary) -> KernelCode:
    kernel = Kernel(networks)
    outputs = camera.network.outputs
    readings, is_valid = camera.function(kernel.add_argument("outputs", len(outputs), outputs))
    measurements = [readings[get_names(camera.signals).index(name)] for name in measurement_names]
    kernel.add_result("readings", ca.vertcat(*measurements, is_valid), [*measurement_names, "validity"])
    return kernel.generate_code("lw_convert_image_outputs", "The camera's measurements, then whether they are valid.")


def _count_hold_steps(design: Design, camera: Camera) -> int:
    """Return for how many steps the last measurements are repeated.

    An estimator uses each sample once. Any other controller needs one in every step, so the last is held, for so long
    that a supervisor trips in the same step either way.
    """
    if design.estimator:
        return 0
    ride_through = (design.supervisor or Supervisor()).ride_through
    return (camera.get_sample_steps(design.dt) - 1) * (ride_through + 1)
