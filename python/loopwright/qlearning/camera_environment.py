"""An environment whose observations pass through a renderer and a camera's network."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import casadi as ca
import numpy as np

from loopwright.errors import DesignError
from loopwright.estimation.camera import Camera
from loopwright.model.rotations import Rotations
from loopwright.qlearning.interface import EnvironmentFactory, StepResult, VectorEnvironment
from loopwright.signals import Variables

Renderer = Callable[[Variables, np.random.Generator], Any]


class CameraEnvironment:
    """`render_image` renders each observation of `inner`, and the policy observes only the camera's signals."""

    def __init__(self, inner: EnvironmentFactory, camera: Camera | None, render_image: Renderer | None) -> None:
        if not (isinstance(camera, Camera) and callable(render_image)):
            raise DesignError("To learn from images, give both camera=lw.Camera(...) and picture=lambda v, random: ...")
        has_memory = camera.stacked > 1 or camera.network.is_recurrent
        if has_memory or camera.get_sample_steps(inner.interface.dt) > 1:
            raise DesignError(
                "camera must take an image in every step, with no stacked images and no recurrent layer. "
                "Use history=4 to let the policy observe motion."
            )
        if not camera.function(ca.SX.sym("outputs", len(camera.network.outputs)))[1].is_one():
            raise DesignError(
                "A policy does not run on an image that fails the camera's `when`, so it cannot be trained with one. "
                "Leave `when` out, and let the policy observe the outputs that it tests."
            )
        self.inner = inner
        self.camera = camera
        self.render_image = render_image
        self.interface = replace(inner.interface, measurements=camera.signals, parameters=(), rotations=Rotations())
        # Rejects duplicate signal names before training.
        self.interface.create_model()

    def create_instances(self, instance_count: int, seed: int) -> VectorEnvironment:
        return _CameraInstances(self, instance_count, seed)


class _CameraInstances:
    def __init__(self, environment: CameraEnvironment, instance_count: int, seed: int) -> None:
        self._environment = environment
        self._instances = environment.inner.create_instances(instance_count, seed)
        self._random = np.random.default_rng([seed, 1])

    def reset_episodes(self, indices: np.ndarray) -> np.ndarray:
        return self._run_camera(self._instances.reset_episodes(indices))

    def apply_actions(self, indices: np.ndarray, actions: np.ndarray) -> StepResult:
        result = self._instances.apply_actions(indices, actions)
        return result._replace(observations=self._run_camera(result.observations))

    def _run_camera(self, observations: np.ndarray) -> np.ndarray:
        environment = self._environment
        signal_names = environment.inner.interface.observed_names
        scenes = [Variables(dict(zip(signal_names, row, strict=True))) for row in observations.tolist()]
        outputs = environment.camera.network([environment.render_image(scene, self._random) for scene in scenes])
        return environment.camera.function(np.array(list(outputs.values())))[0].full().T
