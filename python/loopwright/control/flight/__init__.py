"""Controllers for multirotors with the states of lw.plants.quadrotor."""
