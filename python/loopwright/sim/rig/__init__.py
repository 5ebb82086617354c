"""A plant with its sensors and actuators."""
