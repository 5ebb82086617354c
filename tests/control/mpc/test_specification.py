import math

import casadi as ca
import numpy as np
import pytest

import loopwright as lw
from loopwright.analysis import operating_point as local

MOTOR = lw.plants.dc_motor()


def create_mpc(model=MOTOR, **changes):
    return lw.MPC(model, **{"dt": 0.01, "horizon": 10, "weights": {"speed": 1, "voltage": 0.01}} | changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"weights": {"sped": 1}}, "Did you mean 'speed'"),
        ({"weights": [1, 2]}, "by name"),
        ({"weights": {"speed": -1}}, "reward"),
        ({"weights": {"speed": math.nan}}, "not finite"),
        ({"weights": {"speed": 0}}, "nothing to control"),
        ({"weights": {("speed", "current"): [1, 2, 3]}}, r"shape \(3,\), but names 2"),
        ({"weights": {("speed", "current"): [[1, 2], [0, 1]]}}, "not symmetric"),
        ({"weights": {("speed", "current"): [[1, 2], [2, 1]]}}, "semidefinite"),
        ({"weights": {("speed", "current"): 1, "speed": 2}}, "twice"),
        ({"terminal_weights": {"voltage": 1}}, "cannot be weighted there"),
        ({"bounds": {"volts": (0, 1)}}, "Did you mean 'voltage'"),
        ({"bounds": {"voltage": (1, -1)}}, "lower number first"),
        ({"bounds": {"voltage": (math.nan, 1)}}, "lower number first"),
        ({"bounds": {"voltage": 24}}, r"Give \(low, high\)"),
        ({"weights": None, "prices": {"voltage": 1}, "bounds": {"voltage": (None, 5)}}, "to infinity"),
        ({"dt": None}, "needs dt"),
        ({"dt": -1}, "control period"),
        ({"horizon": 2.5}, "integer"),
        ({"horizon": 10**6}, "from 1 to 1000"),
        ({"backend": "Acados"}, "Did you mean 'acados'"),
        ({"trust": -1}, "trust must be greater than 0"),
        ({"grid": [4, 7]}, "grid covers 11 steps"),
        ({"budget": 1e5, "backend": "acados"}, "cannot keep to a budget"),
        ({"integrator": "rk4"}, "lw.RK4"),
        ({"weights": np.eye(2)}, "weights is a bare array"),
    ],
)
def test_invalid_mpc_arguments_raise(changes, message):
    with pytest.raises(lw.LoopwrightError, match=message):
        create_mpc(**changes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"measured": {"sped": 0.1}}, "Did you mean 'speed'"),
        ({"measured": {"speed": 0}}, "above zero"),
        ({"measured": ["speed"]}, "standard deviation"),
        ({"measured": {"speed": 0.1}, "estimate": ["lod"]}, "Did you mean 'load'"),
        ({"measured": {"speed": 0.1}, "process_noise": {"load": 1}}, "invalid name 'load'"),
    ],
)
def test_invalid_ekf_arguments_raise(options, message):
    with pytest.raises(lw.LoopwrightError, match=message):
        lw.EKF(MOTOR, **options)


def test_a_bounded_linear_cost_is_accepted():
    for restriction in (
        {"weights": {"speed": 1}},
        {"bounds": {"voltage": (0, None)}},
        {"bounds": {"current": (-1, 1)}},
    ):
        controller = create_mpc(**{"weights": None} | restriction, prices={"voltage": 1})
        assert "price.voltage" in [tunable.name for tunable in controller.settings.tunables]


def test_a_term_that_is_not_finite_at_the_start_is_named():
    def create_tank(**options):
        return lw.Model(
            states=["speed"], inputs=["voltage"], dynamics=lambda v: [v.voltage - ca.sqrt(v.speed)], **options
        )

    with pytest.raises(lw.LoopwrightError, match="slope of the equation of 'speed' by 'speed'"):
        create_mpc(create_tank())
    assert create_mpc(create_tank(nominal={"speed": 1})).integrator == lw.RK4(1)


def test_a_parameter_that_is_unobservable_is_rejected():
    model = lw.Model(
        states=["speed", "heat"], inputs=["voltage"], parameters={"sun": 0}, dynamics=lambda v: [v.voltage, v.sun]
    )
    with pytest.raises(lw.LoopwrightError, match="'sun' has no effect on speed"):
        lw.Design(create_mpc(model), lw.EKF(model, measured={"speed": 0.1}, estimate=["sun"]))


def test_a_fast_mode_gets_enough_substeps():
    motor = lw.plants.dc_motor(inductance=1e-3, friction=0.01)
    jacobian = local.compute_jacobians(motor.step(0.01, create_mpc(motor).integrator), motor.operating_point)[0]
    assert np.abs(np.linalg.eigvals(jacobian)).max() < 1


@pytest.mark.parametrize("name", ["lw", "lw_motor", "Motor", "2fast", "a-b", 'x"); system("', ""])
def test_a_name_that_is_invalid_in_c_is_rejected(name):
    with pytest.raises(lw.LoopwrightError, match="prefixes C symbols"):
        lw.Design(create_mpc(), name=name)


def test_more_integrals_than_inputs_are_rejected():
    with pytest.raises(lw.LoopwrightError, match="Integrate fewer"):
        lw.LQR(MOTOR, dt=0.01, weights={"speed": 1, "voltage": 1}, integral={"speed": 1, "current": 1})


def test_check_deadline_rejects_a_bare_controller():
    with pytest.raises(lw.LoopwrightError, match="Wrap a controller"):
        lw.check_deadline(create_mpc(), "stm32f405")


def test_equations_of_two_arguments_are_named():
    with pytest.raises(lw.LoopwrightError, match="must take one argument"):
        lw.Model(states=["x"], inputs=["u"], dynamics=lambda x, u: [u - x])


def test_another_controller_gets_the_filter_delay_and_budget_of_its_own_period():
    def create_design(controller):
        return lw.Design(controller, lw.EKF(MOTOR, measured={"speed": 0.02}), delay=0.02, board="stm32f405")

    swapped = create_design(lw.PID(MOTOR, dt=0.01, track="speed", kp=1)).with_controller(create_mpc(dt=0.02))
    assert lw.generate(swapped).hash == lw.generate(create_design(create_mpc(dt=0.02))).hash


def test_another_controller_must_suit_the_supervisor():
    design = lw.Design(create_mpc(), supervisor=lw.Supervisor(envelope={"current": (-10, 10)}))
    with pytest.raises(lw.LoopwrightError, match="'current', which is neither measured nor estimated"):
        design.with_controller(lw.PID(MOTOR, dt=0.01, track="speed", kp=1))


def test_the_filter_of_a_stiff_model_keeps_its_integrator_under_another_controller():
    stiff = lw.plants.dc_motor(inductance=1e-5, friction=0.05)
    design = lw.Design(create_mpc(stiff, integrator=lw.Trapezoid()), lw.EKF(stiff, measured={"speed": 0.02}))
    swapped = design.with_controller(lw.PID(stiff, dt=0.01, track="speed", kp=1))
    arguments = ([3.0], [signal.nominal for signal in stiff.parameters])
    # Under a PID, the filter's vector ends with a disturbance.
    increment = swapped.filter.increment([10.0, 0.5, 0.0], *arguments)
    np.testing.assert_allclose(increment[:2], design.filter.increment([10.0, 0.5], *arguments))
