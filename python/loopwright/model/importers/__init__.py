"""Conversion of CasADi functions, matrices and linear systems to the arguments of a Model."""
