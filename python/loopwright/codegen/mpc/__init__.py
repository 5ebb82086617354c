"""The generators of the MPC solvers."""
