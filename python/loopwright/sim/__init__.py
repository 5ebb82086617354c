"""One closed loop for SIL and HIL."""
