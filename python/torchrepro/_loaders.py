"""Labels each batch of a DataLoader with its dataset indices, and keeps the loading unrecorded."""

import dataclasses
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
    """A batch on its way from a custom collate function, with where that put each sample."""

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


def _start_pass(iterator: _Iterator, loader: object) -> Pass:
    source = Source(
        iterator._dataset, iterator._collate_fn, iterator._auto_collation, _places.place_of(loader)
    )
    source.workers = iterator._num_workers
    source.init_worker = getattr(loader, "worker_init_fn", None)
    iterator._torchrepro = of_pass = Pass(source, loader, iterator._base_seed)
    return of_pass


def _pass_of(iterator: _Iterator) -> Pass:
    return iterator.__dict__.get("_torchrepro") or _start_pass(iterator, None)


def _indices_of(iterator: _Iterator, awaited: _Awaited, batch: object) -> Sequence[Any]:
    of_pass = _pass_of(iterator)
    source = of_pass.source
    index = awaited.index if source.is_batched else [awaited.index]
    try:
        if not source.is_stream:
            return base_indices(source.loader_dataset, index) if len(index) > 0 else []
        size = awaited.size or (source.is_batched and _native.count_rows(batch)) or len(index)
    except (TypeError, LookupError):  # Not a batch, or one that the dataset has refused too.
        return []
    first = of_pass.items.total()
    return list(range(first, first + size))


def _deliver(
    iterator: _Iterator, batch: object, error: BaseException | None, counted: bool
) -> None:
    of_pass = _pass_of(iterator)
    source = of_pass.source
    task = of_pass.last_received
    if source.workers and getattr(iterator, "_in_order", True):
        task = iterator._rcvd_idx - 1
    awaited = of_pass.awaited.pop(task, None)
    if awaited is None and error is not None:  # It never came, as when a worker is killed.
        return
    worker = awaited.worker if awaited else 0
    indices = _indices_of(iterator, awaited, batch) if awaited and counted else []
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


def _unwrap(iterator: _Iterator, task: int | None, data: object) -> object:
    if not isinstance(data, _Collated):
        return data
    if awaited := _pass_of(iterator).awaited.get(task):
        awaited.rows, awaited.size = data.rows, data.size
    return data.batch


def _init(iterator: _Iterator, loader: object) -> Interception:
    _, error = yield
    # Only these two are sure to pass their batches through the methods that unwrap them.
    if error is None and type(iterator) in _OWN_ITERATORS:
        _start_pass(iterator, loader)
        if iterator._auto_collation and iterator._collate_fn is not collate.default_collate:
            iterator._collate_fn = Interceptor(iterator._collate_fn, _collate, always=True)


def _next_index(iterator: _Iterator) -> Interception:
    index, error = yield
    if error is None and type(iterator) in _OWN_ITERATORS:
        awaited = _pass_of(iterator).awaited
        task = getattr(iterator, "_send_idx", None)
        if task == 0:  # Persistent workers start each epoch with the same iterator.
            awaited.clear()
        # A sampler may refill one list for every batch.
        awaited[task] = _Awaited(index.copy() if isinstance(index, list) else index)
    return index


def _fetch_here(iterator: _Iterator) -> Interception:
    data, _ = yield
    return _unwrap(iterator, None, data)


def _receive_from_worker(iterator: _Iterator) -> Interception:
    received, error = yield
    if error is not None or not isinstance(received[0], int):
        return received
    task, data = received
    if of_pass := iterator.__dict__.get("_torchrepro"):
        of_pass.last_received = task
        if task in of_pass.awaited and task in iterator._task_info:
            of_pass.awaited[task].worker = iterator._task_info[task][0]
    data = _unwrap(iterator, task, data)
    if of_pass and not _native.is_recording():
        of_pass.awaited.pop(task, None)
    return task, data


def _pin_memory(*_: object) -> Interception:
    _native.pause()  # For good: it has a thread to itself.
    yield


def _next(iterator: _Iterator) -> Interception:
    is_own = type(iterator) in _OWN_ITERATORS
    counted = True
    if is_own:
        of_pass = _pass_of(iterator)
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
    if is_own and not isinstance(error, StopIteration):
        _deliver(iterator, batch, error, counted)
    if error is None:
        _native.begin_batch()
    return batch


def watch() -> None:
    _places.watch()
    # An iterator may outlive the recording that it was made in, or be older than it.
    wrap(dataloader._BaseDataLoaderIter, "__init__", _init)
    wrap(dataloader._BaseDataLoaderIter, "__next__", _next)
    wrap(dataloader._BaseDataLoaderIter, "_next_index", _next_index)
    wrap(dataloader._SingleProcessDataLoaderIter, "_next_data", _fetch_here, always=True)
    wrap(dataloader._MultiProcessingDataLoaderIter, "_get_data", _receive_from_worker, always=True)
    wrap(pin_memory, "_pin_memory_loop", _pin_memory, always=True)
