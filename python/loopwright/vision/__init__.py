"""Trains image networks on labelled images, and renders landing pads to test them on."""

from loopwright.vision.fitting import fit_pictures
from loopwright.vision.image_files import read_picture

__all__ = ["fit_pictures", "read_picture"]
