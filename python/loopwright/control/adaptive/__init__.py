"""Adaptive control with radial basis functions."""
