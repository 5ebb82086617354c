"""Every cost and constraint, on both back ends, against IPOPT on a transcription of its own."""

import casadi as ca
import numpy as np
import pytest
from transcription import Transcription

import loopwright as lw
from loopwright.codegen.bundle import create_unoptimised_design
from loopwright.protocol import Status
from loopwright_hil import open_target

BACKENDS = pytest.mark.parametrize("backend", ["native", "acados"])
# Each acados solver takes seconds to build. Networks run on it in the tests that name them, and in test_acados.py.
KINDS_AND_BACKENDS = pytest.mark.parametrize(
    ("kind", "backend"), [("equations", "native"), ("equations", "acados"), ("network", "native")]
)
TIGHT = {"tolerance": 1e-7, "linearisations": 100}
BOX = {"a": (-1, 1), "b": (-0.5, 0.8)}
WEIGHTS = {"x": 10, "v": 1, ("a", "b"): 0.1}


def create_oscillator(kind="equations", units=(1, 1, 1, 1, 1), stiffness=2.0):
    """A mass on a spring, pushed by `a` and, through a lag, by `b`. `units` multiply x, v, lag, a and b."""
    random = np.random.default_rng(0)
    first = lw.Layer(random.normal(size=(12, 3)), np.zeros(12), "tanh")
    network = lw.Network([first, lw.Layer(0.1 * random.normal(size=(1, 12)), [0])])

    def compute_dynamics(s):
        x, v, lag, a, b = (s[name] / unit for name, unit in zip(("x", "v", "lag", "a", "b"), units, strict=True))
        nonlinearity = {"linear": 0, "network": network([x, v, a])}.get(kind, 0.5 * ca.sin(x) - 0.1 * v**3)
        rates = ca.vertcat(v, 2 * a + lag - x - 0.3 * v + nonlinearity + s.wind, stiffness * (b - lag)) * ca.DM(
            units[:3]
        )
        return s["x", "v", "lag"] + 0.1 * rates if kind == "discrete" else rates

    model = lw.Model(
        states=["x", "v", "lag"],
        inputs=["a", "b"],
        parameters={"wind": 0.0},
        dynamics=compute_dynamics,
        dt=0.1 if kind == "discrete" else None,
    )
    curvature = 0 if kind == "linear" else 0.2
    return model.extend(
        outputs={
            "tip": lambda s: s.x / units[0] + curvature * ca.sin(s.v / units[1]) + 0.3 * s.lag / units[2],
            "power": lambda s: s.a / units[3] + s.b / units[4] * (1 + curvature * s.v / units[1]),
        }
    )


def create_thruster_model(kind):
    """The same oscillator with a pair of one-way thrusters, which differ in strength, in place of `a`."""
    oscillator = create_oscillator(kind)
    return lw.Model(
        states=["x", "v", "lag"],
        inputs=["push", "pull", "b"],
        dynamics=lambda s: oscillator.dynamics(s["x", "v", "lag"], ca.vertcat(s.push - 0.8 * s.pull, s.b), 0),
    )


def compare_steps(target, arguments, states, reference, last=None, parameters=None, units=None):
    """Step through `states`, comparing each input with IPOPT's, and return the last input."""
    design = target.design
    reference_units = (
        np.ones(len(design.references)) if units is None else [units.get(s.name, 1) for s in design.references]
    )
    state_units, input_units = ([(units or {}).get(s.name, 1) for s in g] for g in (design.measurements, design.inputs))
    for state in states:
        for ahead in range(design.preview + 1):
            point = [reference[s.name][ahead] if s.name in reference else s.nominal for s in design.references]
            target.set_reference(ahead, np.multiply(point, reference_units))
        result = target.step(np.multiply(state, state_units))
        _, expected = Transcription(arguments, state, reference, last, parameters).solve()
        assert expected is not None, "the test's own problem is infeasible"
        last = result.inputs / input_units
        # The cost is flat to second order, so float32 fixes an input to about the square root of its precision.
        np.testing.assert_allclose(last, expected, atol=1e-2, err_msg=result.status.name)
        assert result.status in (Status.SOLVED, Status.CAPPED)
    return last


def check_against_ipopt(arguments, backend, states=([0.3, 0.2, 0.0], [0.32, 0.1, -0.05]), reference=None):
    design = lw.Design(lw.MPC(**arguments, backend=backend, **TIGHT))
    # An unoptimised build has the same bits and compiles sooner. The other tests use optimised builds.
    with open_target(create_unoptimised_design(design) if backend == "native" else design) as target:
        compare_steps(target, arguments, np.array(states), reference or {})


RAMP = np.linspace(0, 1, 11)
CASES = {
    "costs": (
        {
            "weights": {
                ("x", "v"): [[5, 1], [1, 2]],
                "tip": lw.ByStage([0, 1, 8, 2]),
                "power": 0.3,
                ("a", "b"): [1, 2],
            },
            "terminal_weights": {"x": 20, "lag": 3},
            "rate_weights": {("a", "b"): [[2, 0.5], [0.5, 1]]},
            "prices": {"lag": lw.ByStage([0, 0.5, -0.2]), "a": 0.2},
            "preview": ["wind"],
        },
        {"x": RAMP, "tip": 0.5 - RAMP, "a": 0.3 + 0 * RAMP, "power": 0.1 * RAMP, "wind": np.sin(6 * RAMP)},
    ),
    "bounds": (
        {
            "weights": WEIGHTS,
            "rate_bounds": {"a": (-0.4, lw.ByStage([0.6, 0.1])), "b": lw.Soft(-0.1, 0.1, 0.3)},
            "bounds": {
                "a": (-1, lw.ByStage([1, 1, 0.2])),
                "b": lw.Soft(-0.2, 0.2, 0.5),
                "v": (None, lw.ByStage([None, None, 0.5, 0.4])),
                "tip": lw.Soft(high=0.6, penalty=3),
                "power": (-0.5, 0.6),
            },
        },
        {"x": 1 + 0 * RAMP},
    ),
    "fuel to a terminal state": (
        {"fuel": {"a": 1, "b": 0.3}, "weights": {("a", "b"): 0.5}, "bounds": BOX, "terminal_state": {"x": 0.1, "v": 0}},
        {},
    ),
    "path equality, and an end at the reference": (
        {"weights": WEIGHTS, "bounds": {"power": (0.2, 0.2)}, "terminal_state": ["tip"]},
        {"x": 0.5 * RAMP, "tip": 0.6 * RAMP},
    ),
    "control horizon and Riccati": (
        {
            "weights": WEIGHTS,
            "rate_weights": {"a": 0.5},
            "terminal_weights": "riccati",
            "control_horizon": 3,
            "bounds": {"a": (lw.ByStage([-1] * 6 + [-0.2]), 1), "b": BOX["b"]},
        },
        {},
    ),
    "grid": (
        {
            "grid": [1, 2, 3, 4],
            "weights": {"x": 10, "v": 1, "a": 1},
            "rate_weights": {"b": 2},
            "rate_bounds": {"a": (-0.7, 0.7)},
            "prices": {"lag": 0.3},
            "fuel": {"b": 0.1},
            "bounds": BOX | {"v": lw.Soft(-0.3, 0.3, 1.0)},
        },
        {"x": RAMP},
    ),
}


@pytest.mark.slow
@KINDS_AND_BACKENDS
@pytest.mark.parametrize("case", CASES)
def test_features(case, kind, backend):
    features, reference = CASES[case]
    check_against_ipopt(
        {"model": create_oscillator(kind), "dt": 0.1, "horizon": 10, **features}, backend, reference=reference
    )


PAIR = {
    "dt": 0.1,
    "horizon": 10,
    "control_horizon": 3,
    "weights": {"x": 10, "v": 1, "b": 1},
    "rate_weights": {("push", "pull"): 0.3},
    "fuel": {"push": 0.1, "pull": 0.2},
    "bounds": {"push": (0, 1), "pull": (0, 0.7), "b": BOX["b"]},
    "exclusive": [("push", "pull")],
}


@pytest.mark.slow
@KINDS_AND_BACKENDS
def test_exclusive_pairs(kind, backend):
    states = [[0.3, 0.2, 0], [0.1, -0.1, 0], [-0.2, -0.1, 0], [-0.01, 0, 0], [0.15, 0, 0]]
    check_against_ipopt({"model": create_thruster_model(kind), **PAIR}, backend, states)


@KINDS_AND_BACKENDS
def test_the_trapezoidal_rule_on_a_stiff_model(kind, backend):
    arguments = {"dt": 0.1, "horizon": 10, "weights": WEIGHTS, "bounds": BOX, "integrator": lw.Trapezoid()}
    check_against_ipopt(
        {"model": create_oscillator(kind, stiffness=2000), **arguments}, backend, reference={"x": 0.4 + 0 * RAMP}
    )


def create_random_arguments(seed, units):
    """The same problem whatever the `units`. Its hard constraints are feasible."""
    random = np.random.default_rng(seed)
    kind = ["linear", "equations", "network", "discrete"][seed % 4]
    horizon = int(random.integers(4, 16))

    def choose_subset(options, probability=0.5):
        return {name: value for name, value in options.items() if random.random() < probability}

    def vary_by_stage(value):
        return lw.ByStage(value * random.uniform(0.7, 1.5, 3)) if random.random() < 0.3 else value

    def draw_bound(name, size):
        return -size * units.get(name, 1), vary_by_stage(size * units.get(name, 1))

    def draw_weights(sizes):
        return {n: vary_by_stage(size * random.uniform(0.5, 2) / units.get(n, 1) ** 2) for n, size in sizes.items()}

    def draw_soft_bounds(sizes):
        return {
            n: lw.Soft(*draw_bound(n, s), 10 ** random.uniform(-1, 2) / units.get(n, 1))
            for n, s in choose_subset(sizes).items()
        }

    arguments = {
        "model": create_oscillator(kind, [units.get(name, 1) for name in ("x", "v", "lag", "a", "b")]),
        "dt": 0.1,
        "horizon": horizon,
        "integrator": None if kind == "linear" else lw.RK4(),
        "weights": draw_weights({"x": 10, "a": 0.3, "b": 0.3} | choose_subset({"v": 1, "tip": 3, "power": 0.2})),
        "rate_weights": draw_weights(choose_subset({"a": 1, "b": 1})),
        "prices": {
            name: vary_by_stage(coefficient / units.get(name, 1))
            for name, coefficient in choose_subset({"lag": 0.3, "a": -0.1}).items()
        },
        "fuel": {
            name: coefficient / units.get(name, 1)
            for name, coefficient in choose_subset({"a": 0.2, "b": 0.1}, 0.3).items()
        },
        "bounds": draw_soft_bounds({"tip": 0.4, "power": 0.5, "b": 0.3})
        | {name: draw_bound(name, size) for name, size in choose_subset({"a": 1, "v": 0.6, "lag": 0.3}).items()},
        "rate_bounds": draw_soft_bounds({"b": 0.1})
        | {name: draw_bound(name, size) for name, size in choose_subset({"a": 0.5}).items()},
    }
    grid = {"grid": [1, 1, horizon - 2]} if kind != "discrete" else {}
    terminal_options = {
        "terminal_weights": draw_weights({"x": 30, "lag": 1}),
        "terminal_state": {"v": 0.1 * units.get("v", 1)},
    }
    arguments |= choose_subset({"control_horizon": 3, "preview": ["wind"], **grid, **terminal_options}, 0.3)
    reference = {"x": random.uniform(-1, 1) + 0.1 * random.normal(size=horizon + 1)}
    reference |= {"wind": 0.2 * random.normal(size=horizon + 1)} if "preview" in arguments else {}
    return arguments, reference, random.uniform(-0.2, 0.2, 3) + 0.03 * random.normal(size=(2, 3))


@pytest.mark.slow
@BACKENDS
@pytest.mark.parametrize("seed", range(4))
def test_random_mixtures_in_extreme_units(seed, backend):
    units = dict(zip(("x", "v", "lag", "a", "b"), 10 ** np.random.default_rng(seed).uniform(-5, 5, 5), strict=True))
    arguments, reference, states = create_random_arguments(seed, {})
    with open_target(lw.Design(lw.MPC(**create_random_arguments(seed, units)[0], backend=backend, **TIGHT))) as target:
        compare_steps(target, arguments, states, reference, units=units)


@pytest.mark.slow
@BACKENDS
@pytest.mark.parametrize("kind", ["linear", "network"])
def test_weights_bounds_and_parameters_change_while_running(kind, backend):
    def create_arguments(x=10, max_input=1, speed=0.9, rate=0.2, price=0.0, terminal_x=0.5):
        return {
            "model": create_oscillator(kind),
            "dt": 0.1,
            "horizon": 10,
            "weights": WEIGHTS | {"x": x},
            "rate_weights": {"b": rate},
            "prices": {"b": price},
            "bounds": {"a": (-1, lw.ByStage([max_input, 1])), "b": BOX["b"], "v": (-1, speed)},
            "terminal_state": {"x": terminal_x},
        }

    state = [np.array([0.3, 0.2, 0])]
    reference = {"x": 0.6 + 0 * RAMP}
    changes = {}
    parameters = {}
    with open_target(lw.Design(lw.MPC(**create_arguments(), backend=backend, **TIGHT))) as target:
        last = compare_steps(target, create_arguments(), state, reference)
        for key, name, value in [
            ("max_input", "a.high[0]", 0.4),
            ("speed", "v.high", 0.3),
            ("wind", "wind", 0.5),
            ("terminal_x", "terminal.x", 0.4),
            ("x", "weight.x", 2),
            ("rate", "rate_weight.b", 0.01),
            ("price", "price.b", 0.05),
        ]:
            target.set_tunable(name, value)
            (parameters if key == "wind" else changes)[key] = value
            previous = last
            last = compare_steps(target, create_arguments(**changes), state, reference, last, parameters)
            assert np.abs(last - previous).max() > 0.01, name


@pytest.mark.slow
@BACKENDS
@pytest.mark.parametrize("kind", ["linear", "network"])
def test_an_infeasible_problem_gives_the_least_violation_and_reports_it(kind, backend):
    arguments = {
        "model": create_oscillator(kind),
        "dt": 0.1,
        "horizon": 10,
        "weights": WEIGHTS,
        "rate_bounds": {"a": (-0.7, 0.7)},
    }
    mpc = lw.MPC(**arguments, bounds=BOX | {"x": (None, 0.5), "lag": lw.Soft(low=0)}, backend=backend)
    min_violation_problem = arguments | {
        "weights": {("a", "b"): 1e-6},
        "bounds": BOX | {"x": lw.Soft(high=0.5, penalty=1)},
    }
    with open_target(lw.Design(mpc)) as target:
        target.set_reference(0, [2, 0, 0, 0])
        result = target.step([0.4, 1.5, 0])
        assert result.status is Status.INFEASIBLE
        np.testing.assert_allclose(
            result.inputs, Transcription(min_violation_problem, [0.4, 1.5, 0]).solve()[1], atol=1e-2
        )
        assert target.step([0, 0, 0.1]).status is Status.SOLVED


@pytest.mark.slow
@BACKENDS
@pytest.mark.parametrize(("ambient", "lower_margin"), [(101325, 5), (1000, None)])
def test_a_violated_constraint_far_from_zero_is_reported_and_leaves_no_state(ambient, lower_margin, backend):
    model = lw.Model(states=["p"], inputs=["u"], dynamics=lambda v: [ambient - v.p + v.u], nominal={"p": ambient})
    bounds = {"u": (-20, 20), "p": (lower_margin and ambient - lower_margin, ambient + 5)}
    mpc = lw.MPC(model, dt=0.1, horizon=10, weights={"p": 1, "u": 0.01}, bounds=bounds, backend=backend)
    with open_target(lw.Design(mpc)) as target:
        target.set_reference(0, [ambient + 12, 0])
        assert target.step([ambient + 7]).status is Status.SOLVED
        result = [target.step([ambient + 15]) for _ in range(3)][-1]
        assert target.step([ambient + 5]).inputs[0] == pytest.approx(5, abs=0.3)
    assert result.status is Status.INFEASIBLE or (backend, result.status) == ("acados", Status.CAPPED)
    assert result.inputs[0] == pytest.approx(-20, abs=0.1)


@pytest.mark.parametrize("unit", [1e-5, 1e4])
def test_the_filters_default_noise_does_not_depend_on_units(unit):
    def compute_process_noise(unit):
        model = create_oscillator("linear", (unit, unit, 1 / unit, 1, 1))
        model = model.extend(outputs={"gauge": lambda s: s.x / unit + (s.x / unit) ** 3})
        mpc = lw.MPC(model, dt=0.1, horizon=5, weights={"x": unit**-2})
        design = lw.Design(mpc, lw.EKF(model, measured={"gauge": 0.01}, estimate=["wind"]))
        return design.filter.process_noise / [unit, unit, 1 / unit, 1]

    np.testing.assert_allclose(compute_process_noise(unit), compute_process_noise(1), rtol=1e-6)
