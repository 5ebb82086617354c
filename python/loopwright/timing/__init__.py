"""The time that a step takes on a chip."""
