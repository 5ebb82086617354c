"""Differential tests: seeded random cases, each compared with an independent library or with an invariance."""
