import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from loopwright.codegen.ir import c_syntax


@given(st.floats(width=32, allow_nan=False, allow_infinity=False))
@settings(derandomize=True)
def test_literals_round_trip(value):
    text = c_syntax.format_float(value)
    assert np.float32(text[:-1]) == np.float32(value)
    assert "." in text or "e" in text


@given(st.text("*/?\\\n a"))
@settings(derandomize=True)
def test_no_text_escapes_a_comment(text):
    assert not any(mark in c_syntax.escape_comment(text) for mark in ("*/", "/*", "??", "\\", "\n"))
