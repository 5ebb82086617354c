"""Open-loop excitation: firmware that applies its references as inputs and reads the sensors."""

from collections.abc import Mapping, Sequence
from typing import Any

from loopwright.checks import convert_to_name_list
from loopwright.control.law import Law
from loopwright.errors import DesignError
from loopwright.model import Model
from loopwright.signals import Signal, check_names, get_names


class OpenLoop(Law):
    """An open-loop law, for recording a log: each input is its own reference, clipped to `bounds`.

    Parameters
    ----------
    model : Model
        Only its signals' names, units and nominal values are used.
    dt : float, optional
        The control period in seconds. The default is that of a discrete model.
    measured : sequence of str, optional
        The states and outputs to read. The default is all states.
    bounds : mapping of str to (low, high), optional
        The range of each input.

    Examples
    --------
    >>> law = lw.OpenLoop(lw.plants.dc_motor(), dt=0.01, measured=["speed"], bounds={"voltage": (-24, 24)})
    """

    def __init__(
        self,
        model: Model,
        *,
        dt: float | None = None,
        measured: Sequence[str] | None = None,
        bounds: Mapping[str, Any] | None = None,
    ) -> None:
        self._measured = convert_to_name_list(measured, "measured", DesignError)
        input_names = get_names(model.inputs) if isinstance(model, Model) else []
        super().__init__(
            model, dt=dt, step=lambda _, reference: reference[input_names], references=input_names, bounds=bounds
        )

    def _select_observed(self, used_signals: tuple[Signal, ...]) -> tuple[Signal, ...]:
        measurable = (*self.model.states, *self.model.outputs)
        check_names(self._measured, "measured", measurable, "no state or output")
        return tuple(self.model.signals[name] for name in dict.fromkeys(self._measured or get_names(self.model.states)))
