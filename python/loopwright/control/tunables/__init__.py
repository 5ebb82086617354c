"""The values of a controller that can change at run time: their array, and the bounds and weights in it."""
