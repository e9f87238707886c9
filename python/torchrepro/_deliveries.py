"""Remembers the latest batches, so that a failed process can fetch one of them again.

It keeps no dataset alive, except from the error that drops its iterator to the job's next batch.
"""

import collections
import itertools
import sys
import traceback
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from . import _native, _places
from ._sources import Source

_MOST_INDICES = 4096


class Pass(_native.DropListener):
    """One iterator's way through its loader's data. Only the iterator holds it."""

    def __init__(self, source: Source, loader: object = None, base_seed: int = 0) -> None:
        self.source = source
        self.loader = None if loader is None else weakref.ref(loader)
        self.base_seed = base_seed
        self.awaited: dict[int | None, Any] = {}  # The batches on their way, by their task.
        self.last_received: int | None = None
        self.batches = 0
        self.items: collections.Counter[int] = collections.Counter()  # Of a stream, by worker.
        self._errors_before = _native.error_count()

    def dropped_during(self, error: type[BaseException]) -> None:
        """A progress bar's generator is closed by GeneratorExit, whatever has ended the loop."""
        if _native.is_recording() and (
            issubclass(error, RuntimeError | FloatingPointError)
            or _native.error_count() != self._errors_before
        ):
            _kept.append(self)


class Delivery(NamedTuple):
    number: int
    of_pass: weakref.ref[Pass]
    loader: weakref.ref[Any] | None
    base_seed: int
    indices: Sequence[Any]  # Empty if they are not known.
    is_first: bool
    worker: int
    items_before: int  # That this worker has given, of a stream.

    def source(self) -> Source | None:
        if (of_pass := self.of_pass()) is not None:
            return of_pass.source
        loader = self.loader and self.loader()
        return None if loader is None else Source.of_loader(loader, _places.place_of(loader))


_numbers = itertools.count(1)
_kept: list[Pass] = []
_load_error = (0, 0)  # The id of the exception, and the number of its batch.
latest: collections.deque[Delivery] = collections.deque(maxlen=128)


def add(of_pass: Pass, indices: Sequence[Any], worker: int) -> int:
    """Returns the batch's number."""
    if _kept and sys.exc_info()[1] is None:
        release()
    number = next(_numbers)
    latest.append(
        Delivery(
            number,
            weakref.ref(of_pass),
            of_pass.loader,
            of_pass.base_seed,
            indices if len(indices) <= _MOST_INDICES else (),
            of_pass.batches == 0,
            worker,
            of_pass.items[worker],
        )
    )
    return number


def release() -> None:
    _kept.clear()


def note_load_error(error: BaseException, number: int) -> None:
    global _load_error
    _load_error = (id(error), number)


def tell_if_load_error(error: BaseException | None) -> None:
    """For the error that the job dies of."""
    for _ in range(8):
        if error is None:
            return
        frames = (frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__))
        if id(error) == _load_error[0] and any(code.co_name == "_next_data" for code in frames):
            _native.set_fact("load_error", type(error).__name__.encode(errors="replace"))
            _native.set_fact("load_error_batch", b"%d" % _load_error[1])
            return
        error = error.__cause__
