"""The parts that a bundle is assembled from."""

from dataclasses import dataclass, field

from loopwright.files import FIRMWARE_DIRECTORY


@dataclass(frozen=True)
class StepCycles:
    """The estimated cycles of one control step.

    `min_cycles` is the worst case of one iteration, and `max_cycles` that of the iteration limit.
    `retuned_cycles` replaces `min_cycles` once a weight has changed, which invalidates a linear problem's tables.
    `check_cycles` is the part of `min_cycles` that checks the step against the nonlinear model.
    `unbudgeted_cycles` is the part of every step that is not charged to the solver's budget.
    """

    min_cycles: float
    max_cycles: float
    retuned_cycles: float = 0.0
    check_cycles: float = 0.0
    unbudgeted_cycles: float = 0.0

    def add_cycles(self, cycles: float, unbudgeted_cycles: float) -> "StepCycles":
        retuned = self.retuned_cycles and self.retuned_cycles + cycles
        return StepCycles(
            self.min_cycles + cycles, self.max_cycles + cycles, retuned, self.check_cycles, unbudgeted_cycles
        )

    def compute_worst_cycles(self, budget: float) -> float:
        return max(self.min_cycles, min(budget + self.unbudgeted_cycles, self.max_cycles))


@dataclass(frozen=True)
class Part:
    """C files whose `lw_` and `LW_` become the design's prefix, and what they add to the shared files.

    `sizes` are macros as {name: (value, description)}. `verbatim` files keep their paths and text, and `cmake` is
    appended to the bundle's CMakeLists.txt. `cycles` is what the part adds to every step, and `bounds` is the range
    that a solver adds to that.
    """

    files: dict[str, str]
    sizes: dict[str, tuple[object, str]] = field(default_factory=dict)
    verbatim: dict[str, str] = field(default_factory=dict)
    cmake: str = ""
    cycles: float = 0.0
    bounds: StepCycles | None = None


def read_firmware_sources(directory: str) -> dict[str, str]:
    """Return the hand-written C in one directory of firmware/, by file name."""
    return {
        path.name: path.read_text(encoding="utf-8") for path in sorted((FIRMWARE_DIRECTORY / directory).glob("*.[ch]"))
    }
