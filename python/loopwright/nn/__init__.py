"""Neural networks as sequences of layers."""
