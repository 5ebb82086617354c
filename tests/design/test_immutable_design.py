"""A design cannot change after it was checked, and derived values never pass for specified ones."""

import inspect
import pickle

import casadi as ca
import pytest

import loopwright as lw

MOTOR = lw.plants.dc_motor()


def create_mpc(dt=0.01, **options):
    return lw.MPC(MOTOR, dt=dt, horizon=3, weights={"speed": 1, "voltage": 1}, **options)


def test_assignment_and_mutation_raise():
    measured = {"speed": 0.1}
    design = lw.Design(
        create_mpc(), lw.EKF(MOTOR, measured=measured), supervisor=lw.Supervisor(fault_output={"voltage": 0})
    )
    measured["speed"] = 5
    with ca.global_pickle_context():
        data = pickle.dumps(design)
    with ca.global_unpickle_context():
        restored = pickle.loads(data)
    for instance in (design, design.with_controller(create_mpc()), restored):
        assert instance.estimator.measured == {"speed": 0.1}
        with pytest.raises(AttributeError, match="Design is immutable"):
            instance.name = "other"
        with pytest.raises(AttributeError, match="Supervisor is immutable"):
            instance.supervisor.ride_through = 1
        with pytest.raises(TypeError, match="read-only"):
            instance.supervisor.fault_output["voltage"] = 24
        with pytest.raises(TypeError, match="read-only"):
            instance.estimator.measured.update(current=1)


def test_a_derived_budget_follows_the_period_and_the_board():
    design = lw.Design(create_mpc(), board="stm32f405")
    assert design.controller.budget == 0.8 * 0.01 * 168e6
    assert design.with_controller(design.controller.replace(dt=0.001)).controller.budget == 0.8 * 0.001 * 168e6
    assert lw.Design(design.controller, board="nucleo-f446re").controller.budget != design.controller.budget
    assert lw.generate(lw.Design(design.controller)).hash == lw.generate(lw.Design(create_mpc())).hash


def test_a_specified_budget_is_kept():
    design = lw.Design(create_mpc(budget=50_000), board="stm32f405")
    assert design.with_controller(design.controller.replace(dt=0.001)).controller.budget == 50_000


def test_a_specification_shows_the_signature_of_its_constructor():
    assert list(inspect.signature(lw.Design).parameters)[:2] == ["controller", "estimator"]
    assert "horizon" in inspect.signature(lw.MPC).parameters
