"""The record of a run, with its metrics, checks, files, plots and reports."""
