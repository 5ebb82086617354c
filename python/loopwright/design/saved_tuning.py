"""Where `tune` saves its choice for a design file, and a warning for code that does not apply it."""

import sys
import warnings
from pathlib import Path

from loopwright.design.specification import Design
from loopwright.errors import UntunedWarning
from loopwright.interrupts import ENTRY_POINT_FRAMES

_EXAMPLES = Path(__file__).parents[1] / "examples"


def get_tuning_path(source: Path) -> Path:
    """Return the path beside the design file `source`, or for a built-in example, in the current directory."""
    path = source.with_suffix(".tuning.toml")
    return Path(path.name) if source.parent == _EXAMPLES else path


def warn_if_untuned(design: Design) -> None:
    """Warn if `design` is that of an imported design file, as after `from motor import design`, and lacks its tuning.

    Only the identity of the object shows that, since an equal design may be untuned on purpose.
    """
    if design.tuned or design.controller.backend != "native":
        return
    for name in design.defining_modules:
        namespace = vars(sys.modules[name]) if name in sys.modules else {}
        source = namespace.get("__file__") if namespace.get("design") is design else None
        if source and (path := get_tuning_path(Path(source))).is_file():
            warnings.warn(
                f"The commands apply {path}, and this design lacks it, so its firmware is not theirs. Use "
                f"lw.load_design({source!r}). Add tuned=False if you mean the design as specified.",
                UntunedWarning,
                stacklevel=3 + ENTRY_POINT_FRAMES,
            )
