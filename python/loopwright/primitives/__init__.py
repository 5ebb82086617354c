"""Functions that stay one call in an expression graph, with derivatives of their own."""
