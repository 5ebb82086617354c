"""Generates a self-contained directory of C from a Design."""

from loopwright.codegen.bundle import Bundle, generate

__all__ = ["Bundle", "generate"]
