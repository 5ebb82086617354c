"""Validation of weights by signal name, and their conversion to a matrix or to tunables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike, NDArray

from loopwright.control.tunables.settings import ByStage, Settings, Tunable
from loopwright.errors import DesignError, suggest_name

# A key is a name or a tuple of names.
Weights = Mapping[Any, ArrayLike | ByStage]


@dataclass(frozen=True, eq=False)
class WeightBlock:
    """`scale` times `matrix`, on some rows of a residual."""

    rows: list[int]
    matrix: NDArray[np.float64]
    scale: ca.SX


def list_weighted_names(weights: Weights, parameter_name: str, allowed: Sequence[str]) -> list[str]:
    if not isinstance(weights, Mapping):
        raise DesignError(
            f'Give {parameter_name} by name, as {{"speed": 10}} or {{("x", "y"): matrix}}, got {weights!r}.'
        )
    signal_names = [name for key in weights for name in _get_group(key)]
    for name in signal_names:
        if name not in allowed:
            raise DesignError(
                f"{parameter_name} names {name!r}, which cannot be weighted there. {suggest_name(name, allowed)}"
            )
        if signal_names.count(name) > 1:
            raise DesignError(f"{parameter_name} names {name!r} twice. Give each signal one weight or matrix row.")
    return signal_names


def create_weight_matrix(weights: Weights, parameter_name: str, order: Sequence[str]) -> NDArray[np.float64]:
    """Return the matrix in `order`. A tuple of names takes one number for all, one each, or a full matrix."""
    matrix = np.zeros((len(order), len(order)))
    for key, value in weights.items():
        group = _get_group(key)
        rows = [order.index(name) for name in group]
        matrix[np.ix_(rows, rows)] = _parse_block(value, f"{parameter_name}[{key!r}]", len(group))
    return matrix


def declare_weights(
    weights: Weights, parameter_name: str, settings: Settings, row_indices: Mapping[str, int]
) -> list[WeightBlock]:
    """Each number becomes the tunable `weight.NAME`. A full matrix gets one factor, which keeps it semidefinite."""
    prefix = parameter_name.removesuffix("s")
    blocks = []
    for key, value in weights.items():
        group = _get_group(key)
        label = f"{parameter_name}[{key!r}]"
        stages = value.values if isinstance(value, ByStage) else [value]
        matrices = np.array([_parse_block(stage, label, len(group)) for stage in stages])
        if np.count_nonzero(matrices) > np.count_nonzero(matrices.diagonal(axis1=1, axis2=2)):
            scale = settings.add(Tunable(f"{prefix}_factor.{group[0]}", "", 1.0, least=0))
            blocks.append(WeightBlock([row_indices[name] for name in group], matrices[0], scale))
            continue
        for index, name in enumerate(group):
            values = matrices[:, index, index].tolist()
            schedule = values if len(values) > 1 else None
            scale = settings.add(Tunable(f"{prefix}.{name}", "", values[0], least=0), schedule)
            blocks.append(WeightBlock([row_indices[name]], np.ones((1, 1)), scale))
    return blocks


def _get_group(key: str | tuple[str, ...]) -> tuple[str, ...]:
    return key if isinstance(key, tuple) else (key,)


def _parse_block(value: object, label: str, size: int) -> NDArray[np.float64]:
    try:
        block = np.array(value, dtype=float)
    except (TypeError, ValueError):
        raise DesignError(f"{label} is {value!r}. Give a number, or a matrix for a tuple of names.") from None
    if block.shape not in ((), (size,), (size, size)):
        raise DesignError(
            f"{label} has shape {block.shape}, but names {size} signals. "
            f"Give one number, a list of {size}, or a {size} by {size} matrix."
        )
    if not np.isfinite(block).all():
        raise DesignError(f"{label} is not finite. Give finite weights.")
    if block.ndim < 2:
        block = np.diag(np.broadcast_to(block, size))
    scale = np.sqrt(np.abs(np.diag(block)))
    scale[scale == 0] = 1
    normalised = block / np.outer(scale, scale)
    if not np.allclose(normalised, normalised.T, atol=1e-6):
        raise DesignError(f"{label} is not symmetric. Give (W + W.T) / 2 if that is what you mean.")
    if np.linalg.eigvalsh(normalised).min() < -1e-8:
        raise DesignError(f"{label} would reward an error. Weights must be zero or more, matrices semidefinite.")
    return (block + block.T) / 2
