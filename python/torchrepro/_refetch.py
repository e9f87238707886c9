"""Fetches the samples of a failed batch again, when the collector requests that.

Only a forked child of the failed process loads this module (see python/native/sample_child.h). The
module provides the samples, and python/samples/examination.h finds the bad ones.
"""

import functools
import itertools
import operator
import random
import re
import sys
import threading
from collections.abc import Iterator

import torch

from . import _dataset_chunks, _recent_batches, _sample_details, _samples
from ._recent_batches import Delivery
from ._sample_source import Fetched, SampleSource, seed_as_worker

_MAX_HEALTHY = 8
_MAX_SPREAD = 16


def _integers(delivery: Delivery) -> list[int]:
    """Returns the batch's indices, or an empty list if they are not integers."""
    try:
        return [operator.index(index) for index in delivery.indices]
    except TypeError:  # A custom sampler may yield keys of any type.
        return []


class Batch:
    """The failing batch, and other samples to compare it with. python/samples/ calls the methods.

    The items of an iterable dataset that are outside the batch have no index, so they are given
    negative numbers.
    """

    def __init__(self, delivery: Delivery, source: SampleSource) -> None:
        self.source = source
        self.indices = _integers(delivery)
        self.is_first = delivery.is_first
        self._delivery = delivery
        self._items: dict[int, Fetched] = {}
        if source.workers:
            base_seed = delivery.origin.base_seed
            seed_as_worker(base_seed, delivery.worker)
            source.start_worker(delivery.worker, base_seed + delivery.worker)

    def _keep_item(self, item: object, index: int | None = None) -> int:
        index = -1 - len(self._items) if index is None else index
        name = _sample_details.class_name_of(self.source.dataset, None, item)
        self._items[index] = Fetched(item, class_name=name)
        return index

    @functools.cached_property
    def _iteration(self) -> tuple[list[int], Iterator[object]]:
        """Reads an iterable dataset up to the end of the batch.

        Returns the numbers given to the dataset's first few items, and an iterator over the items
        after the batch.
        """
        items = iter(self.source.dataset)
        before = itertools.islice(items, self._delivery.items_before)
        first = [self._keep_item(item) for item in itertools.islice(before, _MAX_HEALTHY)]
        for _ in before:
            pass
        for index in self.indices:
            self._keep_item(next(items), index)
        return first, items

    def fetch(self, index: int) -> Fetched:
        """Fetches a sample along with the details that its description needs."""
        if self.source.is_iterable:
            return self.fetch_without_details(index)
        return _sample_details.fetch_with_details(self.source, index)

    def fetch_without_details(self, index: int) -> Fetched:
        if not self.source.is_iterable:
            return self.source.try_fetch(index)
        _ = self._iteration
        return self._items[index]

    def healthy_indices(self, used_batch: int) -> list[int]:
        """Returns a few samples from the oldest remembered batches that this loader pass survived.

        A job may fetch one batch ahead, so the batch just before the failing one counts only if an
        op has used it. `used_batch` is the number of the latest batch that an op used.
        """
        own = self._delivery
        healthy = [
            other
            for other in _recent_batches.latest()
            if other.origin is own.origin
            and other.number < own.number
            and (other.number < own.number - 1 or other.number <= used_batch)
        ]
        if self.source.is_iterable:
            count = sum(len(other.indices) for other in healthy if other.worker == own.worker)
            return self._iteration[0][:count]
        return [index for other in healthy for index in _integers(other)][:_MAX_HEALTHY]

    def spread_indices(self) -> list[int]:
        """Returns a few random indices, or for an iterable dataset the items after the batch."""
        if self.source.is_iterable:
            following = itertools.islice(self._iteration[1], _MAX_SPREAD)
            return [self._keep_item(item) for item in following]
        indices = self.source.indices
        return random.Random(0).sample(indices, min(len(indices), _MAX_SPREAD))

    def chunks(self, scanner: _samples.ChunkScanner) -> _dataset_chunks.ChunkReader:
        """Returns a reader that checks all of the loader's data with `scanner`."""
        return _dataset_chunks.make_reader(self.source, lambda: scanner, describes=False)

    @staticmethod
    def appears_in(error: Exception, traceback: bytes) -> bool:
        """Returns whether the job's traceback has the error's first line, ignoring addresses."""
        text, reported = (
            re.sub(r"0x[0-9a-f]+", "", one)
            for one in (str(error), traceback.decode(errors="replace"))
        )
        return text.strip().partition("\n")[0] in reported


def respond(request_file: int, response_file: int) -> None:
    """Reads the collector's request from one file descriptor, and responds on the other."""
    # Some imports fail once Python has begun to shut down, as the parent may have.
    threading._SHUTTING_DOWN = False  # type: ignore[attr-defined]
    sys.dont_write_bytecode = True
    torch.set_num_threads(1)  # A forked child lacks the threads of its parent's pool.
    # The "file_system" strategy would connect to the job's shared-memory manager.
    torch.multiprocessing.set_sharing_strategy("file_descriptor")
    request = _samples.SampleRequest(request_file)
    delivery = next((one for one in _recent_batches.latest() if one.number == request.batch), None)
    if delivery is None or (source := delivery.origin.source()) is None:
        return
    _samples.run_isolated(
        lambda: _samples.examine(request, Batch(delivery, source), response_file), response_file
    )
