"""The specification of a grey-box model: the user's equations, with what is unknown in them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from loopwright.checks import convert_to_name_list, validate_finite
from loopwright.errors import DataError, suggest_name
from loopwright.identification.storage import INTEGRATORS
from loopwright.immutable import freeze
from loopwright.model import Integrator, Model
from loopwright.signals import Signal, get_names

MAX_UNKNOWN_COUNT = 200


@dataclass(frozen=True, init=False, repr=False)
class GreyBox:
    """A grey-box structure for `fit`: physical equations with unknown parameters, and an optional residual network.

    Parameters
    ----------
    model : Model
        The equations. Its default parameter values are the initial guesses.
    unknown : sequence of str, or mapping
        The parameters to estimate, or for each of them its bounds ``(low, high)`` or None.
    residual : sequence of str
        The parameters, or the states' equations, to which a network's output is added.
    features : sequence of str, optional
        The network's inputs. The default is all states and inputs.
    integrator : Euler, Midpoint, RK3 or RK4, optional
        The method for training a continuous model. The default is RK4, with the substeps that its fastest mode needs.

    Examples
    --------
    >>> box = lw.GreyBox(lw.plants.dc_motor(), {"load": (-1, 1)}, residual=["speed"], features=["speed"])
    """

    model: Model
    unknown: dict[str, tuple[float, float] | None]
    residual: tuple[str, ...]
    features: tuple[str, ...]
    integrator: Integrator | None

    def __init__(
        self,
        model: Model,
        unknown: Sequence[str] | Mapping[str, tuple[float, float] | None] = (),
        *,
        residual: Sequence[str] = (),
        features: Sequence[str] | None = None,
        integrator: Integrator | None = None,
    ) -> None:
        if not isinstance(model, Model):
            raise DataError(f"GreyBox needs an lw.Model, got {type(model).__name__}.")
        bounds = {
            name: _validate_bounds(model.signals[name], unknown[name] if isinstance(unknown, Mapping) else None)
            for name in _validate_names(unknown, "unknown", model.parameters)
        }
        residual = _validate_names(residual, "residual", (*model.states, *model.parameters))
        feature_names = get_names((*model.states, *model.inputs)) if features is None else features
        feature_names = _validate_names(feature_names, "features", list(model.signals.values()))
        if not (bounds or residual) or len(bounds) > MAX_UNKNOWN_COUNT:
            raise DataError(f"Give GreyBox from 1 to {MAX_UNKNOWN_COUNT} unknown parameters, or a residual.")
        if features is not None and not (residual and feature_names):
            raise DataError("features lists the inputs of the residual network. Give at least one, and a residual.")
        if integrator is not None and (model.dt is not None or type(integrator) not in INTEGRATORS.values()):
            raise DataError(
                "integrator must be Euler, Midpoint, RK3 or RK4 for a continuous model, and otherwise None."
            )
        vars(self).update(
            model=model, unknown=freeze(bounds), residual=residual, features=feature_names, integrator=integrator
        )

    def __repr__(self) -> str:
        parts = [repr(self.model.name)]
        if self.unknown:
            parts.append(f"estimates {', '.join(self.unknown)}")
        if self.residual:
            parts.append(f"a network on {', '.join(self.features)} adds to {', '.join(self.residual)}")
        return f"GreyBox({'; '.join(parts)})"


def match_signals(model: Model, inputs: Sequence[Signal], outputs: Sequence[Signal]) -> list[tuple[Signal, ...]]:
    """Return the model's own input and output signals for these columns, with the inputs in the model's order."""
    if sorted(get_names(inputs)) != sorted(get_names(model.inputs)):
        raise DataError(
            f"Model {model.name!r} has the inputs {', '.join(get_names(model.inputs))}, but fit was given "
            f"{', '.join(get_names(inputs))}. Give them all, and name the log's columns as the model does: "
            "lw.read_log(...).select({new: old, ...}) renames them."
        )
    output_names = _validate_names(get_names(outputs), "outputs", (*model.states, *model.outputs))
    return [model.inputs, tuple(model.signals[name] for name in output_names)]


def _validate_names(value: Any, parameter_name: str, allowed: Sequence[Signal]) -> tuple[str, ...]:
    unique_names = tuple(dict.fromkeys(convert_to_name_list(value, parameter_name, DataError)))
    for name in unique_names:
        if name not in get_names(allowed):
            raise DataError(f"{parameter_name} cannot name {name!r}. {suggest_name(name, get_names(allowed))}")
    return unique_names


def _validate_bounds(parameter: Signal, bounds: Any) -> tuple[float, float] | None:
    if bounds is None:
        return None
    subject = f"The range of {parameter.name!r}"
    low, high = bounds if isinstance(bounds, tuple | list) and len(bounds) == 2 else (bounds, math.nan)
    low = validate_finite(low, f"{subject} is (low, high): low", DataError)
    high = validate_finite(high, f"{subject} is (low, high): high", DataError)
    if not low < parameter.nominal < high:
        raise DataError(f"{subject} must contain the initial guess {parameter.nominal:g}, got {bounds!r}.")
    return low, high
