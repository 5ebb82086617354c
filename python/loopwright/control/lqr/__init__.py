"""The linear-quadratic regulator."""
