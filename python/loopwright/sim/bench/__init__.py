"""Interactive benches and log recording."""
