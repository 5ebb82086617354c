"""The flight controllers, their mixer and their estimator."""

import casadi as ca
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import loopwright as lw
from benchmarks import flight_tuning, flights
from benchmarks.studies import adaptive_quadrotor as study
from loopwright.control.flight.airframe import Airframe
from loopwright.signals import Variables

MODEL = lw.plants.quadrotor(rotor_lag=0.03)
PLANT = lw.plants.quadrotor(rotor_lag=0.03, disturbed=True)
DESIGNS = {kind.__name__: lw.Design(kind(MODEL, dt=0.005)) for kind in (lw.AdaptiveFlight, lw.CascadedPID)}
for_each_design = pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)


def simulate_flight(design, path, duration, initial=None, **options):
    start = path.initial | (initial or {})
    reference = path.reference(design)
    return lw.simulate(
        design, lw.Scenario(PLANT, duration=duration, initial=start, reference=reference, substeps=1, **options)
    )


def get_attitudes(signals):
    return Rotation.from_quat(np.transpose([signals[name] for name in ("qx", "qy", "qz", "qw")]))


@pytest.mark.parametrize("hover_speed", [None, 1800.0])
def test_mixer_reports_its_saturation_and_prioritises_tilt(hover_speed):
    model = lw.plants.quadrotor(hover_speed=hover_speed)
    random = np.random.default_rng(0)
    airframe = Airframe(model)
    x, _, p = model.operating_point
    limits = airframe.compute_bounds(0, 2)
    v = Variables(
        {f"{name}.{side}": ca.SX(limits[name][side == "high"]) for name in limits for side in ("low", "high")}
    )
    for requested in random.uniform([0, -700, -700, -200], [25, 700, 700, 200], (40, 4)):
        mixed = airframe.mix_controls(v, ca.SX(requested[0]), ca.SX(requested[1:]))
        inputs = [float(value) for value in mixed.inputs.values()]
        excess = ca.evalf(mixed.excess).full().ravel()
        actual = model.dynamics(x, inputs, p).full().ravel()[9:] + np.array([9.81, 0, 0, 0])
        assert all(
            low <= value <= high * (1 + 1e-12) for value, (low, high) in zip(inputs, limits.values(), strict=True)
        )
        assert actual == pytest.approx(requested - excess, abs=1e-6)
        # One rotor at twice its hover thrust and the opposite one at none turn the body this fast.
        if np.abs(requested[1:3]).sum() < 0.033 * 9.81 * 0.0325 / 1.66e-5:
            assert not excess[1:3].any()


@for_each_design
def test_distant_reference_is_approached_within_the_limits(design):
    path = lw.Trajectory.steps({0: (0, 0, 1), 0.5: (5, -3, 3)})
    run = simulate_flight(design, path, 9, tunables={"max_tilt": np.radians(10)}, parameters={"mass_factor": 1.3})
    assert 9 < flights.compute_tilt(run).max() < 12
    assert np.linalg.norm([run[name] for name in ("vx", "vy", "vz")], axis=0).max() < 1.3 * 1.5
    assert run["x"].max() < 5.3
    assert flights.compute_distance(run)[-1] < 0.02


@for_each_design
@pytest.mark.parametrize("seed", range(4))
def test_vehicle_recovers_from_any_attitude(design, seed):
    x, y, z, w = Rotation.random(random_state=seed).as_quat() if seed else (1, 0, 0, 0)
    run = simulate_flight(design, lw.Trajectory.hover(), 7, {"qw": w, "qx": x, "qy": y, "qz": z})
    assert flights.compute_distance(run).max() < 1.5
    assert flights.compute_distance(run)[-1] < 0.02
    assert get_attitudes(run)[-1].magnitude() < 0.02


@for_each_design
def test_yaw_starts_at_its_reference_and_tracks_through_pi(design):
    run = simulate_flight(design, lw.Trajectory.hover(yaw=lambda t: 3 + 0.5 * t), 4)
    heading = np.unwrap(get_attitudes(run).as_euler("ZYX")[:, 0])
    # The yaw's filter lags by 2 / yaw.filter.
    assert np.abs(heading - 3 - 0.5 * run.time).max() < 0.25
    assert flights.compute_distance(run).max() < 0.01


def test_ground_contact_causes_no_windup_at_take_off():
    def compute_dynamics(v):
        derivatives = MODEL.dynamics(v[[s.name for s in MODEL.states]], v[[s.name for s in MODEL.inputs]], [])
        derivatives[9] += ca.if_else(v.z < 0, ca.fmax(-2e3 * v.z - 80 * v.vz, 0), 0)
        return derivatives

    units = [{signal.name: signal.unit for signal in group} for group in (MODEL.states, MODEL.inputs)]
    nominal = {name: signal.nominal for name, signal in MODEL.signals.items()}
    grounded = lw.Model(states=units[0], inputs=units[1], nominal=nominal, dynamics=compute_dynamics)
    scenario = lw.Scenario(grounded, duration=8, reference={"z": lw.steps({0: -0.2, 5: 0.5})}, substeps=2)
    run = lw.simulate(DESIGNS["AdaptiveFlight"], scenario)
    assert run["z"][round(6 / run.dt) :] == pytest.approx(0.5, abs=0.03)


@pytest.fixture(scope="module")
def study_designs():
    return {name: study.create_design(name) for name in ("adaptive", "pid")}


@pytest.mark.slow
def test_adaptation_beats_the_frozen_law_and_the_tuned_pid(study_designs):
    def compute_rms_error(name, **changes):
        design = study_designs[name]
        scenarios = (
            flights.create_scenario(design, case, 0).replace(**changes) for case in (flights.HEAVY, flights.LIGHT)
        )
        return flights.compute_rms(*(lw.simulate(design, scenario) for scenario in scenarios))

    assert compute_rms_error("adaptive") < min(
        compute_rms_error("adaptive", tunables=study.FROZEN) / 3, compute_rms_error("pid") / 2
    )


def test_the_stored_gains_keep_the_margins():
    for gains in flights.TUNED.values():
        assert flight_tuning.compute_margin_usage(gains).max() < 1.01


@pytest.mark.slow
def test_sampled_flights_do_not_crash(study_designs):
    results = study.create_campaign(study_designs["adaptive"]).run(3, workers=1)
    assert (len(results), results.failed) == (3, 0)


def test_emulated_chip_is_bit_identical_within_30000_instructions():
    design = DESIGNS["AdaptiveFlight"]
    path = lw.Trajectory.helix(yaw=lambda t: t, ease=0)
    # With limits of zero, every column of weights is scaled back at every step, which is the worst case.
    limits = {t.name: lw.steps({0.3: 0}) for t in design.tunables if t.name.endswith("weight_limit")}
    scenario = lw.Scenario(
        PLANT, duration=0.4, initial=path.initial, reference=path.reference(design), tunables=limits, noise={"vx": 0.01}
    )
    chip, desktop = (lw.simulate(design, scenario, on=on) for on in ("stm32f405", "sil"))
    assert all(difference.worst == 0 for difference in chip.difference(desktop).values())
    assert chip.ticks.max() <= 30_000


def test_the_estimator_follows_the_imu_whatever_the_mass_and_the_first_tilt(study_designs):
    design = study_designs["adaptive"]
    scenario = flights.create_scenario(design, flights.HEAVY, 0)
    run = lw.simulate(design, scenario.replace(duration=8, initial=scenario.initial | {"qw": 0.99, "qx": 0.141}))
    settled = slice(round(5 / run.dt), None)
    assert flights.compute_distance(run).max() < 0.2
    assert max(np.abs(run.estimates[name] - run[name])[settled].max() for name in ("vx", "vy", "vz")) < 0.02
    assert np.degrees((get_attitudes(run.estimates).inv() * get_attitudes(run)).magnitude()[settled]).max() < 2


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (lambda: lw.AdaptiveFlight(lw.plants.dc_motor(), dt=0.005), "has no state 'x'"),
        (lambda: lw.CascadedPID(MODEL, dt=0.05), "at most 0.02 s"),
        (lambda: lw.CascadedPID(MODEL, dt=0.005, max_tilt=30), "max_tilt is 30"),
        (lambda: lw.CascadedPID(MODEL, dt=0.005, bounds={"thrust1": (0, 0.9)}), "needs to hover"),
        (lambda: lw.AdaptiveFlight(MODEL, dt=0.005, envelope={"speed": (0, 1)}), "envelope names 'speed'"),
        (lambda: lw.InertialEKF(MODEL, position=1e-3, gyro=0.01, accelerometer=0.1), "imu=True"),
        (lambda: lw.plants.quadrotor(rotor_lag=-1), "rotor_lag"),
    ],
)
def test_invalid_arguments_raise_errors(construct, message):
    with pytest.raises(lw.LoopwrightError, match=message):
        construct()
