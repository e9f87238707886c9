"""Puts an exception into the words that a capture keeps."""

import traceback
from collections.abc import Iterator


def _encode(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def summary(error: BaseException) -> bytes:
    return _encode("".join(traceback.format_exception_only(error)).strip())


def causes(error: BaseException) -> bytes:
    return b"\n".join(map(summary, _chain(error)))


def failure_texts(error: BaseException) -> tuple[bytes, bytes, bytes]:
    return summary(error), _encode("".join(traceback.format_exception(error))), causes(error)


def failure_in(error: BaseException | None) -> BaseException | None:
    """The error to blame, or None for Ctrl-C and for a clean exit."""
    if any(isinstance(cause, KeyboardInterrupt) for cause in _chain(error)):
        return None
    if isinstance(error, SystemExit):
        # A framework may exit from the handler of the real error.
        return (error.__context__ or error) if error.code else None
    return error
