"""Models from matrices, python-control and scipy.signal, against those libraries' own simulations."""

import control
import numpy as np
import pytest
from scipy import signal

import loopwright as lw
from loopwright_hil import open_target

A = [[0, 1], [-2, -0.5]]
B = [[0], [1]]
C = [[1, 0.3]]
D = [[0.1]]
SPRING = control.ss(A, B, C, D)
SYSTEMS = {
    "matrices": lambda: lw.Model.from_matrices(A, [0, 1], C, 0.1),
    "state space": lambda: lw.Model.from_system(SPRING),
    "transfer function": lambda: lw.Model.from_system(control.tf(SPRING)),
    "discrete": lambda: lw.Model.from_system(SPRING.sample(0.1)),
    "scipy": lambda: lw.Model.from_system(signal.StateSpace(A, B, C, D).to_tf()),
    "discrete scipy": lambda: lw.Model.from_system(signal.StateSpace(A, B, C, D).to_discrete(0.1)),
}


@pytest.mark.parametrize("source", SYSTEMS)
def test_response_matches_python_control(source):
    model = SYSTEMS[source]()
    inputs = np.random.default_rng(0).normal(size=(1, 30))
    states = np.c_[np.zeros(2), model.step(0.1).mapaccum(30)(0, inputs, []).full()[:, :-1]]
    expected = control.forced_response(SPRING.sample(0.1), U=inputs).outputs
    np.testing.assert_allclose(model.observe(states, inputs, []).full().ravel(), expected.ravel(), atol=1e-9)


def test_names_carry_over_and_an_output_that_is_a_state_is_dropped():
    system = control.ss(A, B, [[1, 0], [1, 1]], 0, states=["x", "v"], inputs=["force"], outputs=["x", "sum"])
    assert list(lw.Model.from_system(system).signals) == ["x", "v", "force", "sum"]


@pytest.mark.parametrize("backend", ["native", "acados"])
def test_unbounded_mpc_with_the_riccati_weight_is_python_controls_lqr(backend):
    model = lw.Model.from_system(SPRING, states=["x", "v"], inputs=["force"])
    weights = {"x": 5, "v": 1, "force": 0.1}
    mpc = lw.MPC(model, dt=0.1, horizon=3, weights=weights, terminal_weights="riccati", backend=backend)
    gain = control.dlqr(SPRING.sample(0.1), np.diag([5, 1]), 0.1)[0]
    with open_target(lw.Design(mpc)) as target:
        assert target.step([0.4, -1]).inputs == pytest.approx(-gain @ [0.4, -1], rel=1e-4)


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (lambda: lw.Model.from_matrices(A, [[1, 2, 3]]), "shapes"),
        (lambda: lw.Model.from_matrices([[0, 1], [2]], B), "rows of equal length"),
        (lambda: lw.Model.from_system("spring"), "python-control or scipy"),
        (lambda: lw.Model.from_system(control.ss(A, B, C, D, True)), "Give dt"),
        (lambda: lw.Model.from_system(control.tf([1, 0, 0], [1, 1])), "no state-space form"),
    ],
)
def test_invalid_arguments_raise_errors(construct, message):
    with pytest.raises(lw.LoopwrightError, match=message):
        construct()
