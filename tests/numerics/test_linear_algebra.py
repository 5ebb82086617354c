"""The reproducible linear algebra against LAPACK and closed forms."""

import numpy as np
import pytest
from scipy import linalg

from loopwright.numerics import linear_algebra
from loopwright.numerics.riccati import solve_continuous_riccati, solve_discrete_riccati


@pytest.mark.parametrize(("row_count", "column_count", "rank"), [(1, 1, 1), (5, 5, 5), (7, 4, 2), (3, 8, 3), (4, 3, 0)])
def test_factorisations_agree_with_lapack(row_count, column_count, rank):
    random = np.random.default_rng(row_count)
    matrix = random.normal(size=(row_count, rank)) @ random.normal(size=(rank, column_count))
    np.testing.assert_allclose(linear_algebra.pseudo_invert(matrix), np.linalg.pinv(matrix, 1e-13), atol=1e-11)
    basis = linear_algebra.find_null_space(matrix)
    expected_basis = linalg.null_space(matrix, 1e-13)
    np.testing.assert_allclose(basis @ basis.T, expected_basis @ expected_basis.T, atol=1e-12)
    factor = linear_algebra.factor_semidefinite(matrix @ matrix.T)
    np.testing.assert_allclose(factor @ factor.T, matrix @ matrix.T, atol=1e-12)


@pytest.mark.parametrize("size", [3, 60])
def test_product_and_solution_agree_with_lapack(size):
    random = np.random.default_rng(size)
    left = np.triu(random.normal(size=(size, size)))
    right = random.normal(size=(size, size))
    vector = random.normal(size=size)
    np.testing.assert_allclose(linear_algebra.matmul(left, right, vector), left @ right @ vector, atol=1e-11)
    np.testing.assert_allclose(linear_algebra.solve(right, vector), np.linalg.solve(right, vector), atol=1e-10)


def test_exponential_keeps_a_slow_mode_beside_a_fast_one():
    slow, fast, coupling = -1e-3, -1e9, 1e12
    expected = [[np.exp(slow), coupling * np.exp(slow) / (slow - fast)], [0, 0]]
    np.testing.assert_allclose(linear_algebra.expm(np.array([[slow, coupling], [0, fast]])), expected, 1e-13, 1e-15)
    rotation = [[np.cos(100), np.sin(100)], [-np.sin(100), np.cos(100)]]
    np.testing.assert_allclose(linear_algebra.expm(np.array([[0, 100], [-100, 0]])), rotation, atol=1e-12)


def test_rounding_is_stable_at_simple_numbers():
    values = np.array([1, 1.5, 2**0.5, -3, 0.75, 0])
    for factor in (1 - 1e-9, 1 + 1e-9):
        assert linear_algebra.round_significand(values * factor, 1).tolist() == [1, 2, 2, -4, 1, 0]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["discrete", "continuous", "no input weight", "no state weight"])
def test_riccati_solution_agrees_with_scipy(kind, seed):
    random = np.random.default_rng(seed)
    a = random.normal(size=(5, 5))
    b = random.normal(size=(5, 2))
    root = random.normal(size=(7, 7))
    root[:, :5] *= kind != "no state weight"
    root[:, 5:] *= kind != "no input weight"
    weight = root.T @ root
    solver = solve_continuous_riccati if kind == "continuous" else solve_discrete_riccati
    reference_solver = linalg.solve_continuous_are if kind == "continuous" else linalg.solve_discrete_are
    expected = reference_solver(a, b, weight[:5, :5], weight[5:, 5:], s=weight[:5, 5:])
    units = 10 ** random.uniform(-3, 3, 7)
    scaled = np.hstack([a, b]) * units / units[:5, None]
    cost, _ = solver(scaled[:, :5], scaled[:, 5:], weight * np.outer(units, units))
    np.testing.assert_allclose(cost / np.outer(units[:5], units[:5]), expected, atol=1e-8 * np.abs(expected).max())


def test_unweighted_integrator_gets_a_gain_of_exactly_zero():
    _, gain = solve_continuous_riccati(np.eye(2, k=1), np.array([[0.0], [1]]), np.diag([0.0, 9, 1]))
    assert gain.tolist() == [[0, pytest.approx(3)]]


@pytest.mark.parametrize("pole", [1.0, 1.1])
def test_uncontrollable_mode_with_a_cost_raises(pole):
    with pytest.raises(np.linalg.LinAlgError):
        solve_discrete_riccati(np.diag([pole, 0.5]), np.array([[0.0], [1]]), np.eye(3))
