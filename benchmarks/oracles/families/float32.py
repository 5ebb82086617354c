"""Float32 against float64: transfer functions, exponentials, clamped powers and normalised networks."""

import tempfile
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import casadi as ca
import control
import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from scipy import signal, special

import loopwright as lw
from benchmarks.oracles.case import Case, Family, MismatchError, check_close
from loopwright.codegen.bundle import create_unoptimised_design
from loopwright_hil import open_target

_STEP_COUNT = 400
# The normalisation that clips, so that a feature may leave its training range.
_CLIPPED_KIND = 2


def _draw_roots(random: np.random.Generator, count: int | np.integer) -> np.ndarray:
    """Stable roots from 0.3 to 10 rad/s, some repeated and some lightly damped."""
    roots: list[complex] = []
    while len(roots) < count:
        rate = 10 ** random.uniform(-0.5, 1)
        if count - len(roots) >= 2 and random.random() < 0.5:
            damping = random.choice([0.03, 0.3, 0.7, 1.0])
            root = rate * complex(-damping, np.sqrt(1 - damping**2))
            roots += [root, root.conjugate()]
        else:
            roots.append(-rate)
    return np.array(roots, dtype=complex)


def _simulate_in_float32(model: lw.Model, dt: float, inputs: np.ndarray) -> np.ndarray:
    """The outputs by step, with the model's discrete matrices and its state in float32."""
    a, b, c, d = (
        block.full().astype(np.float32)
        for function in (model.step(dt), model.observe)
        for block in function.jacobian().call([*model.operating_point, 0])[:2]
    )
    state = np.zeros(len(a), np.float32)
    outputs = []
    for row in inputs.astype(np.float32):
        outputs.append(c @ state + d @ row)
        state = a @ state + b @ row
    return np.array(outputs)


def _check_response(actual: np.ndarray, expected: np.ndarray) -> None:
    # Each of 400 steps adds a few roundings of 6e-8, and coefficients hold the poles to about 1e-5.
    check_close(actual, expected, 3e-4 * np.abs(expected).max(axis=0), "The float32 response")


def _draw_inputs(random: np.random.Generator, input_count: int) -> np.ndarray:
    return np.repeat(random.normal(size=(_STEP_COUNT // 50, input_count)), 50, axis=0)


def check_continuous_system(case: Case) -> None:
    """SciPy simulates the same system at a time scale and a gain of 1."""
    random = case.random
    special_poles = [[], [], [0], [0, 0], [0.4]][random.integers(5)]
    poles = np.r_[_draw_roots(random, random.integers(1, 8)), special_poles]
    zeros = _draw_roots(random, random.integers(len(poles) + 1)) * random.choice([1, -1])
    speed = 10 ** random.uniform(-3, 6)
    unit = 10 ** random.uniform(-6, 6)
    gain = unit * speed ** (len(poles) - len(zeros))
    polynomials = signal.zpk2tf(speed * zeros, speed * poles, gain)
    forms = (signal.lti(speed * zeros, speed * poles, gain), control.tf(*polynomials))
    inputs = _draw_inputs(random, 1)
    expected = signal.lsim((zeros, poles, 1), inputs, 0.02 * np.arange(_STEP_COUNT), interp=False)[1]
    model = lw.Model.from_system(forms[random.integers(2)])
    _check_response(_simulate_in_float32(model, 0.02 / speed, inputs).ravel(), unit * expected)


def check_discrete_system(case: Case) -> None:
    """SciPy filters with second-order sections of the same poles and zeros, behind a dead time."""
    random = case.random
    is_factored = random.random() < 0.5
    special_poles = [[], [], [0], [0.4]][random.integers(4)]
    # Float64 coefficients hold the poles to 1e-16 / dt**order, which limits the order of a polynomial.
    rates = np.r_[_draw_roots(random, random.integers(1, 9 if is_factored else 4)), special_poles]
    dt = 10 ** random.uniform(-2.3, -1.5)
    poles = np.r_[np.exp(dt * rates), np.zeros(random.integers(6))]
    zeros = np.exp(dt * _draw_roots(random, random.integers(len(rates))))
    gain = 10 ** random.uniform(-6, 6) * dt ** (len(rates) - len(zeros))
    system = (
        signal.dlti(zeros, poles, gain, dt=dt) if is_factored else control.tf(*signal.zpk2tf(zeros, poles, gain), dt)
    )
    inputs = _draw_inputs(random, 1)
    # A section has as many zeros as poles, so it lacks the delay of the relative degree.
    delayed = np.r_[np.zeros(len(poles) - len(zeros)), inputs.ravel()][:_STEP_COUNT]
    expected = signal.sosfilt(signal.zpk2sos(zeros, poles, gain), delayed)
    _check_response(_simulate_in_float32(lw.Model.from_system(system), dt, inputs).ravel(), expected)


def check_mimo_system(case: Case) -> None:
    """A state-space system, converted to a transfer matrix by python-control, keeps its order and its response."""
    random = case.random
    rates = np.r_[-np.geomspace(0.5, 8, random.integers(1, 4)), [[-0.2], [0], [0.4]][random.integers(3)]]
    input_count, output_count = [(2, 2), (1, 2), (3, 1), (2, 3)][random.integers(4)]

    def draw_couplings(*shape: int) -> np.ndarray:
        return random.uniform(0.3, 1, shape) * random.choice([-1, 1], shape)

    # The conversion subtracts two characteristic polynomials, so python-control itself loses a smaller gain.
    units = 10 ** random.uniform(-2, 2, (output_count, 1))
    inputs_matrix = draw_couplings(len(rates), input_count)
    system = control.ss(np.diag(rates), inputs_matrix, units * draw_couplings(output_count, len(rates)), 0)
    sampled = system.sample(0.02)
    model = lw.Model.from_system(control.tf(sampled if random.random() < 0.5 else system))
    check_close(len(model.states), len(rates), 0.5, "The state count")
    inputs = _draw_inputs(random, input_count)
    expected = control.forced_response(sampled, U=inputs.T, squeeze=False).outputs.T
    _check_response(_simulate_in_float32(model, 0.02, inputs), expected)


def _check_no_failed_step(run: lw.Run) -> None:
    if any("failed" in status for status in run.statuses):
        raise MismatchError(f"The run has failed steps: {run.statuses}.")


def check_transfer_function_loop(case: Case) -> None:
    """LQR or MPC with an EKF reaches its reference, and SciPy gives the same output for the applied inputs."""
    random = case.group_random
    is_discrete = case.group_number % 2 == 0
    poles = -(10 ** random.uniform(0, 0.7, 3 if is_discrete else random.integers(4, 8)))
    gain = np.prod(-poles)
    speed = 10 ** random.uniform(-2, 3)
    unit = 10 ** random.uniform(-4, 4)
    step = 0.002 if is_discrete else 0.05
    if is_discrete:
        system = control.c2d(control.tf([gain], np.poly(poles)), step)
        system = control.tf(unit * system.num[0][0], system.den[0][0], step / speed)
    else:
        system = control.tf([unit * gain * speed ** len(poles)], np.poly(speed * poles))
    plant = lw.Model.from_system(system, inputs=["u"], outputs=["y"])
    options: dict[str, Any] = {"dt": step / speed, "weights": {"y": unit**-2, "u": 0.02}, "bounds": {"u": (-3, 3)}}
    is_mpc = case.group_number // 2 % 2 == 0
    controller = (
        lw.MPC(plant, horizon=15, terminal_weights="riccati", **options) if is_mpc else lw.LQR(plant, **options)
    )
    design = create_unoptimised_design(lw.Design(controller, lw.EKF(plant, measured={"y": 1e-3 * unit})))
    level = case.random.uniform(0.5, 2) * case.random.choice([-1, 1])
    reference = {"y": unit * level} | ({"u": level} if is_mpc else {})
    run = lw.simulate(design, lw.Scenario(plant, duration=12 / speed, reference=reference))
    _check_no_failed_step(run)
    expected = signal.lsim(([], poles, gain), run["u"], step * np.arange(len(run)), interp=False)[1]
    check_close(run["y"] / unit, expected, 1e-4, "The plant's output")
    # A pole 2e-3 from 1 is held to 3e-5 of that distance.
    check_close(run["y"][-1] / unit, level, 1e-3, "The final output")


class _Form(NamedTuple):
    """A term as a user writes it, and SciPy's or NumPy's value of it. `shape` is from 0.1 to 0.9."""

    build: Callable[[ca.SX, Any], ca.SX]
    evaluate: Callable[[float, float], float]


# Each increases with x, at a slope of at most about 1 away from zero.
_FORMS = [
    _Form(lambda x, _: 2 / (1 + ca.exp(-x)) - 1, lambda x, _: np.tanh(x / 2)),
    _Form(lambda x, shape: ca.exp(x) / (shape + ca.exp(x)), lambda x, shape: special.expit(x - np.log(shape))),
    _Form(
        lambda x, _: ca.log(1 + ca.exp(x)) - ca.log(1 + ca.exp(x - 2)),
        lambda x, _: np.logaddexp(0, x) - np.logaddexp(0, x - 2),
    ),
    _Form(lambda x, _: (ca.exp(x) - ca.exp(-x)) / (ca.exp(x) + ca.exp(-x)), lambda x, _: np.tanh(x)),
    _Form(
        lambda x, shape: ca.log(ca.exp(x) + ca.exp(shape * x) + 1) / 300,
        lambda x, shape: special.logsumexp([x, shape * x, 0]) / 300,
    ),
    _Form(lambda x, shape: ca.fmax(x / 100, 0) ** shape, lambda x, shape: max(x / 100, 0) ** shape),
    _Form(lambda x, _: ca.exp(-ca.exp(-x)), lambda x, _: np.exp(-np.exp(min(-x, 700)))),
    _Form(lambda x, _: ca.sinh(x) / ca.cosh(x), lambda x, _: np.tanh(x)),
    _Form(lambda x, _: ca.sqrt(ca.fmin(ca.fmax(x / 100, 0), 1)), lambda x, _: np.sqrt(np.clip(x / 100, 0, 1))),
    _Form(lambda x, _: ca.asin(ca.fmin(ca.fmax(x / 50, -1), 1)), lambda x, _: np.arcsin(np.clip(x / 50, -1, 1))),
    _Form(
        lambda x, shape: ca.sign(x) * ca.fabs(x / 100) ** shape,
        lambda x, shape: np.sign(x) * abs(x / 100) ** shape,
    ),
]


@lru_cache(maxsize=1)
def _create_law_design(unit: float) -> lw.Design:
    inputs = [f"u{index}" for index in range(len(_FORMS))]
    model = lw.Model(states=["x"], inputs=inputs, dynamics=lambda v: [-v.x])

    def compute_step(v: Any, _: Any) -> dict[str, ca.SX]:
        return {name: form.build(v.x / unit, v.bend) for name, form in zip(inputs, _FORMS, strict=True)}

    return create_unoptimised_design(lw.Design(lw.Law(model, dt=0.01, step=compute_step, gains={"bend": 0.5})))


def check_law_terms(case: Case) -> None:
    """A user's law gives SciPy's values for arguments up to 1e4, with a gain that changes at run time."""
    unit = 10 ** case.group_random.uniform(-6, 6)
    shape = float(np.float32(case.random.uniform(0.1, 0.9)))
    arguments = np.r_[0, case.random.choice([-1, 1], 8) * 10 ** case.random.uniform(-3, 4, 8)]
    with open_target(_create_law_design(unit)) as target:
        target.set_tunable("bend", shape)
        for measurement in (unit * arguments).astype(np.float32).tolist():
            argument = measurement / unit
            expected = np.array([form.evaluate(argument, shape) for form in _FORMS])
            # A few roundings of the result, and of the argument, which a difference of two softplus terms exposes.
            tolerance = 2e-6 * (1 + np.abs(expected)) + 2e-7 * abs(argument)
            check_close(target.step([measurement]).inputs, expected, tolerance, f"The law at {argument:g}")


def check_mpc_terms(case: Case) -> None:
    """MPC with or without an EKF crosses the term's steep part, and ends at the input that balances SciPy's value."""
    random = case.group_random
    form = _FORMS[case.group_number % len(_FORMS)]
    unit = 10 ** random.uniform(-6, 6)
    shape = random.uniform(0.5, 0.9)
    model = lw.Model(
        states=["x"],
        inputs=["u"],
        parameters={"bend": shape},
        nominal={"x": 0.3 * unit},
        dynamics=lambda v: [unit * (v.u - 0.2 * form.build(100 * v.x / unit, v.bend)) - 0.5 * v.x],
    )
    controller = lw.MPC(
        model, dt=0.02, horizon=8, weights={"x": 10 / unit**2}, rate_weights={"u": 0.01}, bounds={"u": (-20, 20)}
    )
    estimator = lw.EKF(model, measured={"x": 1e-3 * unit}) if random.random() < 0.5 else None
    level = case.random.uniform(1.5, 10) * (-1) ** (case.number + 1)
    scenario = lw.Scenario(model, duration=3, reference={"x": unit * level})
    run = lw.simulate(create_unoptimised_design(lw.Design(controller, estimator)), scenario)
    _check_no_failed_step(run)
    # The solver stops within a thousandth of the cost, and nothing in it asks for an offset.
    check_close(run["x"][-1] / unit, level, 1e-3, "The final state")
    check_close(run["u"][-1], 0.5 * level + 0.2 * form.evaluate(100 * level, shape), 5e-3, "The final input")


def _create_policy(random: np.random.Generator, means: np.ndarray, deviations: np.ndarray, kind: int) -> bytes:
    """A network behind one of the normalisations that exporters write."""
    width = random.choice([2, 12])
    constants = {
        "mean": means,
        "negative_mean": -means,
        "deviation": deviations,
        "scale": 1 / deviations,
        "low": -5,
        "high": 5,
        "hidden_weight": random.normal(size=(len(means), width)),
        "hidden_bias": random.normal(size=width),
        "output_weight": random.normal(size=(width, 1)) / np.sqrt(width),
    }
    node = helper.make_node
    scaler_options = {"offset": means.tolist(), "scale": (1 / deviations).tolist()}
    nodes = [
        [node("Sub", ["observation", "mean"], ["centred"]), node("Div", ["centred", "deviation"], ["normalised"])],
        [node("Scaler", ["observation"], ["normalised"], domain="ai.onnx.ml", **scaler_options)],
        [
            node("Add", ["observation", "negative_mean"], ["centred"]),
            node("Mul", ["centred", "scale"], ["scaled"]),
            node("Clip", ["scaled", "low", "high"], ["normalised"]),
        ],
    ][kind]
    nodes += [
        node("MatMul", ["normalised", "hidden_weight"], ["product"]),
        node("Add", ["product", "hidden_bias"], ["argument"]),
        node(random.choice(["Tanh", "Relu", "Sigmoid"]), ["argument"], ["hidden"]),
        node("MatMul", ["hidden", "output_weight"], ["action"]),
    ]
    used_names = {name for graph_node in nodes for name in graph_node.input}
    graph = helper.make_graph(
        nodes,
        "policy",
        [helper.make_tensor_value_info("observation", TensorProto.FLOAT, [1, len(means)])],
        [helper.make_tensor_value_info("action", TensorProto.FLOAT, [1, 1])],
        [
            numpy_helper.from_array(np.array(value, np.float32), name)
            for name, value in constants.items()
            if name in used_names
        ],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString()


@lru_cache(maxsize=1)
def _create_policy_design(content: bytes, input_count: int) -> lw.Design:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "policy.onnx"
        onnx.save(onnx.load_from_string(content), path)
        policy = lw.load_network(path)
    states = [f"x{index}" for index in range(input_count)]
    model = lw.Model(states=states, inputs=["action"], dynamics=lambda v: [0] * input_count)
    return create_unoptimised_design(lw.Design(lw.Law(model, dt=0.01, step=lambda v, _: {"action": policy(v[states])})))


def check_normalised_network(case: Case) -> None:
    """The C of an imported policy gives ONNX Runtime's outputs, for features with large means or no variance."""
    random = case.group_random
    means = (random.choice([-1, 1], 4) * 10 ** random.uniform(-3, 6, 4)).astype(np.float32)
    is_constant = random.random(4) < [0.9, 0.4, 0, 0]
    spreads = np.abs(means) * 10 ** random.uniform(-5, 1, 4) * ~is_constant
    kind = case.group_number % 3
    content = _create_policy(random, means, np.where(is_constant, 1e-8, spreads), kind)
    session = onnxruntime.InferenceSession(content)
    observations = (means + spreads * case.random.normal(size=(6, 4))).astype(np.float32)
    if kind == _CLIPPED_KIND:
        observations[-1] *= 1.01
    expected = np.array([session.run(None, {"observation": row[None]})[0].item() for row in observations])
    with open_target(_create_policy_design(content, 4)) as target:
        actual = [target.step(row).inputs[0] for row in observations]
    # A mean of up to 64 deviations stays in the bias, where its four terms cost 64 roundings of 6e-8 each.
    check_close(actual, expected, 5e-5, "The policy's output")


FAMILIES = [
    Family("float32.continuous_system", check_continuous_system, case_count=100, quick_count=3),
    Family("float32.discrete_system", check_discrete_system, case_count=100, quick_count=3),
    Family("float32.mimo_system", check_mimo_system, case_count=50),
    Family("float32.transfer_function_loop", check_transfer_function_loop, case_count=16, group_size=2, quick_count=1),
    Family("float32.law_terms", check_law_terms, case_count=60, group_size=15),
    Family("float32.mpc_terms", check_mpc_terms, case_count=22, group_size=2, quick_count=1),
    Family("float32.normalised_network", check_normalised_network, case_count=45, group_size=5),
]
