"""One module for each `structure` of `fit`. The module has the structure's name, and defines `STRUCTURE`."""

import importlib
import pkgutil

from loopwright.errors import DataError, suggest_name
from loopwright.identification.grey_box import GreyBox
from loopwright.identification.structure import Structure

_GREY_BOX_MODULE = "grey_box"


def load_structure(structure: str | GreyBox) -> Structure:
    """Return the structure that the argument of `fit` selects. Only its module is imported."""
    if isinstance(structure, GreyBox):
        return importlib.import_module(f"{__name__}.{_GREY_BOX_MODULE}").create_structure(structure)
    structure_names = [module.name for module in pkgutil.iter_modules(__path__) if module.name != _GREY_BOX_MODULE]
    if structure not in structure_names:
        choices = [*structure_names, "an lw.GreyBox"]
        raise DataError(f"There is no structure {structure!r}. {suggest_name(structure, choices)}")
    return importlib.import_module(f"{__name__}.{structure}").STRUCTURE
