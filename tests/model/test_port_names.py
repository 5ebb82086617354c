"""Rules that the random cases of benchmarks/oracles/families/importers.py do not reach: conflicts and rejections."""

import casadi as ca
import control
import pytest

import loopwright as lw
from loopwright.errors import ModelError
from loopwright.model.importers.port_matching import match_arguments, match_dynamics_results
from loopwright.model.importers.port_names import Port


def parse_ports(text):
    """Each port is "name" or "name*size"."""
    return [Port(name, int(size or 1)) for name, _, size in (word.partition("*") for word in text.split())]


def format_matches(matches):
    return " ".join("+".join(names) or "-" for names in matches)


@pytest.mark.parametrize(
    ("ports", "states", "inputs", "expected"),
    [
        ("x*3", "level flow", "valve", "level+flow+valve"),
        ("x0 x2 x1", "level flow", "valve", "level valve flow"),
        ("x v valve", "level flow", "valve", "level flow valve"),
        ("valve q level", "level flow", "valve", "valve flow level"),
        ("x*2 u", "u r", "thrust", "u+r thrust"),
        ("r u tau", "u r", "thrust", "r u thrust"),
        ("T2 T1 heat", "T0 T1", "heat", "T1 T0 heat"),
        ("v V i", "V v", "i", "v V i"),
        ("force*2 speed", "speed", "force_x force_y", "force_x+force_y speed"),
        ("valve q h", "level flow", "valve", None),
        ("x*2 u", "level", "valve pump", None),
        ("first*2 second", "level", "valve pump", None),
        ("u h q", "level flow", "valve", None),
    ],
)
def test_arguments_are_matched_or_rejected(ports, states, inputs, expected):
    groups = {"states": states.split(), "inputs": inputs.split()}
    if expected is None:
        with pytest.raises(ModelError, match="do not match the signals"):
            match_arguments(parse_ports(ports), groups)
    else:
        assert format_matches(match_arguments(parse_ports(ports), groups)) == expected


@pytest.mark.parametrize(
    ("ports", "states", "is_discrete", "expected"),
    [
        ("speed position", "position speed", False, "speed position"),
        ("speed acceleration", "position speed", False, "position speed"),
        ("speed_dot speed", "position speed", False, "speed position"),
        ("q_ddot q_dot", "q q_dot", False, "q_dot q"),
        ("q_dot q", "q q_dot", True, "q_dot q"),
        ("cost xdot*2", "position speed", False, "- position+speed"),
        ("xdot*2 x_next*2", "position speed", True, "- position+speed"),
        ("delta", "delta", True, "delta"),
    ],
)
def test_results_are_matched(ports, states, is_discrete, expected):
    matches = match_dynamics_results(parse_ports(ports), states.split(), ["force"], is_discrete)
    assert format_matches(matches) == expected


@pytest.mark.parametrize(
    ("ports", "is_discrete", "message"),
    [
        ("speed other", False, "value or the derivative"),
        ("acceleration speed", False, "value or the derivative"),
        ("position force", True, "named after an input"),
        ("xdot*2", True, "Omit dt"),
        ("delta_x*2", True, "increments"),
        ("next_state*2", False, "Give dt"),
        ("first*2 second", False, "returns 3 values"),
    ],
)
def test_contradictory_results_are_rejected(ports, is_discrete, message):
    with pytest.raises(ModelError, match=message):
        match_dynamics_results(parse_ports(ports), ["position", "speed"], ["force"], is_discrete)


def make_function(argument_names, equation, result_name="o0", is_named=True):
    symbols = [ca.SX.sym(name) for name in argument_names.split()]
    names = (argument_names.split(), [result_name]) if is_named else ()
    return ca.Function("f", symbols, [equation(*symbols)], *names)


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (make_function("u x", lambda u, x: 3 * u - x, is_named=False), {}),
        (make_function("u F", lambda u, f: 3 * f - u, is_named=False), {}),
        (make_function("v x", lambda v, x: 3 * x - v, is_named=False), {}),
        (make_function("u F", lambda u, f: 3 * f - u, "u_dot"), {}),
        (make_function("x0 p", lambda x, p: 3 * p - x, "xf"), {"dt": 0.1}),
        (make_function("t x u", lambda t, x, u: 3 * u - x), {}),
        (make_function("x t u", lambda x, t, u: t * u - x), {"parameters": {"t": 3}}),
        (make_function("force speed", lambda f, v: 3 * f - v), {"states": ["speed"]}),
        (make_function("x xdot u", lambda x, _, u: 3 * u - x, "f_expl"), {}),
        (make_function("x dx u", lambda x, dx, u: (dx + x) / 3 - u), {"parameters": {"unused": 1}}),
        (make_function("x u x_next", lambda x, u, y: y + x - 3 * u), {"dt": 0.1}),
    ],
)
def test_function_conventions_are_equivalent(function, options):
    model = lw.Model.from_function(function, **options)
    assert float(model.dynamics(1, 2, model.operating_point[2])) == pytest.approx(5)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (make_function("x xdot u", lambda x, d, u: d**3 + x - u), {}, "nonlinear"),
        (make_function("x xdot u", lambda x, d, u: d + ca.sign(d) - u), {}, "nonlinear"),
        (make_function("x xdot u", lambda x, d, u: x * d - u), {}, "singular"),
        (make_function("x xdot u", lambda x, d, u: u - x - d, "xddot"), {}, "first-order"),
        (make_function("x xdot u", lambda x, d, u: d - u), {"dt": 0.1}, "Omit dt"),
        (make_function("x w u", lambda x, w, u: w - u, "f_impl"), {}, "no argument is dx/dt"),
        (make_function("t x u", lambda t, x, u: t * u), {}, "depends on the time"),
        (make_function("b a u", lambda b, a, u: ca.vertcat(b, u)), {"states": ["a", "b"], "inputs": ["u"]}, "order"),
    ],
)
def test_ambiguous_functions_are_rejected(function, options, message):
    with pytest.raises(ModelError, match=message):
        lw.Model.from_function(function, **options)


def test_default_names_do_not_reorder_a_state_vector():
    x = ca.vertcat(*map(ca.SX.sym, ["x1", "theta", "v1"]))
    xdot = ca.vertcat(*map(ca.SX.sym, ["x1_dot", "theta_dot", "v1_dot"]))
    force = ca.SX.sym("F")
    model = lw.Model.from_function(ca.Function("f", [x, xdot, force], [xdot - force * x]))
    assert model.dynamics([1, 2, 3], 2, []).full().ravel().tolist() == [2, 4, 6]


def test_exchanged_system_labels_are_rejected():
    system = control.ss(-1, 1, 1, 0, inputs="power", outputs="temperature")
    with pytest.raises(ModelError, match="Exchange them"):
        lw.Model.from_system(system, inputs=["temperature"], outputs=["power"])


def test_default_system_labels_do_not_reorder_the_states():
    model = lw.Model.from_system(control.ss([[0, 1], [-4, 0]], [0, 1], [2, 0], 0), states=["x1", "v1"])
    assert model.dynamics([1, 2], 0, []).full().ravel().tolist() == [2, -4]
