"""NAME_controller.h, the generated library's public API."""

import math

from loopwright.codegen.ir import c_syntax
from loopwright.codegen.parts.origin import describe_unbounded_signals
from loopwright.design.specification import Design
from loopwright.signals import get_names

_PERIOD_TOLERANCE = 1e-4


def generate_public_header(design: Design, banner: str, digest: str) -> str:
    signal_groups = [
        ("MEASUREMENT", "lw_step's measurements", design.measurements),
        ("INPUT", "lw_step's inputs", design.inputs),
        ("REFERENCE", "lw_set_reference's values", design.references),
        ("PARAMETER", "lw_set_parameters' values", design.parameters),
        ("ESTIMATE", "lw_estimate's result", design.estimates),
        ("TUNABLE", "lw_set_tunable and lw_tunable", design.tunables),
        ("ODOMETER", "lw_shift_origin's offsets", [odometer.signal for odometer in design.odometers]),
    ]
    groups = []
    for kind, usage, signals in signal_groups:
        labels = [c_syntax.escape_comment(signal.label) for signal in signals]
        groups.append((kind, usage, list(zip(c_syntax.create_identifiers(get_names(signals)), labels, strict=True))))
    return c_syntax.render_template(
        "lw_controller.h",
        banner=banner,
        hash=digest,
        summary=c_syntax.escape_comment(repr(design.controller)),
        period=c_syntax.format_float(design.dt),
        integer_periods=_compute_integer_periods(design.dt),
        is_supervised=design.supervisor is not None,
        has_odometers=bool(design.odometers),
        unbounded_signals=describe_unbounded_signals(design),
        groups=groups,
    )


def _compute_integer_periods(dt: float) -> dict[str, int]:
    """Return the period in each unit in which an integer is accurate. A rounded one would give a timer another rate."""
    periods = {"US": dt * 1e6, "NS": dt * 1e9}
    return {
        unit: round(period)
        for unit, period in periods.items()
        if round(period) < 2**32 and math.isclose(round(period), period, rel_tol=_PERIOD_TOLERANCE)
    }
