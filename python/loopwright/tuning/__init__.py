"""The search for cheaper solver settings, and its saved result."""
