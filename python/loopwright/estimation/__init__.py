"""State estimation: the extended Kalman filter, its default tuning, and the camera as a sensor."""
