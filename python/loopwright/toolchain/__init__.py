"""Builds and flashes firmware from generated C, and finds the system tools that this needs."""

import lazy_loader

# The names in __init__.pyi load on first use, so that checking the tools does not import CasADi.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
