"""The loop between a rig and the firmware."""
