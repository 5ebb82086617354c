"""Specifications are compared and hashed by their content."""

import pickle

import casadi as ca
import pytest

import loopwright as lw

MOTOR = lw.plants.dc_motor()


def create_network_model(weight):
    network = lw.Network([lw.Layer([[weight]], [0], "tanh")])
    return lw.Model(states=["x"], inputs=["u"], dynamics=lambda v: [v.u - network(v.x)])


def create_law(is_swapped):
    def compute_step(v, _):
        return [v.speed * (v.b - v.a if is_swapped else v.a - v.b)]

    return lw.Law(lw.plants.dc_motor(), dt=0.01, step=compute_step, gains={"a": 1, "b": 2})


def create_mpc(**arguments):
    return lw.MPC(lw.plants.dc_motor(), **{"dt": 0.01, "horizon": 3, "weights": {"speed": 1, "voltage": 1}} | arguments)


def create_pid(kp=1):
    return lw.PID(MOTOR, dt=0.01, track="speed", kp=kp)


@pytest.mark.parametrize(
    ("construct", "value", "other_value"),
    [
        (lambda inertia: lw.plants.dc_motor(inertia=inertia), 0.02, 0.02 + 1e-15),
        (lambda frequency: MOTOR.with_disturbance("voltage", lw.Sine(frequency)), 1, 2),
        (create_network_model, 1.0, 2.0),
        (create_law, False, True),
        (create_pid, 1, 2),
        (lambda weight: lw.LQR(MOTOR, dt=0.01, weights={"speed": weight, "voltage": 1}), 1, 2),
        (lambda limit: create_mpc(bounds={"current": lw.Soft(high=lw.ByStage([1, limit]))}), 2, 3),
        (lambda integrator: create_mpc(integrator=integrator()), lw.Euler, lw.Midpoint),
        (lambda order: lw.EKF(MOTOR, measured=dict.fromkeys(order, 0.1)), ("speed", "current"), ("current", "speed")),
        (lambda kp: lw.Supervisor(fallback=create_pid(kp)), 1, 2),
        (lambda delay: lw.Design(create_pid(), lw.EKF(MOTOR, measured={"speed": 0.1}), delay=delay), 0, 0.01),
        (lambda board: lw.Design(create_mpc(), board=board), "stm32f405", "nucleo-f446re"),
    ],
)
def test_equality_follows_the_content(construct, value, other_value):
    specification = construct(value)
    assert construct(value) in {specification}
    assert construct(other_value) != specification


def test_equal_designs_share_their_generated_code():
    design = lw.Design(create_pid())
    assert lw.generate(design).files is lw.generate(lw.Design(create_pid())).files


def test_derived_values_do_not_become_arguments():
    design = lw.Design(create_mpc(), board="stm32f405")
    assert design.with_controller(create_mpc()) == design
    assert design.with_tuning(create_mpc(iterations=1), fused=True).without_tuning() == design


def test_equality_survives_pickling():
    mpc = create_mpc()
    specifications = {mpc}
    with ca.global_pickle_context():
        data = pickle.dumps(mpc)
    with ca.global_unpickle_context():
        assert pickle.loads(data) in specifications


def test_overridden_method_does_not_get_another_designs_code():
    lag = lw.Model(states=["x"], inputs=["u"], dynamics=lambda v: [v.u - v.x])

    class TransferLaw(lw.Law):
        transfer_gain = 0.0

        def __init__(self):
            def compute_step(v, reference):
                return {"u": v.offset + v.gain * (reference.x - v.x), "offset": v.offset}

            super().__init__(lag, dt=0.1, step=compute_step, references=["x"], gains={"gain": 1}, memory={"offset": 0})

        def adjust_memory(self, previous, settings, values):
            return {"offset": values["offset"] + self.transfer_gain * (settings["gain"] - previous["gain"])}

    scenario = lw.Scenario(lag, duration=0.3, tunables={"gain": lw.steps({0.2: 2})})
    designs = []
    for transfer_gain in (3.0, 5.0):
        TransferLaw.transfer_gain = transfer_gain
        designs.append(lw.Design(TransferLaw()))
        assert lw.simulate(designs[-1], scenario)["u"][2] == transfer_gain
    assert designs[0] != designs[1]
