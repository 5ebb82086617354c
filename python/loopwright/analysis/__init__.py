"""Linearisation of a model, and what follows from it."""
