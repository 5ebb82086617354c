"""exported/ has untrained networks from PyTorch 2.13 (both exporters), Keras 3 and skl2onnx, without stack traces."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import loopwright as lw
from loopwright.errors import ModelError
from loopwright.onnx_files.affine_reader import AffineReader

EXPORTED = Path(__file__).with_name("exported")
SIGNALS = {"states": {"angle": "rad", "rate": "rad/s"}, "inputs": {"torque": "N m"}}
# ONNX Runtime works in float32.
TOLERANCES = {"rel": 1e-4, "abs": 1e-5}


def run_onnx_runtime(path, values):
    session = onnxruntime.InferenceSession(path)
    feed = {}
    rest = np.asarray(values)
    for port in session.get_inputs():
        shape = [size if isinstance(size, int) else 1 for size in port.shape]
        part, rest = np.split(rest, [np.prod(shape)])
        feed[port.name] = part.reshape(shape).astype(float if "double" in port.type else np.float32)
    return np.concatenate([result.ravel() for result in session.run(None, feed)])


def save_graph(tmp_path, body, ports="float[N,3] x", seed=0, **shapes):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g ({ports}) => (float[N,M] y) {{{body}}}')
    random = np.random.default_rng(seed)
    for name, shape in shapes.items():
        model.graph.initializer.append(numpy_helper.from_array(random.normal(size=shape).astype(np.float32), name))
    onnx.save(model, tmp_path / "a net.onnx")
    return tmp_path / "a net.onnx"


def assert_agrees(path, centre=0.0, spread=2.0):
    network = lw.load_network(path)
    for point in centre + spread * np.random.default_rng(1).normal(size=(5, network.sizes[0])):
        assert network(point).full().ravel() == pytest.approx(run_onnx_runtime(path, point), **TOLERANCES)
    return network


@pytest.mark.parametrize(
    "name",
    ["keras_rescaled", "keras_window", "torch_dynamo_mechanical_batch", "torch_dynamo_policy", "torch_script_vector"],
)
def test_an_export_agrees_with_onnx_runtime(name):
    assert_agrees(EXPORTED / f"{name}.onnx")


@pytest.mark.parametrize("name", ["sklearn_columns", "sklearn_scaled", "sklearn_double"])
def test_scalers_fold_into_the_layers(name):
    assert assert_agrees(EXPORTED / f"{name}.onnx", [0, 300, 0], np.array([1, 100, 0.01])).sizes == (3, 5, 4, 2)


@pytest.mark.parametrize("name", ["torch_dynamo_residual", "torch_script_residual_batch", "keras_two_inputs"])
@pytest.mark.parametrize("dt", [None, 0.1])
def test_an_export_is_a_rate_or_a_next_state(name, dt):
    path = EXPORTED / f"{name}.onnx"
    model = lw.load_model(path, **SIGNALS, dt=dt)
    function = model.step(dt) if dt else model.dynamics
    assert function([0.3, -1], 2, []).full().ravel() == pytest.approx(
        run_onnx_runtime(path, [0.3, -1, 2]), **TOLERANCES
    )


def test_the_names_of_the_files_inputs_set_their_order(tmp_path):
    path = EXPORTED / "sklearn_frame.onnx"
    model = lw.load_model(path, states=["Torque", "angle"], inputs=["rate"])
    assert model.dynamics([3, 1], 2, []).full().ravel() == pytest.approx(
        run_onnx_runtime(path, [1, 2, 3]), **TOLERANCES
    )
    path = save_graph(tmp_path, "y = Sub(u, x)", "float[N,1] u, float[N,1] x")
    assert float(lw.load_model(path, states=["speed"], inputs=["force"]).dynamics(1, 5, [])) == 4


def test_a_policy_runs_in_generated_c():
    path = EXPORTED / "torch_dynamo_policy.onnx"
    policy = lw.load_network(path)
    plant = lw.load_model(EXPORTED / "torch_dynamo_residual.onnx", **SIGNALS, dt=0.1)
    law = lw.Law(plant, step=lambda v, _: {"torque": policy([v.angle, v.rate])}, bounds={"torque": (-1, 1)})
    run = lw.simulate(lw.Design(law), lw.Scenario(plant, duration=1, initial={"angle": 0.5}))
    expected = [run_onnx_runtime(path, state)[0] for state in zip(run["angle"], run["rate"], strict=True)]
    assert np.ptp(expected) > 1e-4
    assert run["torque"] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("seed", range(12))
def test_random_chains_of_operators_agree(tmp_path, seed):
    steps = [
        "Gemm<alpha=0.5, beta=-2.0, transB=1>(@, W, b)", "Gemm(@, W)", "MatMul(@, W)", "Sub(b, @)", "Div(@, b)",
        "Add(@, @)", "Tanh(@)", "Sigmoid(@)", "Relu(@)", "LeakyRelu<alpha=0.3>(@)", "PRelu(@, b)", "Abs(@)",
        "HardSigmoid(@)", "Max(b, @)", "Min(@, b)", "Clip(@, c)", "Clip(@, , c)", "Neg(@)",
    ]  # fmt: skip
    chosen = np.random.default_rng(seed).permutation(steps)[:6]
    body = " ".join(f"v{i + 1} = {step.replace('@', f'v{i}')}" for i, step in enumerate(chosen))
    assert_agrees(save_graph(tmp_path, f"{body} y = Identity(v6)", "float[N,3] v0", seed, W=(3, 3), b=(3,), c=()))


def test_a_fixed_batch_and_weights_in_a_second_file(tmp_path):
    path = save_graph(tmp_path, "h = MatMul(x, W) y = Tanh(h)", "float[8,3] x", W=(3, 2))
    model = onnx.load(path)
    weight = numpy_helper.to_array(model.graph.initializer[0])
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    assert lw.load_network(path)([1, 2, 3]).full().ravel() == pytest.approx(np.tanh([1, 2, 3] @ weight))
    (tmp_path / "weights").unlink()
    with pytest.raises(ModelError, match="weights are in another file"):
        lw.load_network(path)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("sklearn_classifier", r"\(ArgMax\)"),
        ("keras_normalised", "Normalization.*Rescaling"),
        ("torch_dynamo_residual", r"skips its node .*\(Sigmoid\)"),
        ("absent", "Cannot read"),
    ],
)
def test_unsupported_file_is_named_in_the_error(name, message):
    with pytest.raises(ModelError, match=message):
        lw.load_network(EXPORTED / f"{name}.onnx")


def test_mismatched_signals_are_rejected():
    path = EXPORTED / "keras_two_inputs.onnx"
    with pytest.raises(ModelError, match="2 in 'x', 1 in 'u'"):
        lw.load_model(path, states=["a"], inputs=["b", "c"])
    with pytest.raises(ModelError, match="both states and inputs"):
        lw.load_model(path, dt=0.1)


def test_oversized_network_is_rejected(tmp_path):
    with pytest.raises(ModelError, match="limit of 4096"):
        lw.load_network(save_graph(tmp_path, "y = MatMul(x, W)", W=(3, 5000)))


def test_a_wrong_lowering_is_caught_at_load_time(monkeypatch):
    apply_leaky_relu = AffineReader._apply_leaky_relu
    monkeypatch.setattr(
        AffineReader, "_apply_leaky_relu", lambda self, x, slope: apply_leaky_relu(self, x, 1.01 * slope)
    )
    with pytest.raises(ModelError, match="where ONNX Runtime gives"):
        lw.load_network(EXPORTED / "torch_dynamo_policy.onnx")


def test_load_network_orders_its_inputs_and_outputs_by_name(tmp_path):
    signature = "(float[1,1] b, float[1,1] a) => (float[1,1] difference, float[1,1] total)"
    body = "difference = Sub(a, b) total = Add(a, b)"
    onnx.save(
        onnx.parser.parse_model(f'<ir_version: 7, opset_import: ["": 9]> g {signature} {{{body}}}'), tmp_path / "n"
    )
    network = lw.load_network(tmp_path / "n", inputs=["a", "b"], outputs=["total", "difference"])
    assert network([5, 2]).full().ravel().tolist() == [7, 3]
