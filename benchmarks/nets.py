"""One call of a network on the emulated Cortex-M4F, checked against ONNX Runtime."""

import ctypes
import subprocess
import tempfile
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import loopwright as lw
from benchmarks.problems import load_flying_robot_layers
from loopwright.timing.trace import classify_function, trace_steps


def run() -> dict[str, Any]:
    """The top-level keys are for a design that names no board. One for a Cortex-M4F board gets `separate`."""
    random = np.random.default_rng(0)
    relu_layers = [
        (random.normal(size=(m, n)) * (2 / n) ** 0.5, random.normal(size=m) / 10)
        for n, m in pairwise((3, 50, 50, 50, 1))
    ]
    relu = _create_network(relu_layers, "relu")
    tanh = _create_network(load_flying_robot_layers(), "tanh")
    metrics: dict[str, Any] = {}
    for variant, fused in (("fused", True), ("separate", False)):
        calls = {"relu_forward": _measure_forward(relu, fused), "tanh_forward": _measure_forward(tanh, fused)}
        metrics[variant] = calls | {"tanh_jacobian": _measure_jacobian(tanh, fused)}
    error = max(call.pop("error") for variant in metrics.values() for call in variant.values())
    return {name: call["instructions"] for name, call in metrics["fused"].items()} | {"max_error": error, **metrics}


def _create_network(layers: list[tuple[np.ndarray, np.ndarray]], activation: str) -> lw.Network:
    kinds = [activation] * (len(layers) - 1) + ["linear"]
    return lw.Network(
        [lw.Layer(np.float32(w), np.float32(b), kind) for (w, b), kind in zip(layers, kinds, strict=True)]
    )


def _run_onnx_runtime(network: lw.Network, points: np.ndarray, dtype: type = np.float32) -> np.ndarray:
    nodes = []
    tensors = []
    for i, layer in enumerate(network.layers):
        tensors += [
            numpy_helper.from_array(layer.weight.astype(dtype), f"w{i}"),
            numpy_helper.from_array(layer.bias.astype(dtype), f"b{i}"),
        ]
        activation = {"relu": "Relu", "tanh": "Tanh", "linear": "Identity"}[layer.activation]
        nodes.append(helper.make_node("Gemm", [f"v{i}", f"w{i}", f"b{i}"], [f"sum{i}"], transB=1))
        nodes.append(helper.make_node(activation, [f"sum{i}"], [f"v{i + 1}"]))
    element = TensorProto.FLOAT if dtype is np.float32 else TensorProto.DOUBLE
    ports = ([helper.make_tensor_value_info(f"v{i}", element, [None, None])] for i in (0, len(network.layers)))
    graph = helper.make_graph(nodes, "network", next(ports), next(ports), tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"v0": points.astype(dtype)})[0]


def _measure_call(design: lw.Design, scenario: lw.Scenario) -> tuple[lw.Run, dict[str, Any]]:
    """The design calls its network once a step. Return the counts of the slowest call."""
    run, _, steps = trace_steps(design, scenario)
    step_counts = [
        np.sum([s for name, s in step.items() if classify_function(name, design.name) == "network"], axis=0)
        for step in steps
    ]
    return run, dict(zip(("instructions", "cycles"), np.max(step_counts, axis=0).tolist(), strict=True))


def _measure_forward(network: lw.Network, fused: bool) -> dict[str, Any]:
    """The network as a control law, fed sensor noise."""
    states = tuple(f"x{i}" for i in range(network.sizes[0]))
    inputs = tuple(f"u{i}" for i in range(network.sizes[-1]))
    static_model = lw.Model(states=states, inputs=inputs, dynamics=lambda v: 0 * v[states])
    design = lw.Design(lw.Law(static_model, dt=1, step=lambda v, _: network(v[states])), fused=fused)
    run, metrics = _measure_call(design, lw.Scenario(static_model, duration=50, noise=dict.fromkeys(states, 1.0)))
    expected = _run_onnx_runtime(network, np.column_stack([run.measurements[name] for name in states]))
    return metrics | {"error": float(np.abs(np.column_stack([run[name] for name in inputs]) - expected).max())}


def _measure_jacobian(network: lw.Network, fused: bool) -> dict[str, Any]:
    """The network as the model of an MPC that linearises it once."""
    states = tuple(f"x{i}" for i in range(6))
    inputs = tuple(f"u{i}" for i in range(4))
    model = lw.Model(states=states, inputs=inputs, dynamics=lambda v: network(v[states + inputs]), dt=1)
    controller = lw.MPC(model, horizon=1, weights={states + inputs: 1}, linearisations=1, trust=None)
    design = lw.Design(controller, name="net", fused=fused)
    _, metrics = _measure_call(design, lw.Scenario(model, duration=20, noise=dict.fromkeys(states, 1.0)))
    # No message carries a Jacobian, so the same C is run on the host, where it gives the same bits.
    point = np.random.default_rng(1).normal(size=10).astype(np.float32)
    actual = np.zeros((7, 10), np.float32)
    with tempfile.TemporaryDirectory() as directory:
        lw.generate(design).write(directory)
        subprocess.run(
            ["cc", "-ffp-contract=off", "-shared", "-fPIC", "net_networks.c", "-lm"], cwd=directory, check=True
        )
        ctypes.CDLL(str(Path(directory) / "a.out")).net_network0(point.ctypes, actual[6].ctypes, actual.ctypes)
    above, below = (_run_onnx_runtime(network, point + step * np.eye(10), np.float64) for step in (1e-5, -1e-5))
    return metrics | {"error": float(np.abs(actual[:6] - (above - below).T / 2e-5).max())}
