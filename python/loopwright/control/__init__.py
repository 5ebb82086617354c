"""Controller specifications. Their arithmetic runs in the generated C."""
