"""Tags each DataLoader batch with its dataset indices, and keeps data loading out of the trace.

Every recording loads this module. `watch` patches the iterators of torch's DataLoader and of
torchdata's StatefulDataLoader, and the thread that pins memory. The patches of `__next__` and
`_next_index` run for every batch, so they are in python/native/loader_hooks.cpp.
"""

import functools
import weakref
from types import ModuleType
from typing import Any, NamedTuple

from torch.utils.data import dataloader
from torch.utils.data._utils import collate, pin_memory

from . import _loader_sites, _native, _recent_batches, _torch_compile
from ._import_hooks import when_imported
from ._patching import Interception, Interceptor, wrap
from ._recent_batches import BatchOrigin, LoaderPass
from ._sample_source import SampleSource

_Iterator = Any  # A subclass of torch's _BaseDataLoaderIter, whose private attributes we read.

# The iterator classes that are known to pass all indices and batches through the patched methods.
_known_iterators: set[type] = set()


class _Collated(NamedTuple):
    """A batch from a custom collate function, with the rows that each sample went into."""

    batch: object
    rows: bytes  # The result of _native.find_rows.
    size: int  # The number of samples.


def _collate(samples: object) -> Interception:
    """Wraps a custom collate function, so that it returns a _Collated in place of the batch."""
    if not isinstance(samples, list):
        return None
    as_fetched = samples.copy()  # The collate function may sort the list in place.
    batch, error = yield
    if error is None:
        return _Collated(batch, _native.find_rows(as_fetched, batch), len(as_fetched))


def _collate_without_workers(tracker: _native.BatchTracker, samples: object) -> Interception:
    """Wraps a custom collate function in a loader without workers, and reports the rows at once."""
    collated = yield from _collate(samples)
    if collated is None:
        return None
    tracker.note_rows(None, collated.rows, collated.size)
    return collated.batch


def _start_pass(iterator: _Iterator, loader: object = None) -> _native.BatchTracker | None:
    """Attaches a LoaderPass and a BatchTracker to an iterator, and returns the tracker.

    Native code calls this without a loader for an iterator that is older than the recording.
    """
    if not hasattr(iterator, "_base_seed"):  # The base class's constructor has not run.
        iterator._torchrepro_batches = None
        return None
    is_known = type(iterator) in _known_iterators
    site = _loader_sites.site_of(loader)
    source = SampleSource(
        iterator._dataset,
        iterator._collate_fn,
        iterator._auto_collation,
        iterator._index_sampler,
        site if is_known else site._replace(unknown_iterator=type(iterator).__name__),
    )
    source.workers = iterator._num_workers
    source.init_worker = getattr(loader, "worker_init_fn", None)
    iterator._torchrepro = loader_pass = LoaderPass(source)
    weak_loader = None if loader is None else weakref.ref(loader)
    iterator._torchrepro_batches = tracker = _native.BatchTracker(
        BatchOrigin(weakref.ref(loader_pass), weak_loader, iterator._base_seed),
        source.description,
        has_workers=is_known and source.workers > 0,
        is_iterable=source.is_iterable,
        is_batched=source.is_batched,
        is_subset=source.dataset is not source.loader_dataset,
        keeps_order=source.keeps_order,
        uses_default_collate=iterator._collate_fn is collate.default_collate,
        knows_indices=is_known,
    )
    return tracker


def _init(iterator: _Iterator, loader: object) -> Interception:
    """Starts to track a new iterator, and wraps its collate function if that is a custom one."""
    _, error = yield
    tracker = _start_pass(iterator, loader) if error is None else None
    # An unknown iterator might not call _get_data, and would then give the job a _Collated.
    if tracker is None or type(iterator) not in _known_iterators:
        return
    if iterator._auto_collation and iterator._collate_fn is not collate.default_collate:
        here = functools.partial(_collate_without_workers, tracker)
        around = _collate if iterator._num_workers else here
        iterator._collate_fn = Interceptor(iterator._collate_fn, around, always=True)


def _unwrap(iterator: _Iterator, task: int, data: object) -> object:
    """Reports a worker's result to the tracker, and returns the batch without its _Collated."""
    if tracker := getattr(iterator, "_torchrepro_batches", None):
        tracker.note_received(task, iterator._task_info.get(task, [None])[0])
        if isinstance(data, _Collated):
            tracker.note_rows(task, data.rows, data.size)
        if not _native.is_recording():
            tracker.forget(task)
    return data.batch if isinstance(data, _Collated) else data


def _receive_from_worker(iterator: _Iterator) -> Interception:
    received, error = yield
    if error is not None or not isinstance(received[0], int):
        return received
    task, data = received
    return task, _unwrap(iterator, task, data)


def _receive_from_stateful_worker(iterator: _Iterator) -> Interception:
    """Handles torchdata's workers, which send their number and state along with each batch."""
    received, error = yield
    if error is not None or not isinstance(received[0], int):
        return received
    task, (data, *rest) = received
    return task, (_unwrap(iterator, task, data), *rest)


def _pin_memory(*_: object) -> Interception:
    _native.pause()  # Never resumed, since the loop has a thread to itself.
    yield


def _watch_stateful_loaders(module: ModuleType) -> None:
    """Adds torchdata's iterators. If a release has other classes, their samples are not tracked."""
    if alone := getattr(module, "_StatefulSingleProcessDataLoaderIter", None):
        _known_iterators.add(alone)
    if with_workers := getattr(module, "_StatefulMultiProcessingDataLoaderIter", None):
        _known_iterators.add(with_workers)
        wrap(with_workers, "_get_data", _receive_from_stateful_worker, always=True)


def watch() -> None:
    _loader_sites.watch()
    _known_iterators.add(dataloader._SingleProcessDataLoaderIter)
    _known_iterators.add(dataloader._MultiProcessingDataLoaderIter)
    when_imported(_loader_sites.STATEFUL_LOADERS, _watch_stateful_loaders)
    _native.watch_loaders(_start_pass, _recent_batches.retained_passes)
    # Native code calls these hooks, and may do so while a compiled function iterates over a loader.
    _torch_compile.never_compile(
        _init,
        _start_pass,
        _collate,
        _collate_without_workers,
        _receive_from_worker,
        _receive_from_stateful_worker,
        BatchOrigin.base_indices,
        LoaderPass.dropped_during,
    )
    # An iterator may outlive the recording in which it was made, so _get_data must always unwrap
    # its batches.
    wrap(dataloader._BaseDataLoaderIter, "__init__", _init)
    wrap(dataloader._BaseDataLoaderIter, "__next__", _native.around_next)
    wrap(dataloader._BaseDataLoaderIter, "_next_index", _native.around_next_index)
    wrap(dataloader._MultiProcessingDataLoaderIter, "_get_data", _receive_from_worker, always=True)
    wrap(pin_memory, "_pin_memory_loop", _pin_memory, always=True)
