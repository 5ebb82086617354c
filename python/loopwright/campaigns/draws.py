"""The random values of each run of a campaign."""

import textwrap
import zlib
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from loopwright.checks import validate_finite
from loopwright.errors import DesignError, suggest_name

_RESERVED_NAMES = ("number", "seed", "drawn", "failure")


class Case:
    """The values of one run, as `case.mass` or `case["wind speed"]`, with the run's `number` and `seed`.

    Each value depends only on the campaign's seed, the run's number and its name, so adding one changes no other.
    """

    def __init__(self, vary: Mapping[str, Any], seed: int, number: int) -> None:
        self.number = number
        self.seed = int(np.random.SeedSequence([seed, number]).generate_state(1)[0])
        self.drawn = {}
        for label, distribution in vary.items():
            name_hash = zlib.crc32(ascii(_remove_unit(label)).encode())
            self.drawn[label] = _draw_value(distribution, np.random.default_rng([seed, number, name_hash]))

    def __getitem__(self, name: str) -> Any:
        values = {_remove_unit(label): value for label, value in self.drawn.items()} | self.drawn
        if name not in values:
            raise DesignError(f"The scenario uses {name!r}, which is not varied. {suggest_name(name, self.drawn)}")
        return values[name]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self[name]

    def __repr__(self) -> str:
        assignments = [
            f"{label} = {cell:.4g}" if isinstance(cell, float) else f"{label} = {cell}"
            for label, cell in tabulate_draws(self).items()
        ]
        return ", ".join([*assignments, f"seed = {self.seed}"])


def tabulate_draws(case: Case) -> dict[str, float | str]:
    """Return the drawn values as table cells: numbers, and the names of other choices."""
    return {
        label: float(value) if isinstance(value, Real) else _get_choice_name(value)
        for label, value in case.drawn.items()
    }


def validate_distributions(vary: Mapping[str, Any]) -> None:
    for label, distribution in vary.items():
        if not isinstance(label, str) or _remove_unit(label) in _RESERVED_NAMES:
            raise DesignError(f"vary cannot use the name {label!r}. Use a string other than {_RESERVED_NAMES}.")
        name = _remove_unit(label)
        if sum(_remove_unit(str(other)) == name for other in vary) > 1:
            raise DesignError(f"vary has {name!r} twice. Give each entry a unique name.")
        if isinstance(distribution, tuple) and len(distribution) == 2:
            low, high = (
                validate_finite(bound, f"Each bound of vary[{label!r}]", DesignError) for bound in distribution
            )
            if low > high:
                raise DesignError(f"vary[{label!r}] must be (low, high) with low <= high, got {distribution}.")
        elif not ((isinstance(distribution, list) and distribution) or hasattr(distribution, "rvs")):
            raise DesignError(
                f"vary[{label!r}] must be a range (low, high), a list of choices, or a distribution such as "
                f"scipy.stats.norm(0, 1), got {distribution!r:.80}."
            )


def describe_distribution(distribution: Any) -> str:
    if isinstance(distribution, tuple):
        return f"from {float(distribution[0]):g} to {float(distribution[1]):g}"
    if isinstance(distribution, list):
        return f"one of {textwrap.shorten(', '.join(map(_get_choice_name, distribution)), 80)}"
    family = getattr(distribution, "dist", None)
    return f"from a {getattr(family, 'name', 'custom')} distribution"


def _get_choice_name(choice: Any) -> str:
    return str(getattr(choice, "name", choice))


def _remove_unit(label: str) -> str:
    """Return "mass" for "mass [kg]"."""
    return label.partition(" [")[0]


def _draw_value(distribution: Any, random: np.random.Generator) -> Any:
    if isinstance(distribution, tuple):
        return random.uniform(float(distribution[0]), float(distribution[1]))
    if isinstance(distribution, list):
        return distribution[random.integers(len(distribution))]
    return distribution.rvs(random_state=random)
