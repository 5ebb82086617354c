"""Imported functions and files, with permuted and renamed ports, against ONNX Runtime, CasADi and NumPy."""

import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import casadi as ca
import control
import numpy as np
import onnx
from PIL import Image

import loopwright as lw
from benchmarks.oracles.case import Case, Family, check_close
from benchmarks.oracles.importers import onnx_graphs
from benchmarks.oracles.importers.onnx_graphs import Graph, add_activation, add_dense, run_file

STATES = ["angle", "rate", "motor current"]
INPUTS = ["torque", "load"]
# ONNX Runtime's float32 error through a few layers of unit gain is about 1e-6. A misread gives errors near 1.
FLOAT32_TOLERANCE = 1e-4
# Both sides are float64, and the mass matrices have condition numbers below 100 once their units are removed.
FLOAT64_TOLERANCE = 1e-9


def choose_item(random: np.random.Generator, choices: list[Any]) -> Any:
    return choices[random.integers(len(choices))]


def shuffle_items(random: np.random.Generator, items: Any) -> list[Any]:
    items = list(items)
    return [items[index] for index in random.permutation(len(items))]


@cache
def list_opsets() -> list[int]:
    """The opsets from 7 to the newest that the installed ONNX Runtime runs."""
    for opset in range(onnx.defs.onnx_opset_version(), onnx_graphs.FIRST_OPSET, -1):
        graph = Graph(opset, np.random.default_rng(0), "x", (1,))
        with tempfile.TemporaryDirectory() as directory:
            try:
                run_file(
                    graph.save_model(Path(directory, "identity.onnx"), {"x": (1,)}, {"y": "x"}), {"x": np.zeros(1)}
                )
            except Exception:  # ONNX Runtime's errors have no common class.
                continue
        return list(range(onnx_graphs.FIRST_OPSET, opset + 1))
    raise RuntimeError("ONNX Runtime runs no opset.")


def get_opset(case: Case) -> int:
    return list_opsets()[case.number % len(list_opsets())]


def check_dense_opsets(case: Case) -> None:
    graph = Graph(get_opset(case), case.random, "x", (4,))
    for add_operator in shuffle_items(case.random, onnx_graphs.VECTOR_OPERATORS)[:4]:
        add_dense(graph)
        add_operator(graph)
    point = np.float32(case.random.normal(size=4)).astype(float)
    with tempfile.TemporaryDirectory() as directory:
        path = graph.save_model(Path(directory, "network.onnx"), {"x": (4,)}, {"y": graph.value})
        expected = run_file(path, {"x": point})["y"]
        check_close(lw.load_network(path)(point).full().ravel(), expected, FLOAT32_TOLERANCE, "The output")


def check_image_network(case: Case) -> None:
    random = case.random
    graph = Graph(get_opset(case), random, "image", (1, 6, 8))
    for add_operator in shuffle_items(random, onnx_graphs.IMAGE_OPERATORS)[:3]:
        onnx_graphs.add_convolution(graph)
        add_operator(graph)
    onnx_graphs.add_flatten(graph)
    features = graph.value, graph.shape
    heads = {"part": ["part_bolt", "part_nut"], "ahead": ["ahead"], "left": ["left"]}
    ports = {}
    for name in shuffle_items(random, heads):
        graph.value, graph.shape = features
        add_dense(graph, len(heads[name]))
        if name == "part":
            graph.apply_operator("Softmax", **choose_item(random, [{}, {"axis": 1}]))
        ports[name] = graph.value
    outputs = [signal for name in shuffle_items(random, heads) for signal in heads[name]]
    pixels = random.integers(256, size=(6, 8), dtype=np.uint8)
    with tempfile.TemporaryDirectory() as directory:
        path = graph.save_model(Path(directory, "network.onnx"), {"image": (1, 6, 8)}, ports)
        expected = run_file(path, {"image": pixels[None] / 255})
        network = lw.load_picture_network(path, outputs, white=1)
        if case.number % 2:
            network = lw.load_picture_network(lw.save_picture_network(network, path), shuffle_items(random, outputs))
    actual = network(pixels)
    for name, signals in heads.items():
        check_close([actual[signal] for signal in signals], expected[name], FLOAT32_TOLERANCE, name)


def draw_argument_ports(random: np.random.Generator, templates: list[str]) -> dict[str, list[str]]:
    """Return the signals of each port, in a random order that the names determine."""
    template = choose_item(random, templates)
    scalars = {template.format(name.replace(" ", "_")): [name] for name in STATES + INPUTS}
    state_word, input_word = choose_item(random, [("x", "u"), ("state", "action"), ("x_k", "u_k"), ("X", "U")])
    layout = choose_item(random, ["scalars", "renamed", "vectors", "state vector", "numbered"])
    if layout == "renamed":
        scalars["omega"] = scalars.pop(choose_item(random, list(scalars)))
    ports = {
        "vectors": {state_word: STATES, input_word: INPUTS},
        "state vector": {choose_item(random, [state_word, "features"]): STATES} | {name: [name] for name in INPUTS},
        "numbered": {state_word: STATES, "u1": INPUTS[:1], "u2": INPUTS[1:]},
    }.get(layout, scalars)
    return dict(shuffle_items(random, ports.items()))


def draw_result_ports(random: np.random.Generator, is_discrete: bool, has_vector: bool = True) -> dict[str, list[str]]:
    templates = ["next_{}", "{}_next", "{}_out"] if is_discrete else ["{}_dot", "d_{}", "d{}_dt"]
    if has_vector and random.random() < 0.3:
        return {choose_item(random, ["x_next", "result"] if is_discrete else ["xdot", "result"]): STATES}
    template = choose_item(random, templates)
    ports = {template.format(name.replace(" ", "_")): [name] for name in STATES}
    if random.random() < 0.3:
        ports["other"] = ports.pop(choose_item(random, list(ports)))
    return dict(shuffle_items(random, ports.items()))


def check_onnx_ports(case: Case) -> None:
    random = case.random
    dt = choose_item(random, [None, 0.1])
    arguments = draw_argument_ports(random, ["{}", "{}:0", "serving_default_{}:0", "{}.1", "{}_in", "input_{}"])
    results = draw_result_ports(random, dt is not None)
    scales = 10 ** random.uniform(-6, 6, 5)
    means = scales * choose_item(random, [0, 10])
    order = [(STATES + INPUTS).index(name) for signals in arguments.values() for name in signals]
    graph = Graph(get_opset(case), random, "", (5,))
    graph.add_node("Concat", *arguments, axis=1)
    graph.apply_operator("Sub", graph.add_constant(means[order]))
    graph.apply_operator("Div", graph.add_constant(scales[order]))
    add_dense(graph)
    add_activation(graph)
    hidden = graph.value, graph.shape
    tensors = {}
    for name, signals in results.items():
        graph.value, graph.shape = hidden
        add_dense(graph, len(signals))
        tensors[name] = graph.value
    point = np.float32(means + scales * random.normal(size=5)).astype(float)
    values = dict(zip(STATES + INPUTS, point, strict=True))
    with tempfile.TemporaryDirectory() as directory:
        path = graph.save_model(Path(directory, "model.onnx"), {n: (len(s),) for n, s in arguments.items()}, tensors)
        expected = run_file(path, {name: np.array([values[s] for s in signals]) for name, signals in arguments.items()})
        model = lw.load_model(path, states=STATES, inputs=INPUTS, dt=dt)
    actual = dict(zip(STATES, model.dynamics(point[:3], point[3:], []).full().ravel(), strict=True))
    for name, signals in results.items():
        check_close([actual[signal] for signal in signals], expected[name], FLOAT32_TOLERANCE, name)


def draw_equations(random: np.random.Generator, variables: Any, size: int) -> Any:
    """Return saturating and non-smooth expressions of order 1."""
    first, second = (ca.DM(random.normal(size=(size, variables.numel()))) @ variables for _ in range(2))
    return ca.tanh(first) + 0.1 * ca.sign(second) + ca.fmax(second, 0)


def check_casadi_ports(case: Case) -> None:
    random = case.random
    symbol_type = choose_item(random, [ca.SX, ca.MX])
    dt = choose_item(random, [None, 0.1])
    arguments = draw_argument_ports(random, ["{}", "{}_k", "{}_in"]) | {choose_item(random, ["p", "mass"]): ["mass"]}
    arguments = dict(shuffle_items(random, arguments.items()))
    symbols = {name: symbol_type.sym(name, len(signals)) for name, signals in arguments.items()}
    by_signal = {s: symbols[name][index] for name, signals in arguments.items() for index, s in enumerate(signals)}
    signal_names = [*STATES, *INPUTS, "mass"]
    variables = ca.vertcat(*(by_signal[name] for name in signal_names))
    equations = draw_equations(random, variables, 5)
    results = draw_result_ports(random, dt is not None, has_vector=STATES in arguments.values())
    outputs = dict(shuffle_items(random, {"height": equations[3], "power": equations[4]}.items()))

    def make_function(expressions: dict[str, Any]) -> ca.Function:
        return ca.Function("f", list(symbols.values()), list(expressions.values()), list(symbols), list(expressions))

    dynamics = make_function({name: equations[[STATES.index(s) for s in signals]] for name, signals in results.items()})
    options = {"states": STATES, "inputs": INPUTS, "parameters": {"mass": 1.0}, "dt": dt}
    options |= {"outputs": ["height", "power"], "observe": make_function(outputs)}
    model = lw.Model.from_function(dynamics, **options) if case.number % 2 else lw.Model(dynamics=dynamics, **options)
    point = random.normal(size=6)
    values = [[point[signal_names.index(signal)] for signal in signals] for signals in arguments.values()]
    expected = make_function({"all": equations})(*values).full()
    actual = np.vstack([function(*np.split(point, [3, 5])).full() for function in (model.dynamics, model.observe)])
    check_close(actual, expected, FLOAT64_TOLERANCE, "The dynamics and outputs")


def check_casadi_symbols(case: Case) -> None:
    """Only the symbols have names, as in acados' examples. The result's rows follow the state vector."""
    random = case.random
    symbol_type = choose_item(random, [ca.SX, ca.MX])
    symbols = {name: symbol_type.sym(name) for name in STATES + INPUTS}
    equations = draw_equations(random, ca.vertcat(*symbols.values()), 3)
    state_order = shuffle_items(random, STATES)
    x, u = (ca.vertcat(*(symbols[name] for name in order)) for order in (state_order, shuffle_items(random, INPUTS)))
    function = ca.Function(
        "f", shuffle_items(random, [x, u]), [equations[[STATES.index(name) for name in state_order]]]
    )
    model = lw.Model.from_function(function, states=STATES, inputs=INPUTS)
    point = random.normal(size=5)
    expected = ca.Function("expected", list(symbols.values()), [equations])(*point).full()
    check_close(model.dynamics(point[:3], point[3:], []).full(), expected, FLOAT64_TOLERANCE, "dx/dt")


def check_casadi_implicit(case: Case) -> None:
    """A mass matrix, constant or not, with algebraic variables and mixed units, against NumPy's linear solver."""
    random = case.random
    symbol_type = choose_item(random, [ca.SX, ca.MX])
    state_count = int(random.integers(1, 6))
    sizes = {"x": state_count, "xdot": state_count, "u": 2, "z": int(random.integers(3)), "t": 1, "p": 1}
    symbols = {name: symbol_type.sym(name, size) for name, size in sizes.items()}
    size = state_count + sizes["z"]
    row_units, column_units = 10 ** random.uniform(-6, 6, (2, size))
    coupling = random.uniform(-1, 1, (size, size)) * (random.random((size, size)) < 0.6) / size
    matrix = ca.DM(coupling) * choose_item(random, [1, ca.cos(symbols["x"][0])]) + 2 * np.eye(size)
    matrix = matrix[random.permutation(size).tolist(), :]
    force = draw_equations(random, ca.vertcat(symbols["x"], symbols["u"], symbols["p"]), size)
    residual = (matrix @ (ca.vertcat(symbols["xdot"], symbols["z"]) / column_units) - force) * row_units
    order = choose_item(random, [list(sizes), shuffle_items(random, sizes)])
    port_names = choose_item(random, [(order, ["f_impl"]), ()])
    model = lw.Model.from_function(ca.Function("f", [symbols[name] for name in order], [residual], *port_names))
    point = [random.normal(size=sizes[name]) for name in "xup"]
    matrix_value, force_value = ca.Function("parts", [symbols[name] for name in "xup"], [matrix, force])(*point)
    expected = np.linalg.solve(matrix_value.full(), force_value.full().ravel())[:state_count]
    actual = model.dynamics(*point).full().ravel() / column_units[:state_count]
    check_close(actual, expected, FLOAT64_TOLERANCE, "dx/dt")


def check_system_labels(case: Case) -> None:
    """Signals that are declared in another order than their labels, against python-control."""
    random = case.random
    labels = {"states": ["angle", "rate", "current"], "inputs": INPUTS, "outputs": ["height", "power", "heat"]}
    matrices = [random.normal(size=shape) for shape in ((3, 3), (3, 2), (3, 3), (3, 2))]
    system = control.ss(*matrices, dt=choose_item(random, [0, 0.1]), **labels)
    orders = {group: random.permutation(len(names)) for group, names in labels.items()}
    requested = {group: [labels[group][index] for index in order] for group, order in orders.items()}
    renamed_group = choose_item(random, list(labels))
    requested[renamed_group][random.integers(2)] = "renamed"
    model = lw.Model.from_system(system, **requested)
    x = random.normal(size=3)
    u = random.normal(size=2)
    point: tuple[Any, ...] = x[orders["states"]], u[orders["inputs"]], []
    for function, expected in (
        (model.dynamics, system.dynamics(0, x, u)[orders["states"]]),
        (model.observe, system.output(0, x, u)[orders["outputs"]]),
    ):
        check_close(function(*point).full().ravel(), expected, FLOAT64_TOLERANCE, function.name())


def check_image_depth(case: Case) -> None:
    random = case.random
    white = 2 ** (10, 12, 14, 16)[case.number % 4] - 1
    samples = np.rint(random.uniform(0, random.uniform(0.3, 1), (12, 16)) * white).astype(np.uint16)
    suffix = choose_item(random, ["png", "tif", "pgm", "ppm", "declared.pgm"])
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, f"image.{suffix}")
        if suffix == "ppm":
            path.write_bytes(b"P6 16 12 65535\n" + samples.repeat(3).astype(">u2").tobytes())
        elif suffix == "declared.pgm":
            # A header with a maximum below 65535 declares the depth, so even a dark image has a known scale.
            samples //= 8 if white < 65535 else 1
            path.write_bytes(f"P5 16 12 {white}\n".encode() + samples.astype(">u2").tobytes())
        else:
            Image.fromarray(samples).save(path)
        actual = lw.read_picture(path, (6, 8))
    expected = samples.reshape(6, 2, 8, 2).mean(axis=(1, 3)) * 255 / white
    # Bytes are rounded at most three times: when they are made, and in each direction of the resizing.
    check_close(actual, expected, 1.5, "The grey level")


FAMILIES = [
    Family("importers.dense_opsets", check_dense_opsets, 160, quick_count=6),
    Family("importers.image_network", check_image_network, 80, quick_count=5),
    Family("importers.onnx_ports", check_onnx_ports, 100, quick_count=5),
    Family("importers.casadi_ports", check_casadi_ports, 100, quick_count=12),
    Family("importers.casadi_symbols", check_casadi_symbols, 30, quick_count=4),
    Family("importers.casadi_implicit", check_casadi_implicit, 60, quick_count=8),
    Family("importers.system_labels", check_system_labels, 30, quick_count=4),
    Family("importers.image_depth", check_image_depth, 40, quick_count=12),
]
