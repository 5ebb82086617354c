"""The shared arithmetic on angles and quaternions, against SciPy and complex numbers."""

import casadi as ca
import numpy as np
import pytest
from scipy.spatial.transform import Rotation, Slerp

import loopwright as lw
from loopwright.model import rotations

QUATERNION = ("qw", "qx", "qy", "qz")
ROTATIONS = rotations.Rotations(("heading",), (QUATERNION,))


def draw_quaternions(seed, count):
    """A (4, count) series of either sign, and the same as SciPy's rotations."""
    quaternions = np.random.default_rng(seed).normal(size=(4, count))
    quaternions /= np.linalg.norm(quaternions, axis=0)
    return quaternions, Rotation.from_quat(quaternions.T, scalar_first=True)


def create_model(**options):
    return lw.Model(inputs=["u"], dynamics=lambda v: [v.u] * len(options["states"]), **options)


def test_errors_match_scipy_as_arrays_and_as_symbols():
    (actual, actual_rotation), (reference, reference_rotation) = draw_quaternions(0, 50), draw_quaternions(1, 50)
    headings = np.random.default_rng(2).uniform(-40, 40, (2, 50))
    signal_names = ("heading", *QUATERNION)
    tables = [np.vstack([headings[0], actual]), np.vstack([headings[1], reference])]
    attitude_error = (reference_rotation.inv() * actual_rotation).as_quat(canonical=True, scalar_first=True)
    expected = np.vstack([np.angle(np.exp(1j * (headings[0] - headings[1]))), (attitude_error - [1, 0, 0, 0]).T])
    errors = ROTATIONS.compute_errors(*(dict(zip(signal_names, table, strict=True)) for table in tables))
    np.testing.assert_allclose(list(errors.values()), expected, atol=1e-12)
    symbols = [ca.SX.sym("symbol", 5) for _ in tables]
    errors = ROTATIONS.compute_errors(*(dict(zip(signal_names, s.elements(), strict=True)) for s in symbols))
    function = ca.Function("errors", symbols, [ca.vertcat(*errors.values())])
    np.testing.assert_allclose(function(*tables).full(), expected, atol=1e-12)


def test_deviations_at_the_nominal_reference_are_differences():
    quaternions, _ = draw_quaternions(3, 2)
    values, nominal = (dict(zip(QUATERNION, column.tolist(), strict=True)) for column in quaternions.T)
    expected = np.array(list(ROTATIONS.wrap_to_nearest(values, nominal).values())) - quaternions[:, 1]
    np.testing.assert_allclose(list(ROTATIONS.compute_deviations(values, nominal, nominal).values()), expected)
    errors = list(ROTATIONS.compute_errors(values, nominal).values())
    np.testing.assert_allclose(ROTATIONS.compute_error_jacobian(nominal) @ expected, errors)


def test_interpolation_takes_the_shorter_rotation():
    quaternions, rotation = draw_quaternions(4, 6)
    sample_times = np.array([0, 0.5, 2, 2.1, 4, 5])
    times = np.linspace(0, 5, 41)
    series = dict(zip(QUATERNION, quaternions, strict=True)) | {"heading": np.angle(np.exp(1.5j * sample_times))}
    result = ROTATIONS.interpolate(times, sample_times, series)
    actual = Rotation.from_quat(np.transpose([result[name] for name in QUATERNION]), scalar_first=True)
    assert (actual.inv() * Slerp(sample_times, rotation)(times)).magnitude().max() < 1e-12
    np.testing.assert_allclose(result["heading"], 1.5 * times)


def test_unwrapping_skips_missing_samples():
    heading = np.linspace(0, 20, 40)
    heading[[0, 6, 7]] = np.nan
    expected = {"heading": heading, "qw": np.cos(heading / 2), "qx": 0 * heading, "qy": 0 * heading}
    expected["qz"] = np.sin(heading / 2)
    wrapped = {name: values * np.sign(expected["qw"]) for name, values in expected.items()}
    wrapped["heading"] = rotations.wrap_angle(heading)
    np.testing.assert_allclose(list(ROTATIONS.unwrap(wrapped).values()), list(expected.values()))


@pytest.mark.parametrize(
    ("angle", "low", "high", "expected"),
    [
        (-3.0, 2.5, 3.8, 2 * np.pi - 3),
        (7.0, -1.0, 1.0, 7 - 2 * np.pi),
        (7.0, -np.inf, 1.0, 7 - 2 * np.pi),
        (4.0, -np.inf, np.inf, 4 - 2 * np.pi),
        (5.0, -np.inf, 4.0, 5.0),
        (-4.0, -4.7, 4.7, -4.0),
    ],
)
def test_angle_is_wrapped_to_its_bounds(angle, low, high, expected):
    assert rotations.wrap_angle_to_bounds(angle, low, high) == pytest.approx(expected)
    assert float(rotations.wrap_angle_to_bounds(ca.SX(angle), ca.SX(low), high)) == pytest.approx(expected)


def test_quaternion_takes_the_sign_that_satisfies_its_bounds():
    values = dict(zip(QUATERNION, (0.6, 0, 0, -0.8), strict=True))
    nominal = dict(zip(QUATERNION, rotations.IDENTITY, strict=True))
    assert ROTATIONS.wrap_to_bounds(values, {"qz": (0.5, np.inf)}, nominal)["qz"] == 0.8
    assert ROTATIONS.wrap_to_bounds(values, {"qz": (-0.5, 0.5)}, nominal)["qz"] == -0.8


@pytest.mark.parametrize(
    ("group", "unit_component", "scalar"),
    [("qx qy qz qw", "qz", "qw"), ("q1 q2 q3 q4", "q4", "q4"), ("q0 q1 q2 q3", "q3", "q0"), ("a b c d", "a", "a")],
)
def test_scalar_component_is_identified(group, unit_component, scalar):
    model = create_model(states=group.split(), quaternions=[group.split()], nominal={unit_component: 1})
    assert model.rotations.quaternions[0][0] == scalar
    assert model.with_constants().rotations == model.rotations


def test_outputs_are_angles_by_declaration_or_by_their_equations():
    model = create_model(
        states=["heading", "x"],
        outputs={"declared": "", "bearing": "", "copy": "", "relative": "rad", "surface": "", "geared": "rad"},
        observe=lambda v: [v.x, ca.atan2(v.x, 2), v.heading, v.x - v.heading, v.x + v.heading, 2 * v.heading],
        angles=["heading", "declared"],
    )
    assert model.rotations.angles == ("heading", "declared", "bearing", "copy", "relative")
