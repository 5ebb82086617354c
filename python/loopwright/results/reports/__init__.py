"""The text summary and the HTML report of a run."""
