"""The solver settings that `tune` chose for a design, and their file."""

import json
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from loopwright.control.mpc.specification import MPC
from loopwright.design.specification import Design, check_design
from loopwright.errors import DesignError
from loopwright.files import validate_file_suffix, validate_path, write_file_atomically
from loopwright.model import RK3, RK4, Euler, Integrator, Midpoint
from loopwright.tuning.fingerprint import compute_digests, remove_defaults
from loopwright.tuning.migrations import FORMAT_VERSION, compute_version_1_digest, migrate_entries

# The value of `integrator` in a file that keeps the design's own.
SPECIFIED_INTEGRATOR = "as stated"
_INTEGRATORS: dict[str, Integrator | None] = {
    SPECIFIED_INTEGRATOR: None,
    "RK4": RK4(),
    "RK3": RK3(),
    "Midpoint": Midpoint(),
    "Euler": Euler(),
}
_KEYS = ("problem", "integrator", "grid", "budget", "iterations", "tolerance", "trust", "fused", "specification")


@dataclass(frozen=True)
class Tuning:
    """Solver settings for one design. The settings have the meanings of the keywords of `MPC` and `Design`.

    `specification` has a digest of each part of that design, and `problem` is one digest of the whole. In a file of
    version 1, `specification` is empty. `note` describes the result of the search.
    """

    problem: str
    integrator: str
    grid: tuple[int, ...]
    budget: int
    iterations: int
    tolerance: float
    trust: float
    fused: bool
    note: str = field(default="", compare=False)
    specification: Mapping[str, str] = field(default_factory=dict, hash=False)

    def apply(self, design: Design) -> Design:
        """Return `design` with these solver settings. Raises DesignError if it was edited after tuning."""
        check_design(design)
        design = design.without_tuning()
        controller = get_tunable_controller(design)
        self._check_current(design, controller)
        tuned_controller = controller.replace(
            integrator=_INTEGRATORS[self.integrator] or controller.options.integrator,
            grid=self.grid,
            budget=self.budget,
            iterations=self.iterations,
            tolerance=self.tolerance,
            trust=self.trust or None,
        )
        return design.with_tuning(tuned_controller, self.fused)

    def find_overridden_options(self, design: Design) -> list[str]:
        """Return the solver options that `design` specifies and this tuning replaces by other values."""
        specified = remove_defaults(vars(get_tunable_controller(design).options), MPC)
        tuned = vars(get_tunable_controller(self.apply(design)).options)
        return [name for name, value in specified.items() if value != tuned[name]]

    def _check_current(self, design: Design, controller: MPC) -> None:
        advice = "Run tune again, or delete the tuning's file."
        if self.specification:
            edited = sorted({name for name, _ in compute_digests(design).items() ^ self.specification.items()})
            if edited:
                raise DesignError(f"This tuning was found before an edit of the design's {', '.join(edited)}. {advice}")
            return
        if compute_version_1_digest(controller) != self.problem:
            raise DesignError(
                f"This tuning was found for another problem: its model, costs, constraints or horizon differ. {advice}"
            )
        for name, value, maximum in (
            ("budget", self.budget, controller.options.budget),
            ("iterations", self.iterations, controller.options.iterations),
        ):
            if maximum is not None and value > maximum:
                raise DesignError(f"This tuning has {name}={value:g}, but the design specifies {maximum:g}. {advice}")

    def save(self, path: str | Path) -> Path:
        """Write the tuning to the TOML file `path`, and return that path."""
        if validate_path(path).exists():
            # A mistyped name must not replace the design file.
            validate_file_suffix(path, "toml")
        entries = [
            ("problem", self.problem, "digest of the problem that was tuned"),
            ("integrator", self.integrator, "takes one step in each stage"),
            ("grid", self.grid, "length of each stage, in control periods"),
            ("budget", self.budget, "maximum estimated cycles in a step"),
            ("iterations", self.iterations, "maximum QP iterations in an SQP iteration"),
            ("tolerance", self.tolerance, "a smaller predicted reduction, as a fraction of the cost, ends a step"),
            ("trust", self.trust, "maximum linearisation error, as a fraction of the cost; 0 takes full steps"),
            ("fused", self.fused, "whether to use fused multiply-add"),
        ]
        lines = [f"# {line}" for line in ["Written by `loopwright tune`.", *self.note.splitlines()]]
        lines.append(f"version = {FORMAT_VERSION if self.specification else 1}")
        lines += [f"{key} = {json.dumps(value)}  # {description}" for key, value, description in entries]
        if self.specification:
            lines += ["", "[specification]  # digests of the design's parts, by which an edit is detected"]
            lines += [f"{name} = {json.dumps(digest)}" for name, digest in sorted(self.specification.items())]
        return write_file_atomically(path, "\n".join(lines) + "\n")


def load_tuning(path: str | Path) -> Tuning:
    """Read the solver settings that `loopwright tune` or `Tuning.save` wrote.

    Parameters
    ----------
    path : str or Path
        A TOML file of any format version up to the current one.

    Returns
    -------
    Tuning
        The settings. Its `apply(design)` returns the tuned design, unless that design was edited after tuning.

    Examples
    --------
    >>> tuning = lw.load_tuning("motor.tuning.toml")  # doctest: +SKIP
    >>> design = tuning.apply(lw.load_design("motor.py", tuned=False))  # doctest: +SKIP
    """
    try:
        entries = migrate_entries(tomllib.loads(validate_path(path).read_text(encoding="utf-8-sig")), path)
    except OSError as error:
        raise DesignError(f"Cannot read {path}: {error.strerror}. Give the file that tune wrote.") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise DesignError(f"{path} is not a valid tuning: {error}. Run tune again.") from None
    if mismatched_keys := sorted(set(entries) ^ set(_KEYS)):
        key = mismatched_keys[0]
        problem = "has the unknown" if key in entries else "lacks the"
        raise DesignError(f"{path} {problem} entry {key!r}. A tuning has: {', '.join(_KEYS)}.")
    specification = entries["specification"]
    if not isinstance(specification, dict) or not all(isinstance(digest, str) for digest in specification.values()):
        raise DesignError(f"In {path}, [specification] must be a table of strings. Run tune again.")
    integrator = {name.lower(): name for name in _INTEGRATORS}.get(str(entries["integrator"]).lower())
    if integrator is None or not isinstance(entries["grid"], list) or not isinstance(entries["fused"], bool):
        raise DesignError(
            f"In {path}, integrator must be one of {list(_INTEGRATORS)}, grid a list, and fused true or false."
        )
    for key in ("budget", "iterations", "tolerance", "trust"):
        if type(entries[key]) not in (int, float):
            raise DesignError(f"In {path}, {key} must be a number, got {entries[key]!r}.")
    return Tuning(
        problem=entries["problem"],
        integrator=integrator,
        grid=tuple(entries["grid"]),
        budget=entries["budget"],
        iterations=entries["iterations"],
        tolerance=entries["tolerance"],
        trust=entries["trust"],
        fused=entries["fused"],
        specification=specification,
    )


def get_tunable_controller(design: Design) -> MPC:
    """Return the design's controller. Raises DesignError unless it is a native MPC."""
    if not isinstance(design.controller, MPC) or design.controller.backend != "native":
        raise DesignError(f"Only MPC on the native back end can be tuned, and this is {design.controller!r}.")
    return design.controller
