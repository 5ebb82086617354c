"""Image networks against ONNX Runtime: as files, in NumPy, in JAX and in C.

exported/ has untrained networks from PyTorch 2.13 (both exporters) and Keras 3, without stack traces.
"""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from compiled import call_function, compile_library

import loopwright as lw
from loopwright.codegen.ir import c_syntax
from loopwright.codegen.ir.part import read_firmware_sources
from loopwright.codegen.parts.images import generate_image_network_code
from loopwright.errors import DataError, ModelError
from loopwright.learn.convolutional import Encoder
from loopwright.learn.recurrent import run_gru
from loopwright.nn.layers import Scaling

EXPORTED = Path(__file__).with_name("exported")
# Both sides work in float32, in different orders.
TOLERANCES = {"rel": 1e-4, "abs": 1e-5}


def run_onnx_runtime(path, images):
    """Run a file on images in its own layout, and carry its hidden state from one to the next."""
    session = onnxruntime.InferenceSession(path)
    image_port, *state_ports = session.get_inputs()
    states = {port.name: np.zeros(port.shape, np.float32) for port in state_ports}
    results = []
    for image in images:
        outputs = session.run(None, {image_port.name: np.float32(image[None]), **states})
        output_count = len(outputs) - len(states)
        states = dict(zip(states, outputs[output_count:], strict=True))
        results.append(np.concatenate([output.ravel() for output in outputs[:output_count]]))
    return np.array(results)


def run_generated_c(network, images, directory):
    code = generate_image_network_code(network)
    output_count = len(network.outputs)
    # The guard directly follows the workspace, and must stay zero.
    body = [
        f"static struct {{ float workspace[{code.workspace_size}], guard, state[{code.state_size + 1}]; }} memory;",
        f"lw_copy(memory.workspace, image, {np.prod(network.shape)});",
        f"lw_copy(outputs, lw_nn_evaluate_image(memory.workspace, memory.state), {output_count});",
        f"outputs[{output_count}] = memory.guard;",
    ]
    entry_point = c_syntax.format_function("", "void run_network(const float *image, float *outputs)", body)
    source = c_syntax.create_source(
        "run.c", "", ["lw_image_layers.h", *code.nn_headers], [*code.definitions, entry_point]
    )
    files = (
        read_firmware_sources("numerics/math")
        | read_firmware_sources("numerics/nn")
        | read_firmware_sources("controller/camera")
    )
    headers = {name: text for name, text in files.items() if name.endswith(".h")}
    library = compile_library(directory, headers | source)
    results = np.array([call_function(library.run_network, [image], [output_count + 1])[0] for image in images])
    assert not results[:, -1].any()
    return results[:, :-1]


def draw_images(network, seed=1):
    return np.random.default_rng(seed).integers(0, 256, (4, *network.shape), dtype=np.uint8)


def draw_network(seed):
    random = np.random.default_rng(seed)
    shape = (*random.integers(9, 14, 2), random.integers(1, 4))
    layers = []

    def draw_weights(*size):
        return np.float32(random.normal(size=size) / np.sqrt(np.prod(size[1:])))

    for kind in random.permutation(["convolution", "convolution", "pooling", "padding", "scaling"]):
        input_shape = lw.PictureNetwork(shape, layers).shapes[-1]
        size = np.minimum(random.integers(1, 5, 2), input_shape[:2])
        stride = random.integers(1, 3, 2)
        activation = random.choice(["relu", "tanh", "linear", "gelu", "silu"])
        count = random.integers(1, 20)
        layers.append(
            {
                "convolution": lw.Convolution(
                    draw_weights(count, input_shape[2], *size), draw_weights(count), activation, stride
                ),
                "pooling": lw.Pooling(size, random.choice(["max", "mean"]), stride),
                "padding": lw.Padding(random.integers(0, 3, 4), 0.5),
                "scaling": Scaling(draw_weights(input_shape[2]), draw_weights(input_shape[2]), activation, 0.25, 0.75),
            }[kind]
        )
    size = len(lw.PictureNetwork(shape, layers).outputs)
    if seed % 2:
        layers.append(lw.Recurrent(draw_weights(15, size), draw_weights(15, 5), draw_weights(30)))
        size = 5
    return lw.PictureNetwork(
        shape, [*layers, lw.Layer(draw_weights(6, size), draw_weights(6)), lw.Softmax(3, seed % 4)]
    )


@pytest.mark.parametrize("seed", range(8))
def test_random_layers_agree_in_numpy_onnx_and_c(seed, tmp_path):
    network = draw_network(seed)
    path = lw.save_picture_network(network, tmp_path / "a net.onnx")
    images = draw_images(network)
    onnx.checker.check_model(path, full_check=True)
    expected = run_onnx_runtime(path, images.transpose(0, 3, 1, 2) / 255)
    assert np.column_stack(list(network(images).values())) == pytest.approx(expected, **TOLERANCES)
    assert run_generated_c(network, images / 255, tmp_path) == pytest.approx(expected, **TOLERANCES)
    assert generate_image_network_code(lw.load_picture_network(path)) == generate_image_network_code(network)
    undescribed = onnx.load(path)
    del undescribed.metadata_props[:]
    onnx.save(undescribed, path)
    assert lw.load_picture_network(path, white=1).evaluate_batch(images / 255) == pytest.approx(expected, **TOLERANCES)


@pytest.mark.parametrize(
    "name",
    [
        *("keras_classifier", "keras_separable", "torch_dynamo_gru", "torch_dynamo_lenet", "torch_dynamo_mobile"),
        *("torch_script_gru", "torch_script_lenet"),
    ],
)
def test_an_export_agrees_with_onnx_runtime_in_c(name, tmp_path):
    network = lw.load_picture_network(EXPORTED / f"{name}.onnx")
    images = draw_images(network)
    # The classifier starts with Rescaling(1 / 255).
    inputs = images / (1 if name == "keras_classifier" else 255)
    expected = run_onnx_runtime(EXPORTED / f"{name}.onnx", inputs if "keras" in name else inputs.transpose(0, 3, 1, 2))
    assert run_generated_c(network, images / 255, tmp_path) == pytest.approx(expected, **TOLERANCES)


@pytest.mark.parametrize(
    ("path", "pattern"),
    [
        (EXPORTED / "torch_script_skip.onnx", r"'/Add' \(Add\) skips a layer"),
        (EXPORTED / "keras_gru.onnx", r"\(Loop\) is not supported.*lw.Recurrent"),
        (EXPORTED.parents[1] / "onnx_files/exported/torch_dynamo_policy.onnx", "not one image.*load_network"),
    ],
)
def test_unsupported_node_is_named_in_the_error(path, pattern):
    with pytest.raises(ModelError, match=pattern):
        lw.load_picture_network(path)


def test_encoder_matches_its_layers():
    encoder = Encoder((11, 12, 2), (lw.Filters(3, size=4, stride=2), lw.Filters(5, pool=2), lw.Filters(4, size=1)))
    matrices = [matrix + 0.1 for matrix in encoder.first_layers(np.random.default_rng(0))]
    network = lw.PictureNetwork(encoder.shape, encoder.layers(matrices))
    images = draw_images(network) / 255
    assert encoder.size == 2 * 3 * 4
    assert np.asarray(encoder.forward(matrices, images)) == pytest.approx(network.evaluate_batch(images), **TOLERANCES)


def test_layers_share_one_workspace():
    layers = [lw.Convolution(np.ones((4, 4, 1, 1)), np.ones(4))] * 5
    assert (
        generate_image_network_code(lw.PictureNetwork((8, 8, 4), [*layers, lw.Pooling(2)])).workspace_size
        == 2 * 8 * 8 * 4
    )


def test_training_gru_matches_the_layer():
    random = np.random.default_rng(0)
    matrices = [random.normal(size=(6, 4)), random.normal(size=(6, 3))]
    layer = lw.Recurrent(matrices[0][:, :-1], matrices[1][:, :-1], np.r_[matrices[0][:, -1], matrices[1][:, -1]])
    sequence = random.normal(size=(5, 3))
    expected = lw.PictureNetwork((1, 3), [layer]).evaluate_batch(sequence)
    assert np.asarray(run_gru(matrices, sequence[None])[0]) == pytest.approx(expected, **TOLERANCES)


def test_validation_metrics_survive_saving_and_renaming(tmp_path):
    held_out = {"pictures": 10, "accuracy": None, "rmse": {"light": 0.25}}
    network = lw.PictureNetwork((4, 4), [lw.Pooling(4, "mean")], ["light"], held_out=held_out)
    path = lw.save_picture_network(network, tmp_path / "network.onnx")
    assert lw.load_picture_network(path).held_out == held_out
    assert lw.load_picture_network(path, ["level"]).held_out["rmse"] == {"level": 0.25}


def test_invalid_arguments_are_rejected():
    with pytest.raises(ModelError, match=r"Layer 1 \(Layer\) is given 2x2x1 values, but it takes 5"):
        lw.PictureNetwork((4, 4), [lw.Pooling(2), lw.Layer(np.ones((1, 5)), [0])])
    with pytest.raises(ModelError, match="exceeds the limit"):
        lw.PictureNetwork((480, 640), [])
    network = lw.PictureNetwork((4, 4), [lw.Pooling(4, "mean")], ["light"])
    assert network(np.full((4, 4), 51)) == network(np.full((4, 4), 0.2)) == {"light": pytest.approx(0.2)}
    with pytest.raises(DataError, match="got 51 to 51"):
        network(np.full((4, 4), 51.0))
    with pytest.raises(DataError, match="images of 4x4, got"):
        network(np.zeros((4, 5)))
