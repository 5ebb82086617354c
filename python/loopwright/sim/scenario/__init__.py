"""The specification of a test: plant, references, faults and expected outcome."""
