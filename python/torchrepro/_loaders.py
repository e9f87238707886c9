"""Labels each batch of a DataLoader with its dataset indices, and keeps the loading unrecorded."""

import functools
import weakref
from typing import Any, NamedTuple

from torch.utils.data import dataloader
from torch.utils.data._utils import collate, pin_memory

from . import _deliveries, _native, _places
from ._deliveries import Origin, Pass
from ._patching import Interception, Interceptor, wrap
from ._sources import Source

_Iterator = Any  # One of torch's own iterators, whose private attributes we read.
_OWN_ITERATORS = (
    dataloader._SingleProcessDataLoaderIter,
    dataloader._MultiProcessingDataLoaderIter,
)


class _Collated(NamedTuple):
    """A batch on its way from a worker, with where a custom collate function put each sample."""

    batch: object
    rows: bytes
    size: int


def _collate(samples: object) -> Interception:
    if not isinstance(samples, list):
        return None
    as_fetched = samples.copy()  # It may sort them in place.
    batch, error = yield
    if error is None:
        return _Collated(batch, _native.find_rows(as_fetched, batch), len(as_fetched))


def _collate_here(batches: _native.BatchTracker, samples: object) -> Interception:
    collated = yield from _collate(samples)
    if collated is None:
        return None
    batches.note_rows(None, collated.rows, collated.size)
    return collated.batch


def _start_pass(iterator: _Iterator, loader: object = None) -> _native.BatchTracker:
    source = Source(
        iterator._dataset, iterator._collate_fn, iterator._auto_collation, _places.place_of(loader)
    )
    source.workers = iterator._num_workers
    source.init_worker = getattr(loader, "worker_init_fn", None)
    iterator._torchrepro = of_pass = Pass(source)
    weak_loader = None if loader is None else weakref.ref(loader)
    iterator._torchrepro_batches = batches = _native.BatchTracker(
        Origin(weakref.ref(of_pass), weak_loader, iterator._base_seed),
        source.description,
        has_workers=source.workers > 0,
        is_stream=source.is_stream,
        is_batched=source.is_batched,
        is_subset=source.dataset is not source.loader_dataset,
        keeps_order=source.keeps_order,
        stacks=iterator._collate_fn is collate.default_collate,
    )
    return batches


def _init(iterator: _Iterator, loader: object) -> Interception:
    _, error = yield
    # Only these two are sure to pass their batches through the methods that unwrap them.
    if error is None and type(iterator) in _OWN_ITERATORS:
        batches = _start_pass(iterator, loader)
        if iterator._auto_collation and iterator._collate_fn is not collate.default_collate:
            here = functools.partial(_collate_here, batches)
            around = _collate if iterator._num_workers else here
            iterator._collate_fn = Interceptor(iterator._collate_fn, around, always=True)


def _receive_from_worker(iterator: _Iterator) -> Interception:
    received, error = yield
    if error is not None or not isinstance(received[0], int):
        return received
    task, data = received
    if batches := getattr(iterator, "_torchrepro_batches", None):
        batches.note_received(task, iterator._task_info.get(task, [None])[0])
        if isinstance(data, _Collated):
            batches.note_rows(task, data.rows, data.size)
        if not _native.is_recording():
            batches.forget(task)
    return task, data.batch if isinstance(data, _Collated) else data


def _pin_memory(*_: object) -> Interception:
    _native.pause()  # For good: it has a thread to itself.
    yield


def watch() -> None:
    _places.watch()
    _native.watch_loaders(_OWN_ITERATORS, _start_pass, _deliveries.kept)
    # An iterator may outlive the recording that it was made in, or be older than it.
    wrap(dataloader._BaseDataLoaderIter, "__init__", _init)
    wrap(dataloader._BaseDataLoaderIter, "__next__", _native.around_next)
    wrap(dataloader._BaseDataLoaderIter, "_next_index", _native.around_next_index)
    wrap(dataloader._MultiProcessingDataLoaderIter, "_get_data", _receive_from_worker, always=True)
    wrap(pin_memory, "_pin_memory_loop", _pin_memory, always=True)
