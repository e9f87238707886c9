"""Decides which exception is the job's failure, and turns it into the texts of a capture.

Every recording loads this module. It patches nothing.
"""

import ast
import linecache
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

from . import _native


class Failure(NamedTuple):
    """An exception and its texts. python/native/module.cpp reads the fields by position."""

    reported: bytes  # The exception's type and message.
    traceback: bytes
    causes: bytes  # The same for each exception that led to it, as `causes` returns them.
    error: BaseException


def _encode(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yields the error, and each earlier error that it was raised from or during."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _innermost(kinds: Any, frame: FrameType, line: int) -> Any:
    """Returns the innermost AST node of these kinds around a line of the frame's file, or None."""
    try:
        module = ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))
    except (SyntaxError, ValueError):  # The file has changed, or is a notebook's cell.
        return None
    nodes: list[Any] = [node for node in ast.walk(module) if isinstance(node, kinds)]
    return next((node for node in reversed(nodes) if node.lineno <= line <= node.end_lineno), None)


def _was_recovering(error: BaseException) -> bool:
    """Returns whether the error arose in an `except` block that meant to recover from another.

    A `finally` block does not count, since it has not caught the earlier error. Neither does an
    `except` block that passes the earlier error on, by ending in `raise` or by calling a function
    that ends in `raise`.
    """
    caught = error.__context__ and error.__context__.__traceback__
    if not caught or error.__suppress_context__ or isinstance(error, SystemExit):
        return False
    lines = dict(traceback.walk_tb(error.__traceback__))
    if caught.tb_frame not in lines:
        return False
    block = _innermost(ast.ExceptHandler | ast.Raise, caught.tb_frame, lines[caught.tb_frame])
    if not isinstance(block, ast.ExceptHandler) or isinstance(block.body[-1], ast.Raise):
        return False
    frame, line = lines.popitem()
    raiser = _innermost(ast.FunctionDef, frame, line)
    last = raiser.body[-1] if raiser else None
    return not (isinstance(last, ast.Raise) and last.lineno <= line)


def summary(error: BaseException) -> bytes:
    """Returns the error's type and message, as at the end of a traceback."""
    return _encode("".join(traceback.format_exception_only(error)).strip())


def message(error: BaseException) -> bytes:
    """Returns the error's message, or its summary if the message is empty."""
    return _encode(str(error)) or summary(error)


def causes(error: BaseException) -> bytes:
    """Returns the summaries of the error and its causes, without those that were handled."""
    messages = []
    for cause in _chain(error):
        messages.append(summary(cause))
        if _was_recovering(cause):
            break
    return b"\n".join(messages)


def describe(error: BaseException) -> Failure:
    frames = _encode("".join(traceback.format_exception(error)))
    return Failure(summary(error), frames, causes(error), error)


def is_from_an_op(error: BaseException) -> bool:
    """Returns whether the error has the message of one that a recorded op raised recently."""
    return _native.raised_by_op(summary(error))


def is_for_debugger_to_report(error: BaseException) -> bool:
    """Returns whether the error that a post-mortem debugger examines deserves a capture.

    It does if `python -m pdb` caught an error that would have ended the job, or if an op raised the
    error or one of its causes.
    """
    catcher = error.__traceback__ and error.__traceback__.tb_frame.f_globals.get("__name__")
    if catcher in ("pdb", "ipdb.__main__"):
        return not isinstance(error, SystemExit)
    return any(map(is_from_an_op, _chain(error)))


def failure_in(error: BaseException | None) -> BaseException | None:
    """Returns the exception to blame for `error`, or None for Ctrl-C and for a clean exit."""
    if any(isinstance(cause, KeyboardInterrupt) for cause in _chain(error)):
        # An op's error still counts: a job may keep training in its Ctrl-C handler, or be
        # interrupted while it hangs in its clean-up after a failure.
        return next(filter(is_from_an_op, _chain(error)), None)
    if isinstance(error, SystemExit):
        # A framework may exit from the handler of the real error.
        return (error.__context__ or error) if error.code else None
    return error
