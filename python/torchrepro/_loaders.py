"""Labels each batch of a DataLoader with its dataset indices, and keeps the loading unrecorded."""

from typing import Any, NamedTuple

from torch.utils.data import Subset, dataloader
from torch.utils.data._utils import collate, pin_memory

from . import _native
from ._patching import Interception, Interceptor, wrap

_Iterator = Any  # One of torch's own iterators, whose private attributes we read.
_OWN_ITERATORS = (
    dataloader._SingleProcessDataLoaderIter,
    dataloader._MultiProcessingDataLoaderIter,
)


class _Collated(NamedTuple):
    """A batch on its way from a custom collate function, with where that put each sample."""

    batch: object
    rows: bytes


def _collate(samples: object) -> Interception:
    if not isinstance(samples, list):
        return None
    as_fetched = samples.copy()  # It may sort them in place.
    batch, error = yield
    return None if error is not None else _Collated(batch, _native.find_rows(as_fetched, batch))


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


def _init(iterator: _Iterator, loader: object) -> Interception:
    _, error = yield
    # Only these two are sure to pass their batches through the methods that unwrap them.
    if (
        error is None
        and type(iterator) in _OWN_ITERATORS
        and iterator._auto_collation
        and iterator._dataset_kind == dataloader._DatasetKind.Map
        and iterator._collate_fn is not collate.default_collate
    ):
        iterator._collate_fn = Interceptor(iterator._collate_fn, _collate, always=True)


def _next_index(iterator: _Iterator) -> Interception:
    index, error = yield
    if error is None and type(iterator) in _OWN_ITERATORS:
        # A sampler may refill one list for every batch.
        kept = index.copy() if isinstance(index, list) else index
        _indices_of(iterator)[getattr(iterator, "_send_idx", None)] = kept
    return index


def _fetch_here(iterator: _Iterator) -> Interception:
    data, error = yield
    index = _indices_of(iterator).pop(None, None)
    return None if error is not None else _label(iterator, data, index)


def _receive_from_worker(iterator: _Iterator) -> Interception:
    received, error = yield
    if error is not None:
        return None
    task, data = received
    index = _indices_of(iterator).pop(task, None) if isinstance(task, int) else None
    return task, _label(iterator, data, index)


def _pin_memory(*_: object) -> Interception:
    _native.pause()  # For good: it has a thread to itself.
    yield


def _next(iterator: _Iterator) -> Interception:
    _native.pause()
    try:
        batch, error = yield
    finally:
        _native.resume()
    if error is None:
        _native.begin_batch()
    return batch


def watch() -> None:
    # An iterator may outlive the recording that it was made in, or be older than it.
    wrap(dataloader._BaseDataLoaderIter, "__init__", _init)
    wrap(dataloader._BaseDataLoaderIter, "__next__", _next)
    wrap(dataloader._BaseDataLoaderIter, "_next_index", _next_index)
    wrap(dataloader._SingleProcessDataLoaderIter, "_next_data", _fetch_here, always=True)
    wrap(dataloader._MultiProcessingDataLoaderIter, "_get_data", _receive_from_worker, always=True)
    wrap(pin_memory, "_pin_memory_loop", _pin_memory, always=True)
