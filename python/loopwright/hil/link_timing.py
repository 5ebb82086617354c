"""The throughput and latency of a serial line in real time, and the offset of the step within a period."""

import math

from loopwright import protocol
from loopwright.boards import Board
from loopwright.codegen import generate
from loopwright.design.budget import estimate_step_seconds
from loopwright.design.specification import Design
from loopwright.errors import LinkError
from loopwright.hil.links import BITS_PER_BYTE
from loopwright.hil.messages import create_layouts

# The rest of the line is for commands and their replies.
_MAX_LINE_UTILISATION = 0.8
# Of the time that the step leaves in a period. The rest is for the PC's jitter and the latency of a USB adapter.
_MAX_WIRE_FRACTION = 0.8
# Less of the slack goes before the step than after it, where the adapter's latency and a longer solve also fall.
_SLACK_FRACTION_BEFORE_STEP = 0.4
_BAUD_RATES = (115_200, 230_400, 460_800, 921_600, 1_000_000)


def check_baud(design: Design, baud: int, board: Board | None = None) -> None:
    """Check that a serial line is fast enough for real-time HIL: each input must return within its period.

    The sensor frame, the step and the report follow one another. A camera's image must also be transferred before the
    next is due.

    Parameters
    ----------
    design : Design
        Its period and signals set the traffic.
    baud : int
        The line's rate, in bits per second.
    board : Board, optional
        The step's duration is estimated as one solver iteration on it. By default the design's board.

    Raises
    ------
    LinkError
        If the line is too slow. The message names a baud rate or period that works.

    Examples
    --------
    >>> from loopwright_hil import check_baud
    >>> check_baud(lw.Design(lw.PID(lw.plants.dc_motor(), dt=0.01, track="speed", kp=10)), 115200)
    """
    byte_count = _get_round_trip_bytes(design)
    step_seconds = _estimate_min_step_seconds(design, board)
    wire_seconds = byte_count * BITS_PER_BYTE / baud
    allowed_seconds = _MAX_WIRE_FRACTION * max(0.0, design.dt - step_seconds)
    if wire_seconds <= allowed_seconds:
        check_throughput(design, baud)
        return
    min_baud = baud * wire_seconds / allowed_seconds if allowed_seconds > 0 else math.inf
    throughput_baud = _get_throughput_baud(design)
    min_period = max(wire_seconds / _MAX_WIRE_FRACTION + step_seconds, design.dt * throughput_baud / baud)
    raise LinkError(
        f"In real time a sensor frame and its report ({byte_count} bytes) must fit {1e3 * allowed_seconds:.3g} ms of "
        f"the period, beside a step of {1e3 * step_seconds:.2g} ms (estimated). They take {1e3 * wire_seconds:.3g} ms, "
        f"as the link has {baud:,} baud. {_format_advice(design, max(min_baud, throughput_baud), min_period)}"
    )


def check_throughput(design: Design, baud: int) -> None:
    """Raise LinkError unless each direction of the line can carry its frames, whatever their latency."""
    min_baud = _get_throughput_baud(design)
    if baud < min_baud:
        raise LinkError(
            f"Real time needs {_get_max_bytes_per_period(design)} bytes every {design.dt:g} s, which takes "
            f"{math.ceil(min_baud):,} baud with capacity for commands, but the link has {baud:,}. "
            f"{_format_advice(design, min_baud, design.dt * min_baud / baud)}"
        )


def compute_step_offset(design: Design, baud: int, board: Board | None) -> float:
    """Return the seconds from a sensor frame's arrival to the step, such that the report is back within the period."""
    wire_seconds = _get_round_trip_bytes(design) * BITS_PER_BYTE / baud
    return _SLACK_FRACTION_BEFORE_STEP * (design.dt - wire_seconds - _estimate_min_step_seconds(design, board))


def compute_report_interval(design: Design, baud: int) -> int:
    """Return the number of steps from one report of a standalone image to the next."""
    seconds = _get_report_bytes(design, standalone=True) * BITS_PER_BYTE / _MAX_LINE_UTILISATION / baud
    return min(math.ceil(seconds / design.dt), protocol.SEQUENCE_MASK)


def compute_chunks_per_frame(design: Design, baud: int) -> int:
    """Return how many chunks of an image fit on the line behind each sensor frame."""
    line_bytes = baud * _MAX_LINE_UTILISATION * design.dt / BITS_PER_BYTE
    free_bytes = line_bytes - _get_posted_bytes(design, protocol.SENSOR_FRAME)
    return max(1, int(free_bytes / _get_posted_bytes(design, protocol.STREAMED_CHUNK) + 1e-9))


def _format_advice(design: Design, min_baud: float, min_period: float) -> str:
    baud = next((rate for rate in _BAUD_RATES if rate >= min_baud), None)
    options = [f"{baud} baud at both ends"] if baud else []
    if design.camera:
        options.append("fewer or smaller images")
    options.append(f"a period of at least {min_period * 1.005:.3g} s")
    return f"Use {', '.join(options)}, or lock-step."


def _estimate_min_step_seconds(design: Design, board: Board | None) -> float:
    board = board or design.board
    cycles = generate(design).cycles
    return estimate_step_seconds(board, cycles.min_cycles, design.fused) if board and cycles else 0.0


def _get_throughput_baud(design: Design) -> float:
    return _get_max_bytes_per_period(design) * BITS_PER_BYTE / _MAX_LINE_UTILISATION / design.dt


def _get_max_bytes_per_period(design: Design) -> int:
    sent_bytes = _get_posted_bytes(design, protocol.SENSOR_FRAME)
    if camera := design.camera:
        chunk_count = math.ceil(math.prod(camera.shape) / protocol.CHUNK_PIXELS / camera.get_sample_steps(design.dt))
        sent_bytes += chunk_count * _get_posted_bytes(design, protocol.STREAMED_CHUNK)
    return max(sent_bytes, _get_report_bytes(design, standalone=False))


def _get_round_trip_bytes(design: Design) -> int:
    return _get_posted_bytes(design, protocol.SENSOR_FRAME) + _get_report_bytes(design, standalone=False)


def _get_posted_bytes(design: Design, message: protocol.Message) -> int:
    """A posted message has a delimiter before it too."""
    return protocol.get_framed_size(create_layouts(design)[message.kind].size) + 1


def _get_report_bytes(design: Design, standalone: bool) -> int:
    return protocol.get_framed_size(create_layouts(design, standalone)[protocol.REPORT.kind].size)
