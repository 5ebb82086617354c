"""A design or network beyond a size limit is rejected before the work that takes long."""

from itertools import pairwise

import casadi as ca
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import loopwright as lw
from loopwright.codegen.ir.graph import Graph
from loopwright.codegen.ir.kernel import Kernel
from loopwright.codegen.ir.networks import NetworkLibrary
from loopwright.errors import DesignError, ModelError
from loopwright.model.operation_count import check_step_size, estimate_operation_count
from loopwright.onnx_files.affine_reader import AffineReader


def nest_sines(value, offset, depth_in_hundreds):
    symbols = ca.SX.sym("value"), ca.SX.sym("offset")
    result = symbols[0]
    for _ in range(100):
        result = ca.sin(result) + symbols[1]
    function = ca.Function("sines", symbols, [result])
    for _ in range(depth_in_hundreds):
        value = function(value, offset)
    return value


def create_deep_model(depth_in_hundreds, **options):
    return lw.Model(states=["x"], inputs=["u"], dynamics=lambda v: [nest_sines(v.x, v.u, depth_in_hundreds)], **options)


def create_dense_model(state_count):
    states = ["x", *(f"x{index}" for index in range(1, state_count))]
    matrix = ca.DM(np.random.default_rng(0).normal(size=(state_count, state_count)) / state_count)
    return lw.Model(states=states, inputs=["u"], dynamics=lambda v: matrix @ ca.sin(v[states]) + v.u)


def forbid_calls(monkeypatch, owner, name):
    monkeypatch.setattr(owner, name, lambda *_: pytest.fail(f"{name} ran before the limit was checked"))


@pytest.mark.parametrize(
    ("create_model", "integrator"),
    [
        (lambda: create_deep_model(3), lw.RK4(1000)),
        (lambda: create_deep_model(1), lw.Trapezoid(1000)),
        (lambda: create_deep_model(5, dt=1e-4), None),
        (lambda: create_dense_model(60), lw.RK4()),
        (lambda: create_dense_model(60), lw.Trapezoid()),
    ],
    ids=["substeps", "implicit substeps", "discrete repeats", "dense Jacobian", "dense elimination"],
)
def test_oversized_step_is_rejected_by_the_constructor(create_model, integrator):
    with pytest.raises(ModelError, match="the limit is 200,000"):
        lw.MPC(create_model(), dt=0.1, horizon=1000, weights={"x": 1}, bounds={"x": (-1, 1)}, integrator=integrator)


def test_oversized_filter_is_rejected_by_the_constructor():
    model = create_deep_model(2)
    estimator = lw.EKF(model, measured={"x": 0.1}, integrator=lw.RK4(1000))
    with pytest.raises(ModelError, match="the limit is 200,000"):
        lw.Design(lw.PID(model, dt=0.1, track="x", kp=1), estimator)


def test_oversized_kernel_is_rejected_before_it_is_translated(monkeypatch):
    forbid_calls(monkeypatch, Graph, "visit_function")
    kernel = Kernel(NetworkLibrary())
    x = kernel.add_argument("x", 2)
    kernel.add_result("result", nest_sines(x[0], x[1], 1001))
    with pytest.raises(ModelError, match=r"200,200 operations .* the limit is 200,000"):
        kernel.generate_code("f", "")


def test_oversized_plan_is_rejected():
    mpc = lw.MPC(create_deep_model(5), dt=0.01, horizon=1000, weights={"x": 1, "u": 1}, integrator=lw.RK4())
    with pytest.raises(DesignError, match="the limit is 3,000,000"):
        lw.plan(mpc)


def test_terms_of_the_input_alone_count_once_for_all_substeps():
    model = lw.Model(states=["x"], inputs=["u"], dynamics=lambda v: [nest_sines(v.u, v.u, 50) - ca.sin(v.x)])
    # Counted in each of the 100 evaluations, they would be 1,000,000 operations.
    check_step_size(model, 0.1, lw.RK4(25))
    swapped = lw.Model(states=["x"], inputs=["u"], dynamics=lambda v: [nest_sines(v.x, v.x, 50) - ca.sin(v.u)])
    with pytest.raises(ModelError, match="the limit is 200,000"):
        check_step_size(swapped, 0.1, lw.RK4(25))


def test_estimate_is_close_to_the_printed_count():
    kernel = Kernel(NetworkLibrary())
    step = lw.plants.cart_pole().with_constants().step(0.05)
    state = kernel.add_argument("state", 4)
    value = step(state, kernel.add_argument("input", 1), [])
    results = ca.densify(ca.veccat(value, ca.jacobian(value, state)))
    kernel.add_result("results", results)
    printed_count = kernel.generate_code("f", "").count("    const ")
    assert estimate_operation_count(results) == pytest.approx(printed_count, rel=0.15)


def save_perceptron(path, sizes, activation, input_shape):
    nodes = [helper.make_node("Flatten", ["x"], ["a0"])]
    weights = []
    for index, shape in enumerate(pairwise(sizes)):
        weights.append(numpy_helper.from_array(np.ones(shape, np.float32), f"w{index}"))
        nodes.append(helper.make_node("MatMul", [f"a{index}", f"w{index}"], [f"z{index}"]))
        nodes.append(helper.make_node(activation, [f"z{index}"], [f"a{index + 1}"]))
    inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, input_shape)]
    outputs = [helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, [1, sizes[-1]])]
    graph = helper.make_graph(nodes, "network", inputs, outputs, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, path)
    return model


@pytest.mark.parametrize(
    ("load", "input_shape"),
    [
        (lw.load_network, [1, 4]),
        (lambda path: lw.load_model(path, states=["a", "b", "c"], inputs=["u"]), [1, 4]),
        (lw.load_picture_network, [1, 1, 2, 2]),
    ],
    ids=["network", "model", "image network"],
)
@pytest.mark.parametrize(
    ("sizes", "activation"),
    [([4, 3000, 8, 3000, 3], "Relu"), ([4, *[100] * 41, 3], "Tanh"), ([4, 2100, 3], "LeakyRelu")],
    ids=["wide", "deep", "two units each"],
)
def test_oversized_network_is_rejected_before_any_probe(tmp_path, monkeypatch, load, input_shape, sizes, activation):
    forbid_calls(monkeypatch, AffineReader, "_linearise_node")
    save_perceptron(tmp_path / "network.onnx", sizes, activation, input_shape)
    with pytest.raises(ModelError, match="limit of 4096 inputs and units"):
        load(tmp_path / "network.onnx")


def test_oversized_external_weights_are_rejected_unread(tmp_path):
    model = save_perceptron(tmp_path / "network.onnx", [4, 3], "Relu", [1, 4])
    weights = model.graph.initializer[0]
    onnx.external_data_helper.set_external_data(weights, "absent.data")
    weights.ClearField("raw_data")
    weights.dims[:] = [2**14, 2**14]
    (tmp_path / "network.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match="take 1024 MB, and the limit is 256 MB"):
        lw.load_network(tmp_path / "network.onnx")
