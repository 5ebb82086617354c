"""One generator for each part of a library other than the MPC solver."""
