"""Validation of a learned model on logs, and its cost on a microcontroller."""

from loopwright.assessment.assessment import Assessment, assess

__all__ = ["Assessment", "assess"]
