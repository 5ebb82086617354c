"""Q-learning on Gymnasium's CartPole-v1: with and without pre-training on the dynamics, and from images.

Every return is that of the generated C, in episodes whose seeds no training has used.
"""

import math
import time
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from scipy.stats import ttest_rel

import loopwright as lw
from loopwright.progress import Progress
from loopwright.qlearning import plot_learning
from loopwright.signals import Variables
from loopwright_hil import open_target

TASK = "CartPole-v1"
SOLVED_RETURN = 475
EPISODE_COUNT = 100
SEEDS = range(10)
STEP_COUNT = 40_000
SIGNALS = {"position": "m", "velocity": "m/s", "angle": "rad", "angular_rate": "rad/s"}
CHIP = "stm32f405"
PLOT_PATH = Path("runs/q_learning.png")

# The camera sees the whole track. The scene has the sizes of Gymnasium's own drawing, in metres.
PIXEL_SIZE = 0.08
POLE_SIZE = (0.08, 1.0)
CART_SIZE = (0.4, 0.24)
PIXEL_X = PIXEL_SIZE * (np.arange(64) - 31.5)
PIXEL_Y = PIXEL_SIZE * (13.5 - np.arange(16))[:, None]
FILTERS = [lw.Filters(8, 5, 2), lw.Filters(12, stride=2), lw.Filters(16, stride=2)]


def run(data: Path | None) -> dict[str, Any]:
    groups: dict[str, list[lw.QPolicy]] = {"pretrained": [], "from_nothing": []}
    seconds = []
    with Progress("Learning", len(SEEDS), "seed") as progress:
        for seed_count, seed in enumerate(SEEDS, 1):
            for name, policies in groups.items():
                start_time = time.perf_counter()
                policies.append(
                    train_policy(steps=STEP_COUNT, seed=seed, pretrain=name == "pretrained", progress=False)
                )
                seconds.append(time.perf_counter() - start_time)
            progress.show(seed_count)
    plot_learning({name.replace("_", " "): policies for name, policies in groups.items()}, PLOT_PATH)
    metrics = {name: _evaluate_policies(policies) for name, policies in groups.items()}

    start_time = time.perf_counter()
    camera = lw.Camera(train_encoder())
    camera_design = lw.Design(train_policy(camera=camera, picture=render_image, history=6), camera=camera)
    seconds.append(time.perf_counter() - start_time)
    return {
        "cartpole_return": float(np.mean(metrics["pretrained"]["returns"])),
        "pixel_return": evaluate_design(camera_design)["return"],
        "longest_training_seconds": max(seconds),
        "on_chip": {
            "state": evaluate_design(lw.Design(groups["pretrained"][0]), 1, CHIP),
            "pixels": evaluate_design(camera_design, 1, CHIP),
        },
        "dynamics_errors": [policy.training.dynamics_error for policy in groups["pretrained"]],
        "p_values": {
            key: float(ttest_rel(*(group[key] for group in metrics.values())).pvalue)
            for key in ("steps_to_solve", "mean_of_curve")
        },
        "plot": PLOT_PATH,
    } | metrics


def train_policy(**options: Any) -> lw.QPolicy:
    return lw.q_learn(lw.Gym(TASK, signals=SIGNALS), **options)


def render_image(v: Variables, random: np.random.Generator) -> np.ndarray:
    """A dark cart and a grey pole before a bright wall, under flickering light and with noise."""

    def compute_coverage(offset: np.ndarray, size: float) -> np.ndarray:
        return np.clip((size / 2 - np.abs(offset)) / PIXEL_SIZE + 0.5, 0, 1)

    offset_x = PIXEL_X - v.position
    sine = math.sin(v.angle)
    cosine = math.cos(v.angle)
    pole = compute_coverage(offset_x * cosine - PIXEL_Y * sine, POLE_SIZE[0]) * compute_coverage(
        offset_x * sine + PIXEL_Y * cosine - POLE_SIZE[1] / 2, POLE_SIZE[1]
    )
    scene = (1 - 0.9 * compute_coverage(offset_x, CART_SIZE[0]) * compute_coverage(PIXEL_Y, CART_SIZE[1])) * (
        1 - pole
    ) + 0.3 * pole
    return random.uniform(0.75, 0.95) * scene + random.normal(0, 0.01, scene.shape)


def train_encoder(count: int = 20_000, steps: int = 3000) -> lw.PictureNetwork:
    """Train on single images, labelled with the pose that they were rendered from."""
    random = np.random.default_rng(0)
    poses = {"position": random.uniform(-2.45, 2.45, count), "angle": random.uniform(-0.25, 0.25, count)}
    images = [render_image(Variables(dict(zip(poses, pose, strict=True))), random) for pose in np.c_[*poses.values()]]
    return lw.fit_pictures(np.array(images), poses, values=list(poses), filters=FILTERS, steps=steps)


def evaluate_design(design: lw.Design, episode_count: int = EPISODE_COUNT, on: str = "sil") -> dict[str, Any]:
    """A design with a camera is sent the image, and no measurement."""
    environment = gymnasium.make(TASK)
    random = np.random.default_rng(1)
    total_reward = 0.0
    max_ticks = 0
    with open_target(design, on) as target:
        for episode in range(episode_count):
            observation, _ = environment.reset(seed=episode)
            is_done = False
            target.disarm()
            target.arm()
            while not is_done:
                if design.camera:
                    target.show(render_image(Variables(dict(zip(SIGNALS, observation.tolist(), strict=True))), random))
                result = target.step([math.nan] * len(design.seen) if design.camera else observation)
                observation, reward, is_terminated, is_truncated, _ = environment.step(round(result.inputs[0]))
                total_reward = total_reward + float(reward)
                max_ticks = max(max_ticks, result.ticks)
                is_done = is_terminated or is_truncated
        return {"return": total_reward / episode_count, f"max_{target.clock}": max_ticks}


def _evaluate_policies(policies: list[lw.QPolicy]) -> dict[str, Any]:
    """A training that never reaches SOLVED_RETURN counts with all its steps."""
    steps, returns = np.array([policy.training.curve for policy in policies]).transpose(2, 0, 1)
    return {
        "returns": [evaluate_design(lw.Design(policy))["return"] for policy in policies],
        "steps_to_solve": np.where(returns >= SOLVED_RETURN, steps, steps.max()).min(axis=1).tolist(),
        "mean_of_curve": returns.mean(axis=1).tolist(),
        "curve_steps": steps[0].tolist(),
        "curves": returns.round().tolist(),
    }
