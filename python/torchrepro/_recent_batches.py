"""Remembers where the latest batches came from, so that a failed process can fetch one again.

Every recording loads this module. _loaders.py creates the objects, and _refetch.py reads them. A
dataset is kept alive only if an error destroys its iterator, and then only until the job's next
batch.
"""

import traceback
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from . import _loader_sites, _native
from ._sample_source import SampleSource, base_indices


class LoaderPass(_native.DropListener):
    """One iteration over a loader's data, such as an epoch. The iterator owns this object."""

    def __init__(self, source: SampleSource) -> None:
        self.source = source
        self._errors_before = _native.error_count()

    def dropped_during(self, error: type[BaseException]) -> None:
        """Keeps the dataset alive if an op's error may be what destroyed the iterator.

        A progress bar's generator is closed by GeneratorExit whatever ended the loop, so the
        recorder's count of errors is checked as well as the exception's type.
        """
        if _native.is_recording() and (
            issubclass(error, RuntimeError | FloatingPointError)
            or _native.error_count() != self._errors_before
        ):
            retained_passes.append(self)


class BatchOrigin(NamedTuple):
    """Weak references to the loader pass and the loader that a batch came from."""

    loader_pass: weakref.ref[LoaderPass]
    loader: weakref.ref[Any] | None
    base_seed: int

    def source(self) -> SampleSource | None:
        """Returns the batch's source, or None if both the iterator and the loader are gone."""
        if (loader_pass := self.loader_pass()) is not None:
            return loader_pass.source
        loader = self.loader and self.loader()
        return (
            None
            if loader is None
            else SampleSource.of_loader(loader, _loader_sites.site_of(loader))
        )

    def base_indices(self, indices: Sequence[Any]) -> Sequence[Any]:
        """Maps a sampler's indices through any Subsets. The native BatchTracker calls this."""
        source = self.source()
        return () if source is None else base_indices(source.loader_dataset, indices)


class Delivery(NamedTuple):
    """A batch that a loader has delivered, or has failed to load."""

    number: int  # Counts the batches of all loaders in the process, from 1.
    origin: BatchOrigin
    indices: Sequence[Any]  # Empty if they are not known.
    is_first: bool  # True for the first batch of its loader pass.
    worker: int
    items_before: int  # For an iterable dataset, how many items this worker had delivered before.


# The loader passes whose iterators an error has destroyed. Native code clears the list at the job's
# next batch.
retained_passes: list[LoaderPass] = []


def latest() -> list[Delivery]:
    """Returns the latest batches of all loaders, the oldest first."""
    return [Delivery(*fields) for fields in _native.latest_deliveries()]


def keep_alive() -> None:
    """Keeps the latest loader pass alive after a device fault, whose error the job may catch."""
    for delivery in latest()[-1:]:
        if (loader_pass := delivery.origin.loader_pass()) is not None:
            retained_passes.append(loader_pass)


def release() -> None:
    """Releases the datasets that were kept alive after an error."""
    retained_passes.clear()


def note_if_load_error(error: BaseException | None) -> None:
    """Notes in the capture's facts if the job's fatal error, or a cause, came from a DataLoader."""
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
