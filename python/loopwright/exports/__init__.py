"""Exports into other projects' firmware."""
