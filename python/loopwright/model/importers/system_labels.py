"""Reconciles the signal labels of a python-control system with the names that a user gives for them."""

import re
from typing import Any

from loopwright.errors import ModelError
from loopwright.model.importers.port_matching import match_elements
from loopwright.signals import declare_signals, get_names


def order_by_labels(system: Any, options: dict[str, Any]) -> Any:
    """Return the state-space `system` with its signals in the order of the states, inputs and outputs in `options`."""
    if not hasattr(system, "input_labels"):
        return system
    labels = {"states": system.state_labels, "inputs": system.input_labels, "outputs": system.output_labels}
    requested = {group: get_names(declare_signals(options.get(group, labels[group]), group)) for group in labels}
    if set(requested["inputs"]) & set(labels["outputs"]) and set(requested["outputs"]) & set(labels["inputs"]):
        raise ModelError(
            f"The system has the inputs {labels['inputs']} and the outputs {labels['outputs']}, but inputs is "
            f"{requested['inputs']} and outputs is {requested['outputs']}. Exchange them."
        )
    orders = {group: _get_order(labels[group], requested[group], group) for group in labels}
    if all(order == sorted(order) for order in orders.values()):
        return system
    x, u, y = orders.values()
    ordered_labels = {group: [labels[group][index] for index in order] for group, order in orders.items()}

    matrices = system.A[x][:, x], system.B[x][:, u], system.C[y][:, x], system.D[y][:, u]
    return type(system)(*matrices, dt=system.dt, remove_useless_states=False, **ordered_labels)


def _get_order(labels: list[str], requested: list[str], group: str) -> list[int]:
    """Return the index in `labels` of each requested name. Model reports a wrong count or a repeated name."""
    if len(requested) != len(labels) or len(set(requested)) != len(requested):
        return list(range(len(labels)))
    # python-control's default labels are positions: x[1] is not the signal x1.
    if all(re.fullmatch(r"[xuy]\[\d+\]", label) for label in labels) and set(labels) != set(requested):
        return list(range(len(labels)))
    try:
        matches = match_elements(labels, requested)
    except ModelError as error:
        raise ModelError(f"Cannot name the {group} of the system: {error}") from None
    return [matches.index(name) for name in requested]
