"""Labels each batch of a DataLoader with its dataset indices, and keeps the loading unrecorded."""

import functools
import weakref
from types import ModuleType
from typing import Any, NamedTuple

from torch.utils.data import dataloader
from torch.utils.data._utils import collate, pin_memory

from . import _compiled, _deliveries, _native, _places
from ._deliveries import Origin, Pass
from ._imports import when_imported
from ._patching import Interception, Interceptor, wrap
from ._sources import Source

_Iterator = Any  # Derived from torch's base class of iterators, whose private attributes we read.

# These are sure to pass their indices and batches through the methods that we wrap.
_known_iterators: set[type] = set()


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


def _start_pass(iterator: _Iterator, loader: object = None) -> _native.BatchTracker | None:
    if not hasattr(iterator, "_base_seed"):  # It has not called the base class's constructor.
        iterator._torchrepro_batches = None
        return None
    is_known = type(iterator) in _known_iterators
    place = _places.place_of(loader)
    source = Source(
        iterator._dataset,
        iterator._collate_fn,
        iterator._auto_collation,
        iterator._index_sampler,
        place if is_known else place._replace(unknown_iterator=type(iterator).__name__),
    )
    source.workers = iterator._num_workers
    source.init_worker = getattr(loader, "worker_init_fn", None)
    iterator._torchrepro = of_pass = Pass(source)
    weak_loader = None if loader is None else weakref.ref(loader)
    iterator._torchrepro_batches = batches = _native.BatchTracker(
        Origin(weakref.ref(of_pass), weak_loader, iterator._base_seed),
        source.description,
        has_workers=is_known and source.workers > 0,
        is_stream=source.is_stream,
        is_batched=source.is_batched,
        is_subset=source.dataset is not source.loader_dataset,
        keeps_order=source.keeps_order,
        stacks=iterator._collate_fn is collate.default_collate,
        knows_indices=is_known,
    )
    return batches


def _init(iterator: _Iterator, loader: object) -> Interception:
    _, error = yield
    batches = _start_pass(iterator, loader) if error is None else None
    # An unknown iterator might hand the job a batch that is still wrapped.
    if batches is None or type(iterator) not in _known_iterators:
        return
    if iterator._auto_collation and iterator._collate_fn is not collate.default_collate:
        here = functools.partial(_collate_here, batches)
        around = _collate if iterator._num_workers else here
        iterator._collate_fn = Interceptor(iterator._collate_fn, around, always=True)


def _unwrap(iterator: _Iterator, task: int, data: object) -> object:
    if batches := getattr(iterator, "_torchrepro_batches", None):
        batches.note_received(task, iterator._task_info.get(task, [None])[0])
        if isinstance(data, _Collated):
            batches.note_rows(task, data.rows, data.size)
        if not _native.is_recording():
            batches.forget(task)
    return data.batch if isinstance(data, _Collated) else data


def _receive_from_worker(iterator: _Iterator) -> Interception:
    received, error = yield
    if error is not None or not isinstance(received[0], int):
        return received
    task, data = received
    return task, _unwrap(iterator, task, data)


def _receive_from_stateful_worker(iterator: _Iterator) -> Interception:
    """Such a worker sends its number and its state along with each batch."""
    received, error = yield
    if error is not None or not isinstance(received[0], int):
        return received
    task, (data, *rest) = received
    return task, (_unwrap(iterator, task, data), *rest)


def _pin_memory(*_: object) -> Interception:
    _native.pause()  # For good: it has a thread to itself.
    yield


def _watch_stateful_loaders(module: ModuleType) -> None:
    """If another release of torchdata has other classes, their samples are not tracked."""
    if alone := getattr(module, "_StatefulSingleProcessDataLoaderIter", None):
        _known_iterators.add(alone)
    if with_workers := getattr(module, "_StatefulMultiProcessingDataLoaderIter", None):
        _known_iterators.add(with_workers)
        wrap(with_workers, "_get_data", _receive_from_stateful_worker, always=True)


def watch() -> None:
    _places.watch()
    _known_iterators.add(dataloader._SingleProcessDataLoaderIter)
    _known_iterators.add(dataloader._MultiProcessingDataLoaderIter)
    when_imported(_places.STATEFUL_LOADERS, _watch_stateful_loaders)
    _native.watch_loaders(_start_pass, _deliveries.kept)
    # Native code calls these, also while a compiled function iterates a loader.
    _compiled.never_compile(
        _init,
        _start_pass,
        _collate,
        _collate_here,
        _receive_from_worker,
        _receive_from_stateful_worker,
        Origin.base_indices,
        Pass.dropped_during,
    )
    # An iterator may outlive the recording that it was made in, or be older than it.
    wrap(dataloader._BaseDataLoaderIter, "__init__", _init)
    wrap(dataloader._BaseDataLoaderIter, "__next__", _native.around_next)
    wrap(dataloader._BaseDataLoaderIter, "_next_index", _native.around_next_index)
    wrap(dataloader._MultiProcessingDataLoaderIter, "_get_data", _receive_from_worker, always=True)
    wrap(pin_memory, "_pin_memory_loop", _pin_memory, always=True)
