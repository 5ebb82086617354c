"""Protection against formula injection in CSV files."""

import re

# The start of a cell, also in a spreadsheet that splits at another separator.
_FORMULA_START = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@])")


def escape_formula(cell: str) -> str:
    """Prefix an apostrophe wherever a spreadsheet would parse a formula."""
    return _FORMULA_START.sub(r"\1'", cell)
