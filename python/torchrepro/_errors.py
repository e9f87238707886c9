"""Puts an exception into the words that a capture keeps."""

import ast
import linecache
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

from . import _native


class Failure(NamedTuple):
    reported: bytes
    traceback: bytes
    causes: bytes
    error: BaseException


def _encode(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """The error, and each earlier one that it was raised from or during."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _innermost(kinds: Any, frame: FrameType, line: int) -> Any:
    """The innermost statement of these kinds around a line, if the source can be read."""
    try:
        module = ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))
    except (SyntaxError, ValueError):  # The file has changed, or is a notebook's cell.
        return None
    nodes: list[Any] = [node for node in ast.walk(module) if isinstance(node, kinds)]
    return next((node for node in reversed(nodes) if node.lineno <= line <= node.end_lineno), None)


def _was_recovering(error: BaseException) -> bool:
    """Whether the error came from an `except` block that had caught another one, meaning to go on.

    `finally` has not caught the first error. A block passes it on if it ends in `raise`, or if it
    calls a function that does.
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
    return _encode("".join(traceback.format_exception_only(error)).strip())


def message(error: BaseException) -> bytes:
    return _encode(str(error)) or summary(error)


def causes(error: BaseException) -> bytes:
    """The messages of the error and of those that led to it. One that was handled is none."""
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
    return _native.raised_by_op(summary(error))


def is_for_debugger_to_report(error: BaseException) -> bool:
    """Whether `python -m pdb` caught the error in place of Python, or an op raised it."""
    catcher = error.__traceback__ and error.__traceback__.tb_frame.f_globals.get("__name__")
    if catcher in ("pdb", "ipdb.__main__"):
        return not isinstance(error, SystemExit)
    return any(map(is_from_an_op, _chain(error)))


def failure_in(error: BaseException | None) -> BaseException | None:
    """The error to blame, or None for Ctrl-C and for a clean exit."""
    if any(isinstance(cause, KeyboardInterrupt) for cause in _chain(error)):
        # A job may train on in its handler for Ctrl-C, or hang as it cleans up after a failure.
        return next(filter(is_from_an_op, _chain(error)), None)
    if isinstance(error, SystemExit):
        # A framework may exit from the handler of the real error.
        return (error.__context__ or error) if error.code else None
    return error
