"""Model predictive control: its specification, and its lowering to an optimal control problem."""
