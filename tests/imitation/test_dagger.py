import jax
import numpy as np
import pytest
from scipy.special import expit, logsumexp

import loopwright as lw
from loopwright.errors import DataError, DesignError
from loopwright.examples import cart_pole_lqr
from loopwright.imitation.noise_injection import generate_noisy_runs
from loopwright.imitation.pretraining import BoltzmannMachine, convert_to_tanh, pretrain_layers

MOTOR = lw.plants.dc_motor()
DESIGN = lw.Design(lw.PID(MOTOR, dt=0.01, track="speed", kp=10, ki=30, kd=0.5, bounds={"voltage": (-24, 24)}))


def create_step_scenario(seed, plant=MOTOR):
    levels = np.random.default_rng(seed).uniform(-3, 3, 10)
    return lw.Scenario(
        plant, duration=10, reference={"speed": np.repeat(levels, 100)}, noise={"speed": 0.02}, seed=seed
    )


def test_a_network_follows_its_pid_on_an_unseen_run_with_a_propeller():
    cases = [create_step_scenario(1), create_step_scenario(2), lw.simulate(DESIGN, create_step_scenario(3))]
    student = lw.imitate(DESIGN, cases, layers=[16], epochs=100, shaken_steps=500, progress=False)
    assert student.fallback is DESIGN.controller
    student = student.with_fallback(None)
    assert student.sees == ("speed.error", "pid.integral", "pid.rate")
    assert [(metrics.examples, metrics.strayed) for metrics in student.lessons] == [(3500, 0), (6000, 0)]
    unseen = create_step_scenario(4, lw.plants.dc_motor(quadratic_load=0.02))
    run = lw.simulate(DESIGN.with_controller(student), unseen)
    assert run.difference(lw.simulate(DESIGN, unseen))["speed"].rms < 1e-2
    student_cost = sum(lw.simulate(DESIGN.with_controller(student), case).cost.sum() for case in cases[:2])
    teacher_cost = sum(lw.simulate(DESIGN, case).cost.sum() for case in cases[:2])
    assert student.lessons[-1].excess_cost == pytest.approx(student_cost / teacher_cost - 1)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_noise_injection_generalises_to_another_initial_state(seed):
    """Without noise injection, the teacher's run is one curve through the states and shows no gain across it.

    The metric is the LQR's own objective. `run.cost` omits the force, so it measures a trade-off and not optimality.
    """
    design = cart_pole_lqr.design
    options = {"layers": [16], "epochs": 150, "shaken_steps": 4000, "revisits": 0, "seed": seed}
    student = lw.imitate(design, cart_pole_lqr.scenario, **options).with_fallback(None)
    perturbed = cart_pole_lqr.scenario.replace(initial={"angle": 0.05, "velocity": -0.3}, duration=4)

    def compute_objective(controller):
        run = lw.simulate(design.with_controller(controller), perturbed)
        return np.sum(run["position"] ** 2 + run["angle"] ** 2 + run["force"] ** 2)

    assert compute_objective(student) < 1.05 * compute_objective(design.controller)


def test_injected_noise_shrinks_until_the_teacher_has_no_fault_and_respects_the_bounds():
    guarded = lw.Design(DESIGN.controller, supervisor=lw.Supervisor(envelope={"speed": (-0.1, 0.1)}))
    noisy_runs = list(
        generate_noisy_runs(guarded, [lw.Scenario(MOTOR, duration=1)], 450, {"voltage": 100}, np.inf, seed=0)
    )
    assert sum(len(run) for _, run in noisy_runs) == 450
    for scenario, run in noisy_runs:
        # The supervisor rides through a few samples outside the envelope.
        assert not run.first_fault and np.mean(np.abs(run["speed"]) > 0.1) < 0.1
        assert run["speed"].any() and scenario.noise["voltage"] < 10
    ((_, run), *_) = generate_noisy_runs(DESIGN, [create_step_scenario(0)], 400, {"voltage": 1000}, np.inf, seed=0)
    assert np.abs(run.applied["voltage"]).max() == 24


def test_a_diverging_network_causes_a_warning():
    unstable = lw.Model.from_matrices([[50.0]], [[1.0]])
    design = lw.Design(lw.LQR(unstable, dt=0.01, weights={"x0": 1, "u0": 1}))
    with pytest.warns(UserWarning, match="lost control in 1 of 1"):
        scenario = lw.Scenario(unstable, duration=3, initial={"x0": 1})
        student = lw.imitate(design, scenario, layers=[4], epochs=1, dropout=0.5, shaken_steps=0, revisits=0)
    assert student.sees == ("x0.error",) and student.ranges["x0.reference"] == (0, 0)


@pytest.mark.parametrize("is_gaussian", [True, False])
def test_the_free_energy_sums_the_energy_over_all_hidden_states(is_gaussian):
    random = np.random.default_rng(0)
    matrix = random.normal(size=(3, 3))
    bias = random.normal(size=2)
    visible = random.random(2)
    visible_energy = ((visible - bias) ** 2).sum() / 2 if is_gaussian else -bias @ visible
    energies = [visible_energy - np.array(hidden) @ matrix @ np.r_[visible, 1] for hidden in np.ndindex(2, 2, 2)]
    actual = BoltzmannMachine(is_gaussian).compute_free_energy((matrix, bias), visible)
    assert actual == pytest.approx(-logsumexp(np.negative(energies)), rel=1e-5)


@pytest.mark.parametrize("kind", ["rbm", "autoencoder"])
def test_pretraining_finds_the_direction_along_which_the_data_lie(kind):
    random = np.random.default_rng(0)
    direction = np.array([1, -1, 1, 1]) / 2
    data = np.float32(np.outer(random.choice([-2, 2], 500), direction) + 0.3 * random.normal(size=(500, 4)))

    def draw_batches(rows, count):
        return rows[random.integers(len(rows), size=(count, 32))], random.integers(2**31, size=count, dtype=np.int32)

    (matrix,) = jax.device_get(
        pretrain_layers(kind, [0.1 * random.normal(size=(1, 5))], "tanh", data, draw_batches, 2000)
    )
    assert abs(matrix[0, :-1] @ direction) > 0.98 * np.linalg.norm(matrix[0, :-1])


def test_tanh_layers_compute_what_the_boltzmann_machines_did():
    random = np.random.default_rng(0)
    matrices = [random.normal(size=(3, 4)) for _ in range(3)]
    probability = random.normal(size=3)
    value = probability
    for logistic, converted in zip(matrices, convert_to_tanh(matrices), strict=True):
        probability = expit(logistic @ np.r_[probability, 1])
        value = np.tanh(converted @ np.r_[value, 1])
        np.testing.assert_allclose(value, 2 * probability - 1)


def test_loads_grow_with_speed_and_oppose_it():
    free = MOTOR.dynamics
    loaded = lw.plants.dc_motor(linear_load=0.1, quadratic_load=0.05).dynamics
    for speed, torque in ((2, 0.4), (-4, -1.2)):
        np.testing.assert_allclose(loaded([speed, 1], 3, 0), free([speed, 1], 3, torque))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"design": DESIGN.controller}, DesignError, "Wrap a controller"),
        ({"cases": "run.csv"}, DesignError, "lw.Run.load"),
        ({"cases": []}, DesignError, "list of lw.Scenario"),
        ({"cases": lw.Scenario(MOTOR, duration=2)}, DataError, "are constant"),
        ({"cases": create_step_scenario(0).replace(duration=0.5)}, DataError, "50 usable steps"),
        ({"cases": create_step_scenario(0).replace(duration=1e5)}, DataError, "Give fewer"),
        ({"layers": 50}, DesignError, "such as"),
        ({"layers": [10**6]}, DesignError, "1 to 1000"),
        ({"pretrain": "RBM"}, DesignError, "Did you mean 'rbm'"),
        ({"dropout": 1}, DesignError, "below 1"),
        ({"shaken_steps": 0.5}, DesignError, "shaken_steps"),
        ({"revisits": -1}, DesignError, "revisits"),
    ],
)
def test_invalid_arguments_raise_errors(changes, error, message):
    with pytest.raises(error, match=message):
        lw.imitate(**{"design": DESIGN, "cases": create_step_scenario(0)} | changes)
