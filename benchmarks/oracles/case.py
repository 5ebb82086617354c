"""A family of seeded cases, and the outcome of one case."""

import warnings
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

import loopwright as lw
from loopwright.progress import suppress_progress


class MismatchError(Exception):
    """The product's result differs from the oracle's."""


class Case(NamedTuple):
    """`group_random` repeats its draws for every case of a group, so that those cases share one compiled design."""

    number: int
    group_number: int
    random: np.random.Generator
    group_random: np.random.Generator


class Outcome(NamedTuple):
    status: Literal["match", "mismatch", "rejected"]
    message: str = ""


@dataclass(frozen=True)
class Family:
    """`check` raises MismatchError on a wrong result. `./run test` runs the first `quick_count` cases."""

    name: str
    check: Callable[[Case], None]
    case_count: int
    group_size: int = 1
    quick_count: int = 2

    def evaluate_case(self, number: int, seed: int = 0) -> Outcome:
        """An error that the product raises on purpose is a rejection. Any other exception is a mismatch."""
        family_seed = zlib.crc32(self.name.encode())
        group_number = number // self.group_size
        random = np.random.default_rng([seed, family_seed, 0, number])
        group_random = np.random.default_rng([seed, family_seed, 1, group_number])
        try:
            with suppress_progress(), warnings.catch_warnings(action="ignore"):
                self.check(Case(number, group_number, random, group_random))
        except lw.LoopwrightError as error:
            return Outcome("rejected", str(error))
        except Exception as error:
            return Outcome("mismatch", f"{type(error).__name__}: {error}")
        return Outcome("match")


def check_close(actual: ArrayLike, expected: ArrayLike, tolerance: ArrayLike, description: str) -> None:
    """Raise MismatchError unless every absolute difference is within `tolerance`. A NaN never matches."""
    if np.shape(expected) not in ((), np.shape(actual)):
        raise MismatchError(f"{description} has the shape {np.shape(actual)}, expected {np.shape(expected)}.")
    ratios = np.abs(np.subtract(actual, expected)) / tolerance
    if not np.all(ratios <= 1):
        raise MismatchError(f"{description} differs by {np.max(ratios):.3g} times its tolerance.")
