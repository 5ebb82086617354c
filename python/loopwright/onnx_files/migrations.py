"""The migrations of the descriptions in Loopwright's own ONNX files. Each upgrades one version to the next."""

from collections.abc import Callable, Mapping
from typing import Any

Description = dict[str, Any]
# By the version that each migration reads.
Migrations = Mapping[int, Callable[[Description], Description]]


def _add_image_statistics(description: Description) -> Description:
    """Version 1 was trained on 16-bit files at their full scale."""
    return {"image_statistics": None, "bit_depth": 16} | description


def _add_validation_metrics(description: Description) -> Description:
    return {"bit_depth": 16, "held_out": None} | description


IMAGE_NETWORK_MIGRATIONS: Migrations = {1: _add_image_statistics, 2: _add_validation_metrics}
