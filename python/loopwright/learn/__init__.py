"""What all gradient-based training shares. These modules use JAX, so they are imported only once training starts."""
