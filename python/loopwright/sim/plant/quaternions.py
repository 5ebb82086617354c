"""Makes unit quaternions of the components that a scenario specifies."""

from collections.abc import Collection, Sequence

import numpy as np

from loopwright.errors import DesignError
from loopwright.model.rotations import Rotations
from loopwright.signals import Array, Signal, get_names


def complete_quaternions(
    rotations: Rotations, signals: Sequence[Signal], table: Array, specified: Collection[str]
) -> None:
    """In each row of `table`, scale the other components from their nominal values, so that the length is 1."""
    for group in _list_columns(rotations, signals, specified):
        specified_columns = [column for column in group if signals[column].name in specified]
        other_columns = [column for column in group if column not in specified_columns]
        table[:, other_columns] = [signals[column].nominal for column in other_columns]
        if length := np.linalg.norm(table[0, other_columns]):
            remainder = np.maximum(0, 1 - (table[:, specified_columns] ** 2).sum(axis=1, keepdims=True))
            table[:, other_columns] *= np.sqrt(remainder) / length


def normalise_quaternions(
    rotations: Rotations, signals: Sequence[Signal], table: Array, specified: Collection[str], role: str
) -> None:
    """Complete each quaternion with a `specified` component, and scale it to length 1."""
    complete_quaternions(rotations, signals, table, specified)
    for group in _list_columns(rotations, signals, specified):
        lengths = np.linalg.norm(table[:, group], axis=1, keepdims=True)
        if not lengths.all():
            components = ", ".join(signals[column].name for column in group)
            raise DesignError(f"{role} makes the quaternion ({components}) zero. Give a quaternion of length 1.")
        table[:, group] /= lengths


def _list_columns(rotations: Rotations, signals: Sequence[Signal], specified: Collection[str]) -> list[list[int]]:
    signal_names = get_names(signals)
    groups = [group for group in rotations.select(signal_names).quaternions if any(n in specified for n in group)]
    return [[signal_names.index(name) for name in group] for group in groups]
