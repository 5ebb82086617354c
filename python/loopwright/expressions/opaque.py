"""CasADi functions that stay one call in an expression graph, and that carry the data which defines them.

A Function has no field for user data, and CasADi simplifies constants away, so the data cannot be read from its graph.
The description is therefore a second Function with constant outputs, held in the options for forward derivatives.
Those options survive serialisation, which a function's own cache does not, and add nothing to evaluation or to C.
"""

from collections.abc import Mapping
from typing import NamedTuple

import casadi as ca
import numpy as np

from loopwright.signals import Array


class Description(NamedTuple):
    """`kind` is an identifier, and `fields` are strings or matrices."""

    kind: str
    fields: Mapping[str, str | Array]


_TEXT_PREFIX = "text_"
_KIND_KEY = "kind"


def create_opaque_function(digest: str, argument: ca.MX, result: ca.MX, description: Description) -> ca.Function:
    """Return a function that is never inlined. `digest` makes its name unique, which generated C requires."""
    constants = {}
    for key, value in {**description.fields, _KIND_KEY: description.kind}.items():
        if isinstance(value, str):
            constants[_TEXT_PREFIX + key] = ca.MX(ca.DM(list(value.encode())))
        else:
            constants[key] = ca.MX(ca.DM(value))
    name = f"{description.kind}_{digest}"
    holder = ca.Function(_get_holder_name(name), [], list(constants.values()), [], list(constants))
    options = {"never_inline": True, "forward_options": {"cache": {holder.name(): holder}}}
    return ca.Function(name, [argument], [result], options)


def read_description(function: ca.Function) -> Description | None:
    """Return what `create_opaque_function` was given, or None for any other function."""
    if not function.is_a("MXFunction"):
        return None
    try:
        holder = function.forward(0).cache().get(_get_holder_name(function.name()))
    except RuntimeError:  # Its derivatives are disabled.
        return None
    if holder is None:
        return None
    fields: dict[str, str | Array] = {}
    for key, value in zip(holder.name_out(), holder.call([]), strict=True):
        matrix = value.full()
        is_text = key.startswith(_TEXT_PREFIX)
        fields[key.removeprefix(_TEXT_PREFIX)] = matrix.astype(np.uint8).tobytes().decode() if is_text else matrix
    return Description(str(fields.pop(_KIND_KEY)), fields)


def _get_holder_name(function_name: str) -> str:
    return f"description_of_{function_name}"
