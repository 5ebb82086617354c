"""The optimisers, and the model selection that all structures share."""
