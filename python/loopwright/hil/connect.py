"""Builds, starts and connects to the firmware of a design."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from loopwright.boards import DEFAULT_BAUD, find_board
from loopwright.codegen import Bundle
from loopwright.design.specification import Design
from loopwright.errors import LinkError
from loopwright.hil.launcher import launch_firmware
from loopwright.hil.links import CallLink, open_serial
from loopwright.hil.target import Target
from loopwright.toolchain import build, ensure_bundle

_PORT_TIMEOUT = 3.0
# A crash of launched firmware is detected at once, and a busy computer may emulate a long step slowly.
_LAUNCHED_TIMEOUT = 60.0


@contextmanager
def open_target(
    source: Design | Bundle,
    on: str = "sil",
    port: str | os.PathLike[str] | None = None,
    baud: int = DEFAULT_BAUD,
    *,
    timeout: float | None = None,
    arm: bool | None = None,
    standalone: bool = False,
) -> Iterator[Target]:
    """Connect to the firmware of a design, for the duration of a `with` block.

    Whatever was armed through the target is disarmed when the block ends.

    Parameters
    ----------
    source : Design or Bundle
        The design, or its generated code.
    on : str
        "sil", "host" or a board. Without `port`, the firmware is built for it and started, a chip's in QEMU. With
        `port`, a board that is named must be the one that answers.
    port : str or path, optional
        A serial device or pyserial URL on which the firmware already runs.
    baud : int
        The line's rate, in bits per second.
    timeout : float, optional
        The seconds that a reply may take: by default 3 on a port, and 60 from firmware that this call starts.
    arm : bool, optional
        By default a HIL image is cleared of old faults and armed, and a standalone image is left as it is. A standalone
        image is never cleared.
    standalone : bool
        Whether to build, or require, the image that drives a motor.

    Yields
    ------
    Target

    Examples
    --------
    >>> from loopwright_hil import open_target
    >>> pid = lw.PID(lw.plants.dc_motor(), dt=0.01, track="speed", kp=10)
    >>> with open_target(lw.Design(pid), on="sil") as target:
    ...     target.step([0.0]).status.words
    'solved'
    """
    board = find_board(on)
    if not (isinstance(baud, int) and baud > 0):
        raise LinkError(f"baud must be a positive integer, such as {DEFAULT_BAUD}, got {baud!r}.")
    if not (timeout is None or (isinstance(timeout, int | float) and 0 < timeout <= 86400)):
        raise LinkError(f"timeout must be a number of seconds, greater than 0 and at most 86400, got {timeout!r}.")
    bundle = ensure_bundle(source)
    if standalone:
        bundle.design.check_for_hardware(standalone=True)
        if port is None and board.kind == "library":
            raise LinkError("SIL has no clock for a standalone image. Use on='host', or a board.")
    with ExitStack() as stack:
        if port is not None:
            url = os.fspath(port)
            link = stack.enter_context(open_serial(url, baud, url, timeout or _PORT_TIMEOUT))
            target = Target(bundle, link, port=url)
            if board.kind != "library" and target.board != board.name:
                raise LinkError(
                    f"The firmware on {url} is for {target.board!r}, not {board.name!r}. Check the port, or name "
                    "no board."
                )
        elif board.kind == "library":
            image = build(bundle, on)
            target = Target(bundle, CallLink(image.elf), image)
        else:
            image = build(bundle, on, standalone=standalone)
            label = f"the emulated {board.title}" if board.is_chip else f"the {board.title}"
            url = stack.enter_context(launch_firmware(image))
            link = stack.enter_context(open_serial(url, baud, label, timeout or _LAUNCHED_TIMEOUT))
            target = Target(bundle, link, image)
        if standalone and not target.standalone:
            raise LinkError(f"The firmware on {port} is a HIL image, which drives no motor. Flash a standalone one.")
        stack.enter_context(_close_on_exit(target))
        if arm is not False and not target.standalone and target.found.fault:
            target.clear()
        if arm or (arm is None and not target.standalone):
            target.arm()
        yield target


@contextmanager
def _close_on_exit(target: Target) -> Iterator[None]:
    """A failure to disarm is always reported, but never hides an earlier exception."""
    try:
        yield
    except BaseException as original:
        try:
            target.close()
        except LinkError as error:
            original.add_note(f"Disarming failed too: {error}")
        raise
    try:
        target.close()
    except LinkError as error:
        raise LinkError(f"Disarming failed: {error} If a motor still turns, switch its supply off.") from None
