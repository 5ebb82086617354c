"""Numerical methods whose results do not depend on the CPU or its BLAS."""
