"""Random functions and files for the families in families/importers.py."""
