"""A camera and its network, as a sensor of a design."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import casadi as ca

from loopwright.checks import validate_finite
from loopwright.control.controller import Controller
from loopwright.errors import DesignError
from loopwright.immutable.specification import Specification
from loopwright.model import Model
from loopwright.model.equations import convert_to_vector, evaluate_equations
from loopwright.nn.image_network import PictureNetwork
from loopwright.signals import Signal, Variables, get_names

_MAX_SAMPLE_STEPS = 10_000


class Camera(Specification):
    """A greyscale camera with an image network, whose outputs replace the design's measurements of the same names.

    Parameters
    ----------
    network : PictureNetwork
        The network that runs on each image.
    sample_time : float, optional
        Seconds between images: an integer number of control periods, by default one.
    stacked : int
        For a network with several channels, the number of consecutive images that it takes, oldest first.
    read : callable, optional
        ``read(v)`` returns other signals in place of the outputs, as ``{name: expression of the outputs}``.
    when : callable, optional
        Unless ``when(v)`` holds, the image's samples are missing.
    check_images : bool
        Whether the samples are also missing for an image that is frozen, or far outside the statistics of the training
        images. For a network without statistics, that applies to images without any feature.

    Examples
    --------
    >>> from loopwright.vision import pads
    >>> camera = lw.Camera(lw.load_picture_network(pads.TRAINED), sample_time=0.05)
    """

    def __init__(
        self,
        network: PictureNetwork,
        *,
        sample_time: float | None = None,
        stacked: int = 1,
        read: Callable[[Variables], Mapping[str, Any]] | None = None,
        when: Callable[[Variables], Any] | None = None,
        check_images: bool = True,
    ) -> None:
        if not isinstance(network, PictureNetwork):
            raise DesignError(
                f"A camera needs an lw.PictureNetwork, not {type(network).__name__}. Get one from lw.fit_pictures or "
                "lw.load_picture_network."
            )
        channels = network.shape[2]
        if stacked != channels:
            raise DesignError(
                f"The network takes {channels} channels, and the camera gives {stacked!r}: its images are greyscale. "
                f"If the channels are consecutive images, give stacked={channels}."
            )
        self.network = network
        self.stacked = channels
        self.shape = network.shape[:2]
        self.check_images = bool(check_images)
        self.sample_time = None if sample_time is None else validate_finite(sample_time, "sample_time", DesignError)
        outputs = ca.SX.sym("outputs", len(network.outputs))
        output_values = dict(zip(get_names(network.outputs), ca.vertsplit(outputs), strict=True))
        readings = output_values if read is None else evaluate_equations(read, Variables(output_values), "read")
        if not isinstance(readings, Mapping):
            raise DesignError(f'read must return {{"name": expression}}, not {readings!r:.80}.')
        self.signals = network.outputs if read is None else tuple(map(Signal, readings))
        is_valid = 1 if when is None else evaluate_equations(when, Variables(output_values), "when")
        results = [
            convert_to_vector(readings, "read", list(readings), "signal"),
            convert_to_vector(is_valid, "when", ["it"], "condition"),
        ]
        # From the network's outputs to the signals, and whether they are valid.
        self.function = ca.Function("camera", [outputs], list(map(ca.densify, results)))

    def added_to(self, model: Model) -> Model:
        """Return `model` with the camera's signals as further outputs, so that a control law can read them."""
        missing = (signal for signal in self.signals if signal.name not in model.signals)
        return model.extend(outputs={signal.name: (signal.unit, lambda _: 0) for signal in missing})

    def get_sample_steps(self, dt: float) -> int:
        """Return the control steps from one image to the next."""
        steps = (dt if self.sample_time is None else self.sample_time) / dt
        if not 0.5 < steps <= _MAX_SAMPLE_STEPS or abs(steps - round(steps)) > 1e-4 * steps:
            raise DesignError(
                f"The camera's sample_time is {steps * dt:g} s. Give an integer number of control periods of {dt:g} s, "
                f"from 1 to {_MAX_SAMPLE_STEPS:,}."
            )
        return round(steps)

    def check_design(self, controller: Controller, measurements: Sequence[Signal], is_model_based: bool) -> None:
        """Raise DesignError unless the camera suits a design. If `modelled`, only the model's signals count."""
        self.get_sample_steps(controller.dt)
        model = controller.model
        camera_names = get_names(self.signals)
        measured = get_names(measurements)
        for signal in (*controller.observed, *measurements) if is_model_based else ():
            if signal.name in camera_names and model.select([signal.name])(*model.create_symbols()).is_constant():
                raise DesignError(
                    f"With an estimator or a delay, the controller knows only what its model explains, and nothing "
                    f"there explains {signal.name!r}. Give it an equation with model.extend, or use it in the "
                    "camera's read or when."
                )
        if not set(camera_names) & set(measured):
            raise DesignError(
                f"The camera gives {camera_names}, but the design measures {measured}. Signals are matched by name: "
                "rename the outputs, or give the camera a read function."
            )
        for signal in self.signals:
            unit = measurements[measured.index(signal.name)].unit if signal.name in measured else ""
            if signal.unit and unit and signal.unit != unit:
                raise DesignError(
                    f"{signal.name!r} is in {unit} in the design, but in {signal.unit} from the camera. "
                    "Convert it with the camera's read function."
                )

    def __repr__(self) -> str:
        return f"Camera({self.shape[0]}x{self.shape[1]}; gives {', '.join(get_names(self.signals))})"
