"""Parameterised equations, written once for JAX and CasADi, and their initial estimates."""
