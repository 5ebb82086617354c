"""The pass or fail result of a run, computed from the run's record alone."""
