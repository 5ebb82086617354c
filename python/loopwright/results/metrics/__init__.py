"""Step response metrics, real-time statistics and differences between runs."""
