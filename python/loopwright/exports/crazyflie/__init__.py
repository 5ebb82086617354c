"""A design as an out-of-tree controller for Bitcraze's Crazyflie firmware."""
