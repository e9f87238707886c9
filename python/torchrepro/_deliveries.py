"""Remembers the latest batches, so that a failed process can fetch one of them again.

It keeps no dataset alive, except from the error that drops its iterator to the job's next batch.
"""

import traceback
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from . import _native, _places
from ._sources import Source, base_indices


class Pass(_native.DropListener):
    """One iterator's way through its loader's data. Only the iterator holds it."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._errors_before = _native.error_count()

    def dropped_during(self, error: type[BaseException]) -> None:
        """A progress bar's generator is closed by GeneratorExit, whatever has ended the loop."""
        if _native.is_recording() and (
            issubclass(error, RuntimeError | FloatingPointError)
            or _native.error_count() != self._errors_before
        ):
            kept.append(self)


class Origin(NamedTuple):
    """Where the batches of one pass come from."""

    of_pass: weakref.ref[Pass]
    loader: weakref.ref[Any] | None
    base_seed: int

    def source(self) -> Source | None:
        if (of_pass := self.of_pass()) is not None:
            return of_pass.source
        loader = self.loader and self.loader()
        return None if loader is None else Source.of_loader(loader, _places.place_of(loader))

    def base_indices(self, indices: Sequence[Any]) -> Sequence[Any]:
        source = self.source()
        return () if source is None else base_indices(source.loader_dataset, indices)


class Delivery(NamedTuple):
    number: int
    origin: Origin
    indices: Sequence[Any]  # Empty if they are not known.
    is_first: bool
    worker: int
    items_before: int  # That this worker has given, of a stream.


kept: list[Pass] = []


def latest() -> list[Delivery]:
    return [Delivery(*fields) for fields in _native.latest_deliveries()]


def release() -> None:
    kept.clear()


def tell_if_load_error(error: BaseException | None) -> None:
    """For the error that the job dies of."""
    load_error, batch = _native.last_load_error()
    for _ in range(8):
        if error is None:
            return
        frames = (frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__))
        if id(error) == load_error and any(code.co_name == "_next_data" for code in frames):
            _native.set_fact("load_error", type(error).__name__.encode(errors="replace"))
            _native.set_fact("load_error_batch", b"%d" % batch)
            return
        error = error.__cause__
