"""Writing a generated library to disk."""
