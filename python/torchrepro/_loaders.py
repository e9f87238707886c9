"""Labels each batch of a DataLoader with its dataset indices, and keeps the loading unrecorded."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch.utils.data import dataloader
from torch.utils.data._utils import collate, pin_memory

from . import _deliveries, _native, _places
from ._deliveries import Pass
from ._patching import Interception, Interceptor, wrap
from ._sources import Source, base_indices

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


@dataclasses.dataclass(slots=True)
class _Awaited:
    index: Any
    worker: int = 0
    rows: bytes | None = None
    size: int = 0


def _collate(samples: object) -> Interception:
    if not isinstance(samples, list):
        return None
    as_fetched = samples.copy()  # It may sort them in place.
    batch, error = yield
    if error is None:
        return _Collated(batch, _native.find_rows(as_fetched, batch), len(as_fetched))


def _collate_here(awaited: dict[int | None, _Awaited], samples: object) -> Interception:
    collated = yield from _collate(samples)
    if collated is None:
        return None
    return _unwrap(awaited.get(None), collated)


def _unwrap(awaited: _Awaited | None, collated: _Collated) -> object:
    if awaited is not None:
        awaited.rows, awaited.size = collated.rows, collated.size
    return collated.batch


def _start_pass(iterator: _Iterator, loader: object) -> Pass:
    source = Source(
        iterator._dataset, iterator._collate_fn, iterator._auto_collation, _places.place_of(loader)
    )
    source.workers = iterator._num_workers
    source.init_worker = getattr(loader, "worker_init_fn", None)
    iterator._torchrepro = of_pass = Pass(source, loader, iterator._base_seed)
    return of_pass


def _items_of_stream(of_pass: Pass, awaited: _Awaited, batch: object) -> Sequence[int]:
    size = awaited.size or 1
    if of_pass.source.is_batched and not awaited.size:
        size = _native.count_rows(batch) or len(awaited.index)
    first = of_pass.items.total()
    return list(range(first, first + size))


def _deliver(
    iterator: _Iterator, of_pass: Pass, batch: object, error: BaseException | None, counted: bool
) -> None:
    source = of_pass.source
    task = of_pass.last_received
    if source.workers and getattr(iterator, "_in_order", True):
        task = iterator._rcvd_idx - 1
    awaited = of_pass.awaited.pop(task, None)
    if awaited is None and error is not None:  # It never came, as when a worker is killed.
        return
    indices: Sequence[Any] = []
    try:
        if awaited and counted and source.is_stream:
            indices = _items_of_stream(of_pass, awaited, batch)
        elif awaited and counted:
            index = awaited.index if source.is_batched else [awaited.index]
            if len(index) > 0:
                is_subset = source.dataset is not source.loader_dataset
                indices = base_indices(source.loader_dataset, index) if is_subset else index
    except (TypeError, LookupError):  # Not a batch, or one that the dataset has refused too.
        pass
    worker = awaited.worker if awaited else 0
    number = _deliveries.add(of_pass, indices, worker)
    if error is not None:
        return _deliveries.note_load_error(error, number)
    if counted:
        of_pass.batches += 1
        of_pass.items[worker] += len(indices)
    rows: bytes | int | None = awaited.rows if awaited else None
    if not source.is_batched:
        rows = -1
    elif iterator._collate_fn is collate.default_collate:
        rows = 0
    known = indices if source.keeps_order else None
    _native.label_batch(batch, rows, known, source.description, number)


def _init(iterator: _Iterator, loader: object) -> Interception:
    _, error = yield
    # Only these two are sure to pass their batches through the methods that unwrap them.
    if error is None and type(iterator) in _OWN_ITERATORS:
        of_pass = _start_pass(iterator, loader)
        if iterator._auto_collation and iterator._collate_fn is not collate.default_collate:
            here = functools.partial(_collate_here, of_pass.awaited)
            around = _collate if iterator._num_workers else here
            iterator._collate_fn = Interceptor(iterator._collate_fn, around, always=True)


def _next_index(iterator: _Iterator) -> Interception:
    index, error = yield
    if error is None and type(iterator) in _OWN_ITERATORS:
        awaited = (getattr(iterator, "_torchrepro", None) or _start_pass(iterator, None)).awaited
        task = getattr(iterator, "_send_idx", None)
        if task == 0:  # Persistent workers start each epoch with the same iterator.
            awaited.clear()
        # A sampler may refill one list for every batch.
        awaited[task] = _Awaited(index.copy() if isinstance(index, list) else index)
    return index


def _receive_from_worker(iterator: _Iterator) -> Interception:
    received, error = yield
    if error is not None or not isinstance(received[0], int):
        return received
    task, data = received
    if of_pass := getattr(iterator, "_torchrepro", None):
        of_pass.last_received = task
        if task in of_pass.awaited and task in iterator._task_info:
            of_pass.awaited[task].worker = iterator._task_info[task][0]
    if isinstance(data, _Collated):
        data = _unwrap(of_pass and of_pass.awaited.get(task), data)
    if of_pass and not _native.is_recording():
        of_pass.awaited.pop(task, None)
    return task, data


def _pin_memory(*_: object) -> Interception:
    _native.pause()  # For good: it has a thread to itself.
    yield


def _next(iterator: _Iterator) -> Interception:
    of_pass, counted = None, True
    if type(iterator) in _OWN_ITERATORS:
        of_pass = getattr(iterator, "_torchrepro", None) or _start_pass(iterator, None)
        if iterator._num_yielded == 0:
            of_pass.batches = 0
            of_pass.items.clear()
        # A stream's items can be numbered only if every batch before has been seen.
        counted = not of_pass.source.is_stream or of_pass.batches == iterator._num_yielded
    _native.pause()
    try:
        batch, error = yield
    finally:
        _native.resume()
    if of_pass is not None and not isinstance(error, StopIteration):
        _deliver(iterator, of_pass, batch, error, counted)
    if error is None:
        _native.begin_batch()
    return batch


def watch() -> None:
    _places.watch()
    # An iterator may outlive the recording that it was made in, or be older than it.
    wrap(dataloader._BaseDataLoaderIter, "__init__", _init)
    wrap(dataloader._BaseDataLoaderIter, "__next__", _next)
    wrap(dataloader._BaseDataLoaderIter, "_next_index", _next_index)
    wrap(dataloader._MultiProcessingDataLoaderIter, "_get_data", _receive_from_worker, always=True)
    wrap(pin_memory, "_pin_memory_loop", _pin_memory, always=True)
