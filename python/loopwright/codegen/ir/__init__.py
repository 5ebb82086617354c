"""The intermediate representation of expressions, and its printing as C."""
