"""An image network as C: one function for each layer, all of which work in one buffer."""

import math
from dataclasses import dataclass

from loopwright.codegen.ir import c_syntax
from loopwright.codegen.ir.cycles import sum_operations
from loopwright.codegen.ir.function_writer import FunctionWriter
from loopwright.design.core import OperationCounts
from loopwright.nn.image_network import PictureNetwork
from loopwright.nn.sequential import format_shape
from loopwright.nn.writers import Operations


@dataclass(frozen=True)
class ImageNetworkCode:
    """`definitions` define lw_nn_evaluate_image(workspace, state), which reads the image at the start of `workspace`.

    `workspace_size` and `state_size` are in floats. `nn_headers` are the headers of firmware/numerics/nn that it needs.
    """

    definitions: list[str]
    nn_headers: set[str]
    workspace_size: int
    state_size: int
    operation_counts: OperationCounts


def generate_image_network_code(network: PictureNetwork) -> ImageNetworkCode:
    sizes = [math.prod(shape) for shape in network.shapes]
    pair_sizes = [
        sizes[index] + sizes[index + 1] for index, layer in enumerate(network.layers) if not layer.is_in_place
    ]
    workspace_size = max(sizes + pair_sizes)
    definitions = []
    nn_headers = {"lw_nn.h"}
    body = ["(void)state;"]
    input_offset = 0
    state_size = 0
    operations: Operations = []
    for index, layer in enumerate(network.layers):
        input_shape = network.shapes[index]
        # A layer writes at the end of the workspace that its input does not use.
        output_offset = 0 if input_offset or layer.is_in_place else workspace_size - sizes[index + 1]
        parameters = ["const float *input", "float *output"]
        arguments = [f"workspace + {input_offset}", f"workspace + {output_offset}"]
        if layer.state_size:
            parameters.append("float *state")
            arguments.append(f"state + {state_size}")
        writer = FunctionWriter(f"layer{index}")
        layer.write_c(writer, input_shape)
        name = f"lw_nn_{layer.file_type.lower()}{index}"
        doc = f"Layer {index}: from {format_shape(input_shape)} to {format_shape(network.shapes[index + 1])} values."
        definitions += writer.format_definitions(doc, f"LW_NOINLINE void {name}({', '.join(parameters)})")
        nn_headers |= writer.headers
        body.append(f"{name}({', '.join(arguments)});")
        input_offset = output_offset
        state_size += layer.state_size
        operations += layer.count_operations(input_shape)
    body.append(f"return workspace + {input_offset};")
    signature = "static const float *lw_nn_evaluate_image(float *workspace, float *state)"
    definitions.append(c_syntax.format_function(f"{network!r}. Returns the outputs.", signature, body))
    return ImageNetworkCode(definitions, nn_headers, workspace_size, state_size, sum_operations(operations))
