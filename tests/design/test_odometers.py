"""A sensor that grows without bound costs no precision. The expected values are those of the same loop near zero."""

import math

import casadi as ca
import numpy as np
import pytest

import loopwright as lw
from loopwright_hil import Mode

DT = 0.005
BOUNDS = {"force": (-1, 1)}
SPEED = 20.0


def create_axis(unit="m", load=lambda v: 0, **options):
    return lw.Model(
        states={"position": unit, "speed": f"{unit}/s"},
        inputs={"force": "N"},
        dynamics=lambda v: [v.speed, (v.force - 0.001 * v.speed - load(v)) / 0.01],
        **options,
    )


def create_pid(model, **options):
    return lw.PID(model, dt=DT, track="position", kp=2, ki=6, kd=0.2, bounds=BOUNDS, **options)


def create_lqr(model):
    return lw.LQR(model, dt=DT, weights={"position": 4, "speed": 0.01, "force": 1}, bounds=BOUNDS)


def create_mpc(model, bounds=BOUNDS, **options):
    return lw.MPC(
        model, dt=DT, horizon=10, weights={"position": 40, "speed": 0.1, "force": 1}, bounds=bounds, **options
    )


def create_adaptive(model):
    # Both ramps are beyond this envelope, where the Gaussians see its edge.
    envelope = {"position": (-2, -1), "speed": (-30, 30)}
    return lw.Adaptive(model, dt=DT, track={"position": "speed"}, envelope=envelope, bandwidth=15, bounds=BOUNDS)


def create_law(model):
    """A PD law with a filtered position in its memory."""

    def step(v, reference):
        last = ca.if_else(v.started, v.last, v.position)
        force = 2 * (reference.position - v.position) - 0.1 * (v.position - last) / DT
        return {"force": force, "last": v.position, "started": 1}

    return lw.Law(model, dt=DT, step=step, references=["position"], memory={"last": 0, "started": 0}, bounds=BOUNDS)


def create_filter(model):
    return lw.EKF(model, measured={"position": 1e-3})


def run_ramp(design, start, duration=4, on="sil", **options):
    reference = {"position": lambda t: start + SPEED * t, "speed": SPEED}
    scenario = lw.Scenario(
        design.controller.model,
        duration=duration,
        initial={"position": start, "speed": SPEED},
        reference={name: reference[name] for name in reference if name in [s.name for s in design.references]},
        noise={"position": 1e-3},
        **options,
    )
    return lw.simulate(design, scenario, on=on)


AXIS = create_axis()
WRAPPED = create_axis("rad", angles=["position"])
COGGING = create_axis("rad", load=lambda v: 0.05 * ca.sin(6 * v.position) + 0.02 * ca.cos(4 * v.position))
DESIGNS = {
    "pid": lambda: lw.Design(create_pid(AXIS)),
    "pid with a delay": lambda: lw.Design(create_pid(AXIS), delay=2.5 * DT),
    "pid on a wrapped angle": lambda: lw.Design(create_pid(WRAPPED)),
    "lqr with a filter": lambda: lw.Design(create_lqr(AXIS), create_filter(AXIS)),
    "pid with cogging": lambda: lw.Design(create_pid(COGGING), create_filter(COGGING)),
    "mpc with a filter and a delay": lambda: lw.Design(create_mpc(AXIS), create_filter(AXIS), delay=DT),
    "adaptive": lambda: lw.Design(create_adaptive(AXIS)),
    "law": lambda: lw.Design(create_law(AXIS)),
}
QUICK_DESIGNS = ("pid with a delay", "lqr with a filter")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in QUICK_DESIGNS else pytest.mark.slow) for name in DESIGNS]
)
def test_ramp_after_days_matches_ramp_from_zero(name):
    design = DESIGNS[name]()
    start = math.tau * 1_000_003
    delay = {"force": design.delay.steps * DT + design.delay.remainder}
    near = run_ramp(design, 0.0, delay=delay)
    far = run_ramp(design, start, delay=delay)
    assert near.rms_error("position", start=3) < 3  # the PD law lags by 1
    # Float32 steps by 0.5 at `start`, and the noise alone moves the force by about 0.01.
    assert far["force"] == pytest.approx(near["force"], abs=2e-3)
    assert far["position"] - start == pytest.approx(near["position"], abs=1e-4)
    assert far.measurements["position"] == pytest.approx(far["position"], abs=5e-3, rel=0)
    if design.estimator:
        assert far.estimates["position"] == pytest.approx(near.estimates["position"] + start, abs=1e-4, rel=0)


@pytest.mark.parametrize("model", [AXIS, WRAPPED], ids=["odometer", "angle"])
@pytest.mark.slow
def test_setpoint_weight_follows_its_formula_across_shifts_and_wraps(model):
    run = run_ramp(lw.Design(lw.PID(model, dt=DT, track="position", kp=2, ki=20, kd=0.4, setpoint_weight=0.8)), 0.0)
    measured = run.measurements["position"]
    reference = run.references["position"]
    lag = 0.02
    rates = [0.0]
    for change in np.diff(measured):
        rates.append((lag * rates[-1] + change) / (lag + DT))
    expected = 2 * (0.8 * reference - measured) + 20 * DT * np.cumsum(reference - measured) - 0.4 * np.array(rates)
    assert run["force"] == pytest.approx(expected, abs=2e-3)


def test_speed_regulators_ignore_the_angle():
    weights = {"speed": 1, "force": 10}
    lqr = lw.LQR(AXIS, dt=DT, weights=weights, bounds=BOUNDS)
    mpc = lw.MPC(AXIS, dt=DT, horizon=5, weights=weights, terminal_weights="riccati", bounds=BOUNDS)
    for controller in (lqr, mpc):
        assert [odometer.signal.name for odometer in lw.Design(controller, create_filter(AXIS)).odometers] == [
            "position"
        ]


@pytest.mark.slow
def test_outlier_does_not_move_the_origin():
    design = lw.Design(lw.PID(AXIS, dt=DT, track="position", kp=2, kd=0.2, bounds=BOUNDS, filter_time=0))
    # Step 120 ends a window of samples.
    run = run_ramp(design, 1e7, faults=[lw.Spike("position", time=120 * DT, size=1e12)])
    assert run["force"][run.time > 1].std() == pytest.approx(run_ramp(design, 0.0)["force"][200:].std(), rel=0.05)


@pytest.mark.slow
def test_distant_setpoint_is_reached_exactly():
    goal = 2000.0001
    pid = lw.PID(AXIS, dt=0.02, track="position", kp=0.05, kd=0.1, bounds={"force": (-5, 5)}, filter_time=0)
    run = lw.simulate(lw.Design(pid), lw.Scenario(AXIS, duration=60, reference={"position": goal}))
    assert run["position"][-1] == pytest.approx(goal, abs=1e-5, rel=0)  # float32 steps by 1.2e-4 there


def test_geared_states_and_outputs_move_together():
    drive = lw.Model(
        states={"motor": "rad", "motor_speed": "rad/s", "load": "rad", "load_speed": "rad/s"},
        inputs={"force": "N m"},
        outputs=["counts"],
        observe=lambda v: [650 * v.motor],
        dynamics=lambda v: [v.motor_speed, v.force - 9 * (v.motor / 7 - v.load), v.load_speed, v.motor / 7 - v.load],
    )
    mpc = lw.MPC(drive, dt=0.05, horizon=5, weights={"load": 1, "force": 1})
    (odometer,) = lw.Design(mpc, lw.EKF(drive, measured={"counts": 1})).odometers
    assert odometer.offsets == pytest.approx({"counts": 1, "motor": 1 / 650, "load": 1 / 650 / 7})


def test_period_is_that_of_every_harmonic():
    (odometer,) = lw.Design(create_pid(COGGING)).odometers
    assert odometer.period == pytest.approx(math.pi)


def step_with_distant_branch(v, reference):
    return {"force": ca.if_else(ca.fabs(v.position - 1e5) < 1, 0, reference.position - v.position)}


@pytest.mark.parametrize(
    "create_design",
    [
        lambda: lw.Design(create_pid(create_axis(load=lambda v: 1e-6 * v.position))),
        lambda: lw.Design(create_pid(create_axis(load=lambda v: ca.sin(v.position) + ca.sin(2**0.5 * v.position)))),
        lambda: lw.Design(create_mpc(AXIS, bounds=BOUNDS | {"position": (None, 1e6)})),
        lambda: lw.Design(lw.Law(AXIS, dt=DT, step=step_with_distant_branch, references=["position"])),
        lambda: lw.Design(create_pid(AXIS), supervisor=lw.Supervisor(envelope={"position": (-100, 100)})),
        lambda: lw.Design(create_pid(WRAPPED), supervisor=lw.Supervisor(envelope={"position": (-100, 100)})),
    ],
    ids=["spring", "no common period", "bound", "branch", "envelope", "envelope of an angle"],
)
def test_absolute_position_stays_absolute(create_design):
    design = create_design()
    assert not design.odometers
    assert not design.wrapped_angles


@pytest.mark.slow
def test_fallback_follows_the_origin():
    supervisor = lw.Supervisor(fallback=create_pid(AXIS))
    design = lw.Design(create_lqr(AXIS), supervisor=supervisor)
    faults = [lw.Inject("solver", time=0.5)]
    near = run_ramp(design, 0.0, faults=faults)
    far = run_ramp(design, 1e7, faults=faults)
    assert far.mode[-1] == Mode.FALLBACK
    assert far["force"] == pytest.approx(near["force"], abs=2e-3)
