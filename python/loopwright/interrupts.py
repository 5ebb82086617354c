"""Makes Ctrl-C reliable: an interruptible function that receives the signal always ends with KeyboardInterrupt.

Python raises KeyboardInterrupt wherever the main thread happens to be. CasADi's wrappers discard it or convert it to
another exception, and Python discards it in finalizers and in garbage collector callbacks, of which JAX has one. So
the signal is also counted, and a discarded exception is raised again at the next function call.
"""

import functools
import inspect
import signal
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any, NoReturn, ParamSpec, TypeVar

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

STOP_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]
# The stack frames between a public function and its caller, which the `stacklevel` of a warning must skip.
ENTRY_POINT_FRAMES = 2
_GUARDED_SPECIAL_METHODS = ("__init__", "__call__", "__enter__")


@dataclass
class _State:
    """Of the main thread, which alone receives signals."""

    call_depth: int = 0
    interrupt_count: int = 0
    # The exception that the caller of the outermost interruptible function is handling, if any.
    caller_exception: BaseException | None = None


_state = _State()


def interruptible(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Decorate `function` so that an interrupt during a call always ends that call with KeyboardInterrupt."""
    if hasattr(function, "is_interruptible"):
        return function

    @functools.wraps(function)
    def call_function(*arguments: Parameters.args, **options: Parameters.kwargs) -> Result:
        if not _is_main_thread():
            return function(*arguments, **options)
        outer_depth = _state.call_depth
        initial_count = _state.interrupt_count if outer_depth else 0
        previous_hook = sys.unraisablehook
        try:
            if not outer_depth:
                _install_handlers()
            _state.call_depth = outer_depth + 1
            result = function(*arguments, **options)
        except (Exception, SystemExit) as error:
            if _state.interrupt_count <= initial_count:
                raise
            interrupt = _create_interrupt()
            # Keeps the partial results that the converted exception carries.
            vars(interrupt).update(vars(error))
            raise interrupt from None
        else:
            if _state.interrupt_count > initial_count:
                raise _create_interrupt()
            return result
        finally:
            _state.call_depth = outer_depth
            if not outer_depth:
                sys.unraisablehook = previous_hook
                _restore_handlers()

    vars(call_function)["is_interruptible"] = True
    return call_function


def dismiss_interrupt() -> bool:
    """Let the outermost interruptible function return after an interrupt. Return False in a nested one."""
    is_outermost = _state.call_depth == 1 and _is_main_thread()
    if is_outermost:
        _state.interrupt_count = 0
    return is_outermost


def raise_with_result(interrupt: KeyboardInterrupt, result: object) -> NoReturn:
    """Raise `interrupt` with a partially trained `result`, which a caller must never mistake for a return value."""
    vars(interrupt)["result"] = result
    interrupt.add_note("Training was interrupted. The best result so far is in the exception's `result`.")
    raise interrupt


def guard_entry_point(entry_point: Any) -> Any:
    """Return a public function or class in its interruptible form, and any other object unchanged."""
    if isinstance(entry_point, type):
        _guard_methods(entry_point)
    if not inspect.isfunction(entry_point):
        return entry_point

    @interruptible
    @functools.wraps(entry_point, updated=())
    def call_function(*arguments: Any, **options: Any) -> Any:
        result = entry_point(*arguments, **options)
        # Classes such as Bundle are reached only as results.
        result_type: type = type(result)
        _guard_methods(result_type)
        return result

    # Where pickle finds this function.
    call_function.__module__ = __package__
    return call_function


@functools.lru_cache(maxsize=256)
def _guard_methods(owner: type) -> None:
    for base in owner.__mro__:
        if base.__module__.startswith(f"{__package__}."):
            for name, member in list(vars(base).items()):
                if inspect.isfunction(member) and (name in _GUARDED_SPECIAL_METHODS or not name.startswith("_")):
                    setattr(base, name, interruptible(member))


def _is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def _install_handlers() -> None:
    """Replace only Python's default handler: a signal that the program ignores or handles itself is left alone."""
    _state.interrupt_count = 0
    _state.caller_exception = sys.exception()
    sys.unraisablehook = functools.partial(_report_unraisable, sys.unraisablehook)
    _replace_handler(signal.default_int_handler, _handle_signal)


def _restore_handlers() -> None:
    _state.caller_exception = None
    _cancel_redelivery()
    _replace_handler(_handle_signal, signal.default_int_handler)


def _replace_handler(old_handler: Callable[..., Any], new_handler: Callable[..., Any]) -> None:
    for number in STOP_SIGNALS:
        if signal.getsignal(number) is old_handler:
            signal.signal(number, new_handler)


def _handle_signal(number: int, frame: FrameType | None) -> NoReturn:
    raise _create_interrupt()


def _report_unraisable(previous_hook: Callable[[Any], object], details: Any) -> None:
    if not isinstance(details.exc_value, KeyboardInterrupt):
        previous_hook(details)


def _create_interrupt() -> KeyboardInterrupt:
    _state.interrupt_count += 1
    _cancel_redelivery()
    interrupt = KeyboardInterrupt()
    vars(interrupt)["_discard_detector"] = _DiscardDetector()
    return interrupt


class _DiscardDetector:
    """An attribute of a KeyboardInterrupt, so it is finalized as soon as that exception is discarded."""

    def __del__(self) -> None:
        # An exception raised here would be discarded too. One raised in a profile function propagates.
        if _state.call_depth and _state.interrupt_count and _is_main_thread():
            sys.setprofile(_redeliver_interrupt)


def _redeliver_interrupt(frame: FrameType, event: str, argument: object) -> None:
    """Do not raise while an exception is being handled, so that cleanup code runs to its end."""
    is_handling_exception = sys.exception() is not _state.caller_exception
    if event == "call" and _state.call_depth and not is_handling_exception and frame.f_globals is not globals():
        raise _create_interrupt()


def _cancel_redelivery() -> None:
    if sys.getprofile() is _redeliver_interrupt:
        sys.setprofile(None)
