"""Labels each batch of a DataLoader with its dataset indices, and keeps the loading unrecorded."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch.utils.data import Subset, dataloader
from torch.utils.data._utils import collate, pin_memory

from . import _native
from ._patching import Function, wrap

_Iterator = Any  # One of torch's own iterators, whose private attributes we read.
_OWN_ITERATORS = (
    dataloader._SingleProcessDataLoaderIter,
    dataloader._MultiProcessingDataLoaderIter,
)


class _Collated(NamedTuple):
    """A batch on its way from a custom collate function, with where that put each sample."""

    batch: object
    rows: bytes


class _WatchedCollate:
    def __init__(self, collate_fn: Callable[[Any], object]) -> None:
        self.collate_fn = collate_fn

    def __call__(self, samples: object) -> object:
        if not isinstance(samples, list):
            return self.collate_fn(samples)
        as_fetched = samples.copy()  # It may sort them in place.
        batch = self.collate_fn(samples)
        return _Collated(batch, _native.find_rows(as_fetched, batch))


def _dataset_indices(dataset: object, indices: list[Any]) -> list[Any] | None:
    """Looks through Subset, whose own positions mean nothing to the user after random_split."""
    while type(dataset) is Subset:
        if not isinstance(dataset.indices, list | tuple | range) and not hasattr(
            dataset.indices, "tolist"
        ):
            return None
        indices = [dataset.indices[index] for index in indices]
        dataset = dataset.dataset
    return indices


def _indices_of(iterator: _Iterator) -> dict[int | None, object]:
    """Those of the batches that are on their way, by the number of their task."""
    indices: dict[int | None, object] = iterator.__dict__.setdefault("_torchrepro_indices", {})
    return indices


def _label(iterator: _Iterator, data: object, index: Any) -> object:
    rows: bytes | int | None = None
    if isinstance(data, _Collated):
        data, rows = data
    elif iterator._collate_fn is collate.default_collate:
        rows = 0
    if not _native.is_recording():
        return data
    if not iterator._auto_collation:
        index, rows = [index], -1
    try:
        indices = _dataset_indices(iterator._dataset, index)
    except (TypeError, LookupError):  # Not a batch, or one that the dataset has refused too.
        indices = None
    _native.label_batch(data, rows, indices)
    return data


def _init(original: Function, iterator: _Iterator, loader: object) -> None:
    original(iterator, loader)
    # Only these two are sure to pass their batches through the methods that unwrap them.
    if (
        type(iterator) in _OWN_ITERATORS
        and iterator._auto_collation
        and iterator._dataset_kind == dataloader._DatasetKind.Map
        and iterator._collate_fn is not collate.default_collate
    ):
        iterator._collate_fn = _WatchedCollate(iterator._collate_fn)


def _next_index(original: Function, iterator: _Iterator) -> object:
    index = original(iterator)
    if type(iterator) in _OWN_ITERATORS:
        # A sampler may refill one list for every batch.
        kept = index.copy() if isinstance(index, list) else index
        _indices_of(iterator)[getattr(iterator, "_send_idx", None)] = kept
    return index


def _fetch_here(original: Function, iterator: _Iterator) -> object:
    return _label(iterator, original(iterator), _indices_of(iterator).pop(None, None))


def _receive_from_worker(original: Function, iterator: _Iterator) -> tuple[object, object]:
    task, data = original(iterator)
    index = _indices_of(iterator).pop(task, None) if isinstance(task, int) else None
    return task, _label(iterator, data, index)


def _unrecorded(original: Function, *args: object, **kwargs: object) -> object:
    _native.pause()
    try:
        return original(*args, **kwargs)
    finally:
        _native.resume()


def _next(original: Function, iterator: _Iterator) -> object:
    batch = _unrecorded(original, iterator)
    _native.begin_batch()
    return batch


def watch() -> None:
    # An iterator may outlive the recording that it was made in, or be older than it.
    wrap(dataloader._BaseDataLoaderIter, "__init__", _init)
    wrap(dataloader._BaseDataLoaderIter, "__next__", _next)
    wrap(dataloader._BaseDataLoaderIter, "_next_index", _next_index)
    wrap(dataloader._SingleProcessDataLoaderIter, "_next_data", _fetch_here, always=True)
    wrap(dataloader._MultiProcessingDataLoaderIter, "_get_data", _receive_from_worker, always=True)
    wrap(pin_memory, "_pin_memory_loop", _unrecorded, always=True)
