import re
import signal
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest

import loopwright as lw
from loopwright.qlearning.metrics import TrainingMetrics
from loopwright.qlearning.replay import EpisodeRunner, ReplayBuffer
from loopwright_hil import open_target

# A walk along a line, with a reward at each end: 1 at the left, 2 at the right.
LINE = lw.Model(states={"x": "m"}, inputs={"move": "m"}, dt=1, dynamics=lambda v: [v.x + v.move])
WALK = {
    "duration": 20,
    "actions": {"move": [-1, 1]},
    "reward": lambda v: (v.x < 0) + 2 * (v.x > 6),
    "ends": lambda v: [v.x < 0, v.x > 6],
    "initial": {"x": (0, 6)},
}
QUICK = {"steps": 12_000, "discount": 0.7, "layers": (32, 32)}
STACKING = lw.Camera(lw.PictureNetwork((1, 1, 2), []), stacked=2)
CONDITIONAL = lw.Camera(lw.PictureNetwork((1, 1), [], ["light"]), when=lambda v: v.light > 0.5)


@pytest.fixture(scope="module")
def walker():
    return lw.q_learn(lw.Environment(LINE, **WALK), **QUICK)


@pytest.mark.slow
def test_values_and_choices_are_those_of_the_closed_form(walker, tmp_path):
    session = onnxruntime.InferenceSession(walker.save(tmp_path / "walker.onnx"))
    with open_target(lw.Design(lw.load_q_policy(tmp_path / "walker.onnx"))) as target:
        for position in range(6):
            left = 0.7**position
            right = 2 * 0.7 ** (5 - position)
            values = session.run(None, {"input": np.float32([[position + 0.5, 1, 0], [position + 0.5, 0, 1]])})[0]
            assert values.max() == pytest.approx(max(left, right), rel=0.1)
            assert target.step([position + 0.5]).inputs == [-1 if left > right else 1]


def test_a_saved_policy_is_the_same_controller(walker, tmp_path):
    loaded = lw.load_q_policy(walker.save(tmp_path / "walker.onnx"), LINE)
    assert lw.generate(lw.Design(loaded)).hash == lw.generate(lw.Design(walker)).hash
    assert loaded.training == walker.training
    assert len(loaded.plot(tmp_path / "curve.png").axes[0].lines[-1].get_xdata()) == 25
    with pytest.raises(lw.LoopwrightError, match="which the model lacks"):
        lw.load_q_policy(tmp_path / "walker.onnx", lw.plants.dc_motor())


@pytest.mark.slow
def test_policy_learns_from_images_and_runs_on_the_chip():
    def render_image(v, random):
        return [np.clip(1 - np.abs(np.arange(-1, 8) - v.x), 0, 1)]

    camera = lw.Camera(lw.PictureNetwork((1, 9), [lw.Layer([np.arange(9) * 10], [0])], outputs=["column"]))
    policy = lw.q_learn(lw.Environment(LINE, **WALK), camera=camera, picture=render_image, **QUICK)
    design = lw.Design(policy, camera=camera)
    assert design.seen == design.measurements
    for start, move, on in ((1.5, -1, "sil"), (2.5, 1, "stm32f405")):
        run = lw.simulate(design, lw.Scenario(LINE, duration=2, initial={"x": start}, picture=render_image), on=on)
        assert run["move"].tolist() == [move, move]


@pytest.mark.slow
def test_the_manuals_first_example_balances_the_pole(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[2] / "docs/guides/q-learning.md").read_text(encoding="utf-8")
    namespace = {}
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0], namespace)
    assert np.abs(namespace["run"]["angle"]).max() < 0.2


@pytest.mark.slow
def test_policy_learns_gymnasium_cart_pole_and_its_dynamics():
    policy = lw.q_learn("CartPole-v1", steps=20_000)
    assert policy.training.dynamics_error < 0.05
    environment = gymnasium.make("CartPole-v1")
    observation, _ = environment.reset(seed=0)
    is_done = False
    step_count = 0
    with open_target(lw.Design(policy)) as target:
        while not is_done:
            observation, _, is_terminated, is_truncated, _ = environment.step(int(target.step(observation).inputs[0]))
            is_done = is_terminated or is_truncated
            step_count += 1
    # Random actions last about 22 steps.
    assert step_count > 100


def test_generated_c_has_the_same_history_as_training():
    model = lw.plants.cart_pole().extend(parameters={"goal": 0.0})
    random = np.random.default_rng(0)
    start = {"angle": 3.0, "angular_rate": 2.0}
    options = {"dt": 0.02, "duration": 2, "actions": {"force": [-9, 0, 5]}, "reward": lambda v: 0}
    environment = lw.Environment(model, sees=["angle", "position", "goal"], initial=start | {"goal": 2}, **options)
    runner = EpisodeRunner(environment, 3, 1, 0)
    actions = []
    weight = random.normal(size=(40, 18)) * [1, 1, 1, *[30, 30, 1, 1, 1, 1] * 2, 3, 3, 3]
    network = lw.Network([lw.Layer(weight, np.zeros(40), "relu"), lw.Layer(random.normal(size=(1, 40)), [0])])
    for _ in range(60):
        actions.append(np.argmax([float(network(np.r_[runner.features[0], one_hot])) for one_hot in np.eye(3)]))
        runner.apply_actions(runner.indices, np.array(actions[-1:]))
    policy = lw.QPolicy(network, environment.interface, 3, TrainingMetrics(((0, 0),), None, False), model)
    run = lw.simulate(lw.Design(policy), lw.Scenario(model, duration=1.2, initial=start, tunables={"goal": 2}))
    assert len(set(actions)) > 1
    assert run["force"].tolist() == [[-9, 0, 5][action] for action in actions]


def test_transitions_stop_at_the_end_of_an_episode_and_of_the_buffer():
    environment = lw.Environment(LINE, **WALK | {"duration": 4, "reward": lambda v: 1})
    buffer = ReplayBuffer(EpisodeRunner(environment, 1, 2, 0), 50)
    buffer.collect_steps(70, lambda _: (1, False))
    first, _, reward, next_features, weight = buffer.sample_transitions((500,), 3, 0.5, np.random.default_rng(0))
    step_counts = np.round(next_features - first).ravel()
    assert set(step_counts) == {1, 2, 3}
    np.testing.assert_allclose(reward, 2 - 2 * 0.5**step_counts)
    np.testing.assert_allclose(weight, np.where(next_features.ravel() > 6, 0, 0.5**step_counts))


class InterruptingWrapper(gymnasium.Wrapper):
    step_count = 0

    def step(self, action):
        InterruptingWrapper.step_count += 1
        if InterruptingWrapper.step_count == 12_000:
            signal.raise_signal(signal.SIGINT)
        return super().step(action)


@pytest.mark.slow
def test_ctrl_c_returns_the_best_policy_deterministically():
    policies = []
    for _ in range(2):
        InterruptingWrapper.step_count = 0
        pendulum = lw.Gym(InterruptingWrapper(gymnasium.make("Pendulum-v1")), actions={"torque": [-2, 0, 2]})
        with pytest.raises(KeyboardInterrupt) as caught:
            lw.q_learn(pendulum, steps=20_000, layers=[8], pretrain=False)
        policies.append(caught.value.result)
    assert policies[0].training.interrupted
    assert policies[0].network.digest == policies[1].network.digest
    assert (policies[0].dt, policies[0].bounds) == (0.05, {"torque": (-2, 2)})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lw.q_learn(LINE), "lw.Environment"),
        (lambda: lw.q_learn("CartPol-v1"), "cannot make"),
        (lambda: lw.q_learn("Pendulum-v1"), "Give actions"),
        (lambda: lw.q_learn("FrozenLake-v1"), "Make it a vector"),
        (lambda: lw.q_learn("CartPole-v1", discount=1), "below 1"),
        (lambda: lw.q_learn("CartPole-v1", steps=100), "at least 5,000"),
        (lambda: lw.q_learn("CartPole-v1", camera=STACKING), "give both"),
        (lambda: lw.q_learn("CartPole-v1", camera=STACKING, picture=print), "history=4"),
        (lambda: lw.q_learn("CartPole-v1", camera=CONDITIONAL, picture=print), "Leave `when` out"),
        (lambda: lw.Environment(LINE, **WALK | {"duration": 1e6}), "10,000 times dt"),
        (lambda: lw.Gym("Pendulum-v1", actions={"torque": [-3, 3]}), "within the range"),
        (lambda: lw.Gym("CartPole-v1", signals=["x"]), "4 entries"),
        (lambda: lw.Environment(LINE, **WALK | {"actions": {"move": range(33)}}), "2 to 32"),
        (lambda: lw.Environment(LINE, **WALK | {"actions": {"mov": [0, 1]}}), "Did you mean 'move'"),
        (lambda: lw.Environment(LINE, **WALK | {"ends": lambda v: v.x < 0 or v.x > 6}), "on symbols"),
        (lambda: lw.q_learn(lw.Environment(LINE, **WALK | {"reward": lambda v: v.x**0.5})), "not finite"),
    ],
)
def test_invalid_arguments_raise_errors(call, message):
    with pytest.raises(lw.LoopwrightError, match=message):
        call()
