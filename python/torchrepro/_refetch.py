"""Answers the collector's question about a batch's samples, in a forked child of the job."""

import functools
import itertools
import operator
import random
import re
import sys
import threading
from collections.abc import Iterator

import torch

from . import _chunks, _deliveries, _sample_details, _samples
from ._deliveries import Delivery
from ._sources import Fetched, Source, seed_as_worker

_MOST_HEALTHY = 8
_MOST_SPREAD = 16


def _integers(delivery: Delivery) -> list[int]:
    try:
        return [operator.index(index) for index in delivery.indices]
    except TypeError:  # A custom sampler's keys.
        return []


class Batch:
    """The failing batch, and the samples that it can be compared with.

    The items of a stream that are not in the batch have no index, so they get negative numbers.
    """

    def __init__(self, delivery: Delivery, source: Source) -> None:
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
    def _stream(self) -> tuple[list[int], Iterator[object]]:
        """Reads the stream up to the batch's end. Returns its first items, and the rest of it."""
        stream = iter(self.source.dataset)
        before = itertools.islice(stream, self._delivery.items_before)
        first = [self._keep_item(item) for item in itertools.islice(before, _MOST_HEALTHY)]
        for _ in before:
            pass
        for index in self.indices:
            self._keep_item(next(stream), index)
        return first, stream

    def fetch(self, index: int) -> Fetched:
        if self.source.is_stream:
            return self.fetch_plainly(index)
        return _sample_details.fetch_with_details(self.source, index)

    def fetch_plainly(self, index: int) -> Fetched:
        if not self.source.is_stream:
            return self.source.try_fetch(index)
        _ = self._stream
        return self._items[index]

    def healthy_indices(self, used_batch: int) -> list[int]:
        """Of the oldest batches of this pass that the job has gone on from.

        A job may fetch one batch ahead, so the latest counts only if an op has used it.
        """
        own = self._delivery
        healthy = [
            other
            for other in _deliveries.latest()
            if other.origin is own.origin
            and other.number < own.number
            and (other.number < own.number - 1 or other.number <= used_batch)
        ]
        if self.source.is_stream:
            count = sum(len(other.indices) for other in healthy if other.worker == own.worker)
            return self._stream[0][:count]
        return [index for other in healthy for index in _integers(other)][:_MOST_HEALTHY]

    def spread_indices(self) -> list[int]:
        """From all over the dataset, or else the items that follow the batch in its stream."""
        if self.source.is_stream:
            following = itertools.islice(self._stream[1], _MOST_SPREAD)
            return [self._keep_item(item) for item in following]
        indices = self.source.indices
        return random.Random(0).sample(indices, min(len(indices), _MOST_SPREAD))

    def chunks(self, scanner: _samples.ChunkScanner) -> _chunks.Chunks:
        return _chunks.of(self.source, lambda: scanner, describes=False)

    @staticmethod
    def is_told_in(error: Exception, traceback: bytes) -> bool:
        """Whether the job's own error says the same, apart from the addresses of objects."""
        text, told = (
            re.sub(r"0x[0-9a-f]+", "", one)
            for one in (str(error), traceback.decode(errors="replace"))
        )
        return text.strip().partition("\n")[0] in told


def answer(question_file: int, answer_file: int) -> None:
    threading._SHUTTING_DOWN = False  # type: ignore[attr-defined]  # Or some imports fail.
    sys.dont_write_bytecode = True
    torch.set_num_threads(1)  # The threads of the parent's pool are not here.
    # The other strategy for a worker's batches needs a server of the job's.
    torch.multiprocessing.set_sharing_strategy("file_descriptor")
    question = _samples.Question(question_file)
    delivery = next((one for one in _deliveries.latest() if one.number == question.batch), None)
    if delivery is None or (source := delivery.origin.source()) is None:
        return
    _samples.run_isolated(
        lambda: _samples.examine(question, Batch(delivery, source), answer_file), answer_file
    )
