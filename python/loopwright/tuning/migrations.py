"""The versions of the tuning file, and all that only older versions need.

Version 1 identifies the MPC's problem by the one digest `problem`. Version 2 adds the table `specification`.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from loopwright.control.mpc.specification import MPC
from loopwright.control.tunables.bounds import Soft
from loopwright.errors import DesignError
from loopwright.model import Model
from loopwright.signals import Array, get_names

FORMAT_VERSION = 2


def migrate_entries(entries: dict[str, Any], path: str | Path) -> dict[str, Any]:
    """Return a file's `entries` with the keys of the current version, and without `version`."""
    entries = dict(entries)
    version = entries.pop("version", None)
    if version not in range(1, FORMAT_VERSION + 1):
        raise DesignError(
            f"{path} is not a tuning of version 1 to {FORMAT_VERSION}. Upgrade Loopwright, or run tune again."
        )
    if version == 1:
        entries.setdefault("specification", {})
    elif not entries.get("specification"):
        raise DesignError(f"{path} lacks its [specification] table. Run tune again.")
    return entries


def compute_version_1_digest(controller: MPC) -> str:
    """Return the `problem` of version 1, which covers neither the solver options nor the rest of a design."""
    model = controller.model
    uniform = controller.replace(grid=None) if controller.options.grid else controller
    tunables = {tunable.name: tunable.nominal for tunable in uniform.settings.tunables}
    tunable_names = sorted(name for name in tunables if not name.startswith("solver."))
    numbers = [controller.dt, controller.horizon, *(tunables[name] for name in tunable_names)]
    for function in (model.dynamics, model.observe):
        for point in _sample_version_1_points(model):
            numbers += function(*point).full().ravel().tolist()
    numbers += uniform.tracking_weight.ravel().tolist()
    text = json.dumps([list(model.signals), get_names(controller.references), tunable_names])
    text += _describe_version_1_constants(controller)
    text += " ".join(f"{number:.4e}" for number in numbers)
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _sample_version_1_points(model: Model) -> Iterator[tuple[Array, Array, Array]]:
    # NumPy guarantees the integers of PCG64, but not the distributions of a Generator.
    bits = np.random.PCG64(0)

    def perturb(values: Array) -> Array:
        fractions = (bits.random_raw(len(values)) >> np.uint64(11)) * 2.0**-53
        return values + 0.3 * np.where(values == 0, 1, values) * (2 * fractions - 1)

    state, inputs, parameters = model.operating_point
    yield state, inputs, parameters
    for _ in range(5):
        yield perturb(state), perturb(inputs), parameters


def _describe_version_1_constants(controller: MPC) -> str:
    """Return the parts of the formulation that are not tunables."""

    def get_penalties(bounds: Mapping[str, Any] | None) -> dict[str, float | None]:
        return {name: bound.penalty for name, bound in (bounds or {}).items() if isinstance(bound, Soft)}

    def format_matrices(weights: Any) -> dict[str, Any]:
        items = weights.items() if isinstance(weights, Mapping) else []
        return {str(key): np.char.mod("%.4e", weight).tolist() for key, weight in items if np.ndim(weight) == 2}

    formulation = controller.formulation
    constants = {
        "fuel": formulation.fuel,
        "exclusive": formulation.exclusive,
        "control_horizon": formulation.control_horizon,
        "terminal_state": formulation.terminal_state,
        "bounds": get_penalties(formulation.bounds),
        "rate_bounds": get_penalties(formulation.rate_bounds),
        "terminal_weights": format_matrices(formulation.terminal_weights),
        "rate_weights": format_matrices(formulation.rate_weights),
    }
    return json.dumps({key: value for key, value in constants.items() if value}, sort_keys=True, default=str)
