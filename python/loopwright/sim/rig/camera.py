"""Renders the plant for a design's camera."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from loopwright.design.specification import Design
from loopwright.errors import DesignError
from loopwright.estimation.camera import Camera
from loopwright.schedules.base import find_first_sample
from loopwright.signals import Array, Variables, get_names
from loopwright.sim.rig.converters import Converters
from loopwright.sim.scenario.faults import Missing, SignalFault, Stuck
from loopwright.sim.scenario.specification import CAMERA, Scenario


class ImageReceiver(Protocol):
    def show(self, image: ArrayLike, /) -> None: ...


class CameraSimulator:
    """`get_scene(step, scene_step)` returns, during `step`, the plant's signals and parameters at `scene_step`."""

    def __init__(
        self,
        design: Design,
        camera: Camera,
        scenario: Scenario,
        step_count: int,
        get_scene: Callable[[int, int], Array],
    ) -> None:
        if scenario.picture is None:
            raise DesignError(
                "The design has a camera, so the scenario needs picture=lambda v, random: ..., which renders "
                f"{camera.shape[0]} rows of {camera.shape[1]} pixels from the plant's signals."
            )
        _validate_imperfections(scenario)
        self.measurement_indices = [get_names(design.measurements).index(name) for name in get_names(design.seen)]
        self._render_image = scenario.picture
        self._seed = scenario.seed
        self._get_scene = get_scene
        self._scene_names = get_names((*scenario.plant.signals, *scenario.plant.parameters))
        self._frame_interval = camera.get_sample_steps(design.dt)
        self._delay_steps = find_first_sample(scenario.get_delay(CAMERA), design.dt)
        # Its sample is the index of the step that an image shows, so dropouts and faults apply to whole images.
        self._converter = Converters(scenario, [CAMERA], step_count, design.dt)

    def send_image(self, step: int, measurements: Array, receiver: ImageReceiver) -> None:
        """Send an image if one is due, and set the measurements that the firmware infers from images to NaN."""
        measurements[self.measurement_indices] = np.nan
        is_due = step % self._frame_interval == 0
        delayed_step = max(step - self._delay_steps, 0) if is_due else np.nan
        (scene_step,) = self._converter.convert_samples(step, np.array([delayed_step]))
        if is_due and not np.isnan(scene_step):
            scene = self._get_scene(step, int(scene_step))
            variables = Variables(dict(zip(self._scene_names, scene.tolist(), strict=True)))
            receiver.show(self._render_image(variables, np.random.default_rng([self._seed, int(scene_step)])))


def _validate_imperfections(scenario: Scenario) -> None:
    roles = ("noise", "bias", "saturation", "resolution", "lag")
    unsupported = [role for role in roles if CAMERA in getattr(scenario, role)]
    for fault in scenario.faults:
        affects_whole_image = isinstance(fault, Missing) or (isinstance(fault, Stuck) and fault.value is None)
        if isinstance(fault, SignalFault) and fault.signal == CAMERA and not affects_whole_image:
            unsupported.append(repr(fault))
    if unsupported:
        raise DesignError(
            f"A camera takes no {unsupported[0]}; render that in `picture`. It takes delay, dropout, sample_time, "
            "lw.Missing, and lw.Stuck without a value."
        )
