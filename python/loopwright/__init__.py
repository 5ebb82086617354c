"""From equations or a measured log to model predictive control on a microcontroller."""

from typing import Any

import lazy_loader

from loopwright.interrupts import guard_entry_point, interruptible

# The names in __init__.pyi load on first use, so that the command line starts without CasADi, pandas or matplotlib.
_load_attribute, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


@interruptible
def __getattr__(name: str) -> Any:
    globals()[name] = guard_entry_point(_load_attribute(name))
    return globals()[name]
